"""`avfeed pack`."""

from typing import Any

import click

import avfeed
from avfeed._cli import options, own_recipe


@click.command(short_help="Rewrite a dataset into shards that load faster.")
@click.argument("source")
@click.argument("dest")
@options.recipe()
@click.option(
    "--video",
    type=click.Choice(["compact", "fine", "decoded"]),
    help="How to store video. compact is small and fast to load. fine keeps each frame's PSNR above 40 dB in RGB. "
    "decoded stores videos, frame folders and images uncompressed. "
    "Default: compact for a Sample, fine for a built-in recipe.",
)
@click.option(
    "--lossless",
    is_flag=True,
    help="Store exact video pixels, at many times the size. Cannot be combined with --video.",
)
@click.option(
    "--frames",
    type=click.Choice(["auto", "all"]),
    default="auto",
    help="Which frames to store. With auto, a recipe that reads the same frames every epoch gets only those. "
    "Default: auto.",
)
@click.option(
    "--audio",
    type=click.Choice(["pcm", "flac", "original"]),
    default="pcm",
    help="How to store audio files. pcm is exact and the fastest to load. flac is smaller, and rounds lossy, "
    "resampled or downmixed audio to 16 bits. original copies each file's bytes. Default: pcm.",
)
@click.option(
    "--shard-size",
    type=click.IntRange(1),
    default=1 << 30,
    metavar="BYTES",
    help="The size at which a new shard starts. Default: 1 GiB.",
)
@options.max_failure_share
@options.reading
@options.ray
@options.as_json
def pack(source: str, dest: str, recipe: str, settings: dict[str, str], as_json: bool, **more: Any) -> None:
    """Rewrite SOURCE into a pack: a few large shards, in the form that the recipe loads fastest.

    DEST is a new or empty folder, or a URL. Afterwards, use DEST as a SOURCE. Run the same command again to resume
    after an interruption, or to add items that could not be read before.

    \b
    Examples:
      avfeed pack clips/ clips-256/ --recipe lipsync --set size=256
      avfeed pack common_voice/en/train.tsv en.pack --recipe audio-text --audio flac
      avfeed pack train.tsv s3://bucket/speech --recipe waveform --ray
    """
    built = options.build_recipe(recipe, settings)
    if own_recipe.is_function(built):
        raise click.UsageError(f"pack needs a recipe, which says what to store, and {recipe} is a function")
    if more["ray"]:
        own_recipe.send_to_ray()
    options.show(avfeed.pack(source, dest, built, **more), as_json)
