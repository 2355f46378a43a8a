"""The stages that change weights."""
