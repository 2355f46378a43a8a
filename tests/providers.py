"""Chat servers that behave as their makers document: a plain one that counts its tokens, and each one's manners."""

import random
import re

from tests.servers import Reply, vllm_refusal


def pieces(text):
    return re.findall(r"\s*(?:</?\w+>|[A-Za-z]+|\S)", text)


def by_luck(body):
    return f"City{random.Random(body.get('seed')).randrange(10**6)}."


def billing(write=by_luck, owner="system"):
    """A model `big` that takes `n`, and bills the prompt once. Choice i is written under the seed plus i."""

    def respond(request):
        if (body := request.body) is None:
            return {"data": [{"id": "big", "owned_by": owner}]}
        if refused := vllm_refusal(body):
            return refused
        seeds = [{"seed": body["seed"] + n} if "seed" in body else {} for n in range(body.get("n", 1))]
        texts = [write(body | seed) for seed in seeds]
        if isinstance(texts[0], Reply):
            return texts[0]
        limit = body.get("max_tokens", body.get("max_completion_tokens"))
        choices = [_choice(pieces(text), limit, body) | {"index": number} for number, text in enumerate(texts)]
        usage = {
            "prompt_tokens": sum(len(pieces(message["content"])) for message in body["messages"]),
            "completion_tokens": sum(len(pieces(text)[:limit]) for text in texts),
        }
        respond.bills.append(usage)
        return {"choices": choices, "usage": usage | {"total_tokens": sum(usage.values())}}

    respond.bills = []
    return respond


def _choice(tokens, limit, body):
    places = [{"token": t, "logprob": -0.5, "top_logprobs": [{"token": t, "logprob": -0.5}]} for t in tokens[:limit]]
    return {
        "message": {"content": "".join(tokens[:limit])},
        "finish_reason": "stop" if tokens == tokens[:limit] else "length",
        "logprobs": {"content": places} if body.get("logprobs") else None,
    }


def ignoring(fields, respond):
    def handle(request):
        body = request.body and {key: value for key, value in request.body.items() if key not in fields}
        return respond(type(request)(request.path, body, request.headers))

    return handle


def scoring_like_vllm(write=by_luck, processed=False):
    """A given token's log-probability is minus a tenth of its length. `processed` is its --logprobs-mode."""
    plain = billing(write, owner="vllm")

    def respond(request):
        body, reply = request.body, plain(request)
        if body is None or isinstance(reply, Reply):
            return reply
        if body.get("logprobs"):
            rival = {"token": "Well", "logprob": -9999.0 if processed and body.get("top_k") == 1 else -3.0}
            reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"].append(rival)
        if "prompt_logprobs" not in body:
            return reply
        tokens = [
            each for turn in body["messages"] for each in (f"<{turn['role']}>", *pieces(turn["content"]), "<end>")
        ]
        tokens = tokens[:-1] if body.get("continue_final_message") else [*tokens, "<assistant>"]
        listed = [{"7": {"decoded_token": token, "logprob": -len(token) / 10, "rank": 1}} for token in tokens]
        return reply | {"prompt_logprobs": [None, *listed[1:]]}

    return respond


def like_claude(respond):
    def checked(request):
        body = request.body or {}
        if {"temperature", "top_p"} <= body.keys() or body.get("n", 1) != 1:
            return Reply({"error": {"message": "Invalid parameters", "type": "invalid_request_error"}}, 400)
        return ignoring({"seed", "logprobs", "top_logprobs"}, respond)(request)

    return checked


def like_ollama(respond):
    """It refuses nothing, and signs its replies."""

    def signed(request):
        reply = ignoring({"top_k", "min_p", "max_completion_tokens", "n", "chat_template_kwargs"}, respond)(request)
        return reply | {"system_fingerprint": "fp_ollama"} if request.body else reply

    return signed
