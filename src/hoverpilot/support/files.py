"""Reading of user-edited files, and atomic writing of output files."""

import errno
import io
import json
import os
import re
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from hoverpilot.errors import HoverpilotError

MAX_TOML_BYTES = 1_000_000
MAX_TOML_KEY_DOTS = 32
"""The limit for one dotted key. The parser's memory use is quadratic in a key's length."""
MAX_TOML_TOTAL_KEY_DOTS = 20_000
"""The limit for all keys of three or more parts in one file."""
MAX_QUOTED_LINE_LENGTH = 60

REPLACE_TIMEOUT_S = 10.0
"""The timeout for replacing a file that another program has open."""
REPLACE_RETRY_INTERVAL_S = 0.05

MIN_AXIS_SPANS = {"m": 0.02, "deg": 1.0}
"""The minimum range of a y axis whose label has this unit, or this unit per second."""

_BACKSLASH_HINT = (
    "in double quotes a backslash starts an escape, so write a path with / or in single quotes"
)
_TOML_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_TOML_DOTTED_KEY_TAIL = re.compile(rf"(?:\.[ \t]*+{_TOML_KEY_PART}[ \t]*+){{2,}}+")
"""Matches a key of three or more parts from its first dot on, and so never matches a number."""


def read_text(path: Path) -> str:
    """Return the contents of a text file in UTF-8, UTF-16 or cp1252."""
    from charset_normalizer import from_bytes

    try:
        data = path.read_bytes()
    except OSError as error:
        raise HoverpilotError(f"Cannot read {path}: {error.strerror}; check the path.") from error
    # A one-byte sample disables statistical detection: the first encoding that decodes is chosen.
    best_match = from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=100,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if best_match is None:
        raise HoverpilotError(f"{path} is not text; check that it is the right file.")
    return str(best_match)


def read_toml(path: Path, newest_format: int) -> dict[str, Any]:
    """Parse a TOML file whose `format` (default 1) is at most `newest_format`.

    Returns:
        The top-level table, with normalized keys and without `format`.
    """
    if path.is_file() and path.stat().st_size > MAX_TOML_BYTES:
        raise HoverpilotError(f"{path} is over 1 MB; check that it is the right file.")
    text = read_text(path)
    _check_toml_key_depth(path, text)
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = _get_toml_error_hint(text, error)
        raise HoverpilotError(f"{path} is not valid TOML: {error}; {hint}.") from error
    except RecursionError as error:
        raise HoverpilotError(f"{path} is nested too deeply; flatten it.") from error
    if not table:
        raise HoverpilotError(f"{path} is empty; check that it is the right file, and was saved.")
    table = normalize_keys(table, str(path))
    check_format_version(path, table.pop("format", 1), newest_format)
    return table


def _check_toml_key_depth(path: Path, text: str) -> None:
    """Reject `text` if parsing its dotted keys could exhaust the memory."""
    dot_counts = [key_tail.count(".") for key_tail in _TOML_DOTTED_KEY_TAIL.findall(text)]
    if max(dot_counts, default=0) > MAX_TOML_KEY_DOTS or sum(dot_counts) > MAX_TOML_TOTAL_KEY_DOTS:
        raise HoverpilotError(
            f"{path} is nested too deeply: a key has over {MAX_TOML_KEY_DOTS} dots, or all keys "
            f"have over {MAX_TOML_TOTAL_KEY_DOTS:,}; check that it is the right file."
        )


