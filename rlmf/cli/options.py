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
MaxSamples = Annotated[int | None, typer.Option(min=1, help="The most samples to judge each sentence against.")]
