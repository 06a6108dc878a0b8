"""The network that runs mean field under the counts, for any dense SIFT pipeline."""
