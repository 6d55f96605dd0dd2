import json
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from hoverpilot.cli.main import main
from hoverpilot.envs.core import HoverCore
from hoverpilot.flight.log import RecordingPlant
from hoverpilot.lab.probes.cross_validation import (
    SOURCE_FOLD_COUNT,
    FoldScore,
    check_acceptance_criteria,
    cross_validate_probes,
    generate_folds,
)
from hoverpilot.lab.probes.trajectories import Trajectory, build_trajectory
from hoverpilot.pilot.episodes import fly_episode
from hoverpilot.sim.conditions import scenario
from hoverpilot.sim.plant import SimPlant
from tests.learn.helpers import create_untrained_policy


def score_synthetic_target(
    compute_target, step_count=2000, frame_size=3, window_length=5, seeds=(0, 1, 2)
):
    """Probe white noise frames, with one source per seed.

    The value is `compute_target(frames, rng)`, and the event is that it is positive. Return the
    fold scores of the event and of the value.
    """
    trajectories = []
    for source_id, seed in enumerate(seeds):
        rng = np.random.default_rng(seed)
        frames = rng.standard_normal((step_count, frame_size), np.float32)
        target = compute_target(frames, rng)
        trajectories.append(
            Trajectory(source_id, 0, frames, events={"event": target > 0}, values={"value": target})
        )
    with threadpool_limits(1):
        results = cross_validate_probes(trajectories, window_length, horizon_steps=1)
    return results["events"]["event"]["folds"], results["values"]["value"]["folds"]


def test_delayed_signal_passes_only_if_window_covers_delay():
    event_scores, value_scores = score_synthetic_target(lambda frames, _: np.roll(frames[:, 0], 4))
    assert check_acceptance_criteria(event_scores) == "passed"
    assert all(score["frame"] < 0.02 and score["window"] > 0.99 for score in value_scores)
    event_scores, _ = score_synthetic_target(lambda frames, _: np.roll(frames[:, 0], 5))
    assert check_acceptance_criteria(event_scores) == "gain too small"


def test_markov_signal_is_rejected():
    event_scores, _ = score_synthetic_target(
        lambda frames, rng: frames[:, 0] + 0.3 * rng.standard_normal(len(frames))
    )
    assert check_acceptance_criteria(event_scores) == "gain too small"
    assert min(score["frame"] for score in event_scores) > 0.85


def test_time_folds_reject_memorized_trajectory():
    # Every source repeats one trajectory, whose events are independent of its frames.
    event_scores, _ = score_synthetic_target(
        lambda frames, rng: rng.standard_normal(len(frames)),
        step_count=1000,
        frame_size=16,
        window_length=40,
        seeds=(0, 0, 0),
    )
    source_fold_scores = event_scores[:SOURCE_FOLD_COUNT]
    time_fold_scores = event_scores[SOURCE_FOLD_COUNT:]
    assert check_acceptance_criteria(source_fold_scores) == "passed"
    assert check_acceptance_criteria(event_scores) == "gain too small"
    assert max(score["window"] for score in time_fold_scores) < 0.6


def test_window_excludes_future_frames():
    event_scores, value_scores = score_synthetic_target(lambda frames, _: np.roll(frames[:, 0], -1))
    assert check_acceptance_criteria(event_scores) == "gain too small"
    assert max(score["window"] for score in value_scores) < 0.02


@pytest.mark.parametrize(
    ("frame_accuracy", "window_accuracy", "minority_class_count", "expected_outcome"),
    [
        (0.71, 0.75, 100, "passed"),
        (0.73, 0.75, 100, "gain too small"),
        (0.5, 0.74, 100, "accuracy too low"),
        (0.5, 0.9, 99, "too few events"),
    ],
)
def test_worst_fold_determines_outcome(
    frame_accuracy, window_accuracy, minority_class_count, expected_outcome
):
    best_score = FoldScore(fold="best", frame=0.5, window=1.0, positives=1000)
    worst_score = FoldScore(
        fold="worst", frame=frame_accuracy, window=window_accuracy, positives=minority_class_count
    )
    assert check_acceptance_criteria([best_score, worst_score]) == expected_outcome


