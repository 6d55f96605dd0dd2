"""The history probe's data: frames and prediction targets, from flight logs or simulation."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.log import read_flight_log
from hoverpilot.flight.state import STEP_S, Event, Floats, Mask, State
from hoverpilot.lab.probes.arguments import ProbeHistoryArguments
from hoverpilot.task.kernel import OBSERVATION_LIMIT
from hoverpilot.task.rows import Feature
from hoverpilot.task.tracker import compute_logged_features, get_logged_task

AIRCRAFT_COUNT = 128
FLIGHT_DURATION_S = 10.0
SETTLING_STEPS = round(2.0 / STEP_S)
"""The steps omitted from the start of each simulated flight. The flights start simultaneously, so
their initial transients would otherwise all fall into one time fold."""

MOTION_FEATURE_BY_CHANNEL = {
    "aileron": "roll_rate_dps",
    "elevator": "velocity_long_mps",
    "throttle": "climb_mps",
    "rudder": "velocity_lat_mps",
}
"""The rate that each channel regulates. The channel's event is an increase in that rate."""


class Trajectory(NamedTuple):
    """One uninterrupted flight. Every array has one row per step."""

    source_id: int
    """The simulation seed or the index of the flight log."""
    start_step: int
    """The index of the first row among the steps of its source."""
    frames: Floats
    """(step_count, frame_size): each observation, followed by the controls applied after it."""
    events: Mapping[str, Mask]
    """The binary classification targets, by name."""
    values: Mapping[str, Floats]
    """The regression targets, by name."""


def get_event_name(motion_feature: str) -> str:
    """Return the report's name for the event that `motion_feature` increases."""
    return f"{motion_feature} rises"


def build_trajectory(
    *,
    source_id: int,
    start_step: int,
    observations: Floats,
    controls: Floats,
    motion_features: Mapping[str, Floats],
    privileged_values: Mapping[str, Floats],
    horizon_steps: int,
) -> Trajectory:
    """Align one flight's frames with their prediction targets.

    Every array has one row per step, and `controls[t]` led to `observations[t]`. Each motion
    feature yields an event (it is higher after `horizon_steps`) and a value (its change over one
    step). Each privileged value is a target as well. The last `horizon_steps` rows are dropped.
    """
    row_count = max(0, len(observations) - horizon_steps)
    frames = np.hstack([observations[:row_count], controls[1 : row_count + 1]])
    events = {}
    values = {}
    for name, series in motion_features.items():
        events[get_event_name(name)] = series[horizon_steps:] > series[:row_count]
        values[f"{name} change"] = np.diff(series)[:row_count]
    for name, series in privileged_values.items():
        values[f"hidden {name}"] = series[:row_count]
    return Trajectory(source_id, start_step, frames, events, values)


def load_trajectories(log_paths: Sequence[Path], horizon_steps: int) -> Iterator[Trajectory]:
    """Yield a trajectory for each flight in the logs, which must share one control mode."""
    flight_logs = [read_flight_log(path) for path in log_paths]
    if len({flight_log.control_mode for flight_log in flight_logs}) > 1:
        raise HoverpilotError("The --flights differ in control mode; probe one mode at a time.")
    for log_index, flight_log in enumerate(flight_logs):
        task = get_logged_task(flight_log)
        table = compute_logged_features(flight_log)
        columns = [table[Feature[name]] / scale for name, scale in task.observations().items()]
        observations = np.column_stack(columns).clip(-OBSERVATION_LIMIT, OBSERVATION_LIMIT)
        controls = flight_log.controls[task.mode.channel_indices].T
        motion_names = [MOTION_FEATURE_BY_CHANNEL[channel] for channel in task.mode.channels]
        for flight_rows in flight_log.get_flight_slices():
            start = flight_rows.start + 1  # the first row has no velocity yet
            stop = flight_rows.stop
            if flight_log.state[State.event, stop - 1] != Event.none:
                stop -= 1  # the last row records a crash or a link outage
            yield build_trajectory(
                source_id=log_index,
                start_step=start,
                observations=observations[start:stop],
                controls=controls[start:stop],
                motion_features={name: table[Feature[name], start:stop] for name in motion_names},
                privileged_values={},
                horizon_steps=horizon_steps,
            )


def simulate_trajectories(
    options: ProbeHistoryArguments, horizon_steps: int, seed_count: int
) -> Iterator[Trajectory]:
    """Yield a trajectory for each built-in episode, for `seed_count` seeds from `options.seed`."""
    # Imported here because they load torch, which `load_trajectories` does not need.
    from hoverpilot.learn.checkpoint import load_checkpoint
    from hoverpilot.learn.evaluation import sample_flights
    from hoverpilot.learn.setup import plan_training

    if options.checkpoint:
        policy = load_checkpoint(options.checkpoint).policy()
    else:
        policy = plan_training(
            {"sim": "builtin", "control_mode": options.control_mode}
        ).build_initial_policy()
    options = options.inherit_conditions(policy.condition_overrides)
    scenario = options.build_scenario("gusty", options.load_twin() or policy.twin)
    motion_names = tuple(MOTION_FEATURE_BY_CHANNEL[name] for name in policy.task.mode.channels)
    for seed in range(options.seed, options.seed + seed_count):
        rollout = sample_flights(
            policy, scenario, AIRCRAFT_COUNT, FLIGHT_DURATION_S, seed, motion_names
        )
        controls = np.tanh(rollout.pre_tanh)
        for steps, aircraft_index in _iterate_settled_episodes(rollout.episode_starts):
            motion_rows = rollout.infos["features"][steps, aircraft_index].T
            privileged_rows = rollout.next_observations["privileged"][steps, aircraft_index].T
            yield build_trajectory(
                source_id=seed,
                start_step=steps.start,
                observations=rollout.next_observations["policy"][steps, aircraft_index],
                controls=controls[steps, aircraft_index],
                motion_features=dict(zip(motion_names, motion_rows, strict=True)),
                privileged_values=dict(zip(policy.spec.privileged, privileged_rows, strict=True)),
                horizon_steps=horizon_steps,
            )


def _iterate_settled_episodes(episode_starts: Mask) -> Iterator[tuple[slice, int]]:
    """Yield each episode's steps and aircraft index, given a (step_count, aircraft_count) mask.

    The steps exclude the first `SETTLING_STEPS`, and the last step, which may be a crash.
    """
    step_count, aircraft_count = episode_starts.shape
    for aircraft_index in range(aircraft_count):
        start_steps = np.flatnonzero(episode_starts[:, aircraft_index]).tolist()
        for start, stop in pairwise([*start_steps, step_count]):
            yield slice(start + SETTLING_STEPS, stop - 1), aircraft_index
