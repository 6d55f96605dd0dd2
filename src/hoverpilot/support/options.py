"""The base class of all options. One definition provides flags, TOML keys, help and saved files."""

import sys
from collections.abc import Collection, Container, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator
from pydantic.fields import FieldInfo

from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.support.files import normalize_path, normalize_table

OPTION_SYNONYMS = {
    "rollout_steps": ("n_steps", "num_steps", "num_steps_per_env"),
    "clip_range": ("clip_epsilon", "clip_coef", "clip_param"),
    "entropy_weight": ("entropy_coef", "ent_coef"),
    "initial_std": ("policy_initial_std", "init_noise_std"),
    "episode_s": ("max_episode_steps",),
    "aircraft": ("n_envs", "num_envs"),
    "epochs": ("n_epochs", "update_epochs", "num_learning_epochs"),
    "timesteps": ("total_timesteps",),
    "learning_rate": ("lr",),
    "hidden_sizes": ("net_arch",),
    "judge_by": ("measure", "metric"),
    "measure": ("judge_by", "metric"),
}
"""Each option's names in other PPO libraries or other commands, for suggestions in errors."""

MAX_QUOTED_VALUE_LENGTH = 60
_UNION_MEMBER_LABELS = ("float", "int", "str")
"""Pydantic adds these to an error's location to identify the member of a union type."""

type FlagGroups = dict[str, dict[str, FieldInfo]]
"""A command's fields by name, grouped by the heading under which its help lists them."""

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Table = BeforeValidator(normalize_table)
"""`Annotated[dict, Table]` normalizes the keys of a field that is a TOML table."""


def has_trailing_separator(value: object) -> bool:
    """Return whether `value` ends with a path separator. Conversion to `Path` would remove it."""
    return str(value).endswith(("/", "\\"))


def _reject_directory_path(value: Any) -> Any:
    """Return `value`, or raise `ValueError` if it ends with a path separator."""
    if has_trailing_separator(value):
        raise ValueError("that is a directory; name a file")
    return value


OutputFile = Annotated[Path, BeforeValidator(_reject_directory_path)]


class Positional:
    """`Annotated[Path, Positional]` makes a field a positional argument instead of a flag."""


def get_literal_choices(annotation: Any) -> tuple[Any, ...]:
    """Return the values of every `Literal` in `annotation`, at any depth."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(
        choice for argument in get_args(annotation) for choice in get_literal_choices(argument)
    )


def accepts_type(value_type: type, annotation: Any) -> bool:
    """Return whether `annotation` accepts a `value_type`. Item types of containers do not count."""
    if get_origin(annotation) in (tuple, dict):
        return get_origin(annotation) is value_type
    if annotation is value_type:
        return True
    return any(accepts_type(value_type, argument) for argument in get_args(annotation))


def describe_field(field: FieldInfo) -> str:
    """Return a field's help text: its docstring on one line, followed by its choices."""
    description = " ".join((field.description or "").split())
    choices = ", ".join(map(str, get_literal_choices(field.annotation)))
    return f"{description} Choices: {choices}." if choices else description


def format_flag(name: str) -> str:
    """Return the command-line flag for a field name: `--episode-s` for `episode_s`."""
    return "--" + name.rstrip("_").replace("_", "-")


def suggest_option(unknown_name: str, known_names: Collection[str], as_flag: bool = False) -> str:
    """Return a hint that names the synonym or closest match of an option, as a key or a flag."""
    format_name = format_flag if as_flag else str
    for name, synonyms in OPTION_SYNONYMS.items():
        if unknown_name in synonyms and name in known_names:
            unit_hint = " It is in seconds, at 50 steps a second." if name.endswith("_s") else ""
            return f"did you mean {format_name(name)!r}?{unit_hint}"
    return suggest_nearest(format_name(unknown_name), map(format_name, known_names))


def _coerce_value(value: Any, annotation: Any) -> Any:
    """Accept a scalar for a tuple, "1e4" for an integer, and choices in any letter case."""
    if accepts_type(tuple, annotation) and isinstance(value, str | int | float | Path):
        value = [value]
    if isinstance(value, str) and accepts_type(int, annotation) and not value.strip().isdigit():
        with suppress(ValueError):
            number = float(value)
            return int(number) if number.is_integer() else value
    return _normalize_choices(value) if get_literal_choices(annotation) else value


def _normalize_choices(value: Any) -> Any:
    """Strip and lower-case a string, or each string in a sequence."""
    if isinstance(value, list | tuple):
        return [_normalize_choices(item) for item in value]
    return value.strip().lower() if isinstance(value, str) else value


