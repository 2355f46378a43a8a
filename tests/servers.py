"""Real HTTP servers on loopback that stand in for remote models."""

import json
import math
import random
import re
import socket
import threading
from collections.abc import Generator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.vllm_refusals import refusal


@dataclass
class Request:
    path: str
    body: object
    headers: dict


@dataclass
class Reply:
    body: object = None
    """JSON, bytes, or a generator of bytes, which is closed when the client leaves."""
    status: int = 200
    headers: dict = field(default_factory=dict)


HANG_UP = Reply(status=0)


@dataclass
class Server:
    url: str
    requests: list

    @property
    def posts(self):
        return [request for request in self.requests if request.body is not None]


@contextmanager
def serve(respond, port=0):
    """`respond` takes a Request, and gives a Reply or the JSON of a 200."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = Request(self.path, json.loads(raw) if raw else None, dict(self.headers))
            requests.append(request)
            reply = respond(request)
            reply = reply if isinstance(reply, Reply) else Reply(reply)
            if reply is HANG_UP:
                return
            pieces, length = reply.body, {}
            if not isinstance(pieces, Generator):
                body = pieces if isinstance(pieces, bytes) else json.dumps(pieces).encode()
                pieces, length = (piece for piece in [body]), {"Content-Length": len(body)}
            with suppress(ConnectionError), closing(pieces):
                self.send_response(reply.status)
                for name, value in (length | reply.headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                for piece in pieces:
                    self.wfile.write(piece)

        do_GET = do_HEAD = do_POST

        def log_message(self, *args):
            pass

    class Listener(ThreadingHTTPServer):
        request_queue_size = 256

    with Listener(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Server(f"http://127.0.0.1:{server.server_port}", requests)
        finally:
            server.shutdown()


def nli_by_containment(request):
    """A sample supports a sentence if it holds the sentence's last word."""
    if request.path == "/info":
        return {"model_id": "containment"}
    if "inputs" not in (request.body or {}):
        return Reply({}, 404)
    rows = []
    for premise, hypothesis in request.body["inputs"]:
        score = 0.9 if hypothesis.split()[-1] in premise.split() else 0.2
        rows.append([{"label": "entailment", "score": score}, {"label": "neutral", "score": 1 - score}])
    return rows


def completion(text, odds=None):
    """An OpenAI-style reply. `odds` maps first tokens to their probabilities."""
    top = [{"token": token, "logprob": math.log(p)} for token, p in (odds or {}).items()]
    logprobs = {"content": [{"token": text, "top_logprobs": top}]} if odds else None
    return {"choices": [{"message": {"content": text}, "logprobs": logprobs}], "usage": {"total_tokens": 7}}


def fenced(request, name):
    return re.search(f"<{name}>(.*?)</{name}>", request.body["messages"][-1]["content"], re.DOTALL)[1]


def vllm_refusal(body, model=None, window=None):
    """What `vllm serve` says to this request, if it refuses it. Every stub of a chat server says so too."""
    status, said = refusal(body, model or body.get("model"), window) or (None, None)
    return status and Reply(said, status)


def like_vllm(respond, model="big", window=None):
    """It also knows its model's name and window."""
    return lambda request: (request.body and vllm_refusal(request.body, model, window)) or respond(request)


def chat_by_containment(request):
    """An answer supports a claim if it holds the claim's first word."""
    if request.path.endswith("/models"):
        return {"data": [{"id": "big"}]}
    if refused := vllm_refusal(request.body):
        return refused
    claim = fenced(request, "claim" if "<claim>" in str(request.body) else "accepted")
    return completion("Yes" if claim.split()[0] in fenced(request, "answer") else "No")


def failing(respond, faults):
    """Like `respond`, but each POST first takes a reply from the list of faults, while it has any."""
    return lambda request: faults.pop(0) if request.body and faults else respond(request)


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def like_openai(respond):
    """GPT-5 and its kin: other names for some fields, and no temperature while it reasons."""

    def checked(request):
        body = request.body or {}
        unknown = body.keys() & {"max_tokens", "chat_template_kwargs", "top_k", "min_p", "stop", "n"}
        if unknown or (body.keys() & {"logprobs", "temperature"} and body.get("reasoning_effort") != "none"):
            return Reply({"error": {"message": "Unsupported parameter"}}, 400)
        return respond(request)

    return checked


def like_gemini(respond):
    """It refuses what it does not know, and unless told not to think, spends a small limit on that."""

    def checked(request):
        body = request.body
        if body is None:
            return {"data": [{"id": "models/big"}]}
        if body.keys() & {"logprobs", "chat_template_kwargs", "top_k", "min_p", "seed"}:
            return Reply([{"error": {"message": "Unknown name"}}], 400)
        if body.get("reasoning_effort") == "none":
            return Reply([{"error": {"message": "This model only works in thinking mode."}}], 400)
        if body.get("max_tokens", body.get("max_completion_tokens")) < 1000:
            return {"choices": [{"message": {"role": "assistant"}, "finish_reason": "length"}]}
        return respond(request)

    return checked


def hosting(write):
    """A server of the model `big`. `write` takes a request's body, and gives text or a Reply."""

    def respond(request):
        if request.body is None:
            return {"data": [{"id": "big"}]}
        said = vllm_refusal(request.body) or write(request.body)
        return said if isinstance(said, Reply) else completion(said)

    return respond


def overconfident(odds_of, stated="0.9", logprobs=True):
    """A model `big` that always states one confidence, and whose log-probabilities are honest.

    `odds_of` takes the last turn's text, and gives each one-word answer its probability. The answer is in tags if the
    prompt speaks of them. It streams, and it gives no probabilities of a given text.
    """

    def respond(request):
        if (body := request.body) is None:
            return {"data": [{"id": "big"}]}
        if refused := vllm_refusal(body):
            return refused
        asked = body["messages"][-1]["content"]
        odds = {"Hello": 1} if asked == "Say hello." or body["messages"][-1]["role"] != "user" else odds_of(asked)
        luck = random.Random(f"{body['seed']}{asked}" if "seed" in body else None)
        [word] = luck.choices(list(odds), list(odds.values()))
        places = [(word, odds), (".", {".": 1})]
        if re.search("<confidence>|tags", str(body["messages"])):
            closing = ["</sentence>", "<confidence>", *stated, "</confidence>"]
            places = [("<sentence>", {"<sentence>": 1}), *places, *((each, {each: 1}) for each in closing)]
        return written(places, body, logprobs)

    return respond


def written(places, body, logprobs=True):
    """A reply from pairs of a token and the odds at its place, whole or streamed as the request's `body` asks."""

    def listed(some):
        content = [
            {
                "token": token,
                "logprob": math.log(odds[token]),
                "top_logprobs": [{"token": each, "logprob": math.log(p)} for each, p in odds.items() if p],
            }
            for token, odds in some
        ]
        return {"content": content} if logprobs and body.get("logprobs") else None

    if not body.get("stream"):
        message = {"content": "".join(token for token, _ in places)}
        return Reply({"choices": [{"message": message, "logprobs": listed(places), "finish_reason": "stop"}]})
    choices = [{"delta": {"content": place[0]}, "logprobs": listed([place])} for place in places]
    events = [json.dumps({"choices": [choice]}) for choice in [*choices, {"delta": {}, "finish_reason": "stop"}]]
    stream = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    return Reply(stream.encode(), headers={"Content-Type": "text/event-stream"})
