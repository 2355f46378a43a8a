"""Text and token probabilities from a language model."""
