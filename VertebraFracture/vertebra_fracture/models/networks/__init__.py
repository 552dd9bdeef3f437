"""The networks and their blocks. `architecture`, `grid` and `regions` do not import torch.

The attribute names of parameters, persistent buffers and submodules are keys in stored weights, and must not
change.
"""
