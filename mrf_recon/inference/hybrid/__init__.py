"""The default solver and its population searches."""
