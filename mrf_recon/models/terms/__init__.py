"""The terms of the energy."""
