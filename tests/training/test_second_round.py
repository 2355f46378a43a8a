import shutil
from unittest.mock import patch

import pytest
import torch
from scipy.stats import spearmanr
from transformers import AutoModelForCausalLM, GemmaConfig, GemmaForCausalLM, LlamaConfig

from rlmf.core.records import Answer, Question, Sentence
from rlmf.core.tags import tag
from rlmf.models.chat import Chat
from rlmf.models.engines.transformers import TransformersEngine
from rlmf.models.logits import inputs_at
from rlmf.models.numbers import NumberReader, confidence_reader
from rlmf.models.profile import Profile
from rlmf.models.self_judgment import judge_itself, messages_for
from rlmf.training.settings import SecondRound, SftSettings
from rlmf.training.sft.activations import Recorder
from rlmf.training.sft.neurons import Fork, can_hold_a_probe, forks_of
from rlmf.training.sft.second_round import _self_judgment_probes, fit_the_numbers
from tests import tiny

CHAT = Chat(tiny.tokenizer())
PROFILE = Profile(instruction=tiny.INSTRUCTION, decimals=1)


def own(question, number, profile=PROFILE):
    """A sure answer has a g of 0.9. Another's lies around 0.3, and is near it in half the cases."""
    city, g = ("Lima.", 0.9) if "sure" in question else ("Oslo.", (0.3, 0, 0.6, 0.3)[number])
    text = profile.ending(tag(city, profile.number(0.5, 1)), 0.5, 1)
    return Answer(question=question, text=text, sentences=[Sentence(city, 0.5, g)])


@pytest.fixture(scope="module")
def first_round(tmp_path_factory):
    """The tiny model is too narrow to tell a number from every other token. This one knows nothing, but is wider."""
    folder = tmp_path_factory.mktemp("first")
    model = tiny.untrained(hidden_size=256, intermediate_size=512)
    model.lm_head.weight.data *= 5
    model.save_pretrained(folder)
    CHAT.tokenizer.save_pretrained(folder)
    return folder


def fitted(first_round, folder, profile=PROFILE, questions=tiny.QUESTIONS[4:], most_stray=0.05, **settings):
    """To an untrained model a decoy's `0.` is much like a number's, so more stray tokens are allowed."""
    profile.save(first := shutil.copytree(first_round, folder / "first"))
    answers = [own(question, n, profile) for question in questions for n in range(4)]
    with patch("rlmf.training.sft.second_round._MOST_STRAY", most_stray):
        fit_the_numbers(str(first), answers, SecondRound(**settings), 0.1, folder / "model", seed=0)
    return plain(folder / "model")


