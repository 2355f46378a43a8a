import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForSequenceClassification, PreTrainedTokenizerFast

from judge_server import linear, nli
from judge_server.access import CannotStartError
from judge_server.linear import has_bf16
from rlmf.judge.local import DEFAULT_JUDGE

# Not by `has_int8`, so that a torch which takes int8 away fails here and does not just slow the judge.
ON_X86 = pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="The CPU has no AVX2.")
WORDS = list("abcdefgh")
V3 = {
    "model_type": "deberta-v2",
    "relative_attention": True,
    "share_att_key": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_biased_input": False,
    "position_buckets": 16,
    "norm_rel_ebd": "layer_norm",
    "pooler_hidden_size": 32,
}
# Of many lengths, some alike, and some past the distances that have a bucket each.
PAIRS = [
    (" ".join((WORDS * 9)[start : start + length]), "c a")
    for start, length in enumerate((3, 3, 3, 1, 12, 12, 40, 62, 3))
]


def saved(folder, settings):
    """A tiny NLI model with random weights, large enough that its verdicts differ."""
    torch.manual_seed(0)
    size = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 3}
    config = AutoConfig.for_model(
        **settings | size,
        vocab_size=9,
        max_position_embeddings=64,
        initializer_range=0.2,
        id2label=dict(enumerate(("contradiction", "entailment", "neutral"))),
    )
    model = AutoModelForSequenceClassification.from_config(config).eval()
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.1)
    model.save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["[PAD]", *WORDS])}, unk_token="[PAD]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]").save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    ("settings", "precision", "tolerance"),
    [
        (V3, "fp32", 1e-5),
        pytest.param(V3, "bf16", 0.02, marks=pytest.mark.skipif(not has_bf16(), reason="The CPU has no bf16.")),
        pytest.param(V3, "int8", 0.06, marks=ON_X86),
        (V3 | {"conv_kernel_size": 3}, "fp32", 1e-5),
        ({"model_type": "bert"}, "fp32", 1e-5),
    ],
    ids=["fp32", "bf16", "int8", "deberta-v2", "bert"],
)
def test_a_pair_gets_the_plain_models_scores_whatever_its_batch(tmp_path, monkeypatch, settings, precision, tolerance):
    model = saved(tmp_path, settings)
    monkeypatch.setenv("RLMF_JUDGE_PRECISION", precision)
    classifier = nli.Classifier(str(tmp_path))
    inputs = classifier.encode(PAIRS)
    plain = torch.cat([model(**{key: torch.tensor([ids]) for key, ids in each.items()}).logits for each in inputs])
    together = torch.tensor(classifier.probabilities(inputs))
    alone = torch.tensor([classifier.probabilities([each])[0] for each in inputs])
    assert together.std(0).max() > tolerance
    torch.testing.assert_close(together, plain.softmax(-1), atol=tolerance, rtol=0)
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=0)


def test_int8_is_chosen_only_for_a_measured_model_on_a_cpu(monkeypatch):
    monkeypatch.delenv("RLMF_JUDGE_PRECISION", raising=False)
    monkeypatch.setattr(nli, "has_int8", lambda: True)
    cases = [(DEFAULT_JUDGE, "cpu", True), ("another/nli", "cpu", True), (DEFAULT_JUDGE, "cuda", False)]
    for is_there, expected in ((True, ["int8", "bf16", "fp32"]), (False, ["int8", "fp32", "fp32"])):
        monkeypatch.setattr(nli, "has_bf16", lambda is_there=is_there: is_there)
        assert [nli._precision(*case) for case in cases] == expected


@ON_X86
@pytest.mark.parametrize("changed", [lambda: None, lambda x, *_: torch.zeros(len(x), 16)], ids=["signature", "meaning"])
def test_a_torch_whose_private_operators_have_changed_gets_plain_products(monkeypatch, changed):
    assert linear.has_int8()
    assert linear._works(linear._in_floats)
    monkeypatch.setattr(linear, "_works", linear._works.__wrapped__)
    monkeypatch.setattr(torch.ops.onednn, "qlinear_pointwise", changed)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", changed)
    assert not linear.has_int8()
    assert linear.linear(2 * torch.eye(2), torch.ones(2), "fp32")(torch.tensor([[1.0, 2]])).tolist() == [[3, 5]]


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_precision_that_the_model_cannot_run_in_is_refused(tmp_path, monkeypatch, precision):
    saved(tmp_path, {"model_type": "bert"})
    monkeypatch.setenv("RLMF_JUDGE_PRECISION", precision)
    with pytest.raises(CannotStartError, match=f"RLMF_JUDGE_PRECISION is '{precision}', but .* runs here in fp32"):
        nli.Classifier(str(tmp_path))