@pytest.mark.parametrize(
    ("delay_steps", "threshold", "expected_result"),
    [(2, 0, "memory helps"), (0, 0, "no case for memory"), (2, 3, "too little data")],
)
def test_positive_result_requires_all_events_to_pass(delay_steps, threshold, expected_result):
    frames = np.random.default_rng(0).standard_normal((3000, 2), np.float32)
    events = {
        "passing": np.roll(frames[:, 0], 3) > 0,
        "other": np.roll(frames[:, 1], delay_steps) > threshold,
    }
    trajectory = Trajectory(0, 0, frames, events, values={})
    results = cross_validate_probes([trajectory], window_length=5, horizon_steps=1)
    assert results["events"]["passing"]["gate"] == "passed"
    assert results["verdict"] == expected_result


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.lists(st.integers(4, 80), min_size=1, max_size=5), st.integers(0, 20))
def test_folds_separate_training_samples_from_test_samples(source_lengths, purge_steps):
    source_ids = np.repeat(np.arange(len(source_lengths)), source_lengths)
    step_indices = np.concatenate([np.arange(length) for length in source_lengths])
    is_tested = np.zeros(len(step_indices), bool)
    for fold_name, train_mask, test_mask in generate_folds(source_ids, step_indices, purge_steps):
        if fold_name.startswith("source"):
            assert train_mask.any()
            assert set(source_ids[train_mask]).isdisjoint(source_ids[test_mask])
        else:
            step_distances = abs(step_indices[train_mask, None] - step_indices[test_mask])
            assert (step_distances > purge_steps).all()
            is_tested |= test_mask
    assert is_tested.all()


def test_frame_pairs_observation_with_subsequent_controls():
    observations = np.arange(5.0)[:, None]
    speed = np.array([0.0, 3, 1, 2, 9])
    trajectory = build_trajectory(
        source_id=0,
        start_step=0,
        observations=observations,
        controls=10 * observations,
        motion_features={"speed": speed},
        privileged_values={"wind": -speed},
        horizon_steps=2,
    )
    assert trajectory.frames.tolist() == [[0, 10], [1, 20], [2, 30]]
    assert trajectory.events["speed rises"].tolist() == [True, False, True]
    assert trajectory.values["speed change"].tolist() == [3, -2, 1]
    assert trajectory.values["hidden wind"].tolist() == [0, -3, -1]


def test_history_predicts_air_velocity_in_gusts(capsys):
    assert main(["probe-history", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["verdict"] == "memory helps"
    assert list(report["events"]) == ["velocity_long_mps rises", "velocity_lat_mps rises"]
    air_velocity_scores = report["values"]["hidden air_v"]["folds"]
    assert len(air_velocity_scores) == 7
    assert all(score["window"] > max(0.95, score["frame"]) for score in air_velocity_scores)


def test_probe_evaluates_and_validates_flight_logs(capsys, tmp_path):
    def record_flight(control_mode, duration_s):
        policy = create_untrained_policy(control_mode=control_mode, episode_s=duration_s)
        log_path = tmp_path / f"{control_mode}-{duration_s}.csv"
        simulated_plant = SimPlant(1, scenario("gusty"), [control_mode], 0)
        plant = RecordingPlant(simulated_plant, log_path, control_mode)
        with closing(HoverCore(plant, policy.options)) as core:
            fly_episode(policy.pilot(core))
        return str(log_path)

    long_log = record_flight("rudder", 40)
    short_log = record_flight("rudder", 4)
    elevator_log = record_flight("elevator", 1)
    for arguments, expected_exit_code, expected_message in (
        # A single frame suffices to predict one aircraft without exploration noise.
        ([long_log], 0, "Verdict: no case for memory"),
        ([long_log, short_log], 0, "Verdict: too little data"),
        ([elevator_log], 1, "use longer flights"),
        ([long_log, "--events", "rudder", "throttle"], 1, "throttle, which is not active"),
        ([long_log, elevator_log], 1, "one mode at a time"),
        ([long_log, "--scenario", "calm"], 1, "--scenario is for built-in flights"),
        ([long_log, "--wind-mps", "3"], 1, "--wind-mps is for built-in flights"),
    ):
        assert main(["probe-history", "--flights", *arguments]) == expected_exit_code
        output = "".join(capsys.readouterr())
        assert expected_message in output
        assert "hidden air" not in output
