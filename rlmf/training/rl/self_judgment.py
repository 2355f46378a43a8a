"""The self-judgment's prompt, for the modules that have yet to import it from `rlmf.models.self_judgment`."""

from rlmf.models.self_judgment import messages_for

__all__ = ["messages_for"]
