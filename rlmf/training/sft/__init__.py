"""Pre-SFT: the model learns the format, and its first confidences, from its own answers."""
