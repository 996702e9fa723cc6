"""How a command gives up."""

from typing import NoReturn

import typer


def fail(reason: object) -> NoReturn:
    typer.echo(f"tidegate: {reason}", err=True)
    raise typer.Exit(2)
