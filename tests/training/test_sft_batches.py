"""How pre-SFT cuts up a step, and which of its checkpoints it keeps."""

from functools import partial

import pytest
import torch
from safetensors.torch import load_file
from transformers import TrainerCallback

from rlmf.core.records import Answer, Sentence
from rlmf.models.chat import Chat
from rlmf.models.profile import Profile
from rlmf.pipeline.processes import in_ranks
from rlmf.support.errors import UserError
from rlmf.training import checkpoints
from rlmf.training.settings import SftSettings
from rlmf.training.sft import train
from rlmf.training.sft.best import hold_out
from rlmf.training.sft.drafts import with_tags
from rlmf.training.sft.loss import SftLoss
from rlmf.training.sft.targets import build_targets
from rlmf.training.sft.trainer import PreSftTrainer
from tests import tiny

CHAT = Chat(tiny.tokenizer())
# One step of plain descent at a rate of 1 takes the gradient itself from the weights.
ONE_STEP = {"optim": "sgd", "learning_rate": 1, "weight_decay": 0, "max_grad_norm": 0, "warmup_steps": 0}
ONE_STEP |= {"max_steps": 1, "batch_size": 4, "lora": None, "bf16": False, "confidence_loss": 3, "confidence_weight": 2}


def draft(question, *intrinsic):
    sentences = [Sentence(city, None, g) for city, g in zip(tiny.CITIES, intrinsic, strict=False)]
    return Answer(question=question, text=" ".join(each.text for each in sentences), sentences=sentences)


UNEVEN = [draft("A?", 0.2), draft("B " * 30, 1.0, 0.5, 0.1), draft("B " * 30, 0.7), draft("C?", 0.9, 0), draft("D", 1)]


def trainer_on(drafts, folder, model=None, **given):
    settings = SftSettings(**given)
    config = train.build_config(settings, 0, 1, output_dir=str(folder), save_strategy="no")
    targets = build_targets(CHAT, drafts, Profile(), with_tags(1))
    return PreSftTrainer(model or tiny.untrained(), config, CHAT, targets, settings, Profile(decimals=1))


def after_one_whole_step(drafts):
    model, targets = tiny.untrained(), build_targets(CHAT, drafts, Profile(), with_tags(1))
    SftLoss(CHAT, Profile(decimals=1), SftSettings(**ONE_STEP))(model, targets).backward()
    return {name: (weight - weight.grad).detach() for name, weight in model.named_parameters()}


@pytest.fixture
def padded(monkeypatch):
    """The route that a GPU takes."""
    monkeypatch.setattr("rlmf.models.logits.can_pack", lambda model: False)


def test_with_passages_the_trainer_computes_logits_for_the_completions_alone(padded, tmp_path):
    drafts = [each.model_copy(update={"context": ["word " * 50]}) for each in (UNEVEN[0], UNEVEN[3])]
    trainer, rows = trainer_on(drafts, tmp_path, max_steps=1), []
    trainer.model.lm_head.register_forward_hook(lambda layer, inputs, logits: rows.append(logits.shape[:-1].numel()))
    trainer.train()
    targets = build_targets(CHAT, drafts, Profile(), with_tags(1))
    assert rows == [sum(len(target.completion) for target in targets)]
    assert sum(len(target.prompt) for target in targets) > 10 * rows[0]


@pytest.mark.parametrize("given", [{"tokens_per_pass": 1}, {"gradient_accumulation_steps": 2, "tokens_per_pass": 300}])
def test_a_step_in_parts_has_the_gradient_of_the_whole(padded, tmp_path, given):
    trainer, passes = trainer_on(UNEVEN, tmp_path, **ONE_STEP | given), []
    trainer.model.model.register_forward_hook(lambda *_: passes.append(1))
    trainer.train()
    assert len(passes) > 2
    torch.testing.assert_close(dict(trainer.model.named_parameters()), after_one_whole_step(UNEVEN))


def test_no_pass_has_more_tokens_than_allowed_with_its_padding(padded, tmp_path):
    drafts = [draft("Q " * n, 0.5) for n in range(1, 32, 4)]
    trainer, sizes = trainer_on(drafts, tmp_path, max_steps=1, tokens_per_pass=600), []
    trainer.model.model.embed_tokens.register_forward_pre_hook(lambda layer, inputs: sizes.append(inputs[0].shape))
    trainer.train()
    assert max(rows * width for rows, width in sizes) <= 600
    assert sum(rows for rows, _ in sizes) == len(drafts) > len(sizes)


