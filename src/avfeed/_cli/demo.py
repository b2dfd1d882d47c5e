"""`avfeed demo`."""

import click


@click.command(short_help="Try avfeed on a small synthetic dataset.")
def demo() -> None:
    """Try avfeed on synthetic video and speech, with no data of your own.

    The demo generates clips in a temporary folder and loads them. It compares the batches and the speed with a plain
    Python loader, then stops mid-epoch and resumes. Last, it writes a preview of a batch to avfeed-demo.html in the
    working folder.

    \b
    Example:
      avfeed demo
    """
    from avfeed._cli.tour import run

    run()
