import pytest
import torch
from scipy.stats import spearmanr

from rlmf.core.records import Answer, Sentence
from rlmf.core.tags import tag
from rlmf.models.chat import Chat
from rlmf.models.loading import load_weights
from rlmf.models.numbers import NumberReader, Numbers
from rlmf.models.profile import Profile, saved_profile
from rlmf.models.self_judgment import judge_itself, messages_for
from rlmf.support.errors import UserError
from rlmf.training.settings import SftSettings
from rlmf.training.sft.drafts import with_tags
from rlmf.training.sft.loss import SftLoss, _surprise_at
from rlmf.training.sft.targets import build_targets, own_targets
from rlmf.training.sft.train import fine_tune, fine_tune_again
from tests import tiny

CHAT = Chat(tiny.tokenizer())
PROFILE = Profile(instruction=tiny.INSTRUCTION, decimals=1)


def own(question, *rows, between=" "):
    """Each row is a sentence, its E[c] and its g. The number that was sampled is always 0.5."""
    text = between.join(tag(sentence, "0.5") for sentence, _, _ in rows)
    sentences = [Sentence(sentence, 0.5, g) for sentence, _, g in rows]
    return Answer(question=question, text=text, sentences=sentences, readouts={"expected": [c for _, c, _ in rows]})


def test_a_target_states_the_expected_number_and_has_the_gold_faithfulness_of_that():
    answer = own("Q?", ("Lima.", 0.83, 0.9), ("Oslo.", 0.18, 0.5), between="\n")
    [target] = own_targets(CHAT, [answer], PROFILE, threshold=0.1)
    stated = f"{tag('Lima.', '0.8')}\n{tag('Oslo.', '0.2')}"
    assert (CHAT.decode(target.completion), target.intrinsic, target.gold_faithfulness) == (stated, [0.9, 0.5], 0.5)
    assert target.before_self_judgment == CHAT.prompt(messages_for(PROFILE, answer, stated))


def test_an_inline_self_judgment_is_taught_where_it_stands_and_in_percentages():
    profile = PROFILE.model_copy(update={"inline_self_judgment": True, "percentages": True})
    [target] = own_targets(CHAT, [own("Q?", ("Lima.", 0.83, 0.9))], profile, threshold=0.1)
    assert CHAT.decode(target.completion) == tag("Lima.", "80%") + "<metascore>100%</metascore>"
    assert CHAT.decode(target.before_self_judgment).endswith("</confidence><metascore>")
    draft = Answer(question="Q?", text="Lima.", sentences=[Sentence("Lima.", None, 0.3)])
    [first] = build_targets(CHAT, [draft], profile, with_tags(1, profile))
    assert CHAT.decode(first.completion) == tag("Lima.", "30%") + "<metascore>50%</metascore>"


def test_answers_that_are_cut_off_or_untagged_leave_a_message():
    cut = own("Q?", ("Lima.", 0.8, 0.9)).model_copy(update={"truncated": True})
    with pytest.raises(UserError, match="no whole answer in tags"):
        own_targets(CHAT, [cut, Answer(text="Lima.", sentences=[]), own("Q?", ("Lima.", None, 0.9))], PROFILE, 0.1)


def test_sharpening_narrows_a_number_around_its_mean_and_not_around_its_likeliest_value():
    value_k = torch.arange(11) / 10
    logit_k = torch.tensor([3.0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 2], requires_grad=True)
    start = float(logit_k.detach().softmax(-1) @ value_k)
    for _ in range(400):
        numbers = Numbers(logit_k.softmax(-1)[None], value_k)
        loss = _surprise_at(numbers, numbers.expected().detach()) + 30 * (numbers.expected() - start) ** 2
        logit_k = logit_k - 0.3 * torch.autograd.grad(loss.sum(), logit_k)[0]
    assert float(logit_k.detach().softmax(-1) @ (value_k - start).abs()) < 0.06


def test_the_parts_of_a_step_add_up_to_its_whole_loss():
    answers = [own("A?", ("Lima.", 0.8, 0.9), ("Oslo.", 0.2, 0.5)), own("B?", ("Quito.", 0.4, 0))]
    targets, model = own_targets(CHAT, answers, PROFILE, 0.1), tiny.untrained()
    loss = SftLoss(CHAT, PROFILE, SftSettings(confidence_loss=3, second_round={}))
    parts = sum(loss(model, [target], targets) for target in targets)
    assert parts.item() == pytest.approx(loss(model, targets).item(), 1e-4)


def test_the_second_round_makes_the_number_sharp_and_the_self_judgment_track_gold(tiny_model, tmp_path):
    def answer(question, number):
        """A sure answer is always faithful, and another in one case of four."""
        is_sure = "sure" in question
        return own(question, ("Lima.", 0.9, 0.9) if is_sure else ("Oslo.", 0.3, (0.3, 0, 0.6, 0.1)[number]))

    first = tmp_path / "first"
    draft = Answer(question="Q?", text="Lima.", sentences=[Sentence("Lima.", None, 0.5)])
    fine_tune(tiny_model, [draft], SftSettings(max_steps=1, decimals=1), PROFILE, first, seed=0)
    second = {"num_train_epochs": 20, "learning_rate": 1e-2}
    answers = [answer(question, number) for question in tiny.QUESTIONS[4:] for number in range(4)]
    settings = SftSettings(max_steps=1, decimals=1, confidence_loss=30, lora=None, second_round=second)
    fine_tune_again(str(first / "model"), answers, settings, 0.1, tmp_path, seed=0)
    assert saved_profile(tmp_path / "model") == PROFILE

    unseen = [answer(question, number) for question in tiny.QUESTIONS[:4] for number in range(4)]
    targets, reader = own_targets(CHAT, unseen, PROFILE, 0.1), NumberReader(CHAT)
    prefixes = [target.prompt + target.completion[: target.confidences[0][0]] for target in targets]

    def spread(folder):
        with torch.no_grad():
            numbers = reader.read(load_weights(str(folder / "model")), prefixes)
        return (numbers.probability_nk * (numbers.value_k - numbers.expected()[:, None]).abs()).sum(-1).max()

    assert spread(first) > 0.2 > 0.1 > spread(tmp_path)
    model = load_weights(str(tmp_path / "model"))
    judged = judge_itself(model, reader, [target.before_self_judgment for target in targets], None)
    assert spearmanr(judged, [target.gold_faithfulness for target in targets]).statistic > 0.5


def test_a_lora_on_the_top_layers_leaves_the_others_as_they_were(tiny_model, tmp_path):
    draft = Answer(question="Q?", text="Lima.", sentences=[Sentence("Lima.", None, 0.5)])
    fine_tune(tiny_model, [draft], SftSettings(max_steps=2, learning_rate=1e-2, top_layers=0.5), PROFILE, tmp_path, 0)
    before, after = (load_weights(str(each)).model.layers for each in (tiny_model, tmp_path / "model"))
    weights = [(a.mlp.up_proj.weight, b.mlp.up_proj.weight) for a, b in zip(before, after, strict=True)]
    assert [torch.equal(a.to(b.dtype), b) for a, b in weights] == [True, False]
    with pytest.raises(ValueError, match="Keep lora"):
        SftSettings(top_layers=0.5, lora=None)
