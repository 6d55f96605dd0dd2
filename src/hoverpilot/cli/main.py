"""Dispatch of a command line, and conversion of any failure to one line and an exit code.

A command `init-config` consists of a class `InitConfigArguments` and a function
`run_init_config(arguments)`, in the module that `COMMANDS` names. The function imports slow
libraries such as torch and Numba locally, so that help and argument errors appear immediately.
It reports a failure by raising or, if it has printed the failure itself, by returning an exit code.
"""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from hoverpilot.errors import HoverpilotError, format_error, suggest_nearest
from hoverpilot.support.plugins import get_plugin_entries
from hoverpilot.support.streams import configure_standard_streams

EXIT_SUCCESS = 0
EXIT_FAILURE = 1
EXIT_INTERRUPTED = 130

COMMANDS: dict[str, tuple[str, str]] = {
    "fly": ("cli.flight", "Hover any airplane, or fly a routine, with no training."),
    "coach": ("cli.flight", "Practise hovering; the coach takes over before a crash."),
    "train": ("cli.training", "Train a policy to hover, in RealFlight or with --sim builtin."),
    "play": ("cli.flight", "Fly a checkpoint."),
    "doctor": ("cli.link", "Check the link to RealFlight or PicaSim, and list what to fix."),
    "diagnose": ("cli.calibration", "Measure each channel's sign, authority, trim and delay."),
    "diagnose-elevator": ("cli.calibration", "Check that the elevator acts as training assumes."),
    "calibrate": ("cli.calibration", "Fly for a minute and fit a twin of your aircraft."),
    "restore": ("cli.link", "Return control to the transmitter."),
    "report": ("cli.reports", "Write a run's report page."),
    "replay": ("cli.reports", "Render a flight log as a GIF or MP4."),
    "serve": ("cli.link", "Emulate RealFlight Link with the built-in simulator."),
    "init-config": ("cli.training", "Write a config file with every training setting."),
    "evaluate": ("cli.evaluation", "Measure policies against the untrained baseline."),
    "export": ("cli.training", "Write a checkpoint as ONNX."),
} | get_plugin_entries("COMMANDS")
"""Each command's module, relative to `hoverpilot`, and its description."""

_LAB_COMMAND_NAMES = {"export", *get_plugin_entries("COMMANDS")}
_GC_THRESHOLD = 50_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line `arguments` (default: `sys.argv[1:]`), and return its exit code."""
    configure_standard_streams()
    # By default, garbage collection during imports and at exit takes a quarter of start-up time.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(_skip_final_garbage_collection)
    try:
        exit_code = _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
        return exit_code
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return EXIT_INTERRUPTED
    except Exception as error:
        if os.environ.get("HOVERPILOT_DEBUG"):
            raise
        message = format_error(error, ". Set HOVERPILOT_DEBUG=1 for the traceback.")
        print("error:", message, file=sys.stderr)
        return EXIT_FAILURE


def _dispatch(arguments: list[str]) -> int:
    """Run the command that `arguments` names, or print the version or the list of commands."""
    if arguments[:1] == ["--version"]:
        from importlib.metadata import version

        print(version("hoverpilot"))
        return EXIT_SUCCESS
    for word_count in (2, 1):  # For example, `skills train` and `train`.
        name = " ".join(arguments[:word_count])
        if name in COMMANDS:
            return _run_command(name, arguments[len(name.split()) :])
    if not arguments or "-h" in arguments or "--help" in arguments:
        print(_format_command_list())
        return EXIT_SUCCESS
    raise HoverpilotError(
        f"There is no command {arguments[0]!r}; {suggest_nearest(arguments[0], COMMANDS)}"
    )


def _run_command(name: str, arguments: list[str]) -> int:
    """Import the command `name`, run it with the parsed `arguments`, and return its exit code."""
    from hoverpilot.cli.arguments import parse_flags
    from hoverpilot.support.signals import convert_signals_to_interrupts

    module_name, description = COMMANDS[name]
    module = import_module(f"hoverpilot.{module_name}")
    name_parts = name.replace("-", " ").split()
    arguments_class = getattr(module, "".join(map(str.title, name_parts)) + "Arguments")
    command_function = getattr(module, "_".join(["run", *name_parts]))
    flags = parse_flags(name, description, arguments_class.get_flag_groups(), arguments)
    with convert_signals_to_interrupts():
        return command_function(arguments_class.parse(flags)) or EXIT_SUCCESS


def _format_command_list() -> str:
    """Return the output of `hoverpilot-ppo --help`."""
    sections = {
        "Everyday": [name for name in COMMANDS if name not in _LAB_COMMAND_NAMES],
        "Lab": sorted(_LAB_COMMAND_NAMES),
    }
    lines = ["usage: hoverpilot-ppo COMMAND [options]"]
    for title, names in sections.items():
        lines += ["", f"{title}:"]
        for name in names:
            _, description = COMMANDS[name]
            lines.append(f"  {name:<19}{description}")
    lines += ["", "`hoverpilot-ppo COMMAND --help` lists a command's options."]
    return "\n".join(lines)


def _skip_final_garbage_collection() -> None:
    """Exempt all objects from collection at exit, unless Triton would report them as leaked."""
    if "triton" not in sys.modules:  # `export` imports it.
        gc.freeze()
