"""Failures that get one message and no traceback."""


class CannotStartError(Exception):
    pass


class TooLongError(Exception):
    pass


class QueueFullError(Exception):
    pass
