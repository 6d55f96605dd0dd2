"""A task's own start over a link."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest

import hoverpilot.envs  # noqa: F401
from hoverpilot.backends import task_start
from hoverpilot.backends.hover_trainer import HoverTrainer
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import State
from hoverpilot.identification.kinematics import compute_tilt_deg
from hoverpilot.sim.conditions import scenario
from tests.backends.test_hover_trainer import RESET_MASK, SimulatedLink
from tests.picasim.stand_in import AIRFRAME


def make_env(port, **settings):
    address = {"host": "127.0.0.1", "port": port}
    return closing(gymnasium.make("HoverPilot/RealFlightHover-v0", **address, **settings))


def create_plant(start, active_channels=CHANNELS, airframe=None):
    link = SimulatedLink()
    if airframe:
        link.plant.scenario = scenario("calm", airframe)
    trainer = HoverTrainer(link, active_channels, engaged=True, log_message=lambda message: None)
    return task_start.TaskStartPlant(trainer, task_start.TaskStart(start), active_channels)


@pytest.mark.parametrize("active_channels", [CHANNELS, ("elevator",)])
def test_every_episode_begins_at_the_start(active_channels):
    start = {"height_m": 5, "distance_m": 2, "speed_mps": 1, "tilt_deg": 15, "outward": True}
    plant = create_plant(start, active_channels, AIRFRAME)
    state = plant.state
    assert not plant.is_continuous
    for _ in range(2):
        plant.reset(RESET_MASK)
        distance_m = np.hypot(*state[[State.north, State.east], 0])
        speed_mps = np.hypot(*state[[State.velocity_north, State.velocity_east], 0])
        assert state.item(State.dt) == 0
        assert state.item(State.height) == pytest.approx(5, abs=0.5)
        assert distance_m == pytest.approx(2, abs=0.5)
        assert speed_mps == pytest.approx(1, abs=0.5)
        assert compute_tilt_deg(state)[0] == pytest.approx(15, abs=4.5)


def test_missed_approaches_are_bounded(monkeypatch):
    monkeypatch.setattr(task_start, "MAX_APPROACH_COUNT", 2)
    with pytest.raises(HoverpilotError, match="after 2 approaches its roll rate"):
        create_plant({"roll_rate_dps": 900}).reset(RESET_MASK)


@pytest.mark.parametrize(
    ("start", "cause"),
    [({"attitude": "any"}, 'not "any"'), ({"tilt_deg": 60}, "tilt_deg is above")],
)
def test_start_beyond_the_limits_is_refused_before_connecting(closed_port, start, cause):
    with pytest.raises(HoverpilotError, match=cause):
        make_env(closed_port, start=start)


def test_hover_trainer_refuses_a_given_start_and_replaces_an_inherited_one(start_server, capsys):
    server = start_server(lockstep=True)
    with (
        make_env(server.port, start={"tilt_deg": 10}) as env,
        pytest.raises(HoverpilotError, match=r"Hover Trainer.*ordinary field"),
    ):
        env.reset()
    with make_env(server.port, inherited_start={"tilt_deg": 10}) as env:
        env.reset()
    assert capsys.readouterr().err.count("start in a hover instead") == 1
