"""Options that several commands take."""

from typing import Annotated

import typer

SOURCES = "A file of questions, a Hub id, or a benchmark as NAME or NAME:PATH. Several may be given."
KEY_ENV = "The environment variable that holds the API key for --base-url."
SYSTEM_PROMPT = "Your bot's own system prompt, as a text or a file."
PASSAGE_TEMPLATE = "How your bot shows passages to the model: a text or a file, with {passages} and {question}."
ERROR_RATE = (
    "The share of wrong answers that you accept among those not handed over to a person, such as 0.1. "
    "It stands for this folder until you name another."
)
SIGNAL = "For answers that state no confidence: the signal to prefer, such as g, grounded or p_true."

Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change a key of docs/configuration.md. It may be repeated."),
]
Replace = Annotated[bool, typer.Option("--overwrite", help="Replace a file that is no earlier result of this command.")]
JudgeUrl = Annotated[
    str | None, typer.Option(help="A judge's URL, or several with commas between. Without one, a judge starts here.")
]
JudgeModel = Annotated[
    str | None, typer.Option(help="The NLI model to start as the judge, or the model's name on the judge's server.")
]
MaxRequests = Annotated[int | None, typer.Option(help="A cap on requests to a hosted model and a chat judge together.")]
Price = Annotated[
    str | None, typer.Option(metavar="IN,OUT", help="What the hosted model charges for a million tokens, as 0.15,0.60.")
]
JudgePrice = Annotated[
    str | None, typer.Option(metavar="IN,OUT", help="What a chat judge charges for a million tokens, as 0.10,0.40.")
]
MaxSamples = Annotated[int | None, typer.Option(min=1, help="The most samples to judge each sentence against.")]
