"""Loopy BP and TRW-S."""
