"""A completion to a confidence for each sentence."""
