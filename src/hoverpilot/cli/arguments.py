"""An `argparse` parser generated from the fields of option classes."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from pydantic.fields import FieldInfo

from hoverpilot.errors import HoverpilotError
from hoverpilot.support.options import (
    FlagGroups,
    Positional,
    accepts_type,
    describe_field,
    format_flag,
    suggest_option,
)


class _Parser(argparse.ArgumentParser):
    """Raises `HoverpilotError` instead of printing the usage and exiting."""

    def error(self, message: str) -> NoReturn:
        raise HoverpilotError(f"{message}; see `{self.prog} --help`.")


def parse_flags(
    command: str, description: str, groups: FlagGroups, arguments: Sequence[str]
) -> dict[str, Any]:
    """Return the values in `arguments` by field name, for the option classes to validate.

    Args:
        command: The command's name, for its help and error messages.
        description: The first paragraph of its help.
        groups: Its fields, by the title of their section in the help.
        arguments: The command line after the command's name.
    """
    parser = _create_parser(command, description, groups)
    namespace, unknown_arguments = parser.parse_known_args(arguments)
    if unknown_arguments:
        argument = unknown_arguments[0].split("=")[0]
        if argument.startswith("--"):
            hint = _get_unknown_flag_hint(argument, groups)
        else:
            hint = f"see `{parser.prog} --help`."
        raise HoverpilotError(f"{command} does not take {argument}; {hint}")
    return vars(namespace)


def _create_parser(command: str, description: str, groups: FlagGroups) -> _Parser:
    """Return a parser with an argument for each field, except the tables of a config file."""
    parser = _Parser(
        prog=f"hoverpilot-ppo {command}",
        usage=argparse.SUPPRESS,
        description=description,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    usage_parts = [parser.prog]
    for title, fields in groups.items():
        group = parser if title == "options" else parser.add_argument_group(title)
        for name, field in fields.items():
            metavar = name.rsplit("_", 1)[-1].upper()
            help_text = _format_help(field)
            if _is_flag(field):
                keywords = _get_flag_keywords(field, metavar)
                group.add_argument(format_flag(name), dest=name, help=help_text, **keywords)
                if field.is_required():
                    usage_parts.append(f"{format_flag(name)} {metavar}")
            elif Positional in field.metadata:
                is_sequence = accepts_type(tuple, field.annotation)
                parser.add_argument(
                    name, nargs="+" if is_sequence else None, metavar=metavar, help=help_text
                )
                usage_parts.append(f"{metavar}..." if is_sequence else metavar)
    parser.usage = " ".join([*usage_parts, "[options]"])
    return parser


def _is_flag(field: FieldInfo) -> bool:
    """Return whether `field` is neither a positional argument nor a table of a config file."""
    return Positional not in field.metadata and not accepts_type(dict, field.annotation)


def _get_flag_keywords(field: FieldInfo, metavar: str) -> dict[str, Any]:
    """Return the keywords of `add_argument` that depend on the type of `field`."""
    if accepts_type(bool, field.annotation):
        return {
            "action": "store_true" if field.default is False else argparse.BooleanOptionalAction
        }
    if accepts_type(tuple, field.annotation):
        return {"metavar": metavar, "nargs": "*", "action": "extend"}
    return {"metavar": metavar}


def _format_help(field: FieldInfo) -> str:
    """Return the description of `field` and any informative default, escaped for `argparse`."""
    text = describe_field(field)
    default = field.default
    has_default = not field.is_required() and not field.default_factory
    if has_default and default is not False and default not in (None, ()):
        if accepts_type(tuple, field.annotation):
            default = " ".join(map(str, default))
        text += f" Default: {default}."
    return text.replace("%", "%%")


def _get_unknown_flag_hint(flag: str, groups: FlagGroups) -> str:
    """Return the end of the error message for `flag`, which is none of the flags in `groups`."""
    name = flag.removeprefix("--").replace("-", "_")
    fields = {key: field for group in groups.values() for key, field in group.items()}
    if name in fields and accepts_type(dict, fields[name].annotation):
        return "it is a table of the --config file."
    flag_names = [key for key, field in fields.items() if _is_flag(field)]
    return suggest_option(name, flag_names, True)
