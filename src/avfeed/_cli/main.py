"""The `avfeed` command. Commands import the engine only when they run, so that `--help` is instant."""

import difflib
import os
import signal
import sys
import threading
import warnings
from typing import Any

import click

import avfeed
from avfeed._base.errors import AvfeedError, AvfeedWarning, MissingExtraError, printable
from avfeed._cli import bench, cache, check, demo, own_recipe, pack, preview, scan, tokenize

_GRACE_SECONDS = 20.0  # Slurm and Kubernetes send SIGKILL 30 s after SIGTERM.


class _Terminated(KeyboardInterrupt):
    """SIGTERM ends a command as Ctrl-C does, so that it saves its work and removes its partial files."""


def _terminate(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    timer = threading.Timer(_GRACE_SECONDS, os.kill, (os.getpid(), signal.SIGTERM))  # A worker may be stuck.
    timer.daemon = True
    timer.start()
    raise _Terminated


class _Commands(click.Group):
    """Reports an error that the user can fix as one line and an exit status, without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not args[0].startswith("-") and args[0] not in self.commands:
            close = difflib.get_close_matches(args[0], self.commands, 1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on it
        except KeyboardInterrupt as error:
            ctx.exit(128 + (signal.SIGTERM if isinstance(error, _Terminated) else signal.SIGINT))
        except click.UsageError as error:
            if error.ctx is None or error.message != error.ctx.get_help():  # A group without a command shows its help.
                error.message = printable(error.message)  # type: ignore[misc]
            if error.message.startswith("Got unexpected extra argument"):
                hint = "SOURCE is one argument: quote a glob, as in 'clips/*.mp4'."
                raise click.UsageError(f"{error.message[:200]}\n{hint}", error.ctx) from None
            raise
        except MemoryError as error:
            click.echo(
                printable(f"error: out of memory; ask for smaller samples or batches. {error}".rstrip()), err=True
            )
            ctx.exit(2)
        except (AvfeedError, OSError, ValueError, TypeError) as error:
            if not isinstance(error, AvfeedError) and own_recipe.raised(error):
                raise  # a bug in the user's recipe, which its traceback will find
            bad_data = isinstance(error, AvfeedError | OSError) and not isinstance(error, MissingExtraError)
            click.echo(printable(f"error: {error}"), err=True)
            ctx.exit(1 if bad_data else 2)


def _show_warning(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
    click.echo(printable(f"{'note' if category is AvfeedWarning else 'warning'}: {message}"), err=True)


def _version(ctx: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted:
        try:
            from avfeed._ops.native import kernels
        except ValueError as error:
            ctx.fail(str(error))
        click.echo(f"avfeed {avfeed.__version__} (kernels: {kernels()})")
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_version,
    help="Show the version, and whether the C kernels are in use.",
)
def cli() -> None:
    """Feed audio and video to model training.

    SOURCE is a folder, a quoted glob, a zip or tar file, a manifest, a saved catalog or a pack. It can be local or a
    URL. The exit status is 0 for success, 1 for bad data and 2 for bad usage.

    \b
    Examples:
      avfeed demo
      avfeed check clips/ --recipe lipsync
      avfeed bench train.tsv --recipe waveform --max-tokens 1400000 --step-ms 200
    """


for _command in demo.demo, scan.scan, check.check, preview.preview, bench.bench, pack.pack, tokenize.tokenize:
    cli.add_command(_command)
cli.add_command(cache.cache)


def main() -> None:
    for stream in sys.stdout, sys.stderr:  # a file's name need not fit the terminal's encoding
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminate)
    cli(prog_name="avfeed")
