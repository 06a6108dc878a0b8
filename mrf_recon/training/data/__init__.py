"""Photos → what the networks learn from."""
