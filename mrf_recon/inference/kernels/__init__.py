"""Compiled inner loops that several solvers share."""
