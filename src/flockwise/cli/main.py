"""The entry point of `flockwise`. Slow imports are deferred until the overrides have been validated."""

import argparse
import sys
from importlib.metadata import version

from flockwise.cli.help import SUMMARIES, format_command_help
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.interruption import (
    INTERRUPTED_MESSAGE,
    exit_if_interrupted,
    get_received_signal,
    install_signal_handlers,
)
from flockwise.runtime.limits import describe_out_of_memory


def main() -> None:
    """Run the command in `sys.argv`, and convert expected errors and signals to a message and exit status."""
    install_signal_handlers()
    try:
        run(sys.argv[1:])
        exit_if_interrupted()
    except BaseException as error:
        if get_received_signal():  # a library may have converted the signal to any exception
            sys.stderr.write(INTERRUPTED_MESSAGE)
            exit_if_interrupted()
        if message := describe_out_of_memory(error):
            sys.exit(f"flockwise: {message}")
        if isinstance(error, FlockwiseError | OSError):
            sys.exit(f"flockwise: {error}")
        raise


def run(argv: list[str]) -> None:
    """Run the command with the arguments `argv` in this process, and let exceptions propagate."""
    parser = _create_parser()
    arguments = parser.parse_intermixed_args(argv)
    if arguments.command is None:
        parser.print_help()
        return
    from flockwise.cli.composition import load_config
    from flockwise.cli.overrides import is_hydra_override, quote_override

    command = arguments.command
    overrides = [quote_override(override, arguments.multirun) for override in arguments.overrides]
    if arguments.help:
        print(format_command_help(command, overrides))
    elif arguments.multirun:
        from flockwise.cli.sweep import run_sweep

        run_sweep(command, overrides)
    elif hydra_overrides := list(filter(is_hydra_override, overrides)):
        raise FlockwiseError(f"{hydra_overrides[0]} has no effect outside a sweep; add -m")
    else:
        config = load_config(command, overrides)
        from flockwise.cli.commands import HANDLERS

        HANDLERS[command](config)


def _create_parser() -> argparse.ArgumentParser:
    commands = "\n".join(f"  {name:<9} {summary}" for name, summary in SUMMARIES.items())
    parser = argparse.ArgumentParser(
        prog="flockwise",
        usage="flockwise COMMAND [-m] [key=value ...]",
        description=f"Decentralized controllers for robot swarms.\n\ncommands:\n{commands}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    parser.add_argument("command", nargs="?", choices=SUMMARIES, help=argparse.SUPPRESS)
    parser.add_argument("overrides", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("-h", "--help", action="store_true", help="show this help, or a command's settings")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over values such as seed=0,1,2")
    parser.add_argument("--version", action="version", version=f"flockwise {version('flockwise')}")
    return parser
