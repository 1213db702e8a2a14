# A convolutional network over the diffusion sequence.
name: aggregation
