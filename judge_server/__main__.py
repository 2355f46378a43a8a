"""`python -m judge_server`, which is what `rlmf judge serve` runs."""

import argparse
import gc
import os
import shlex
import sys
import threading

from judge_server import llm
from judge_server.access import CannotStartError, key_in, require_loopback


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rlmf judge serve",
        description="Serve an NLI model, or start `vllm serve` for a language model. Other flags go to vLLM.",
        allow_abbrev=False,
    )
    parser.add_argument("--model", required=True, help="a Hub id or a folder; by default a small NLI model")
    parser.add_argument("--kind", choices=["nli", "chat"], help="by default nli if the name or the folder says so")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="for an NLI model, 0 takes any free port")
    parser.add_argument("--api-key-env", metavar="NAME", help="the variable that holds the key that clients must send")
    parser.add_argument("--no-api-key", action="store_true", help="listen beyond loopback with no key")
    parser.add_argument("--dry-run", action="store_true", help="print what would be started, and stop")
    # Stop when stdin closes, and give errors on stdout.
    parser.add_argument("--attached", action="store_true", help=argparse.SUPPRESS)
    return parser


def _exit_when_stdin_closes() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os._exit(0)


def _start_vllm(options: argparse.Namespace, others: list[str], key: str | None) -> None:
    command = llm.command(options.model, options.host, options.port, [word for word in others if word != "--"])
    host, its_keys = llm.access(command)
    if not (key or its_keys or options.no_api_key):
        require_loopback(host)
    if not options.dry_run:
        return llm.start(command, key)
    hidden = {lead + each: f"{lead}KEY" for each in its_keys for lead in ("", "--api-key=", "--api_key=")}
    return print(shlex.join(hidden.get(word, word) for word in command))


def _start(options: argparse.Namespace, others: list[str]) -> None:
    key = key_in(options.api_key_env)
    if (options.kind or llm.kind_of(options.model)) == "chat":
        return _start_vllm(options, others, key)
    if others:
        # Their values are left out, since one may be a key.
        flags = " ".join(word.partition("=")[0] for word in others if word.startswith("--"))
        raise CannotStartError(f"{flags or 'A word with no flag'} means nothing to an NLI server. See --help.")
    if not (key or options.no_api_key):
        require_loopback(options.host)
    if options.dry_run:
        return print(f"Would serve {options.model} as an NLI judge at http://{options.host}:{options.port}")

    # Walking torch's objects as they are imported would add a fifth to the start.
    gc.disable()
    from judge_server.app import serve

    gc.freeze()
    gc.enable()
    return serve(options.model, options.host, options.port, key, on_ready=lambda url: print(url, flush=True))


def main() -> int:
    """Serve until stopped. The exit code is 2 if the server cannot start, and 130 after Ctrl-C."""
    options, others = _parser().parse_known_args()
    if options.attached:
        threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    try:
        _start(options, others)
    except CannotStartError as error:
        print(error, file=sys.stdout if options.attached else sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
