"""`avfeed bench`."""

from typing import Any

import click

import avfeed
from avfeed._cli import options


@click.command(short_help="Measure loading speed and find the bottleneck.")
@click.argument("source")
@options.recipe()
@options.batching
@click.option(
    "--workers",
    type=click.IntRange(0),
    metavar="N",
    help="Loading threads; 0 loads on the calling thread. Default: one per core.",
)
@click.option(
    "--processes",
    type=click.IntRange(0),
    metavar="N",
    help="Divide the threads among N worker processes; 0 keeps them in this process. "
    "Default: chosen from the number of cores and the recipe.",
)
@click.option(
    "--step-ms",
    type=click.FloatRange(0),
    default=0,
    metavar="MS",
    help="Sleep this many milliseconds after each batch, to simulate a training step. Default: 0.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, min_open=True),
    default=5,
    metavar="S",
    help="How long to run the loader, in seconds. Default: 5.",
)
@options.reading
@options.as_json
def bench(source: str, recipe: str, settings: dict[str, str], as_json: bool, **more: Any) -> None:
    """Measure how fast SOURCE loads, and report where the time goes.

    The batch size is 8 unless you set --batch-size, --max-tokens or --max-seconds. If the simulated training step has
    to wait for data, bench also tries other worker settings and a pack of a few items, and recommends what was faster.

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
