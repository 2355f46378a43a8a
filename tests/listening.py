"""Our own servers on loopback, and callers who misbehave."""

import logging
import socket
import threading
import time
from contextlib import contextmanager
from logging.handlers import BufferingHandler

from rlmf.serving.app import listen, server_for


@contextmanager
def running(app):
    """Yield the port. The server must log no traceback."""
    with listen("127.0.0.1", 0) as listener:
        server, log = server_for(app), BufferingHandler(1000)
        loggers = [logging.getLogger(name) for name in ("uvicorn.error", "asyncio", "rlmf.serving")]
        for logger in loggers:
            logger.addHandler(log)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()
            for logger in loggers:
                logger.removeHandler(log)
    assert [record.exc_info for record in log.buffer if record.exc_info] == []


@contextmanager
def caller(port, path, body, length=None):
    """One who posts the body, reads nothing, and leaves when the block ends."""
    head = f"POST {path} HTTP/1.1\r\nHost: here\r\nContent-Length: {length or len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall((head + body).encode())
        yield connection


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
