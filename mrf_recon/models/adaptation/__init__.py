"""Models for other people's dense SIFT pipelines, made from the bundled one."""
