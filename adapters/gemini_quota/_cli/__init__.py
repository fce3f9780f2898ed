"""The `gemini-quota` command."""

import click

from gemini_quota._cli.explain import explain
from gemini_quota._cli.jobs import jobs
from gemini_quota._cli.ledger import charge, reset, status
from gemini_quota._cli.report import report
from gemini_quota._cli.simulate import simulate


@click.group(
    commands=[charge, explain, jobs, report, reset, simulate, status],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="gemini-quota")
def main() -> None:
    """Understand Gemini's quota errors and what your app did about them."""
