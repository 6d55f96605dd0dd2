"""The order and the effects of the control loop's callbacks."""

import numpy as np
import pytest

from hoverpilot.envs.core import BuiltinCore
from hoverpilot.pilot.control_loop import Callback
from hoverpilot.pilot.policies import FunctionPolicy, TrimHoldPolicy
from hoverpilot.sim.conditions import scenario
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import Termination

TASK = TaskOptions(episode_s=0.1)
EPISODE_STEP_COUNT = 5


class CallLogger(Callback):
    def __init__(self, name, calls):
        self.name = name
        self.calls = calls

    def before_step(self, loop):
        self.calls.append(("before_step", self.name))

    def override_controls(self, loop, controls):
        self.calls.append(("override_controls", self.name))
        return controls

    def after_step(self, loop, terminations):
        self.calls.append(("after_step", self.name))
        return terminations

    def after_reset(self, loop, reset_mask):
        self.calls.append(("after_reset", self.name))


def create_loop(policy=None):
    policy = policy or TrimHoldPolicy(TASK)
    loop = policy.pilot(BuiltinCore(TASK, scenario("calm"), 2, seed=0))
    loop.reset()
    return loop


def test_first_callback_is_the_outermost():
    calls = []
    loop = create_loop()
    loop.add_callbacks(CallLogger("outer", calls), CallLogger("inner", calls))
    loop.step()
    loop.reset()
    expected = [("before_step", "outer"), ("before_step", "inner")]
    for method in ("override_controls", "after_step", "after_reset"):
        expected += [(method, "inner"), (method, "outer")]
    assert calls == expected


def test_overridden_controls_are_applied_to_active_channels_only():
    class HalveControls(Callback):
        def override_controls(self, loop, controls):
            return controls / 2

    loop = create_loop(FunctionPolicy(lambda observations: [[0.5], [3.0]], TASK))
    expected = loop.core.controls.copy()
    expected[TASK.mode.channel_indices] = [0.25, 0.5]
    loop.add_callbacks(HalveControls())
    loop.step()
    np.testing.assert_array_equal(loop.core.controls, expected)


def test_auto_reset_restarts_only_the_terminated_aircraft():
    class InterruptSecondAircraft(Callback):
        step_count = 0

        def after_step(self, loop, terminations):
            self.step_count += 1
            return np.int8([Termination.none, Termination.interrupted])

    loop = create_loop()
    callback = InterruptSecondAircraft()
    loop.run_until(lambda: callback.step_count == 2, callbacks=[callback], auto_reset=True)
    assert loop.episode_starts.tolist() == [False, True]
    assert loop.core.features["time_s"] == pytest.approx([0.04, 0.0])
    assert not loop.terminations.any()


def test_run_until_stops_at_the_condition_without_a_reset():
    calls = []
    loop = create_loop()
    loop.run_until(lambda: loop.terminations.all(), callbacks=[CallLogger("only", calls)])
    assert calls.count(("after_step", "only")) == EPISODE_STEP_COUNT
    assert ("after_reset", "only") not in calls
    assert (loop.terminations == Termination.time_limit).all()


def test_run_until_removes_its_policy_and_callbacks_after_an_error():
    def raise_error(observations):
        raise RuntimeError("inference failed")

    calls = []
    loop = create_loop()
    failing_policy = FunctionPolicy(raise_error, TASK)
    with pytest.raises(RuntimeError, match="inference failed"):
        loop.run_until(lambda: False, callbacks=[CallLogger("only", calls)], policy=failing_policy)
    loop.step()
    assert calls == [("before_step", "only")]
