from contextlib import suppress

import psutil


def is_alive(process):
    """An orphan that has ended stays a zombie where the first process, as in a container, reaps none."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
