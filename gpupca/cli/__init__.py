"""The gpupca command. Each subcommand's module has `add_arguments(parser, name)` and `run(args)`.

`run` returns a summary, which is printed as text or JSON, or None if it has printed for itself.
"""

import argparse
import io
import json
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from gpupca.errors import GpupcaError
from gpupca.registry import ANALYSES
from gpupca.results.text import as_text
from gpupca.settings import options
from gpupca.version import __version__

# The commands that are not analyses: the module and the purpose of each.
TOOLS = {
    "demo": ("demo", "make a sample field, analyse it, and write the result and a figure"),
    "info": ("info", "show variables, axes, chunks, and the plan that eof would follow"),
    "check": ("check", "test every solver on this machine, and measure its rates"),
    "bench": ("bench", "time gpupca and each installed peer on your own files"),
    "project": ("apply", "project other data on a result's modes"),
    "index": ("apply", "write a result's standardized series, or those of other data"),
    "evaluate": ("apply", "give a model's variance fraction and pattern correlation for each mode"),
    "reconstruct": ("apply", "write the field that a result's modes stand for"),
    "maps": ("maps", "write scaled patterns, and regression, correlation and trend maps"),
    "plot": ("plot", "draw a result on one sheet"),
    "rings": ("rings", "remove growth trends from tree-ring widths"),
}


def commands() -> dict[str, tuple[str, str]]:
    return {name: (entry.command, entry.purpose) for name, entry in ANALYSES.items()} | TOOLS


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {_without_secrets(message)} (see {self.prog} --help)\n")


def _without_secrets(message: str) -> str:
    """argparse repeats the words that it cannot place, which may be URLs or storage options."""
    from gpupca.sources.formats.remote import public_name

    message = re.sub(r"\w+://\S*[^\s']", lambda url: public_name(url[0]), message)
    if message.startswith("unrecognized arguments"):
        return re.sub(r"=\S+", "=...", message)
    return message


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = Parser(prog="gpupca", description="PCA (EOF analysis) of very large matrices.")
    parser.add_argument("--version", action="version", version=f"gpupca {__version__}")
    parsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (module, purpose) in commands().items():
        aliases = [name.replace("_", "-")] if "_" in name else []
        own = parsers.add_parser(name, aliases=aliases, help=purpose, description=purpose)
        # Only the module of the command that was named is imported.
        if argv and argv[0] in (name, *aliases):
            command = import_module(f"gpupca.cli.{module}")
            command.add_arguments(own, name)
            own.add_argument("--json", action="store_true", help="print the summary as JSON")
            own.set_defaults(command=name)
    args = parser.parse_args(argv)
    try:
        # The budget also holds while a result is loaded or saved.
        with options(memory=getattr(args, "memory", None)):
            summary = command.run(args)
    except (GpupcaError, MemoryError) as error:
        print(f"gpupca: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    if summary is not None:
        # JSON has no infinity or NaN.
        finite = json.loads(json.dumps(summary), parse_constant=lambda _: None)
        print(json.dumps(finite, indent=2) if args.json else as_text(summary))
    return 0
