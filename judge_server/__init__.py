"""The server side of the judge. It imports nothing from rlmf."""
