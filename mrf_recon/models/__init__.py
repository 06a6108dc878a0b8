"""Potentials, location priors and the model file: histogram → MRF."""
