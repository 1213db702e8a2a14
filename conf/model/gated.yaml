# Consensus with momentum, gated by a small recurrent network.
name: gated