def _get_toml_error_hint(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Return advice for the line of `text` at which parsing failed."""
    line = text.split("\n")[error.lineno - 1]
    has_backslash_in_double_quotes = re.search(r'"[^"]*\\', line)
    if has_backslash_in_double_quotes:
        return _BACKSLASH_HINT
    return f"correct {line[:MAX_QUOTED_LINE_LENGTH]!a}"


def read_json(
    path: Path, newest_format: int = 1, hint: str = "delete it and run this again"
) -> dict[str, Any]:
    """Parse a JSON object from `write_json`, whose `format` is at most `newest_format`.

    `hint` ends the error message for a damaged file.
    """
    try:
        record = {**json.loads(read_text(path))}  # Raises TypeError for anything but an object.
    except ValueError, TypeError, RecursionError:
        raise HoverpilotError(f"{path} is damaged; {hint}.") from None
    check_format_version(path, record.get("format"), newest_format)
    return record


def normalize_path(path: Path) -> Path:
    """Return a user-supplied path with `~` expanded.

    Raises:
        ValueError: The path contains a control character. Pydantic validators expect this type.
    """
    if re.search(r"[\x00-\x1f]", str(path)):
        raise ValueError(f"{str(path)!r} contains a control character; {_BACKSLASH_HINT}")
    return Path(os.path.expanduser(path))


def normalize_keys(table: dict[str, Any], source: str) -> dict[str, Any]:
    """Return `table` with its top-level keys normalized: `Control-Mode` becomes `control_mode`.

    `source` names the table in the error for a duplicate key.
    """
    normalized_table: dict[str, Any] = {}
    for key, value in table.items():
        normalized_key = key.strip().lower().replace("-", "_")
        if normalized_key in normalized_table:
            raise HoverpilotError(f"{source} sets {normalized_key!r} twice; remove one.")
        normalized_table[normalized_key] = value
    return normalized_table


def normalize_table(value: Any) -> Any:
    """Normalize the keys of a dictionary. Return any other value unchanged, for validation."""
    return normalize_keys(value, "A table") if isinstance(value, dict) else value


def check_format_version(path: Path, version: object, newest_format: int) -> None:
    """Raise unless the `version` read from `path` is an integer from 1 to `newest_format`."""
    if not isinstance(version, int) or version < 1:
        raise HoverpilotError(
            f"{path} has format {version!r}; it should be a number like 1, unquoted."
        )
    if version > newest_format:
        raise HoverpilotError(
            f"{path} has format {version}, newer than this release reads; upgrade hoverpilot."
        )


def check_output_path(path: Path, force: bool, *suffixes: str) -> None:
    """Check that `path` is writable before its contents are computed, and create its directory.

    Args:
        path: The output file.
        force: Allow an existing file to be overwritten.
        suffixes: The allowed suffixes, in lower case with the dot. If none, any is allowed.
    """
    if suffixes and path.suffix.lower() not in suffixes:
        raise HoverpilotError(f"Cannot write {path}; end its name with {' or '.join(suffixes)}.")
    if path.is_dir():
        raise HoverpilotError(f"{path} is a directory; name a file.")
    if path.exists() and not force:
        raise HoverpilotError(f"{path} already exists; choose another name or pass --force.")
    # `tempfile` is unsuitable: on Windows, it keeps retrying when access is denied.
    with translate_write_errors(path), _reserve_temporary_path(path) as temporary_path:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.touch()


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `HoverpilotError` about writing `path`."""
    try:
        yield
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        hint = "free some space on that disk" if is_disk_full else "choose another directory"
        raise HoverpilotError(f"Cannot write {path}: {error.strerror}; {hint}.") from error


@contextmanager
def _reserve_temporary_path(path: Path) -> Iterator[Path]:
    """Yield a path in the directory of `path`, unique to this process, and delete it on exit."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield temporary_path
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a binary stream whose contents atomically replace `path` if the block succeeds.

    If `path` stays locked until the timeout, the contents are saved under another name, which the
    error states.
    """
    # The stream is in memory, because torch and Pillow would wrap a disk-full error in their own.
    buffer = io.BytesIO()
    yield buffer
    with translate_write_errors(path), _reserve_temporary_path(path) as temporary_path:
        with temporary_path.open("wb") as file:
            file.write(buffer.getvalue())
            file.flush()
            os.fsync(file.fileno())
        for _ in range(round(REPLACE_TIMEOUT_S / REPLACE_RETRY_INTERVAL_S)):
            with suppress(PermissionError):  # Windows raises it while either file is open.
                temporary_path.replace(path)
                return
            time.sleep(REPLACE_RETRY_INTERVAL_S)
        fallback_path = temporary_path.replace(path.with_stem(f"{path.stem}.new-{os.getpid()}"))
    raise HoverpilotError(
        f"Cannot replace {path}, which is read-only or open in another program; the new contents "
        f"are in {fallback_path.name}. Close that program, and rename the file."
    )


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, in UTF-8."""
    with write_atomically(path) as file:
        file.write(text.encode("utf-8"))


def write_json(path: Path, contents: dict[str, Any]) -> None:
    """Write `contents` to `path` atomically. The `format` key defaults to 1."""
    write_text(path, json.dumps({"format": 1} | contents, indent=2) + "\n")


def normalize_axes(figure: Any) -> Any:
    """Disable tick offsets and apply `MIN_AXIS_SPANS` in a Matplotlib figure, and return it.

    Without a minimum span, autoscaling would magnify negligible noise to the full chart height.
    """
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            with suppress(AttributeError):  # Only `ScalarFormatter` has an offset.
                axis.get_major_formatter().set_useOffset(False)
        unit_match = re.search(r"[( ](m|deg)(/s|\))", axes.get_ylabel() or axes.get_title("left"))
        if not unit_match:
            continue
        min_span = MIN_AXIS_SPANS[unit_match[1]]
        lower_limit, upper_limit = axes.get_ylim()
        if upper_limit - lower_limit < min_span:
            if lower_limit != 0:  # An axis that starts at zero continues to.
                lower_limit = (lower_limit + upper_limit - min_span) / 2
            axes.set_ylim(lower_limit, lower_limit + min_span)
    return figure


def write_figure(path: Path, figure: Any, dpi: int) -> None:
    """Write a Matplotlib figure to `path` atomically, in the format that its suffix names.

    The figure's axes are first modified by `normalize_axes`.
    """
    with write_atomically(path) as file:
        normalize_axes(figure).savefig(file, format=path.suffix[1:].lower(), dpi=dpi)
