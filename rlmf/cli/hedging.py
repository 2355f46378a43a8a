"""The commands that put confidence into words."""

import typer

app = typer.Typer()
