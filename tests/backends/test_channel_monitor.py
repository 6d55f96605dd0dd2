from contextlib import closing
from functools import partial

import numpy as np
import pytest

from hoverpilot.backends.channel_monitor import CRASHES_PER_CHECK
from hoverpilot.envs.live import LiveCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import STEP_S
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import IS_FAILURE


def create_pd_policy(core):
    """Return a policy with the initial PD gains, which does not adapt to a reversed channel."""
    names = list(core.task.observations())
    axes = core.task.mode.axes
    trims = np.float32([axis.trim or 0 for axis in axes])

    def compute_actions():
        features = dict(zip(names, core.observation[0], strict=True))
        feedback = [
            sum(gain.sign * gain.initial * features[gain.feature] for gain in axis.gains)
            for axis in axes
        ]
        return np.tanh(np.float32([feedback]) + trims)

    return compute_actions


def create_random_policy(core, seed, noise_std):
    """Return a linear policy with random weights and Gaussian action noise."""
    rng = np.random.default_rng(seed)
    action_count = len(core.task.mode.axes)
    weights = rng.normal(0, 0.1, (core.observation.shape[1], action_count))

    def compute_actions():
        noise = rng.normal(0, noise_std, action_count)
        return np.tanh(core.observation @ weights + noise).astype(np.float32)

    return compute_actions


def fly_until_failures(server, mode, create_policy, failure_count, **link_options):
    """Fly episodes with `create_policy(core)` until `failure_count` of them have failed."""
    with closing(LiveCore(TaskOptions(control_mode=mode), server.link(**link_options))) as core:
        compute_actions = create_policy(core)
        core.reset()
        for _ in range(5000):
            if termination := core.step(compute_actions()).termination[0]:
                failure_count -= IS_FAILURE[termination]
                core.reset()
            if failure_count == 0:
                return
    pytest.fail(f"{failure_count} expected failures did not occur.")


@pytest.mark.parametrize(
    ("mode", "server_options", "message"),
    [
        (
            "elevator",
            {"reversed_channels": ("elevator",), "reset_works": False, "hold_s": 0.5},
            "the elevator acts reversed; pass --reversed-channels elevator[.]",
        ),
        (
            "all",
            {"channel_order": ("aileron", "rudder", "throttle", "elevator")},
            "elevator is swapped.*rudder is swapped.*order aileron rudder throttle elevator[.]",
        ),
        (
            "all",
            {"reversed_channels": ("aileron", "throttle", "rudder")},
            "pass --reversed-channels aileron throttle rudder[.]",
        ),
        ("elevator", {"control_mode": "all"}, "the trainer is not holding the throttle"),
    ],
)
def test_repeated_crashes_raise_an_error_that_names_the_fault(
    start_server, mode, server_options, message
):
    server = start_server(lockstep=True, **{"control_mode": mode, **server_options})
    with pytest.raises(
        HoverpilotError, match=f"Stopped after {CRASHES_PER_CHECK} crashes: .*{message}"
    ):
        fly_until_failures(server, mode, create_pd_policy, CRASHES_PER_CHECK)
    assert not server.injected


def fly_constant_actions(server, mode, actions, duration_s):
    with closing(LiveCore(TaskOptions(control_mode=mode, episode_s=60), server.link())) as core:
        core.reset()
        for _ in range(round(duration_s / STEP_S)):
            assert not core.step(np.float32([actions])).termination[0]


def test_all_locked_channels_are_reported_within_seconds(start_server):
    server = start_server(lockstep=True, control_mode="elevator")
    message = "holding the aileron, and .* the throttle, and .* the rudder; tick"
    with pytest.raises(HoverpilotError, match=message):
        fly_constant_actions(server, "all", [0.78, 0, 0.3, 0], 4)
    assert not server.injected


@pytest.mark.parametrize("hold_s", [0, 3])
def test_perfectly_trimmed_axis_is_not_reported_as_locked(start_server, hold_s):
    server = start_server(lockstep=True, control_mode="rudder", hold_s=hold_s)
    server.press_space_bar()
    fly_constant_actions(server, "rudder", [0], 8)
    assert 0 < abs(server.state[:2]).max() < 1


def test_reversed_throttle_is_reported_from_the_floor(start_server):
    server = start_server(lockstep=True, control_mode="throttle", reversed_channels=("throttle",))
    with pytest.raises(HoverpilotError, match=r"floor: the throttle acts reversed"):
        fly_constant_actions(server, "throttle", [0.8], 5)


def test_hint_removes_an_incorrect_reversal(start_server):
    with pytest.raises(HoverpilotError, match=r"pass --reversed-channels\."):
        fly_until_failures(
            start_server(lockstep=True),
            "elevator",
            create_pd_policy,
            CRASHES_PER_CHECK,
            reversed_channels=("elevator",),
        )


@pytest.mark.parametrize(("seed", "noise_std"), [(1, 0.0), (3, 0.4)])
@pytest.mark.parametrize("scenario", ["varied", "gusty", "hangar"])
def test_crashes_of_a_random_policy_are_not_reported_as_faults(
    start_server, scenario, seed, noise_std
):
    server = start_server(scenario, lockstep=True, control_mode="all", seed=seed)
    create_policy = partial(create_random_policy, seed=seed, noise_std=noise_std)
    fly_until_failures(server, "all", create_policy, 2 * CRASHES_PER_CHECK)
    assert server.summary()["repositions"] >= 2 * CRASHES_PER_CHECK
