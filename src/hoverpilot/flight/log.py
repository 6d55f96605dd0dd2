"""The flight log: a CSV file with one row per step.

A row contains a state, the controls that led to it, and the setpoint that it is compared with.
The first row of each flight is its initial state, with `dt_s` 0. A flight that resumes after an
interruption keeps its number, origin and heading reference; its first row after the gap also has
`dt_s` 0. Format 1 has no setpoint or arena columns, and implies a stationary hover in the default
arena. Extra columns may follow in either format.
"""

import csv
import io
import warnings
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import (
    BOUNDARY_RADIUS_M,
    Doubles,
    Event,
    FlightState,
    Floats,
    Mask,
    Plant,
    PlantWrapper,
    State,
)
from hoverpilot.support.files import check_format_version, read_text, translate_write_errors
from hoverpilot.support.run_directory import RunDirectory

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2
STATE_COLUMNS = (
    *("north_m", "east_m", "down_m", "height_m"),
    *("velocity_north_mps", "velocity_east_mps", "velocity_down_mps"),
    *("qw", "qx", "qy", "qz", "p_radps", "q_radps", "r_radps", "dt_s", "resolution_m", "event"),
)
SETPOINT_COLUMNS = tuple(f"command_{row.name}" for row in Setpoint)
_NUMERIC_COLUMNS = (
    *("format", "flight", "time_s", *STATE_COLUMNS, *CHANNELS),
    *(*SETPOINT_COLUMNS, "arena_radius_m"),
)
_REQUIRED_COLUMNS = ("control_mode", *_NUMERIC_COLUMNS)
_HEADER_HINT = "its first line must be the header that hoverpilot wrote, with nothing above it"
_DELIMITER_SAMPLE_LENGTH = 200
_MAX_QUOTED_CELL_LENGTH = 30


class RecordingPlant(PlantWrapper):
    """A plant that logs its first aircraft to `path`.

    Each row is one unbuffered write, so that killing the process loses no row.
    """

    def __init__(self, plant: Plant, path: Path, control_mode: str) -> None:
        super().__init__(plant)
        self.setpoint: Floats = np.zeros((len(Setpoint), 1), np.float32)
        """Logged in every row. The owner of the setpoint table assigns it to this attribute."""
        self.arena_radius_m = BOUNDARY_RADIUS_M
        """0 on an open field."""
        self.extra_columns: dict[str, float] = {}
        """Logged in every row. Add every key before the first reset, which writes the header."""
        self._path = path
        self._control_mode = control_mode
        self._flight_number = 0
        self._time_s = 0.0
        with translate_write_errors(path):
            self._file = path.open("wb", buffering=0)

    def step(self, controls: Floats) -> None:
        self.plant.step(controls)
        self._write_row(controls[:, 0].tolist(), self.setpoint[:, 0].tolist())

    def reset(self, mask: Mask) -> None:
        was_interrupted = self.state[State.event, 0] == Event.interrupted
        self.plant.reset(mask)
        if not mask[0]:
            return
        zero_controls = [0.0] * len(CHANNELS)
        if was_interrupted and self.origin_preserved:
            self._write_row(zero_controls, self.setpoint[:, 0].tolist())
        else:
            self._flight_number += 1
            self._write_row(zero_controls, [0.0] * len(Setpoint))

    def _write_row(self, controls: list[float], setpoint: list[float]) -> None:
        """Append the current state to the file, preceded by the header if the file is empty."""
        state = self.state[:, 0].tolist()
        self._time_s += state[State.dt]
        values = (*state, *controls, *setpoint, self.arena_radius_m, *self.extra_columns.values())
        text = f"{self._control_mode},{FORMAT},{self._flight_number},{self._time_s:.4f}"
        value_format = ",%.7g" * len(values)
        text += value_format % values + "\n"
        if self._file.tell() == 0:
            text = ",".join([*_REQUIRED_COLUMNS, *self.extra_columns]) + "\n" + text
        with translate_write_errors(self._path):
            self._file.write(text.encode())

    def close(self) -> None:
        try:
            self.plant.close()
        finally:
            self._file.close()


@dataclass(frozen=True)
class FlightLog:
    """The contents of a flight log. The last axis of each array indexes the rows of the file."""

    control_mode: str
    flight_number: NDArray[np.int64]
    time_s: Doubles
    state: FlightState
    controls: Floats
    setpoint: Floats
    arena_radius_m: float
    extra_columns: dict[str, Doubles] = field(default_factory=dict)

    def get_flight_slices(self) -> list[slice]:
        """Return the steps of each flight. They share one origin and one heading reference."""
        later_starts = np.flatnonzero(np.diff(self.flight_number)) + 1
        boundaries = [0, *later_starts.tolist(), len(self.flight_number)]
        return [slice(start, stop) for start, stop in pairwise(boundaries)]


