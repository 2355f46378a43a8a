"""An NLI model that scores pairs of texts."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils import cached_file

Input = dict[str, list[int]]

_TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 32768}
_USUAL_WINDOW = 512


class Classifier:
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
        model = AutoModelForSequenceClassification.from_pretrained(name, dtype=_fastest_dtype(self._device))
        self._model = model.to(self._device).eval()
        self.window = min(self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", _USUAL_WINDOW))
        self.tokens_per_batch = _TOKENS_PER_BATCH[self._device]
        if model.config.model_type == "deberta-v2" and model.config.relative_attention:
            for layer in model.base_model.encoder.layer:
                layer.attention.self.register_forward_pre_hook(_cut_position_table, with_kwargs=True)
            # Only the first token is classified, so the last layer need not finish the others.
            layer.attention.output.register_forward_pre_hook(lambda _, states: tuple(each[:, :1] for each in states))

    def encode(self, pairs: Sequence[tuple[str, str]]) -> list[Input]:
        encoded = self._tokenizer(*map(list, zip(*pairs, strict=True)))
        return [{key: values[row] for key, values in encoded.items()} for row in range(len(pairs))]

    @torch.inference_mode()
    def probabilities(self, inputs: Sequence[Input]) -> list[list[float]]:
        """Of one batch."""
        batch = self._tokenizer.pad(list(inputs), return_tensors="pt")
        rows: list[list[float]] = self._model(**batch.to(self._device)).logits.float().softmax(-1).tolist()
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


def _fastest_dtype(device: str) -> torch.dtype:
    # bf16 is about twice as fast on a CPU that has instructions for it, and slower on one that does not.
    return torch.bfloat16 if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


def _cut_position_table(attention: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """DeBERTa scores every token against 512 relative positions. A batch of length n can reach only 2n of them."""
    table = kwargs["rel_embeddings"]
    middle = len(table) // 2
    attention.pos_ebd_size = reach = min(middle, args[0].size(1))
    return args, {**kwargs, "rel_embeddings": table[middle - reach : middle + reach]}
