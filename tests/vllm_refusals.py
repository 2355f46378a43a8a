"""What `vllm serve` refuses: the rules that our stubs apply, and the cases that hold them and it to the same."""

import httpx2

WINDOW = 512
"""That of the server under the cases, and of the tiny model."""
_LISTED = 20
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_KINDS = {
    **dict.fromkeys(["temperature", "top_p", "min_p"], int | float),
    **dict.fromkeys(["top_k", "n", "seed", "max_tokens", "max_completion_tokens"], int),
    **dict.fromkeys(["top_logprobs", "prompt_logprobs"], int),
    **dict.fromkeys(["logprobs", "stream", "continue_final_message", "add_generation_prompt"], bool),
    **dict.fromkeys(["chat_template_kwargs", "stream_options"], dict),
    "messages": list,
}


def refusal(body, model="big", window=None):
    """The status and the JSON with which a chat request is refused, or None. A word counts as a token."""
    body = {name: value for name, value in body.items() if value is not None}
    if (body.get("model") or model) != model:
        status, message = 404, f"The model `{body['model']}` does not exist."
    else:
        status, message = 400, next(_faults(body, window), None)
    return message and (status, {"error": {"message": message, "code": status}})


def _faults(body, window):
    for name, kind in _KINDS.items():
        if name in body and not isinstance(body[name], kind):
            yield f"1 validation error: body.{name}"
    if not body.get("messages"):
        yield "Cannot apply chat template to an empty conversation."
    if not all("role" in turn and isinstance(turn.get("content"), str | list) for turn in body["messages"]):
        yield "validation errors: body.messages"
    if not -(2**63) <= body.get("seed", 0) < 2**63:
        yield "1 validation error: body.seed"
    if body.get("reasoning_effort", "none") not in _EFFORTS:
        yield "1 validation error: body.reasoning_effort"
    if isinstance(body.get("stop"), list) and len(body["stop"]) > 4:
        yield "validation errors: body.stop"
    if body.get("stream_options") and not body.get("stream"):
        yield "Stream options can only be defined when `stream=True`."
    if body.get("prompt_logprobs") and body.get("stream"):
        yield "`prompt_logprobs` are not available when `stream=True`."
    if body.get("top_logprobs") and not body.get("logprobs"):
        yield "when using `top_logprobs`, `logprobs` must be set to true."
    if body.get("continue_final_message") and body.get("add_generation_prompt", True):
        yield "continue_final_message and add_generation_prompt are not compatible."
    limit = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
    output, words = body.get(limit, 1), sum(len(str(turn["content"]).split()) for turn in body["messages"])
    if window and output > window:
        yield f"{limit}={output} cannot be greater than max_model_len=max_total_tokens={window}."
    if window and words + output > window:
        yield (
            f"This model's maximum context length is {window} tokens. However, you requested {output} output tokens "
            f"and your prompt contains at least {window - output + 1} input tokens."
        )
    yield from sampling_faults(body | {"max_tokens": output, "logprobs": body.get("top_logprobs")}, _LISTED)


def sampling_faults(asked, most_listed):
    """Those that the server and the Python interface share. `logprobs` is a count."""
    temperature, stop = asked.get("temperature", 1), asked.get("stop", [])
    rules = {
        "n must be at least 1": asked.get("n", 1) >= 1,
        "n must be 1 when using greedy sampling": temperature != 0 or asked.get("n", 1) == 1,
        "temperature must be non-negative": temperature >= 0,
        "temperature must be in [0, 2]": temperature <= 2,
        "top_p must be in (0, 1]": 0 < asked.get("top_p", 1) <= 1,
        "top_k must be 0 (disable), or at least 1": asked.get("top_k", 0) >= -1,
        "min_p must be in [0, 1]": 0 <= asked.get("min_p", 0) <= 1,
        "max_tokens must be at least 1": asked.get("max_tokens", 1) >= 1,
        "stop cannot contain an empty string": all([stop] if isinstance(stop, str) else stop),
    }
    yield from (f"{rule}." for rule, holds in rules.items() if not holds)
    for name, kind in {"logprobs": "sample", "prompt_logprobs": "prompt"}.items():
        if (count := asked.get(name) or 0) > most_listed:
            yield f"Requested {kind} logprobs of {count}, which is greater than max allowed: {most_listed}"


