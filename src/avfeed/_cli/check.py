"""`avfeed check`."""

from typing import Any

import click

import avfeed
from avfeed._base.errors import printable
from avfeed._cli import options


@click.command(short_help="Find corrupt and unusual items before training.")
@click.argument("source")
@options.recipe(required=False)
@click.option("--deep", is_flag=True, help="Decode every file completely, in child processes. Slower, but finds more.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=60,
    metavar="S",
    help="With --deep, the seconds without progress after which a decoder counts as hung. Default: 60.",
)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Save a catalog of the good items, which can be used as a SOURCE. Only another catalog is overwritten.",
)
@click.option(
    "--drop",
    multiple=True,
    metavar="NAME",
    help="Exclude items with this oddity, such as duplicate or silence, from the good items. Can be repeated.",
)
@options.kind
@options.reading
@options.ray
@options.as_json
def check(
    source: str, recipe: str | None, settings: dict[str, str], output: str | None, as_json: bool, **more: Any
) -> None:
    """Validate every item of SOURCE, and report each problem with its files and a suggested fix.

    A bad item cannot be loaded. An oddity, such as a duplicate or an unusual frame rate, loads but may be unwanted.
    With --recipe, the report also lists the items that the recipe would skip, and covers every file that it reads.
    A pack is validated against its checksums.

    The exit status is 1 if any item is bad or no item is good. Oddities alone give 0.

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
