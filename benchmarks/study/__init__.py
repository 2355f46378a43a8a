"""Whether RLMF learns at a small size, and which of our additions lower its price."""
