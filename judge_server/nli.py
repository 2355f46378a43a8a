"""An NLI model that scores pairs of texts."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils import cached_file

from judge_server.access import CannotStartError
from judge_server.deberta import PackedDeberta, is_deberta_v3
from judge_server.linear import has_bf16, has_int8

Input = dict[str, list[int]]

_TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 32768}
_USUAL_WINDOW = 512
_PRECISION = "RLMF_JUDGE_PRECISION"
# Those whose agreement with people has been measured in int8, by benchmarks/judge_choices.py and judge_sentences.py.
_SOUND_IN_INT8 = ("cross-encoder/nli-deberta-v3-xsmall",)


class Classifier:
    """A Hub id or a folder, on a GPU if there is one, in the fastest precision that is known to keep its verdicts."""

    def __init__(self, name: str) -> None:
        self.name = name
        config = AutoConfig.from_pretrained(name)
        self.sha = _revision(name)
        self._labels = [config.id2label[i] for i in range(config.num_labels)]
        if "entailment" not in [label.lower() for label in self._labels]:
            raise ValueError(f"its labels are {self._labels}, and an NLI model has one called entailment.")
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        # "[SEP]" in a policy's text must be text, and not a separator.
        self._tokenizer = AutoTokenizer.from_pretrained(name, split_special_tokens=True)
        self.window = min(self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", _USUAL_WINDOW))
        self.tokens_per_batch = _TOKENS_PER_BATCH[self._device]
        is_packed = self._device == "cpu" and is_deberta_v3(config)
        self.precision = _precision(name, self._device, is_packed)
        dtype = torch.bfloat16 if self.precision == "bf16" and not is_packed else torch.float32
        model = AutoModelForSequenceClassification.from_pretrained(name, dtype=dtype).to(self._device).eval()
        self._model = PackedDeberta(model, self.precision, self.window) if is_packed else _with_less_work(model)

    def encode(self, pairs: Sequence[tuple[str, str]]) -> list[Input]:
        """Each premise and hypothesis as one run of tokens, never cut short."""
        encoded = self._tokenizer(*map(list, zip(*pairs, strict=True)))
        return [{key: values[row] for key, values in encoded.items()} for row in range(len(pairs))]

    @torch.inference_mode()
    def probabilities(self, inputs: Sequence[Input]) -> list[list[float]]:
        """Of one batch."""
        if isinstance(self._model, PackedDeberta):
            logits = self._model([each["input_ids"] for each in inputs])
        else:
            logits = self._model(**self._tokenizer.pad(list(inputs), return_tensors="pt").to(self._device)).logits
        rows: list[list[float]] = logits.float().softmax(-1).tolist()
        return rows

    def labelled(self, pair: Input, probabilities: Sequence[float]) -> list[dict[str, Any]]:
        """Every label with its probability, the likeliest first. That one also counts the tokens."""
        ranked = sorted(zip(probabilities, self._labels, strict=True), reverse=True)
        first, *others = ({"label": label, "score": score} for score, label in ranked)
        return [first | {"tokens": len(pair["input_ids"])}, *others]


def _revision(name: str) -> str:
    """Clients cache verdicts under it, so it must change when the weights do."""
    if not (folder := Path(name)).is_dir():
        # The Hub's cache names a snapshot by its commit.
        return Path(str(cached_file(name, "config.json"))).parent.name
    files = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(folder.resolve().iterdir())]
    return hashlib.sha256(repr(files).encode()).hexdigest()


def _precision(name: str, device: str, is_packed: bool) -> str:
    possible = {"fp32": True, "bf16": device == "cuda" or has_bf16(), "int8": is_packed and has_int8()}
    if asked := os.environ.get(_PRECISION):
        if not possible.get(asked):
            choices = " or ".join(filter(possible.get, possible))
            raise CannotStartError(f"{_PRECISION} is {asked!r}, but {name} runs here in {choices}. Change or unset it.")
        return asked
    if possible["int8"] and name in _SOUND_IN_INT8:
        return "int8"
    return "bf16" if device == "cpu" and possible["bf16"] else "fp32"


def _with_less_work(model: Any) -> Any:
    if model.config.model_type == "deberta-v2" and model.config.relative_attention:
        for layer in model.base_model.encoder.layer:
            layer.attention.self.register_forward_pre_hook(_cut_position_table, with_kwargs=True)
        # Only the first token is classified, so the last layer need not finish the others.
        layer.attention.output.register_forward_pre_hook(lambda _, states: tuple(each[:, :1] for each in states))
    return model


def _cut_position_table(attention: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """DeBERTa scores every token against 512 relative positions. A batch of length n can reach only 2n of them."""
    table = kwargs["rel_embeddings"]
    middle = len(table) // 2
    attention.pos_ebd_size = reach = min(middle, args[0].size(1))
    return args, {**kwargs, "rel_embeddings": table[middle - reach : middle + reach]}
