"""RLMF: the trainer, and what one step of it needs."""
