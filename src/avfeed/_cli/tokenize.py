"""`avfeed tokenize`."""

from typing import Any

import click

import avfeed
from avfeed._cli import options


@click.command(short_help="Convert speech and text to codec tokens and phones.")
@click.argument("source")
@click.argument("dest")
@click.option(
    "--model",
    metavar="NAME",
    help="A mono EnCodec model: a Hugging Face Hub name or a folder. Default: facebook/encodec_24khz.",
)
@click.option(
    "--bandwidth", type=float, metavar="KBPS", help="The codec's bit rate in kbit/s. Default: 6, which is 8 codebooks."
)
@click.option("--language", metavar="CODE", help="The espeak-ng language of the text. Default: en-us.")
@click.option("--device", metavar="NAME", help="The torch device that runs the codec, such as cuda. Default: cpu.")
@click.option("--split", metavar="NAME", help="The name of the split; its manifest is DEST/NAME.json. Default: train.")
@options.max_failure_share
@options.reading
@options.ray
@options.as_json
def tokenize(source: str, dest: str, as_json: bool, **more: Any) -> None:
    """Write codec tokens and phones for each item of SOURCE into the folder DEST, for the codec-tts recipe.

    SOURCE needs a `text` column. The command needs the `tts` extra and the espeak-ng program. Run it again to resume
    after an interruption, or to add items that could not be read before.

    \b
    Examples:
      avfeed tokenize train.jsonl tokens/
      avfeed tokenize test.jsonl tokens/ --split test --device cuda
    """
    given = {name: value for name, value in more.items() if value is not None}
    options.show(avfeed.tokenize(source, dest, **given), as_json)
