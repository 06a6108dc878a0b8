"""Scores and contact sheets for reconstructions."""
