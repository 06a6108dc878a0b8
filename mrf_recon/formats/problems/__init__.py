"""Files of MRFs."""
