"""Export of one agent's step to ONNX or C, for a robot."""
