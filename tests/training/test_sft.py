import pytest
import torch
from safetensors.torch import load_file

from rlmf.core.records import Answer, Question, Sentence
from rlmf.core.rewards import balancing_weight, counts_by_level
from rlmf.core.tags import tag
from rlmf.models.chat import Chat
from rlmf.models.model import Model
from rlmf.models.profile import Profile, Sampling, saved_profile
from rlmf.support.errors import UserError
from rlmf.training.settings import Drafts, SftSettings
from rlmf.training.sft.drafts import draw_drafts, marked_target, with_tags
from rlmf.training.sft.loss import SftLoss
from rlmf.training.sft.targets import build_targets
from rlmf.training.sft.train import build_config, fine_tune, rehearse
from rlmf.training.sft.trainer import PreSftTrainer
from rlmf.transport.endpoint import Endpoint
from tests import tiny
from tests.servers import completion, serve

DRAFT = Answer(question="Q?", text="- A.\n- B. C", sentences=[Sentence(s, None, 0.25) for s in ("- A.", "- B.", "C")])


def test_a_target_keeps_the_layout_and_drops_a_sentence_that_was_cut_off():
    target = marked_target(DRAFT.model_copy(update={"truncated": True}), with_tags(2))
    assert target == (f"{tag('- A.', '0.25')}\n{tag('- B.', '0.25')}", [0.25, 0.25])


def test_a_target_leaves_out_what_claims_nothing_and_is_lost_with_a_claim_that_has_no_g():
    def target(first):
        draft = Answer(text=f"{first}\nLima.", sentences=[Sentence(first), Sentence("Lima.", None, 0.5)])
        return marked_target(draft, with_tags(1))

    assert target("Here is a summary.") == (tag("Lima.", "0.5"), [0.5])
    assert target("Peru is large.") is None


def test_drafts_with_no_whole_sentence_get_a_message():
    with pytest.raises(UserError, match="max_tokens"):
        build_targets(Chat(tiny.tokenizer()), [Answer(text="", sentences=[])], Profile(), with_tags(1))


def test_the_plain_loss_is_cross_entropy_on_the_completion_alone():
    chat, model = Chat(tiny.tokenizer()), tiny.untrained(initializer_range=0.3)
    [target] = build_targets(chat, [DRAFT], Profile(instruction="Tags."), with_tags(2))
    tokens, labels = target.prompt + target.completion, [-100] * len(target.prompt) + target.completion
    expected = model(input_ids=torch.tensor([tokens]), labels=torch.tensor([labels])).loss
    assert SftLoss(chat, Profile(decimals=1), SftSettings())(model, [target]).item() == pytest.approx(
        expected.item(), 1e-4
    )


@pytest.mark.parametrize("packs", [True, False])
def test_the_loss_runs_the_output_layer_only_where_it_is_read(monkeypatch, packs):
    monkeypatch.setattr("rlmf.models.logits.can_pack", lambda model: packs)
    chat, model, rows = Chat(tiny.tokenizer()), tiny.untrained(), []
    targets = build_targets(chat, [DRAFT, DRAFT.model_copy(update={"question": "Q " * 40})], Profile(), with_tags(2))
    model.lm_head.register_forward_hook(lambda layer, inputs, logits: rows.append(logits.shape[:-1].numel()))
    SftLoss(chat, Profile(decimals=1), SftSettings())(model, targets)
    assert sum(rows) == sum(len(target.completion) for target in targets)


def test_trls_settings_reach_the_trainer(tiny_model, tmp_path):
    def trained(name, **given):
        drafts = [DRAFT.model_copy(update={"question": text}) for text in tiny.QUESTIONS[:2]]
        fine_tune(tiny_model, drafts, SftSettings(learning_rate=1e-2, **given), Profile(), tmp_path / name, seed=0)
        return load_file(tmp_path / name / "model/model.safetensors")["model.layers.0.mlp.up_proj.weight"]

    # The only step is the first of the warm-up, where the learning rate is 0.
    assert not torch.equal(trained("idle", max_steps=1), trained("moved", max_steps=1, warmup_steps=0))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"warmup_step": 3}, "unknown key 'warmup_step'.*warmup_steps"),
        ({"max_steps": "many"}, "sft.max_steps"),
        ({"packing": True}, "sft.packing cannot be set"),
        ({"gradient_accumulation_steps": 0}, "1 or more"),
    ],
)
def test_a_setting_that_would_fail_or_be_ignored_is_refused_before_any_draft(given, message):
    with pytest.raises(UserError, match=message):
        rehearse(SftSettings(**given), processes=1)


