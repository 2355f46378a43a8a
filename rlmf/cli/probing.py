"""The commands that ask a model about itself."""

import typer

app = typer.Typer(help="Ask a model what it knows.", no_args_is_help=True)
