"""`python -m judge_server`: prints its URL once the model is loaded."""

import argparse
import os
import sys
import threading


def _exit_when_stdin_closes() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os._exit(0)


def main() -> int:
    parser = argparse.ArgumentParser(prog="judge_server", description="Serve an NLI model as a judge.")
    parser.add_argument("--model", required=True)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8080, help="0 takes any free port")
    parser.add_argument("--attached", action="store_true", help="stop when stdin closes, and give errors on stdout")
    options = parser.parse_args()
    if options.attached:
        threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()

    from judge_server.serve import CannotStartError, serve

    try:
        serve(options.model, options.host, options.port, on_ready=lambda url: print(url, flush=True))
    except CannotStartError as error:
        print(error, file=sys.stdout if options.attached else sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
