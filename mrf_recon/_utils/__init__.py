"""Plumbing that knows nothing of MRFs or pictures."""
