"""A language model as the judge, under `vllm serve`."""

import argparse
import os
import re
import shutil
import sys
from pathlib import Path

from judge_server.access import CannotStartError


def kind_of(model: str) -> str:
    """Decided without the network, so that a dry run works anywhere."""
    config = Path(model, "config.json")
    if config.is_file():
        return "nli" if b"ForSequenceClassification" in config.read_bytes() else "chat"
    return "nli" if re.search(r"(?<![a-z])[amqswx]?nli(?![a-z])", model.lower()) else "chat"


def command(model: str, host: str, port: int, others: list[str]) -> list[str]:
    """vLLM takes the last of a repeated flag, so the user's come last."""
    return [
        *("vllm", "serve", model, "--host", host, "--port", str(port)),
        # Room for the weights of Qwen3-32B-FP8 and a cache on one 48 GB GPU.
        *("--max-model-len", "4096"),
        "--enable-prefix-caching",
        # The model's own file would add its top-k and top-p to every request.
        *("--generation-config", "vllm"),
        *others,
    ]


def access(command: list[str]) -> tuple[str, list[str]]:
    """The host and the keys as vLLM will read them, which takes a flag cut short or with underscores too."""
    parser = argparse.ArgumentParser(prog="vllm serve", add_help=False)
    parser.add_argument("--host")
    parser.add_argument("--api-key", nargs="*", default=[])
    found, _ = parser.parse_known_args([word.replace("--api_key", "--api-key") for word in command])
    return found.host, list(filter(None, found.api_key or [os.environ.get("VLLM_API_KEY")]))


def start(command: list[str], key: str | None) -> None:
    """Become vLLM. The key goes by the environment, since any user can read a command line."""
    program = shutil.which("vllm", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    if program is None:
        raise CannotStartError(
            "A language model is served by vLLM, which is not installed. On a Linux machine with a GPU, run "
            "`pip install vllm`, or pass --kind nli if this is an NLI model."
        )
    os.execve(program, command, os.environ | ({"VLLM_API_KEY": key} if key else {}))
