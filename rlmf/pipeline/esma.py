"""The stages of ESMA."""

from rlmf.pipeline.planner import Plan


def add_esma(plan: Plan) -> None:
    """Add them under the command `esma`."""