def _one_step_as_a_rank(base, folder, given):
    settings = SftSettings(**ONE_STEP | given, tokens_per_pass=1, validation_share=0.2, ddp_timeout=120)
    config = train.build_config(settings, 0, 2, output_dir=folder)
    targets = build_targets(CHAT, [*UNEVEN[:4], draft("E", 0.3), UNEVEN[4]], Profile(), with_tags(1))
    trainer = PreSftTrainer(train._load(base, settings, config), config, CHAT, targets, settings, Profile(decimals=1))
    trainer.train()
    return trainer.state.best_metric, trainer.held_out


@pytest.mark.parametrize("given", [{"ddp_backend": "gloo"}, {"deepspeed": "zero3"}], ids=["ddp", "zero3"])
def test_processes_with_unequal_numbers_of_parts_get_the_gradient_of_the_whole(tmp_path, monkeypatch, given):
    if "deepspeed" in given:
        pytest.importorskip("deepspeed")
        monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    tiny.untrained().save_pretrained(tmp_path / "base")
    given = given | {"model_init_kwargs": {"dtype": "float32"}}
    loss, held_out = in_ranks("sft", partial(_one_step_as_a_rank, str(tmp_path / "base"), str(tmp_path), given), 2)

    # Five targets are left for two processes, and the one that is held out leaves the second with none.
    assert held_out == build_targets(CHAT, [draft("E", 0.3)], Profile(), with_tags(1))
    expected, model = after_one_whole_step(UNEVEN), tiny.untrained()
    torch.testing.assert_close(load_file(tmp_path / "checkpoint-1/model.safetensors"), expected)
    model.load_state_dict(expected)
    assert loss == pytest.approx(
        SftLoss(CHAT, Profile(decimals=1), SftSettings(**ONE_STEP))(model, held_out).item(), 1e-4
    )


def test_at_least_one_question_is_held_out_and_one_trained_on():
    assert [list(map(len, hold_out(list(range(10)), share, 0))) for share in (0.01, 0.3, 0.99)] == [
        [9, 1],
        [7, 3],
        [1, 9],
    ]
    with pytest.raises(UserError, match="validation_share"):
        hold_out([1], 0.5, 0)


class _Crash(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == 5:
            raise MemoryError


def test_the_checkpoint_with_the_least_held_out_loss_is_kept_across_a_resume(tiny_model, tmp_path, monkeypatch):
    # What is learned of one question is wrong for the other, so the loss on that rises.
    drafts = [
        Answer(question="Q?", text="Bern.", sentences=[Sentence("Bern.", None, 0.1)]),
        draft("Name the sure city 1?", 0.5),
    ]
    given = {"validation_share": 0.5, "learning_rate": 2e-2, "lr_scheduler_type": "constant", "save_steps": 1}
    trainers, run = [], train.train_or_resume

    def watched(trainer, *arguments):
        trainers.append(trainer)
        if len(trainers) == 1:
            trainer.add_callback(_Crash())
        return run(trainer, *arguments)

    def tuned(name, steps):
        train.fine_tune(tiny_model, drafts, SftSettings(max_steps=steps, **given), Profile(), tmp_path / name, seed=0)
        return load_file(tmp_path / name / "model/model.safetensors")

    monkeypatch.setattr(train, "train_or_resume", watched)
    with pytest.raises(MemoryError):
        tuned("resumed", 7)
    left = list(map(checkpoints.step_of, checkpoints.whole_checkpoints(tmp_path / "resumed/checkpoints")))
    kept = tuned("resumed", 7)

    losses = {each["step"]: each["eval_loss"] for each in trainers[1].state.log_history if "eval_loss" in each}
    best = min(losses, key=losses.get)
    assert (list(losses), left) == ([1, 2, 3, 4, 5, 6, 7], [best, 4, 5])
    assert len(trainers[1].train_dataset) == len(trainers[1].held_out) == 1
    torch.testing.assert_close(kept, tuned("short", best), rtol=0, atol=0)
