"""Chat templates that open a thought in their generation prompt."""

import shutil

import pytest
from transformers import AutoTokenizer

from rlmf.core.prompt import build_messages
from rlmf.core.records import Answer, Question, Sentence
from rlmf.models.chat import Chat
from rlmf.models.loading import load_chat
from rlmf.models.profile import Profile
from rlmf.serving.export import template_with
from rlmf.training.settings import SftSettings
from rlmf.training.sft.drafts import with_tags
from rlmf.training.sft.targets import build_targets
from rlmf.training.sft.train import fine_tune
from tests import tiny
from tests.training.toy import trainer_for

ASKED = [{"role": "user", "content": "Q?"}]
DRAFT = Answer(question="Q?", text="Lima.", sentences=[Sentence("Lima.", None, 0.5)])
CLOSED = "assistant\n<think>\n\n</think>\n\n"


def opening(thought):
    return tiny.TEMPLATE.replace("assistant\n{% endif %}", f"assistant\n{thought}{{% endif %}}\n")


def rendered(tokenizer, **options):
    return tokenizer.apply_chat_template(ASKED, add_generation_prompt=True, tokenize=False, **options)


@pytest.fixture
def thinker(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "thinker")
    (folder / "chat_template.jinja").write_text(opening("<think>\n"))
    return str(folder)


@pytest.mark.parametrize(
    ("thought", "closing"),
    [
        ("<think>\n", "\n</think>\n\n"),
        ("<think>", "</think>"),
        ("[THINK]", "[/THINK]"),
        ("<think></think>", ""),
        ("", ""),
    ],
)
def test_an_open_thought_is_closed_once_unless_thinking_is_asked_for(thought, closing):
    tokenizer = tiny.tokenizer(opening(thought))
    before = rendered(tokenizer)
    chat = Chat(Chat(tokenizer).tokenizer)
    assert tokenizer.decode(chat.prompt(ASKED)) == before + closing
    assert rendered(tokenizer, enable_thinking=True) == before


def test_pre_sft_its_saved_model_and_the_export_share_one_prompt_whose_thought_is_closed(thinker, tmp_path):
    fine_tune(thinker, [DRAFT], SftSettings(num_train_epochs=1), Profile(instruction="Tags."), tmp_path, seed=0)
    [target] = build_targets(load_chat(thinker), [DRAFT], Profile(instruction="Tags."), with_tags(1))
    saved = load_chat(str(tmp_path / "model"))
    assert saved.prompt(build_messages(Question(question="Q?"), "Tags.")) == target.prompt
    exported = rendered(tiny.tokenizer(template_with(Profile(instruction="Tags."), saved)))
    assert exported == saved.tokenizer.decode(target.prompt)
    assert exported.endswith(CLOSED)


@pytest.mark.parametrize("options", [{}, {"generation_kwargs": {"min_new_tokens": 1}}])
def test_so_do_our_rollouts_and_trls(thinker, judge_url, tmp_path, options):
    trainer = trainer_for(thinker, judge_url, tmp_path / "rl", **options)
    trainer.train()
    assert trainer.processing_class.decode(trainer.batches[0]["prompt_ids"][0]).endswith(CLOSED)


def test_a_model_that_we_trained_on_an_open_thought_is_still_asked_with_one(thinker, tmp_path):
    Profile().save(tmp_path / "thinker")
    assert rendered(load_chat(thinker).tokenizer) == rendered(AutoTokenizer.from_pretrained(thinker))
