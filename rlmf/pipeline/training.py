"""Which stages a config asks for on the way to a trained model, and what each rests on."""

from functools import partial

from rlmf.hedges.map import load_map
from rlmf.pipeline import training_work as work
from rlmf.pipeline.planner import JUDGING, PROFILE, Plan
from rlmf.pipeline.pools import candidates, draft_questions
from rlmf.training.settings import SftSettings, TrainSettings


def add_training(plan: Plan) -> dict[str, str]:
    """Add the stages, and give each trained system with the stage that makes it. The main one comes last."""
    config, run = plan.config, plan.folder.path
    systems = {}
    if config.select:
        is_active = config.select.strategy == "active"
        pairs = len(candidates(config, plan.splits["train"])) * (config.select.samples - 1) if is_active else None
        keys = ["select.", "sampling.", "train.only.", "train.max_questions"]
        plan.add("select", "select", work.select, [plan.folder.selected, run / "select"], keys=keys, pairs=pairs)
    if config.sft and config.sft.from_run:
        outputs = [run / "sft" / "model", plan.folder.drafts]
        plan.add(
            "sft",
            "sft",
            partial(work.copy_sft, config.sft.from_run),
            outputs,
            keys=["sft.from_run", *PROFILE],
            place="here",
        )
    elif config.sft or "fut" in config.baselines:
        drafts = (config.sft or SftSettings()).drafts
        pairs = len(draft_questions(config, plan.splits["train"])) * drafts.answers_each * drafts.samples
        command, keys = "sft" if config.sft else "evaluate", ["sft.drafts.", "sampling.", "judge.prompt"]
        plan.add("drafts", command, work.draft, [plan.folder.drafts], keys=keys, pairs=pairs)
    if config.sft and not config.sft.from_run:
        outputs = [run / "sft" / "model", run / "sft" / "checkpoints"]
        plan.add("sft", "sft", work.pre_sft, outputs, after=["drafts"], keys=["sft.", *PROFILE], place="team")
    if config.sft:
        systems["sft"] = "sft"
    if "fut" in config.baselines:
        after, keys = ["drafts" if "drafts" in plan.stages else "sft"], ["sft.", "sampling.", "evaluate.hedge_map"]
        own_map = config.evaluate and config.evaluate.hedge_map
        also, outputs = {"the hedge map": own_map and load_map(own_map).name}, [run / "fut" / "model", run / "fut"]
        plan.add("fut", "evaluate", work.fut, outputs, after=after, keys=keys, also=also, place="team")
        systems["fut"] = "fut"
    if config.train:
        systems |= _add_rl(plan, config.train)
    return systems


def trained_system(settings: TrainSettings) -> str:
    if settings.trainer_arguments.get("advantage") == "grpo":
        return "grpo"
    return "shuffled" if settings.trainer_arguments.get("shuffle_self_judgments") else "rlmf"


def _add_rl(plan: Plan, settings: TrainSettings) -> dict[str, str]:
    after = ["sft" if plan.config.sft else "data", *(["select"] if plan.config.select else [])]
    if settings.trainer_arguments.get("anchor"):
        keys = ["train.only.", "train.max_questions", "train.num_generations", *PROFILE]
        plan.add("anchors", "train", work.draw_anchors, [plan.folder.anchors], after=after, keys=keys)
        after = ["anchors"]
    main = trained_system(settings)
    systems = {"grpo": "grpo"} if "grpo" in plan.config.baselines and main != "grpo" else {}
    systems[main] = "train"
    for system, stage in reversed(systems.items()):
        folder, changed = plan.folder.path / stage, {"advantage": "grpo"} if stage == "grpo" else {}
        plan.add(
            stage,
            "train" if stage == "train" else "evaluate",
            partial(work.train, stage=stage, settings=settings.model_copy(update=changed)),
            # A checkpoint's answers may be made while it trains, and so belong to no other stage.
            [folder / "model", folder, plan.folder.path / "eval" / system],
            after=after,
            keys=["train.", *JUDGING, *PROFILE],
            also={f"train.{key}": value for key, value in changed.items()},
            place="team",
            pairs=0,
        )
    return systems
