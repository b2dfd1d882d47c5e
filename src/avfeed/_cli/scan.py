"""`avfeed scan`."""

import click

import avfeed
from avfeed._cli import options


@click.command(short_help="Build the catalog and print a summary.")
@click.argument("source")
@click.option("-o", "--output", metavar="FILE", help="Save the catalog; it can then be given as a SOURCE.")
@options.kind
@options.rename
@options.ray
@options.as_json
def scan(
    source: str, output: str | None, kind: str | None, rename: dict[str, str], ray: bool | str, as_json: bool
) -> None:
    """List and probe SOURCE, and print a summary. Exits with 1 if no item is readable.

    \b
    Examples:
      avfeed scan clips/
      avfeed scan 'speech/**/*.flac' -o speech.avfeed
      avfeed scan labels.csv --rename clip=path
    """
    from avfeed._scan.scan import scan_table

    if output is not None:
        options.check_catalog_output(output, source)
    catalog = scan_table(source, kind=kind, rename=rename, ray=ray)
    options.show(summary := catalog.summary(), as_json)
    if summary.unreadable == summary.items:
        raise avfeed.ManifestError(f"{source}: none of its {summary.items:,} items is readable")
    if output is not None:
        catalog.save(output)
