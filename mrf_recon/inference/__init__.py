"""Pairwise MRFs with optional label counts, and their solvers. Nothing here knows images."""
