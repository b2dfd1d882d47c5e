"""`avfeed demo`."""

import click


@click.command(short_help="Make a small corpus and run the main job on it.")
def demo() -> None:
    """Synthesise faces and speech in a temporary folder, load them, compare with a plain loader, stop and resume.

    It ends by writing a preview of a batch, avfeed-demo.html, into the working folder.

    \b
    Example:
      avfeed demo
    """
    from avfeed._cli.tour import run

    run()
