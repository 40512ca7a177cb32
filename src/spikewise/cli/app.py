"""The `spikewise` command: gathers the subcommands and turns failures into plain messages."""

import errno
import io
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from spikewise import __version__
from spikewise.errors import SpikewiseError

# Each is the function of that name in the module of that name.
COMMANDS = (
    "demo",
    "check",
    "prepare",
    "study",
    "train",
    "predict",
    "evaluate",
    "explain",
    "profile",
    "sweep",
    "export",
)
_INTERRUPTED = 130  # the shell's status for Ctrl-C


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except SpikewiseError as error:
            _fail(f"Error: {error}")
        except BrokenPipeError:
            raise  # the reader has gone, as with `| head`, and Typer exits quietly
        except OSError as error:
            _fail(f"Error: {_describe(error)}")
        except MemoryError:
            _fail("Error: out of memory. Use a smaller batch_size, fewer --jobs or a larger --voxel-size.")
        except KeyboardInterrupt:
            _fail("Interrupted. Run the same command again to continue.", _INTERRUPTED)


def _fail(message: str, status: int = 1) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(status)


def _describe(error: OSError) -> str:
    from spikewise.data.cache import cache_folder

    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"{cause}. Free some space for --out and for {cache_folder()}, and run the same command again; "
            "finished work is kept."
        )
    if (file := Path(str(error.filename))).is_relative_to(cache_folder()) or file in cache_folder().parents:
        return (
            f"{cause}. The cache needs a folder that you can write to; on Linux, set XDG_CACHE_HOME to one."
        )
    return f"{cause}."


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"spikewise {__version__}")
        raise typer.Exit


main = typer.Typer(
    cls=_Commands,
    name="spikewise",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


@main.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Fast spiking transformers, from raw brain MRI to a cross-validated report.

    Example: spikewise study participants.csv --label diagnosis --out study
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a cluster job's locale is often ASCII
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")


for _name in COMMANDS:
    main.command(_name)(getattr(import_module(f"spikewise.cli.{_name}"), _name))
