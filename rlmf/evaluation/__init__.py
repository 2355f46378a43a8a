"""Questions to scored answers."""
