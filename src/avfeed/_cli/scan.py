"""`avfeed scan`."""

from typing import Any

import click

import avfeed
from avfeed._cli import options


@click.command(short_help="List a dataset's items and print a summary.")
@click.argument("source")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Save the catalog, which can be used as a SOURCE. Only another catalog is overwritten.",
)
@options.kind
@options.reading
@options.ray
@options.as_json
def scan(source: str, output: str | None, as_json: bool, **more: Any) -> None:
    """Build the catalog of SOURCE, a table with each item's path and metadata, and print a summary.

    The exit status is 1 if no item is readable.

    \b
    Examples:
      avfeed scan clips/
      avfeed scan 'speech/**/*.flac' -o speech.avfeed
      avfeed scan labels.csv --rename clip=path
      avfeed scan trainlist01.txt --root UCF-101/
    """
    from avfeed._scan.missing import missing_files
    from avfeed._scan.scan import scan_table

    if output is not None:
        options.check_catalog_output(output, source)
    catalog = scan_table(source, **more)
    options.show(summary := catalog.summary(), as_json)
    if missing := missing_files(catalog):
        raise avfeed.ManifestError(missing)
    if summary.unreadable == summary.items:
        raise avfeed.ManifestError(f"{source}: none of its {summary.items:,} items is readable")
    if output is not None:
        catalog.save(output)
