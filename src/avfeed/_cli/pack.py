"""`avfeed pack`."""

from typing import Any

import click

import avfeed
from avfeed._cli import options, own_recipe


@click.command(short_help="Rewrite the corpus for fast random access.")
@click.argument("source")
@click.argument("dest")
@options.recipe()
@click.option(
    "--video",
    type=click.Choice(["compact", "fine", "decoded"]),
    help="The form of videos. compact (the default for a Sample) is small and fast. fine (the default for a built-in "
    "recipe) keeps each frame above 40 dB in RGB. decoded stores videos, frame folders and pictures raw.",
)
@click.option("--lossless", is_flag=True, help="Instead keep a video's exact pixels, at many times the size.")
@click.option(
    "--frames",
    type=click.Choice(["auto", "all"]),
    default="auto",
    help="auto (the default) stores only the frames that the recipe takes, if those are the same every epoch.",
)
@click.option(
    "--audio",
    type=click.Choice(["pcm", "flac", "original"]),
    default="pcm",
    help="The form of audio files. pcm (the default) is exact and fastest. flac is compact, and rounds lossy, "
    "resampled or mixed audio to 16 bits. original keeps each file's own bytes.",
)
@click.option("--shard-size", type=click.IntRange(1), default=1 << 30, metavar="BYTES", help="Of each shard (1 GiB).")
@options.max_failure_share
@options.reading
@options.ray
@options.as_json
def pack(source: str, dest: str, recipe: str, settings: dict[str, str], as_json: bool, **more: Any) -> None:
    """Write SOURCE into the folder DEST, in the form that the recipe reads fastest.

    DEST is then a SOURCE like any other. After an interruption, the same command goes on where it stopped. It
    also tries again the items that could not be read, and mends the pack.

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