_HELLO = {"role": "user", "content": "Say hello."}
_GOING_ON = {"messages": [_HELLO, {"role": "assistant", "content": "Hello."}], "continue_final_message": True}
_SCORING = _GOING_ON | {"add_generation_prompt": False, "max_tokens": 1}
_TAKEN = [
    {},
    {"model": None},
    {"guided_choice": ["A"], "no_such_field": 1},
    {"temperature": 2, "top_p": 1, "top_k": 0, "min_p": 0, "seed": -1},
    {"top_k": -1, "stop": list("abcd")},
    {"n": 2, "top_k": 1},
    {"logprobs": True, "top_logprobs": 20},
    {"top_logprobs": 0},
    {"stream": True, "stream_options": {"include_usage": True}},
    {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}},
    {"max_tokens": 5000, "max_completion_tokens": 2},
    _SCORING | {"prompt_logprobs": 20},
]
SAMPLING_CASES = [
    ({"n": 0}, "n must be at least 1"),
    ({"n": 2, "temperature": 0}, "n must be 1 when using greedy sampling"),
    ({"temperature": -1}, "temperature must be non-negative"),
    ({"temperature": 3}, "temperature must be in [0, 2]"),
    ({"top_p": 0}, "top_p must be in (0, 1]"),
    ({"top_k": -2}, "top_k must be 0 (disable), or at least 1"),
    ({"min_p": 1.5}, "min_p must be in [0, 1]"),
    ({"max_tokens": 0}, "max_tokens must be at least 1"),
    ({"stop": [""]}, "stop cannot contain an empty string"),
]
_REFUSED = [
    *SAMPLING_CASES,
    ({"messages": []}, "empty conversation"),
    ({"messages": [{"content": "Hi."}]}, "body.messages"),
    ({"messages": [{"role": "user", "content": None}]}, "body.messages"),
    ({"temperature": "hot"}, "body.temperature"),
    ({"top_k": 1.5}, "body.top_k"),
    ({"logprobs": 5}, "body.logprobs"),
    ({"seed": 2**63}, "body.seed"),
    ({"stop": list("abcde")}, "body.stop"),
    ({"reasoning_effort": "off"}, "body.reasoning_effort"),
    ({"chat_template_kwargs": 3}, "body.chat_template_kwargs"),
    ({"stream_options": {"include_usage": True}}, "Stream options can only be defined"),
    ({"top_logprobs": 5}, "`logprobs` must be set to true"),
    ({"logprobs": True, "top_logprobs": 21}, "sample logprobs of 21, which is greater than max allowed: 20"),
    (_SCORING | {"prompt_logprobs": 21}, "prompt logprobs of 21, which is greater than max allowed: 20"),
    (_SCORING | {"prompt_logprobs": 2, "stream": True}, "not available when `stream=True`"),
    (_GOING_ON, "continue_final_message and add_generation_prompt"),
    ({"max_tokens": 513}, "max_tokens=513 cannot be greater than max_model_len=max_total_tokens=512"),
    ({"max_completion_tokens": 513, "stream": True}, "max_completion_tokens=513 cannot be greater than"),
    ({"max_tokens": 511}, "is 512 tokens. However, you requested 511 output tokens and your prompt contains"),
    ({"messages": [{"role": "user", "content": "a " * 600}]}, "This model's maximum context length is 512 tokens"),
]
CASES = [
    *((fields, 200, "choices") for fields in _TAKEN),
    *((fields, 400, words) for fields, words in _REFUSED),
    ({"model": "another"}, 404, "The model `another` does not exist."),
]


def check(url, model, case):
    fields, status, words = case
    body = {"model": model, "messages": [_HELLO], "max_tokens": 2} | fields
    reply = httpx2.post(f"{url}/v1/chat/completions", json=body, timeout=60, trust_env=False)
    assert (reply.status_code, words in reply.text) == (status, True), (fields, reply.text)
