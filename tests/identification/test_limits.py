import numpy as np

from hoverpilot.envs.core import HoverCore
from hoverpilot.flight.state import STEP_S, Event, State
from hoverpilot.identification.limits import has_failed
from hoverpilot.sim.conditions import scenario
from hoverpilot.sim.plant import SimPlant
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import IS_FAILURE


def test_has_failed_agrees_with_the_default_task():
    count = 200
    core = HoverCore(SimPlant(count, scenario("calm"), seed=0), TaskOptions(control_mode="all"))
    core.reset()
    rng = np.random.default_rng(0)
    state = core.plant.state.copy()
    state[[State.north, State.east]] = rng.uniform(-6, 6, (2, count))
    state[State.height] = rng.uniform(0, 2, count)
    state[State.event] = rng.choice([Event.none, Event.crashed], count, p=[0.9, 0.1])
    state[State.dt] = STEP_S

    terminations = core.features.update(state, core.controls).termination

    expected = [IS_FAILURE[termination] for termination in terminations]
    assert 0 < sum(expected) < count
    assert [has_failed(state[:, [index]]) for index in range(count)] == expected
