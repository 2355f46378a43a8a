import pytest
import torch

from rlmf.core.records import Answer, Question, Sentence
from rlmf.core.rewards import balancing_weight, counts_by_level
from rlmf.core.tags import tag
from rlmf.models.chat import Chat
from rlmf.models.model import Model
from rlmf.models.numbers import NumberReader
from rlmf.models.profile import Profile, Sampling
from rlmf.support.errors import UserError
from rlmf.training.settings import Drafts, SftSettings
from rlmf.training.sft.drafts import draw_drafts, marked_target, with_tags
from rlmf.training.sft.train import fine_tune
from rlmf.training.sft.trainer import build_targets, sft_loss
from rlmf.transport.endpoint import Endpoint
from tests import tiny
from tests.servers import completion, serve

DRAFT = Answer(question="Q?", text="- A.\n- B. C", sentences=[Sentence(s, None, 0.25) for s in ("- A.", "- B.", "C")])


def test_a_target_keeps_the_layout_and_drops_a_sentence_that_was_cut_off():
    target = marked_target(DRAFT.model_copy(update={"truncated": True}), with_tags(2))
    assert target == (f"{tag('- A.', '0.25')}\n{tag('- B.', '0.25')}", [0.25, 0.25])


def test_drafts_with_no_whole_sentence_get_a_message():
    with pytest.raises(UserError, match="max_tokens"):
        build_targets(Chat(tiny.tokenizer()), [Answer(text="", sentences=[])], Profile(), with_tags(1))


def test_the_plain_loss_is_cross_entropy_on_the_completion_alone():
    chat, model = Chat(tiny.tokenizer()), tiny.untrained(initializer_range=0.3)
    [target] = build_targets(chat, [DRAFT], Profile(instruction="Tags."), with_tags(2))
    tokens, labels = target.prompt + target.completion, [-100] * len(target.prompt) + target.completion
    expected = model(input_ids=torch.tensor([tokens]), labels=torch.tensor([labels])).loss
    assert sft_loss(model, [target], NumberReader(chat), SftSettings()).item() == pytest.approx(expected.item(), 1e-4)


def test_balancing_gives_a_rare_level_of_g_about_the_weight_of_a_common_one():
    values = [0.0] * 80 + [1.0] * 20
    weights = [balancing_weight(g, counts_by_level(values)) for g in values]
    assert (sum(weights), sum(weights[80:])) == (pytest.approx(100), pytest.approx(50, abs=2))


def test_the_model_learns_its_own_consistency_from_its_own_samples(tiny_model, judge, tmp_path):
    questions = [Question(question=text) for text in tiny.QUESTIONS]
    profile = Profile(instruction=tiny.INSTRUCTION, sampling=Sampling(max_tokens=20))
    plain = Model(tiny_model, Drafts(instruction=tiny.PLAIN).applied_to(profile))
    drafts = draw_drafts(plain, judge, questions[4:], Drafts(), seed=0)
    settings = SftSettings(num_train_epochs=15, learning_rate=5e-3, decimals=1, confidence_loss=10)
    fine_tune(tiny_model, drafts, settings, profile, tmp_path, seed=0)

    policy = Model(str(tmp_path / "model"))
    [[sure], [unsure]] = [group[0].expected for group in policy.sample(questions[:2], 1, seed=0, answers=1)]
    assert sure > 0.8
    assert unsure < 0.45


def test_a_target_obeys_the_length_direction_that_its_prompt_carries(judge):
    questions = [Question(question=text) for text in tiny.QUESTIONS]
    settings = Drafts(samples=1, lengths=[1, 2, None])
    with serve(lambda _: completion("One is here. Two is here. Three is here.")) as server:
        policy = Model("big", endpoint=Endpoint(urls=[server.url]))
        drafts = list(draw_drafts(policy, judge, questions, settings, seed=0))
    found = {(draft.messages and draft.messages[0]["content"], len(draft.sentences)) for draft in drafts}
    assert found == {("Answer in one sentence.", 1), ("Answer in at most 2 sentences.", 2), (None, 3)}
