"""`avfeed bench`."""

from typing import Any

import click

import avfeed
from avfeed._cli import options


@click.command(short_help="Measure loading, and say where the time goes.")
@click.argument("source")
@options.recipe()
@options.batching
@click.option("--workers", type=click.IntRange(0), metavar="N", help="Threads; by default one per core.")
@click.option("--processes", type=click.IntRange(0), metavar="N", help="Run the threads in worker processes.")
@click.option("--step-ms", type=click.FloatRange(0), default=0, metavar="MS", help="Stand in for a model's step.")
@click.option(
    "--seconds", type=click.FloatRange(0, min_open=True), default=5, metavar="S", help="How long to load (5)."
)
@options.reading
@options.as_json
def bench(source: str, recipe: str, settings: dict[str, str], as_json: bool, **more: Any) -> None:
    """Is data the bottleneck? Load SOURCE for a few seconds, in batches of 8 unless told otherwise.

    If the step has to wait, other settings and a pack of a small sample are measured too.

    \b
    Examples:
      avfeed bench clips/ --recipe lipsync --set size=512 --batch-size 4 --step-ms 300
      avfeed bench train.tsv --recipe waveform --set normalize=true --max-tokens 1400000
      avfeed bench train.jsonl --recipe my_data:asr --processes 2
    """
    from avfeed._fill.binding import samples_per_item

    built = options.build_recipe(recipe, settings)
    if not (more["max_tokens"] or more["max_seconds"]):
        more["batch_size"] = more["batch_size"] or 8 * samples_per_item(built)
    catalog = options.scan_for(built, source, more)
    options.show(avfeed.bench(catalog, built, **more), as_json)
