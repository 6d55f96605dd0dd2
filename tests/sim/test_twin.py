import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import ChannelOptions
from hoverpilot.sim.airframe import Airframe, get_field_limits
from hoverpilot.sim.conditions import scenario
from hoverpilot.sim.options import SimOptions
from hoverpilot.sim.plant import SimPlant
from hoverpilot.sim.rows import Row
from hoverpilot.sim.twin import DEFAULT_RANGES, Twin, read_twin, write_twin

TWIN = Twin(
    airframe=Airframe(elevator_power_dps2=200, elevator_trim=-0.05, delay_s=0.03),
    uncertainty={"elevator_power_dps2": 50, "elevator_trim": 0.001},
    channels=ChannelOptions(reversed_channels=("rudder",), extra_channels=(1.0,)),
)


def sample_table(twin, name="varied"):
    return SimPlant(
        2000, scenario(name, twin.airframe, twin.get_randomization_ranges()), seed=0
    ).table


def test_file_round_trips_with_field_descriptions(tmp_path):
    path = tmp_path / "plane.toml"
    write_twin(path, TWIN, ["A note."])
    assert read_twin(path) == TWIN
    text = path.read_text(encoding="ascii")
    assert text.startswith("# A note.\nformat = 1\n")
    assert "# Pitch acceleration from a full stick.\nelevator_power_dps2 = 200.0" in text
    assert "expo" not in text


def test_file_accepts_bom_crlf_and_any_key_case(tmp_path):
    text = '[Channels]\r\nReversed-Channels = [" Rudder"]\r\n\r\n[AIRFRAME]\r\nDelay_S = 0.03\r\n'
    path = tmp_path / "plane.toml"
    path.write_bytes(text.encode("utf-8-sig"))
    twin = read_twin(path)
    assert (twin.channels.reversed_channels, twin.airframe.delay_s) == (("rudder",), 0.03)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 3", "upgrade hoverpilot"),
        ("[airframe]\ndelay = 0.1", "did you mean 'delay_s'"),
        ("[uncertainty]\nelevator_trin = 0.1", "did you mean 'elevator_trim'"),
        ("[airframe]\ndelay_s = 40", "airframe.delay_s cannot be '40'"),
        ("[uncertainty]\ndelay_s = -1", "uncertainty.delay_s cannot be"),
        ("airframe = 3", "airframe cannot be"),
        ('[channels]\nchannel_order = ["rudder"]', "must name each of"),
    ],
)
def test_invalid_file_error_names_cause(tmp_path, text, message):
    path = tmp_path / "plane.toml"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(HoverpilotError, match=message):
        read_twin(path)


def test_ranges_follow_uncertainty_or_minimum_width():
    table = sample_table(TWIN)

    def get_range(name):
        return [table[Row[name]].min(), table[Row[name]].max()]

    assert get_range("elevator_power_dps2") == pytest.approx(200 * np.exp([-0.5, 0.5]), rel=0.01)
    assert get_range("rudder_power_dps2") == pytest.approx([70 / 1.3, 70 * 1.3], rel=0.01)
    assert get_range("elevator_trim") == pytest.approx([-0.075, -0.025], abs=0.001)
    for name, expected_range in DEFAULT_RANGES.items():
        assert get_range(name) == pytest.approx(expected_range, rel=0.02, abs=0.003)


def test_format_2_fields_are_randomized_and_set_file_version(tmp_path):
    twin = Twin(airframe=Airframe(elevator_push_mps2=2, weathervane_dps2_per_mps=-40))
    table = sample_table(twin)
    for name, expected_range in (
        ("elevator_push_mps2", [1.5, 2.5]),
        ("weathervane_dps2_per_mps", [-50, -30]),
    ):
        assert [table[Row[name]].min(), table[Row[name]].max()] == pytest.approx(
            expected_range, rel=0.01
        )
    path = tmp_path / "plane.toml"
    write_twin(path, twin, [])
    assert path.read_text(encoding="ascii").startswith("format = 2") and read_twin(path) == twin
    assert (
        np.ptp(sample_table(Twin(airframe=Airframe(weathervane_dps2_per_mps=-40)))[Row[name]]) <= 1
    )


def test_specified_field_does_not_use_default_range():
    assert set(sample_table(Twin(airframe=Airframe(expo=0.5)))[Row.expo]) == {0.5}


def test_calm_scenario_uses_nominal_airframe(tmp_path):
    path = tmp_path / "plane.toml"
    write_twin(path, TWIN, [])
    table = SimPlant(8, SimOptions(airframe=path).build_scenario("calm")).table
    assert set(table[Row.elevator_power_dps2]) == {200}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(list(Airframe.model_fields)), st.floats(0, 1), st.floats(0, 1e9))
def test_sampled_values_stay_within_field_limits(name, fraction, deviation):
    minimum, maximum = get_field_limits(name)
    value = min(minimum + fraction * (maximum - minimum), maximum)
    table = sample_table(Twin(airframe=Airframe(**{name: value}), uncertainty={name: deviation}))
    samples = table[Row[name]]
    assert minimum - 1e-5 <= samples.min() <= samples.max() <= maximum * (1 + 1e-5)


def test_empty_file_is_rejected(tmp_path):
    path = tmp_path / "plane.toml"
    path.write_text("# nothing yet\n", encoding="utf-8")
    with pytest.raises(HoverpilotError, match="is empty"):
        read_twin(path)
