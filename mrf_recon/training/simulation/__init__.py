"""Made-up dense SIFT pipelines, run on the training device."""
