"""Runs one of the operator's tools in a thread, so that the test's own loop can serve it."""

import asyncio
import os

import typer
from typer.testing import CliRunner


async def invoke(command, *arguments, input=None, **variables):
    cli = typer.Typer()
    cli.command()(command)
    cleared = {name: None for name in os.environ if name.startswith("TIDEGATE_")}
    options = {"input": input, "env": cleared | {"COLUMNS": "200"} | variables, "catch_exceptions": False}
    return await asyncio.to_thread(CliRunner().invoke, cli, list(map(str, arguments)), **options)
