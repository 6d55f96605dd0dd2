"""Scaling a policy's controls into the ranges of its training."""

import numpy as np
import pytest

from hoverpilot.backends.control_scaling import ControlScaler
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import State
from hoverpilot.identification.control_range import REAL_TIME_CONTROL_RANGES
from hoverpilot.pilot.policies import PolicySpec
from hoverpilot.sim.airframe import Airframe
from hoverpilot.sim.conditions import START_AT_REST, Conditions
from hoverpilot.sim.plant import SimPlant
from hoverpilot.sim.twin import Twin
from hoverpilot.task.options import TaskOptions

TASK = TaskOptions(control_mode="elevator")
DEFAULT_RANGES = PolicySpec(task=TASK, delay_s=0.04).get_control_ranges()


def measure_aircraft(ranges, control_mode="elevator", **airframe):
    """Return a scaler after its first reset, and the messages that it logged."""
    task = TaskOptions(control_mode=control_mode)
    conditions = Conditions(Airframe(**airframe), start=START_AT_REST)
    plant = SimPlant(1, (conditions,), task.mode.channels, seed=0)
    messages = []
    scaler = ControlScaler(plant, plant, task, ranges, messages.append)
    scaler.reset(np.ones(1, bool))
    return scaler, messages


def test_agile_aircraft_responds_like_the_nominal_one():
    nominal_dps2 = DEFAULT_RANGES["elevator"].nominal_effectiveness
    pitch_rates = []
    for power_dps2, message_count in ((nominal_dps2, 0), (2000, 1)):
        scaler, messages = measure_aircraft(DEFAULT_RANGES, elevator_power_dps2=power_dps2)
        assert len(messages) == message_count
        for _ in range(15):
            scaler.step(np.array([[0], [0.4], [0.3], [0]], np.float32))
        pitch_rates.append(scaler.state.item(State.q))
    # Unscaled, the ratio is 15. The coarse grid of actuator lags biases the estimate by up to 25%.
    assert pitch_rates[1] == pytest.approx(pitch_rates[0], rel=0.35)
    assert "scaled: elevator (" in messages[0]


def test_aircraft_inside_the_range_is_not_scaled():
    assert measure_aircraft(DEFAULT_RANGES, "all")[1] == []
    assert measure_aircraft(REAL_TIME_CONTROL_RANGES, elevator_power_dps2=560)[1] == []


def test_weak_channel_is_refused_with_the_fix():
    twin = Twin(airframe=Airframe(elevator_power_dps2=2000))
    ranges = PolicySpec(task=TASK, twin=twin, delay_s=0.02).get_control_ranges()
    with pytest.raises(HoverpilotError, match=r"elevator gives \d+ deg/s2.*`calibrate`"):
        measure_aircraft(ranges)


def test_self_adapting_and_unscaled_real_time_policies_have_no_ranges():
    assert PolicySpec(task=TASK, environment="universal", delay_s=0.04).get_control_ranges() == {}
    assert PolicySpec(task=TASK).get_control_ranges() == {}
