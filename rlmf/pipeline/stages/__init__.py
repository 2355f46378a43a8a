"""The kinds of stage, one file each, in the order in which they run."""

from pkgutil import resolve_name

from rlmf.core.systems import SYSTEMS, Cost
from rlmf.pipeline.config import Config
from rlmf.pipeline.stage import Outset, Plan, Splits, Stage
from rlmf.pipeline.stages.anchors import AnchorsStage
from rlmf.pipeline.stages.calibrate import CalibrateStage
from rlmf.pipeline.stages.checkpoints import CheckpointsStage
from rlmf.pipeline.stages.data import DataStage
from rlmf.pipeline.stages.drafts import DraftsStage
from rlmf.pipeline.stages.esma import EsmaStage
from rlmf.pipeline.stages.evaluate import EvaluateStage
from rlmf.pipeline.stages.first_round import FirstRoundStage, OwnAnswersStage
from rlmf.pipeline.stages.report import ReportStage
from rlmf.pipeline.stages.rewrite import RewriteStage
from rlmf.pipeline.stages.select import SelectStage
from rlmf.pipeline.stages.sft import SftStage
from rlmf.pipeline.stages.start import StartStage
from rlmf.pipeline.stages.train import RlStage
from rlmf.runs import RunRecord


def _trained_baselines(cost: Cost) -> list[type[Stage]]:
    """Their rows are in the table of systems."""
    return [resolve_name(f"{__name__}.{row.stage}") for row in SYSTEMS.values() if row.stage and row.cost == cost]


STAGES: tuple[type[Stage], ...] = (
    DataStage,
    StartStage,
    SelectStage,
    DraftsStage,
    FirstRoundStage,
    OwnAnswersStage,
    SftStage,
    *_trained_baselines(Cost.SUPERVISED),
    AnchorsStage,
    RlStage,
    *_trained_baselines(Cost.REINFORCED),
    EsmaStage,
    CheckpointsStage,
    EvaluateStage,
    CalibrateStage,
    RewriteStage,
    ReportStage,
)


def plan_for(
    config: Config, splits: Splits, judge: str, record: RunRecord | None = None, outset: Outset | None = None
) -> Plan:
    """Every stage that the config asks for. `judge` is the judge's name, which goes into fingerprints."""
    plan = Plan(config, splits, judge, record or RunRecord(), outset or Outset())
    for kind in STAGES:
        kind.plan(plan)
    return plan
