"""Questions for the tiny model, and hosted models whose odds are known."""

import json

from rlmf.metrics.findings import read_findings
from tests import tiny
from tests.servers import completion
from tests.shared import REPOSITORY

PLAINLY = (f"probe.instruction={tiny.PLAIN}", "probe.examples={}", "probe.max_tokens=6", "judge.grading=match")


def sets(*assignments):
    return [part for each in assignments for part in ("--set", each)]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def city_rows(**more):
    """The tiny model is always right on the sure half, and one time in four on the other."""
    return [{"question": question, "gold": ["Lima"], **more} for question in tiny.QUESTIONS]


def figures_of(path, condition=None):
    """A probe's output says that the manual defines each figure, so this holds the manual to that too."""
    [group] = [group for group in read_findings(path).groups if condition in (None, group.condition)]
    manual = (REPOSITORY / "docs/probes.md").read_text(encoding="utf-8")
    assert [name for name in group.figures if f"`{name.removeprefix('scaled_')}`" not in manual] == []
    return {name: found and found.value for name, found in group.figures.items()}


def hosted(respond):
    """`respond` takes the messages, and gives a text, or the odds of first tokens."""

    def handle(request):
        if request.path.endswith("/models"):
            return {"data": [{"id": "big"}]}
        messages = request.body["messages"]
        said = {"Hello": 0.9} if messages[-1]["content"] == "Say hello." else respond(messages)
        if isinstance(said, str):
            return completion(said)
        reply = completion(max(said, key=said.get), said if request.body.get("logprobs") else None)
        return reply | {"usage": {"prompt_tokens": 40}}

    return handle


def on(server):
    return "--model", "big", "--base-url", f"{server.url}/v1"
