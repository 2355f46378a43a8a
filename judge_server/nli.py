"""An NLI model that scores pairs of texts."""

import threading
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

_TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 32768}
_USUAL_WINDOW = 512


class TooLongError(ValueError):
    pass


class Classifier:
    def __init__(self, name: str) -> None:
        self.name = name
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        model = AutoModelForSequenceClassification.from_pretrained(name, dtype=_fastest_dtype(self._device))
        self._model = model.to(self._device).eval()
        self._labels = [model.config.id2label[i] for i in range(model.config.num_labels)]
        if "entailment" not in (label.lower() for label in self._labels):
            raise ValueError(f"its labels are {self._labels}, and an NLI model has one called entailment")
        self.window = min(
            self._tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", _USUAL_WINDOW)
        )
        self._lock = threading.Lock()
        if model.config.model_type == "deberta-v2" and model.config.relative_attention:
            for layer in model.base_model.encoder.layer:
                layer.attention.self.register_forward_pre_hook(_cut_position_table, with_kwargs=True)

    def predict(self, pairs: Sequence[tuple[str, str]], truncate: bool) -> list[list[dict[str, Any]]]:
        """For each pair, every label with its probability, the likeliest first."""
        with self._lock, torch.inference_mode():
            premises, hypotheses = map(list, zip(*pairs, strict=True))
            encoded = self._tokenizer(
                premises, hypotheses, truncation=truncate, max_length=self.window if truncate else None
            )
            lengths = [len(ids) for ids in encoded["input_ids"]]
            if max(lengths) > self.window:
                raise TooLongError(f"A pair has {max(lengths)} tokens, and the limit is {self.window}. Set truncate.")
            scores = torch.empty(len(pairs), len(self._labels))
            for rows in _batches_by_length(lengths, _TOKENS_PER_BATCH[self._device]):
                batch = self._tokenizer.pad(
                    {key: [values[row] for row in rows] for key, values in encoded.items()}, return_tensors="pt"
                )
                scores[rows] = self._model(**batch.to(self._device)).logits.float().softmax(-1).cpu()
        return [
            [{"label": label, "score": score} for score, label in sorted(zip(row, self._labels, strict=True))[::-1]]
            for row in scores.tolist()
        ]


def _fastest_dtype(device: str) -> torch.dtype:
    # bf16 is about twice as fast on a CPU that has instructions for it, and slower on one that does not.
    return torch.bfloat16 if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


def _batches_by_length(lengths: Sequence[int], tokens: int) -> list[list[int]]:
    batches: list[list[int]] = [[]]
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batches[-1] and (len(batches[-1]) + 1) * lengths[row] > tokens:
            batches.append([])
        batches[-1].append(row)
    return batches


def _cut_position_table(attention: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """DeBERTa scores every token against 512 relative positions. A batch of length n can reach only 2n of them."""
    table = kwargs["rel_embeddings"]
    middle = len(table) // 2
    attention.pos_ebd_size = reach = min(middle, args[0].size(1))
    return args, {**kwargs, "rel_embeddings": table[middle - reach : middle + reach]}
