"""`avfeed tokenize`."""

from typing import Any

import click

import avfeed
from avfeed._cli import options


@click.command(short_help="Turn speech and text into codec tokens and phones.")
@click.argument("source")
@click.argument("dest")
@click.option("--model", metavar="NAME", help="An EnCodec's name or folder (facebook/encodec_24khz).")
@click.option("--bandwidth", type=float, metavar="KBPS", help="The codec's bit rate (6, which is 8 codebooks).")
@click.option("--language", metavar="CODE", help="espeak-ng's language (en-us).")
@click.option("--device", metavar="NAME", help="The torch device for the codec (cpu).")
@click.option("--split", metavar="NAME", help="The name of the list that is written (train).")
@options.max_failure_share
@options.reading
@options.ray
@options.as_json
def tokenize(source: str, dest: str, as_json: bool, **more: Any) -> None:
    """Write the tokens and phones of SOURCE, which needs a `text` column, into DEST for the codec-tts recipe.

    After an interruption, the same command goes on where it stopped. It also tries again the items that could not be
    read.

    \b
    Examples:
      avfeed tokenize train.jsonl tokens/
      avfeed tokenize test.jsonl tokens/ --split test --device cuda
    """
    given = {name: value for name, value in more.items() if value is not None}
    options.show(avfeed.tokenize(source, dest, **given), as_json)