def find_flight_log(path: Path) -> Path:
    """Return `path` if it is a file, or else the newest flight log in that run directory."""
    if path.is_file():
        return path
    if log_path := RunDirectory(path).find_latest_flight_log():
        return log_path
    if path.is_dir():
        raise HoverpilotError(f"{path} holds no flight log; record one with `play`.")
    raise HoverpilotError(f"{path} does not exist; give a flight log or a run directory.")


def read_flight_log(path: Path) -> FlightLog:
    """Read a flight log of any format version from a file or a run directory.

    A copy that a spreadsheet saved with another delimiter, encoding or locale is accepted.
    """
    path = find_flight_log(path)
    text = read_text(path).lstrip() or ",".join(_REQUIRED_COLUMNS)
    frame = _parse_csv(text, path)
    _migrate_to_current_format(frame, path)
    for name in _REQUIRED_COLUMNS:
        if list(frame.columns).count(name) != 1:
            raise HoverpilotError(f"{path} needs one column named {name!r}; {_HEADER_HINT}.")
    extra_names = [name for name in frame.columns.unique() if name not in _REQUIRED_COLUMNS]
    columns = _convert_to_numbers(frame, extra_names, path, text.endswith("\n"))
    required_columns, extra_columns = np.split(columns, [len(_NUMERIC_COLUMNS)])
    versions, flight_numbers, times_s, *_, arena_radii_m = required_columns
    if len(versions) == 0:
        raise HoverpilotError(f"{path} holds no flight; record one with `play`.")
    invalid_rows = np.flatnonzero(~np.isin(versions, range(1, FORMAT + 1)))
    if len(invalid_rows):
        raise HoverpilotError(
            f"{path}: row {invalid_rows[0] + 1} is not a step of flight; remove it."
        )

    def select_columns(names: tuple[str, ...]) -> Floats:
        indices = [_NUMERIC_COLUMNS.index(name) for name in names]
        return np.ascontiguousarray(required_columns[indices], np.float32)

    return FlightLog(
        control_mode=str(frame["control_mode"].iloc[0]).strip().lower(),
        flight_number=flight_numbers.astype(np.int64),
        time_s=times_s,
        state=select_columns(STATE_COLUMNS),
        controls=select_columns(CHANNELS),
        setpoint=select_columns(SETPOINT_COLUMNS),
        arena_radius_m=float(arena_radii_m[-1]),
        extra_columns=dict(zip(extra_names, extra_columns, strict=False)),
    )


def _parse_csv(text: str, path: Path) -> pd.DataFrame:
    """Parse `text`, and normalize its column names, decimal commas and minus signs."""
    import pandas as pd

    header_sample = text[:_DELIMITER_SAMPLE_LENGTH].partition("\n")[0]
    try:
        delimiter = csv.Sniffer().sniff(header_sample, ",;\t").delimiter
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(io.StringIO(text), sep=delimiter, skipinitialspace=True)
    except (ValueError, csv.Error) as error:
        raise HoverpilotError(f"{path} is not a flight log ({error}); {_HEADER_HINT}.") from error
    frame = frame.rename(columns=lambda name: str(name).strip().lower()).dropna(how="all")
    return frame.replace({",": ".", "\N{MINUS SIGN}": "-"}, regex=True)


def _migrate_to_current_format(frame: pd.DataFrame, path: Path) -> None:
    """Add the columns that an older format lacks to `frame`, and reject a newer format."""
    import pandas as pd

    if "format" not in frame:
        return
    version = np.fmax(pd.to_numeric(frame["format"], errors="coerce").min(), 1)
    check_format_version(path, int(version), FORMAT)
    if version < 2:
        frame[list(SETPOINT_COLUMNS)] = 0.0
        frame["arena_radius_m"] = BOUNDARY_RADIUS_M


def _convert_to_numbers(
    frame: pd.DataFrame, extra_names: list[str], path: Path, is_last_line_terminated: bool
) -> Doubles:
    """Return `_NUMERIC_COLUMNS` and then `extra_names`, with shape (columns, file rows).

    A truncated last row, as left by a power failure, is dropped. Any other cell of
    `_NUMERIC_COLUMNS` that is not a finite number raises `HoverpilotError`.
    """
    import pandas as pd

    numeric_frame = frame[[*_NUMERIC_COLUMNS, *extra_names]].apply(pd.to_numeric, errors="coerce")
    columns: Doubles = numeric_frame.to_numpy(float).T
    is_invalid = ~np.isfinite(columns[: len(_NUMERIC_COLUMNS)])
    if is_invalid[:, -1:].any() and not is_last_line_terminated:
        columns = columns[:, :-1]
        is_invalid = is_invalid[:, :-1]
    if is_invalid.any():
        row_index, column_index = np.argwhere(is_invalid.T)[0]
        name = _NUMERIC_COLUMNS[column_index]
        cell = str(frame[name].astype(object).fillna("").iloc[row_index])
        raise HoverpilotError(
            f"{path}: {name} in row {row_index + 1} is {cell[:_MAX_QUOTED_CELL_LENGTH]!a}, "
            "not a plain number; correct it, or remove the row."
        )
    return columns
