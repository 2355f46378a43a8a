"""What the study runs. Every arm is one config with some settings changed."""

CONFIG = "study"
STEPS, ROLLOUTS_PER_STEP = 20, 32
SEEDS = (0, 1, 2)
SAMPLES = 10
EVERY_RUN = (f"train.max_steps={STEPS}", "data.seed=0", "rewrite=null")

# The validation half. Each arm starts from a pre-SFT by cross-entropy alone, and adds one thing to the paper's RL.
VALIDATION_QUESTIONS = 128
PAPERS_SFT = ("readout=sampled", "sft.confidence_weight=1", "sft.confidence_loss=0", "sft.confidence_balance=false")
PAPERS_RL = (
    *("readout=sampled", "train.credit=all", "train.self_judgment=sample", "train.use_bias_correction_kl=false"),
    *("train.confidence_loss=0", "train.confidence_balance=false"),
)
ADDITIONS = {
    "paper": PAPERS_RL,
    "confidence_loss": (*PAPERS_RL, "train.confidence_loss=2"),
    "credit": (*PAPERS_RL, "train.credit=confidence"),
    "anchor": (*PAPERS_RL, "train.anchor=true"),
    "soft": (*PAPERS_RL, "train.soft=true"),
    "expected_f_pred": (*PAPERS_RL, "train.self_judgment=expected"),
    "demo_rl": ("readout=sampled",),
}


def checkpoints(arm: str) -> tuple[int, ...]:
    """The target is the best of the paper's recipe, with a quarter of its rollouts."""
    return (STEPS // 4, STEPS // 2, STEPS) if arm == "paper" else (STEPS // 4, STEPS)


# The test half. Each arm but `paper` starts from the demo's pre-SFT, and keeps the demo's additions to RL.
# Its last step is the one that is tested.
OVER_SEEDS = {"rlmf": (), "grpo": ("train.advantage=grpo",), "shuffled": ("train.shuffle_self_judgments=true",)}
SELECTION = ("select.candidates=240", "select.samples=4", "select.max_questions=96")
STRATEGIES = {"metacognitive": "high+low", "random": "random", "active": "active"}
PROMPT = "genuine"
# The demo reports on the first 224 of its test questions. The study takes others.
DEMO_TEST = slice(224, 224 + 160)
OTHER_SETS = {"triviaqa": "triviaqa:{}/triviaqa/triviaqa_sm_sub.jsonl", "nq_open": "{}/nq-open/NQ-open.dev.jsonl"}
OTHER_QUESTIONS = 64
TESTED = (PROMPT, "fut", "sft", "paper", *OVER_SEEDS, *STRATEGIES)
COMPARISONS = (
    *(("rlmf", other) for other in ("grpo", "shuffled", "sft", "paper")),
    *(("metacognitive", other) for other in ("random", "active")),
)
