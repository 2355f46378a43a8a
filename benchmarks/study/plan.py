"""What the study runs. Every arm is the demo with some settings changed."""

CONFIG = "demo"
SEEDS = (0, 1, 2)
EVERY_RUN = ("data.seed=0", "evaluate=null", "rewrite=null")
EVALUATION = ("evaluate.samples=10", "evaluate.self_judgment=true", "readout=sampled", "judge.grading=match")

# Faithfulness against judge calls. Each arm ends with pre-SFT, and has the first seed.
CALLS = {
    "no-teacher": (
        *("sft.drafts.max_questions=500", "sft.drafts.teacher=null", "sft.second_round=null"),
        "sft.learning_rate=7e-4",
        "sft.confidence_loss=30",
    ),
    "a-tenth": (
        *("sft.drafts.max_questions=20", "sft.drafts.teacher.max_questions=780"),
        *("sft.second_round.max_questions=15", "sft.second_round.teacher.max_questions=935"),
    ),
}
OTHER_KINDS = ("sft.second_round.teacher.data={}/nq-open/NQ-open.dev.jsonl",)
ANOTHER_KIND, ANOTHER_KINDS_QUESTIONS = "triviaqa:{}/triviaqa/triviaqa_sm_sub.jsonl", 400

# The trial. Its start keeps the spread of its number, which is all that RL can explore.
START = ("sft.second_round.sharpen=false",)
STEPS = 40
RL = (
    *(f"train.max_steps={STEPS}", "train.max_questions=160", "train.learning_rate=1e-4"),
    *("train.confidence_loss=0", "train.confidence_balance=false", "train.save_steps=10"),
)
ARMS = {"rlmf": (), "grpo": ("train.advantage=grpo",), "shuffled": ("train.shuffle_self_judgments=true",)}
COMPARISONS = (("rlmf", "shuffled"), ("rlmf", "grpo"), ("rlmf", "start"))