def test_the_users_prompt_holds_in_drafts_and_targets_and_is_saved(tiny_model, judge, tmp_path):
    profile = Profile(instruction="Tags.", system_prompt="BANK", passage_template="<d>{passages}</d> {question}")
    settings, sent = Drafts(samples=1, instruction="Briefly.", examples=[{"question": "E?", "answer": "E."}]), []
    with serve(lambda request: sent.append(request.body) or completion("One is here.")) as server:
        model = Model("big", settings.applied_to(profile), endpoint=Endpoint(urls=[server.url]))
        drafts = list(draw_drafts(model, judge, [Question(question="Q?", context=["P"])], settings, seed=0))
    assert [turn["content"] for turn in sent[-1]["messages"]] == ["BANK\n\nBriefly.", "E?", "E.", "<d>P</d> Q?"]

    chat = Chat(tiny.tokenizer())
    [target] = build_targets(chat, drafts, profile, with_tags(1))
    taught = [{"role": "system", "content": "BANK\n\nTags."}, {"role": "user", "content": "<d>P</d> Q?"}]
    assert target.prompt == chat.prompt(taught)
    fine_tune(tiny_model, drafts, SftSettings(max_steps=1), profile, tmp_path, seed=0)
    assert saved_profile(tmp_path / "model") == profile.model_copy(update={"decimals": 2})


@pytest.mark.parametrize(
    ("given", "steps"), [({}, 2), ({"min_steps": 5}, 5), ({"min_steps": 1}, 2), ({"min_steps": 5, "max_steps": 3}, 3)]
)
def test_few_questions_are_gone_over_again_until_the_least_number_of_steps(tmp_path, given, steps):
    chat, settings = Chat(tiny.tokenizer()), SftSettings(num_train_epochs=1, batch_size=2, **given)
    drafts = [DRAFT.model_copy(update={"question": text}) for text in tiny.QUESTIONS[:3]]
    config = build_config(settings, 0, 1, output_dir=str(tmp_path), save_strategy="no")
    targets = build_targets(chat, drafts, Profile(), with_tags(1))
    assert (
        PreSftTrainer(tiny.untrained(), config, chat, targets, settings, Profile(decimals=1)).train().global_step
        == steps
    )


def test_a_lora_on_a_tied_output_layer_is_trained_and_leaves_the_embeddings_alone(tiny_model, tmp_path):
    settings = SftSettings(lora={"target_modules": ["lm_head"]}, max_steps=2, learning_rate=1e-2)
    fine_tune(tiny_model, [DRAFT], settings, Profile(), tmp_path, seed=0)
    before, after = (load_file(f"{each}/model.safetensors") for each in (tiny_model, tmp_path / "model"))
    embeddings = before["model.embed_tokens.weight"].to(after["lm_head.weight"].dtype)
    assert torch.equal(after["model.embed_tokens.weight"], embeddings)
    assert not torch.equal(after["lm_head.weight"], embeddings)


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

    model = Model(str(tmp_path / "model"))
    [[sure], [unsure]] = [group[0].expected for group in model.sample(questions[:2], 1, seed=0, answers=1)]
    assert sure > 0.8
    assert unsure < 0.45


def test_a_target_obeys_the_length_direction_that_its_prompt_carries(judge):
    questions = [Question(question=text) for text in tiny.QUESTIONS]
    settings = Drafts(samples=1, lengths=[1, 2, None])
    with serve(lambda _: completion("One is here. Two is here. Three is here.")) as server:
        model = Model("big", endpoint=Endpoint(urls=[server.url]))
        drafts = list(draw_drafts(model, judge, questions, settings, seed=0))
    found = {(draft.messages and draft.messages[0]["content"], len(draft.sentences)) for draft in drafts}
    assert found == {("Answer in one sentence.", 1), ("Answer in at most 2 sentences.", 2), (None, 3)}


def test_a_draft_is_taught_in_percentages_and_with_a_self_judgment_that_claims_nothing():
    chat, profile = Chat(tiny.tokenizer()), Profile(inline_self_judgment=True, percentages=True)
    draft = Answer(question="Q?", text="Lima.", sentences=[Sentence("Lima.", None, 0.3)])
    [target] = build_targets(chat, [draft], profile, with_tags(1, profile))
    assert chat.decode(target.completion) == tag("Lima.", "30%") + "<metascore>50%</metascore>"
