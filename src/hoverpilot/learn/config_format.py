"""Formatting settings as TOML config files."""

from collections.abc import Container

import tomlkit

from hoverpilot.learn.settings import CONFIG_FORMAT, SINGLE_RUN_FIELDS, Settings
from hoverpilot.support.options import describe_field


def format_config(settings: Settings) -> str:
    """Return every resolved setting, in a form that `train --config` accepts."""
    values = settings.to_flat_dict(mode="json", exclude_none=True, exclude=SINGLE_RUN_FIELDS)
    return tomlkit.dumps({"format": CONFIG_FORMAT} | values)


def format_config_template(settings: Settings, explicit_names: Container[str]) -> str:
    """Return every setting with its help text.

    Those not in `explicit_names` are commented out, so their defaults follow later edits.
    """
    fields = Settings.get_fields()
    table_examples = {
        "scales": [f"{name} = {scale}" for name, scale in settings.task.observations().items()],
        "reward": [
            f'{name} = {{ weight = {weight}, expression = "{expression}" }}'
            for name, (weight, expression) in settings.task.get_reward_terms().items()
        ],
    }
    key_lines = [
        "# Settings for `hoverpilot-ppo train --config`. Flags override them.",
        "",
        f"format = {CONFIG_FORMAT}",
    ]
    table_lines = []  # TOML requires top-level keys to precede the first table
    for name, value in settings.to_flat_dict(mode="json", exclude=SINGLE_RUN_FIELDS).items():
        help_lines = ["", f"# {describe_field(fields[name])}"]
        if isinstance(value, dict):
            example_lines = [f"# {line}" for line in table_examples.get(name, ())]
            table_lines += [*help_lines, f"[{name}]", *example_lines]
        else:
            assignment = f"{name} = {tomlkit.item('' if value is None else value).as_string()}"
            key_lines += [*help_lines, assignment if name in explicit_names else f"# {assignment}"]
    return "\n".join(key_lines + table_lines) + "\n"
