"""`avfeed check`."""

from typing import Any

import click

import avfeed
from avfeed._base.errors import printable
from avfeed._cli import options


@click.command(short_help="Find bad and odd items before a run does.")
@click.argument("source")
@options.recipe(required=False)
@click.option("--deep", is_flag=True, help="Decode everything, in child processes.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=60,
    metavar="S",
    help="With --deep, how long without progress is a hang (60).",
)
@click.option("-o", "--output", metavar="FILE", help="Save a catalog of the good rows, to give as a SOURCE.")
@click.option("--drop", multiple=True, metavar="NAME", help="Count no row with this oddity as good.")
@options.kind
@options.reading
@options.ray
@options.as_json
def check(
    source: str, recipe: str | None, settings: dict[str, str], output: str | None, as_json: bool, **more: Any
) -> None:
    """Probe every item of SOURCE, and report each problem with its files and what to do.

    A Sample's second media are checked too, and a pack's checksums. Exits with 1 if an item is bad or none is good;
    oddities alone give 0.

    \b
    Examples:
      avfeed check clips/ --recipe lipsync --set num_frames=32
      avfeed check train.tsv --deep --drop silence --drop duplicate -o good.arrow
      avfeed check s3://bucket/speech.pack --ray --json
      avfeed check pairs.jsonl --recipe my_data:denoise --deep
    """
    from avfeed._report.check.report import json_pieces

    built = options.build_recipe(recipe, settings)
    if output is not None:
        options.check_catalog_output(output, source)
    report = avfeed.check(source, built, **more)
    for text in json_pieces(report) if as_json else [str(report)]:
        click.echo(text, nl=False)
    click.echo()
    if output is not None and report.good:
        report.catalog.save(output)
        click.echo(printable(f"saved {report.good:,} of {report.items:,} rows in {output}"), err=True)
    elif output is not None:
        click.echo(printable(f"no row is good, so {output} was not written"), err=True)
    click.get_current_context().exit(0 if report.ok else 1)
