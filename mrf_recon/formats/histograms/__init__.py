"""Files of stored vectors."""
