"""Solvers that prove their answer."""
