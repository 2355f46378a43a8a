"""Options that several commands take."""

from typing import Annotated

import typer

SOURCES = "A file of questions, a Hub id, or a benchmark as NAME or NAME:PATH. Several may be given."

Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change any setting.")]
Replace = Annotated[bool, typer.Option("--overwrite", help="Replace a file that rlmf did not write.")]
JudgeUrl = Annotated[
    str | None, typer.Option(help="A judge's URL, or several with commas between. Without one, a judge starts here.")
]
JudgeModel = Annotated[str | None, typer.Option(help="The judge's model.")]
MaxRequests = Annotated[int | None, typer.Option(help="A cap on requests to a hosted model and a chat judge together.")]
Price = Annotated[
    str | None, typer.Option(metavar="IN,OUT", help="What the hosted model charges for a million tokens, as 0.15,0.60.")
]
JudgePrice = Annotated[str | None, typer.Option(metavar="IN,OUT", help="The same for a chat judge.")]
MaxSamples = Annotated[int | None, typer.Option(min=1, help="The most samples to judge each sentence against.")]
