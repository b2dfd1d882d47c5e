"""`avfeed cache`."""

import click

from avfeed._cli import options


@click.command(short_help="Show the cache, or clear it.", context_settings={"allow_extra_args": True})
@click.option("--clear", is_flag=True, help="Remove every file that avfeed wrote there. Running jobs go on.")
@options.as_json
@click.pass_context
def cache(ctx: click.Context, clear: bool, as_json: bool) -> None:
    """Show the cache folder, its size limit and what it holds. AVFEED_CACHE and AVFEED_CACHE_SIZE set the first two.

    \b
    Examples:
      avfeed cache
      avfeed cache --clear
    """
    if ctx.args:
        ctx.fail(f"Unexpected argument {ctx.args[0]!r}: --clear clears the cache, and AVFEED_CACHE names its folder.")
    from avfeed._report.cache_usage import cache_usage

    options.show(cache_usage(clear=clear), as_json)
