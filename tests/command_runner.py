"""Runs a `ninesight` command in the test's process."""

import json

from typer.testing import CliRunner

from ninesight.cli.main import app


def run_json_command(*arguments):
    """The records that the command prints with --json. Its exceptions propagate."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]
