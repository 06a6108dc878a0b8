"""The PyTorch side of each learned part."""
