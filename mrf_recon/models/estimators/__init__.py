"""The ways to turn what is known about a photo into a picture of it."""
