"""Readers and writers for histograms, vocabularies and MRF files."""