def _normalize_paths(value: Any) -> Any:
    """Check and expand a `Path`, or each `Path` in a tuple."""
    if type(value) is tuple:  # A named tuple would lose its type.
        return tuple(map(_normalize_paths, value))
    return normalize_path(value) if isinstance(value, Path) else value


class Options(BaseModel):
    """A frozen, validated set of options. A field's docstring is its help text.

    A model validator rejects a combination of values by raising `HoverpilotError`.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _normalize_field(cls, value: Any, validate: Any, info: Any) -> Any:
        """Coerce a field's input before validation, and normalize its paths afterwards."""
        annotation = cls.model_fields[info.field_name].annotation
        return _normalize_paths(validate(_coerce_value(value, annotation)))

    @classmethod
    def parse(
        cls, values: Mapping[str, Any], source: object = None, flags: Container[str] = ()
    ) -> Self:
        """Validate user input, and raise a one-line `HoverpilotError` for the first error.

        Args:
            values: The values by field name.
            source: The file or table that they came from, or None for the command line.
            flags: The names that came from the command line although there is a `source`.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as validation_error:
            errors = validation_error.errors()
        error = errors[0]
        if error["type"] == "missing":  # An unknown key may be the missing one, misspelled.
            error = next((other for other in errors if other["type"] == "extra_forbidden"), error)
        key = ".".join(
            part
            for part in map(str, error["loc"])
            if part.isidentifier() and part not in _UNION_MEMBER_LABELS
        )
        location = _format_location(key, source, flags)
        if error["type"] == "extra_forbidden":
            is_top_level = len(error["loc"]) == 1
            hint = suggest_option(key, cls.model_fields) if is_top_level else "remove it."
            raise HoverpilotError(f"{location} is not a setting; {hint}")
        if error["type"] == "missing":
            raise HoverpilotError(f"{location} is required.")
        reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        invalid_value = str(error["input"])[:MAX_QUOTED_VALUE_LENGTH]
        raise HoverpilotError(f"{location} cannot be {invalid_value!r}: {reason}.")

    @classmethod
    def parse_known_fields(
        cls, values: Mapping[str, Any], source: object = None, flags: Container[str] = ()
    ) -> Self:
        """Like `parse`, but ignore the keys of `values` that are not fields of this class."""
        known_values = {name: value for name, value in values.items() if name in cls.model_fields}
        return cls.parse(known_values, source, flags)

    @classmethod
    def get_flag_groups(cls) -> FlagGroups:
        """Return the fields that are command-line flags, grouped by help heading."""
        return {"options": cls.model_fields}

    def get_explicit_values(self) -> dict[str, Any]:
        """Return the values that were set explicitly, without the defaults."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def reject_flags(self, names: Iterable[str], reason: str) -> None:
        """Raise "<flag> <reason>." if any field in `names` was set explicitly."""
        rejected_names = self.model_fields_set.intersection(names)
        if rejected_names:
            raise HoverpilotError(f"{format_flag(min(rejected_names))} {reason}.")


class JsonOption(Options):
    """The options of a command that can print its result as JSON."""

    json_: bool = False
    """Print one JSON object instead of text."""

    def print_message(self, text: str) -> None:
        """Print a line to stdout, or to stderr if stdout is reserved for JSON."""
        stream = sys.stderr if self.json_ else sys.stdout
        # A single write, so that lines from different threads do not interleave.
        print(f"{text}\n", end="", file=stream, flush=True)


def _format_location(key: str, source: object, flags: Container[str]) -> str:
    """Return "source: key" for a value from a file, or its flag for one from the command line."""
    return f"{source}: {key}" if source and key not in flags else format_flag(key)


def parse_option_groups(
    option_classes: Mapping[str, type[Options]],
    values: Mapping[str, Any],
    source: object = None,
    flags: Container[str] = (),
) -> dict[str, Any]:
    """Parse flat `values` into an instance of each of `option_classes`, under the same keys.

    A value that belongs to no class is an error. `source` and `flags` are as in `Options.parse`.
    """
    known_names = [
        name for option_class in option_classes.values() for name in option_class.model_fields
    ]
    unknown_names = values.keys() - known_names
    if unknown_names:
        key = min(unknown_names)
        location = _format_location(key, source, flags)
        raise HoverpilotError(f"{location} is not a setting; {suggest_option(key, known_names)}")
    return {
        group_name: option_class.parse_known_fields(values, source, flags)
        for group_name, option_class in option_classes.items()
    }
