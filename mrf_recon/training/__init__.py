"""Corpus → model. The only package that imports PyTorch."""
