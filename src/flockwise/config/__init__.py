"""Every setting's default, range and description.

They are separate from the code that uses them, so that `--help` and validation do not import torch.
"""
