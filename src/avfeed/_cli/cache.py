"""`avfeed cache`."""

import click

from avfeed._cli import options


@click.command(short_help="Show or clear the cache.", context_settings={"allow_extra_args": True})
@click.option("--clear", is_flag=True, help="Delete every file that avfeed wrote to the cache. Running jobs continue.")
@options.as_json
@click.pass_context
def cache(ctx: click.Context, clear: bool, as_json: bool) -> None:
    """Show the cache's folder, size limit and contents.

    The environment variable AVFEED_CACHE sets the folder, and AVFEED_CACHE_SIZE sets the limit.

    \b
    Examples:
      avfeed cache
      avfeed cache --clear
    """
    if ctx.args:
        ctx.fail(f"Unexpected argument {ctx.args[0]!r}: --clear clears the cache, and AVFEED_CACHE names its folder.")
    from avfeed._report.cache_usage import cache_usage

    options.show(cache_usage(clear=clear), as_json)