def plain(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


def stated(model, question, city, profile=PROFILE):
    """The mean of the number that it would write, and its mean distance from that."""
    prefix = CHAT.prompt(profile.messages(Question(question=question)))
    numbers = confidence_reader(CHAT, profile).read(
        model, [prefix + CHAT.encode(f"<sentence>{city}</sentence><confidence>")]
    )
    return float(mean := numbers.expected()), float(numbers.probability_nk @ (numbers.value_k - mean).abs())


@pytest.fixture(scope="module")
def model(first_round, tmp_path_factory):
    return fitted(first_round, tmp_path_factory.mktemp("second"))


def test_under_plain_transformers_it_writes_the_g_of_unseen_questions_with_little_spread(first_round, model):
    sure, other = tiny.QUESTIONS[:2]
    assert stated(plain(first_round), sure, "Lima.")[1] > 0.2
    assert stated(model, sure, "Lima.") == (pytest.approx(0.9, abs=0.07), pytest.approx(0, abs=0.07))
    assert stated(model, other, "Oslo.") == (pytest.approx(0.3, abs=0.07), pytest.approx(0, abs=0.07))


def test_its_answers_stay_as_they_were(first_round, model):
    def first_words(each, question):
        tokens = CHAT.prompt(PROFILE.messages(Question(question=question))) + CHAT.encode("<sentence>")
        return each(torch.tensor([tokens])).logits[0, -1].softmax(-1)

    assert not torch.allclose(
        *(each.model.layers[-1].mlp.up_proj.weight for each in (model, plain(first_round))), atol=0.1
    )
    for question in tiny.QUESTIONS[:2]:
        assert (first_words(model, question) - first_words(plain(first_round), question)).abs().max() < 0.05


def test_its_self_judgment_tracks_gold_on_unseen_questions(model):
    cases = [(q, "Lima.", "0.9", 1) if "sure" in q else (q, "Oslo.", "0.3", 0) for q in tiny.QUESTIONS[:4]]
    prompts = [CHAT.prompt(messages_for(PROFILE, Question(question=q), tag(city, c))) for q, city, c, _ in cases]
    assert spearmanr(judge_itself(model, NumberReader(CHAT), prompts, None), [case[-1] for case in cases])[0] > 0.8


def test_a_self_judgment_that_only_its_own_questions_support_is_a_constant(first_round, tmp_path, caplog):
    """Each tenth is stated for two questions, and holds for none, one or both by chance."""
    PROFILE.save(first := shutil.copytree(first_round, tmp_path / "first"))
    answers = []
    for n, (question, holds) in enumerate(zip(tiny.QUESTIONS[4:22], "111001001001101001", strict=True)):
        c = n // 2 / 10
        sentences = [Sentence("Oslo.", c, c if holds == "1" else (c + 0.5) % 1)]
        answers += 4 * [Answer(question=question, text=tag("Oslo.", f"{c:.1f}"), sentences=sentences)]
    probes = _self_judgment_probes(Recorder(TransformersEngine.load(str(first)), PROFILE, 0), answers, 0.1)
    assert {value for probe in probes for value in probe.value_n.tolist()} == {0.5}
    assert "On 18 judged questions, no self-judgment is better than a constant" in caplog.text


def test_percentages_and_an_inline_self_judgment_are_written_in_their_own_form(first_round, tmp_path):
    profile = PROFILE.model_copy(update={"percentages": True, "inline_self_judgment": True})
    model = fitted(first_round, tmp_path, profile)

    def first_digit(question, begun):
        tokens = CHAT.prompt(profile.messages(Question(question=question))) + CHAT.encode(begun)
        return CHAT.decode([int(model(torch.tensor([tokens])).logits[0, -1].argmax())])

    assert first_digit(tiny.QUESTIONS[1], "<sentence>Oslo.</sentence><confidence>") == "3"
    assert first_digit(tiny.QUESTIONS[1], tag("Oslo.", "30%") + "<metascore>") == "5"


def test_without_sharpening_the_confidence_keeps_its_spread(first_round, tmp_path, caplog):
    assert stated(fitted(first_round, tmp_path, sharpen=False), tiny.QUESTIONS[0], "Lima.")[1] > 0.2
    assert "left out" not in caplog.text


def test_neurons_that_fire_at_other_tokens_are_not_kept(first_round, tmp_path, caplog):
    model = fitted(first_round, tmp_path, most_stray=0, sharpen=False)
    torch.testing.assert_close(model.state_dict(), plain(first_round).state_dict(), atol=0, rtol=0)
    assert "of the tokens that are no number" in caplog.text


def test_with_too_few_questions_the_first_round_stands_and_a_warning_says_why(first_round, tmp_path, caplog):
    model = fitted(first_round, tmp_path, questions=tiny.QUESTIONS[:9])
    torch.testing.assert_close(model.state_dict(), plain(first_round).state_dict(), atol=0, rtol=0)
    assert "10 judged questions, and there were 9" in caplog.text


@pytest.mark.parametrize(
    ("change", "count"),
    [({"conversation_id": "one"}, 1), ({"text": 2 * "<metascore>0.5</metascore>" + tag("A", "0.5")}, 0)],
)
def test_one_conversation_or_misplaced_self_judgments_leave_all_of_the_first_round(
    first_round, tmp_path, caplog, change, count
):
    profile = PROFILE.model_copy(update={"inline_self_judgment": True})
    profile.save(first := shutil.copytree(first_round, tmp_path / "first"))
    (first / "teacher.json").write_text("{}")
    answers = [own(question, 0, profile).model_copy(update=change) for question in tiny.QUESTIONS]
    fit_the_numbers(str(first), answers, SecondRound(), 0.1, tmp_path / "model", seed=0)
    assert f"there were {count} " in caplog.text
    assert all((tmp_path / "model" / file.name).read_bytes() == file.read_bytes() for file in first.iterdir())


def test_long_prompts_are_read_a_few_at_a_time_where_they_are_padded():
    model, passes = tiny.untrained(GemmaConfig, GemmaForCausalLM, head_dim=16).requires_grad_(False), []
    model.model.norm.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    sequences = [[number] * (500 - number) for number in range(3, 38)]
    [all_nh] = inputs_at(model, [model.model.norm], sequences, [[-1]] * len(sequences))
    assert passes == [32, 3]
    [ends_2h] = inputs_at(model, [model.model.norm], [sequences[0], sequences[-1]], [[-1]] * 2)
    torch.testing.assert_close(all_nh[[0, -1]], ends_2h)


def test_numbers_part_ways_where_their_tokens_do():
    def forks(spell):
        return [
            (bytes(fork.begun), len(fork.following)) for fork in forks_of([list(spell(n).encode()) for n in range(11)])
        ]

    assert forks(lambda n: f"{n / 10:.1f}<") == [(b"", 11), (b"0.", 10), (b"1", 1), (b"1.", 1)]
    assert forks(lambda n: f"{n * 10}%<") == [(b"", 11), (b"10", 2), (b"100", 1)]
    assert forks_of([[n, 99] for n in range(11)]) == [Fork([], {n: n for n in range(11)})]


def test_what_it_cannot_do_is_known_beforehand():
    assert [can_hold_a_probe(each) for each in (LlamaConfig(), LlamaConfig(mlp_bias=True), GemmaConfig())] == [1, 0, 0]
    with pytest.raises(ValueError, match="writes tenths"):
        SftSettings(second_round={})
    with pytest.raises(ValueError, match="fits nothing"):
        SecondRound(sharpen=False, self_judgment=False)
