"""Writing flight logs, and reading current, older, reformatted and invalid ones."""

import numpy as np
import pandas as pd
import pytest

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.log import SETPOINT_COLUMNS, RecordingPlant, read_flight_log
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.sim.conditions import scenario
from hoverpilot.sim.plant import SimPlant

CONTROLS = np.array([[0.7], [0.1], [0.3], [-0.2]], np.float32)


@pytest.fixture
def recorded_log(tmp_path):
    """The path and last state of a log of two flights, unclosed as if its process were killed."""
    plant = RecordingPlant(SimPlant(1, scenario("calm"), seed=0), tmp_path / "flight.csv", "all")
    plant.setpoint[Setpoint.up] = 1.5
    plant.arena_radius_m = 0
    plant.extra_columns["weight"] = 0.25
    for _ in range(2):
        plant.reset(np.ones(1, bool))
        for _ in range(3):
            plant.step(CONTROLS)
    yield tmp_path / "flight.csv", plant.state.copy()
    plant.close()


def test_each_step_is_readable_before_the_log_is_closed(recorded_log):
    path, state = recorded_log
    assert pd.read_csv(path)["flight"].tolist() == [1] * 4 + [2] * 4
    log = read_flight_log(path.parent)
    assert (log.control_mode, log.get_flight_slices()) == ("all", [slice(0, 4), slice(4, 8)])
    assert log.state[:, -1] == pytest.approx(state[:, 0], rel=1e-6)
    assert log.controls[:, -1] == pytest.approx(CONTROLS[:, 0])
    assert log.setpoint[Setpoint.up].tolist() == [0, 1.5, 1.5, 1.5] * 2
    assert {name: row.tolist() for name, row in log.extra_columns.items()} == {"weight": [0.25] * 8}


def test_format_1_has_zero_setpoints_and_the_default_arena(recorded_log):
    path, _ = recorded_log
    format_1_path = path.with_name("old.csv")
    pd.read_csv(path).drop(columns=[*SETPOINT_COLUMNS, "arena_radius_m"]).assign(format=1).to_csv(
        format_1_path, index=False
    )
    assert np.array_equal(read_flight_log(format_1_path).state, read_flight_log(path).state)
    assert not read_flight_log(format_1_path).setpoint.any()
    assert (
        read_flight_log(format_1_path).arena_radius_m,
        read_flight_log(path).arena_radius_m,
    ) == (6, 0)
    pd.read_csv(format_1_path, nrows=0).to_csv(format_1_path, index=False)
    with pytest.raises(HoverpilotError, match="holds no flight"):
        read_flight_log(format_1_path)


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.upper().replace(",", " , "),
        lambda text: "\n" + text.replace("\n", "\n\n") + ",,,\n",
        lambda text: text + "all,2,2,0.14,0.1",
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace(".", ","),
        lambda text: text.replace(",", "\t").replace("-", "\N{MINUS SIGN}"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reformatted_copy_has_the_same_states(recorded_log, reformat, encoding):
    path, _ = recorded_log
    copy_path = path.with_name("copy.csv")
    copy_path.write_bytes(reformat(path.read_text(encoding="utf-8")).encode(encoding))
    assert np.array_equal(read_flight_log(copy_path).state, read_flight_log(path).state)


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("all,2,", "all,3,", "newer"),
        ("all,2,2,", "total,8,2,", "row 5 is not a step"),
        (",", "|", "not a flight log"),
        ("0.0400", "x", "time_s in row 3 is 'x'"),
        ("0.0400", "", "time_s in row 3 is ''"),
    ],
)
def test_invalid_log_error_names_the_cause(recorded_log, original, replacement, message):
    path, _ = recorded_log
    copy_path = path.with_name("copy.csv")
    copy_path.write_text(
        path.read_text(encoding="utf-8").replace(original, replacement), encoding="utf-8"
    )
    with pytest.raises(HoverpilotError, match=message):
        read_flight_log(copy_path)
