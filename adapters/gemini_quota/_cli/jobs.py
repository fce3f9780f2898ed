"""`gemini-quota jobs`: the open jobs of the Batch API."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from gemini_quota._batch.api import BatchApi, Operation
from gemini_quota._batch.record import current_record
from gemini_quota._classify import classify
from gemini_quota._report.advice import counted
from gemini_quota._runtime.extras import needs_extra


@click.group(invoke_without_command=True)
@click.pass_context
def jobs(context: click.Context) -> None:
    """List the batch jobs that are running, or whose answers wait to be collected.

    The project is that of the key in GEMINI_API_KEY or GOOGLE_API_KEY.
    """
    if context.invoked_subcommand:
        return
    with _api() as api:
        uncollected = current_record().uncollected()
        found = [job for job in api.jobs() if _is_open(job, uncollected)]
    if not found:
        click.echo("No batch job is open.")
    for job in found:
        about = job.metadata
        state = "ready to collect" if job.state == "SUCCEEDED" else job.state.lower()
        rows = counted(int(about.batch_stats.get("requestCount", 0)), "row")
        created = f"created {about.create_time[:16].replace('T', ' ')} UTC"
        click.echo("  ".join([job.name, about.model.removeprefix("models/"), rows, state, created]))


@jobs.command()
@click.argument("name")
def cancel(name: str) -> None:
    """Cancel the job NAME. The calls that wait for it raise an error."""
    name = f"batches/{name.strip().removeprefix('batches/')}"
    if not name.removeprefix("batches/").replace("-", "").isalnum():
        raise click.BadParameter("A job's name looks like batches/abc123.", param_hint="NAME")
    with _api() as api:
        if (job := api.get(name)).has_ended:
            raise click.ClickException(f"{name} has already ended ({job.state.lower()}).")
        api.cancel(name)
    click.echo(f"Cancelled {name}.")


@jobs.command()
def forget() -> None:
    """Forget the rows of interrupted runs, so that the next run asks afresh and pays again."""
    try:
        rows = current_record().forget_free(time.time())
    except RuntimeError as error:
        raise click.ClickException(str(error)) from error
    click.echo(
        f"Forgot {counted(rows, 'row')}. A job that is still running has not been cancelled."
    )


def _is_open(job: Operation, uncollected: set[str]) -> bool:
    is_ready = job.state == "SUCCEEDED" and job.metadata.display_name in uncollected
    return is_ready or not job.has_ended


@contextmanager
def _api() -> Iterator[BatchApi]:
    try:
        with needs_extra("genai", "This command"):
            from google import genai

        with genai.Client() as client:
            if client.vertexai:
                raise ValueError("The @batch tier needs the Gemini Developer API, not Vertex.")
            yield BatchApi(client)
    except click.ClickException:
        raise
    except Exception as error:
        raise click.ClickException(classify(error).message or str(error)) from error
