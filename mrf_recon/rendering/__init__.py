"""Word grid → image."""
