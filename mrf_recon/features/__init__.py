"""Image → descriptors → words → histogram."""
