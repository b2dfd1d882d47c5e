"""`avfeed preview`."""

import json
from typing import Any

import click

import avfeed
from avfeed._base.errors import printable
from avfeed._cli import options


@click.command(short_help="Write an HTML page that shows real batches.")
@click.argument("source")
@options.recipe()
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE.html",
    help="The HTML file to write. Only an earlier preview is overwritten.",
)
@options.batching
@click.option(
    "--batches", type=click.IntRange(1), default=2, metavar="N", help="The number of batches to show. Default: 2."
)
@click.option(
    "--max-rows",
    type=click.IntRange(1),
    default=12,
    metavar="N",
    help="The number of rows to show per batch. Default: 12.",
)
@click.option(
    "--seed", type=int, default=0, metavar="N", help="The loader's seed. Change it to see other samples. Default: 0."
)
@options.reading
@options.as_json
def preview(source: str, recipe: str, settings: dict[str, str], output: str, as_json: bool, **more: Any) -> None:
    """Write a self-contained HTML page that shows real batches of SOURCE and a summary of the dataset.

    The batch size is 4, or 12 for images, unless you set --batch-size, --max-tokens or --max-seconds. Corrupt files
    are marked on the page. The exit status is 1 only if no batch can be loaded.

    \b
    Examples:
      avfeed preview clips/ --recipe lipsync --set mismatched=0.5 -o clips.html
      avfeed preview train.tsv --recipe waveform --set masking.prob=0.5 --max-tokens 1400000 -o speech.html
      avfeed preview train.jsonl --recipe my_data:asr -o asr.html
    """
    from avfeed._report.preview import check_destination

    built, address = options.build_recipe(recipe, settings), check_destination(output)
    catalog = options.scan_for(built, source, more)
    page = avfeed.preview(catalog, built, **more)
    page.save(output)
    size = len(page.html.encode())
    if as_json:
        report = {"path": address, "size": size, "items": page.items, "left_out": page.left_out, "rows": page.rows}
        click.echo(json.dumps(report | {"buckets": page.buckets, "padding": page.padding}, indent=2))
    else:
        click.echo(f"{page}\nwrote {printable(address)} ({size / 1e3:,.0f} kB); open it in a browser")
