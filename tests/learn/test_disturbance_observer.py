import numpy as np
import pytest

from hoverpilot import fly_fleet
from hoverpilot.learn.policies.policy import HoverPolicy
from hoverpilot.learn.setup import plan_training
from hoverpilot.sim.airframe import Airframe
from hoverpilot.sim.options import SimOptions
from hoverpilot.sim.twin import Twin


@pytest.mark.parametrize(
    ("sim", "expected"),
    [("realflight", True), ("picasim", True), ("builtin", False)],
)
def test_gain_policy_has_observer_only_on_real_time_backends(sim, expected):
    spec = plan_training({"sim": sim, "policy_preset": "none"}).build_spec()
    assert spec.has_disturbance_observer is expected


def test_observer_removes_the_offset_from_wind_and_trim():
    twin = Twin(airframe=Airframe(elevator_trim=0.1))
    conditions = SimOptions(wind_mps=1).build_scenario("calm", twin)
    spec = plan_training({"control_mode": "elevator"}).build_spec()
    distances_m = []
    for has_observer in (False, True):
        policy = HoverPolicy(spec.model_copy(update={"has_disturbance_observer": has_observer}))
        flights = fly_fleet(policy, conditions, aircraft=8, duration_s=40)
        distances_m.append(flights.measures()["radial_p95_m"])
    assert distances_m[0] > 1 and distances_m[1] < 0.1


@pytest.mark.parametrize(("reward", "expected"), [({}, 0.09), ({"tracking": 0}, 0.0)])
def test_equilibrium_tilt_is_not_penalized(reward, expected):
    encoder = plan_training({"reward": reward}).build_initial_policy().encoder
    observations = np.zeros((1, 1, 6), np.float32)
    observations[..., 0] = 0.3
    inputs = np.zeros_like(observations)
    correction = encoder.compute_reward_correction(observations, inputs, observations)
    assert np.sum(correction) == pytest.approx(expected)
