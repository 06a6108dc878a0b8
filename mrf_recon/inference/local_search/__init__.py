"""Solvers that move one or two labels at a time."""
