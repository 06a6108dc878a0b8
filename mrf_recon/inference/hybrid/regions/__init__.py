"""The search by regions, for lattices with exact counts."""
