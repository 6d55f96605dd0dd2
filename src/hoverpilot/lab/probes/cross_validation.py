"""Cross-validating ridge regressions that predict the same targets from one frame or a window."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import Mask
from hoverpilot.lab.probes.trajectories import Trajectory
from hoverpilot.support.ridge import Doubles, fit_and_predict_ridge

MIN_SAMPLE_COUNT = 100
MAX_EXPECTED_SAMPLE_COUNT = 40_000
"""Larger datasets are randomly subsampled to approximately this size."""
SUBSAMPLING_SEED = 0
SOURCE_FOLD_COUNT = 3
TIME_FOLD_COUNT = 4
CHANCE_ACCURACY = 0.5
# The acceptance criteria, which an event must meet in every fold.
MIN_ACCURACY_GAIN = 0.03
MIN_WINDOW_ACCURACY = 0.75
MIN_MINORITY_CLASS_COUNT = 100

type Indices = NDArray[np.intp]


class FoldScore(TypedDict):
    """Test scores on one fold: balanced accuracy for an event, and R² for a value."""

    fold: str
    """The fold's name."""
    frame: float
    """The score of the single-frame probe."""
    window: float
    """The score of the window probe."""
    positives: int | None
    """The number of test samples in an event's minority class; None for a value."""


class Dataset(NamedTuple):
    """The samples of all trajectories. Every array has one row per sample."""

    windows: Doubles
    """The differences between consecutive frames, oldest first, followed by the newest frame."""
    targets: Doubles
    """One column per event, followed by one per value."""
    source_ids: Indices
    step_indices: Indices
    """The index of each window's newest frame among the steps of its source."""


def build_dataset(trajectories: Sequence[Trajectory], window_length: int) -> Dataset:
    """Collect the complete windows of `window_length` frames, with their targets.

    Raise `HoverpilotError` if there are fewer than `MIN_SAMPLE_COUNT`.
    """
    window_count = sum(
        max(0, len(trajectory.frames) - window_length + 1) for trajectory in trajectories
    )
    if window_count < MIN_SAMPLE_COUNT:
        raise HoverpilotError(
            f"The flights contain {window_count} complete windows, and {MIN_SAMPLE_COUNT} are "
            "required; use longer flights, or reduce --history-s and --horizon-s."
        )
    rng = np.random.default_rng(SUBSAMPLING_SEED)
    sampling_probability = MAX_EXPECTED_SAMPLE_COUNT / window_count
    frame_offsets = np.arange(1 - window_length, 1)
    parts = []
    for trajectory in trajectories:
        step_count, frame_size = trajectory.frames.shape
        newest_indices = np.arange(window_length - 1, step_count)
        newest_indices = newest_indices[rng.random(len(newest_indices)) < sampling_probability]
        sample_count = len(newest_indices)
        windows = trajectory.frames[newest_indices[:, None] + frame_offsets].astype(float)
        # Differences carry the same information as the frames, and are better conditioned.
        windows[:, :-1] = np.diff(windows, axis=1)
        targets = np.array([*trajectory.events.values(), *trajectory.values.values()], float).T
        parts.append(
            Dataset(
                windows=windows.reshape(sample_count, window_length * frame_size),
                targets=targets[newest_indices],
                source_ids=np.full(sample_count, trajectory.source_id),
                step_indices=trajectory.start_step + newest_indices,
            )
        )
    return Dataset(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def generate_folds(
    source_ids: Indices, step_indices: Indices, purge_steps: int
) -> Iterator[tuple[str, Mask, Mask]]:
    """Yield each fold's name, training mask and test mask.

    Source folds hold out entire sources, if there are several. Time folds hold out one block of
    steps from all sources at once, so that a probe cannot memorize a manoeuvre that the sources
    repeat. They exclude samples within `purge_steps` of that block from training.
    """
    unique_ids = np.unique(source_ids)
    if len(unique_ids) > 1:
        for fold_index in range(min(SOURCE_FOLD_COUNT, len(unique_ids))):
            test_mask = np.isin(source_ids, unique_ids[fold_index::SOURCE_FOLD_COUNT])
            yield f"source {fold_index + 1}", ~test_mask, test_mask
    for fold_index, block in enumerate(np.array_split(np.sort(step_indices), TIME_FOLD_COUNT)):
        steps_from_block = np.maximum(block[0] - step_indices, step_indices - block[-1])
        yield f"time {fold_index + 1}", steps_from_block > purge_steps, steps_from_block <= 0


def _compute_balanced_accuracy(
    predictions: Doubles, labels: Doubles, train_mask: Mask, test_mask: Mask
) -> float:
    """Return the test balanced accuracy, at the threshold that maximizes it on the training rows.

    `labels` are 0 or 1. The result is `CHANCE_ACCURACY` if either set lacks one of the classes.
    """
    if np.ptp(labels[train_mask]) == 0 or np.ptp(labels[test_mask]) == 0:
        return CHANCE_ACCURACY
    train_predictions = predictions[train_mask]
    order = np.argsort(train_predictions)
    sorted_labels = labels[train_mask][order]
    true_negative_rates = np.cumsum(1 - sorted_labels) / (1 - sorted_labels).sum()
    false_negative_rates = np.cumsum(sorted_labels) / sorted_labels.sum()
    threshold = train_predictions[order[(true_negative_rates - false_negative_rates).argmax()]]

    is_predicted_positive = predictions[test_mask] > threshold
    is_positive = labels[test_mask] > 0
    true_positive_rate = is_predicted_positive[is_positive].mean()
    false_positive_rate = is_predicted_positive[~is_positive].mean()
    return float(true_positive_rate + 1 - false_positive_rate) / 2


def _compute_r_squared(predictions: Doubles, targets: Doubles, test_mask: Mask) -> float:
    """Return the coefficient of determination on the test rows."""
    mean_squared_error = np.mean((predictions - targets)[test_mask] ** 2)
    return float(1 - mean_squared_error / targets[test_mask].var())


def cross_validate_probes(
    trajectories: Sequence[Trajectory], window_length: int, horizon_steps: int
) -> dict[str, Any]:
    """Compare a probe on one frame with a probe on `window_length` frames.

    Return the overall `verdict`, and under `events` and `values` each target's `folds`, a list of
    `FoldScore`. Each event also has its `gate`, the result of `check_acceptance_criteria`. A value
    has no score for a fold in which it is constant.
    """
    dataset = build_dataset(trajectories, window_length)
    frame_size = trajectories[0].frames.shape[1]
    target_names = [*trajectories[0].events, *trajectories[0].values]
    event_scores: dict[str, list[FoldScore]] = {name: [] for name in trajectories[0].events}
    value_scores: dict[str, list[FoldScore]] = {}
    folds = generate_folds(dataset.source_ids, dataset.step_indices, window_length + horizon_steps)
    for fold_name, train_mask, test_mask in folds:
        if not train_mask.any():
            raise HoverpilotError(
                f"Fold '{fold_name}' has no training samples; use longer flights."
            )
        frame_predictions = fit_and_predict_ridge(
            dataset.windows[:, -frame_size:], dataset.targets, train_mask
        )
        window_predictions = fit_and_predict_ridge(dataset.windows, dataset.targets, train_mask)
        for column, name in enumerate(target_names):
            targets = dataset.targets[:, column]
            from_frame = frame_predictions[:, column]
            from_window = window_predictions[:, column]
            if name in event_scores:
                score = FoldScore(
                    fold=fold_name,
                    frame=_compute_balanced_accuracy(from_frame, targets, train_mask, test_mask),
                    window=_compute_balanced_accuracy(from_window, targets, train_mask, test_mask),
                    positives=int(min(targets[test_mask].sum(), (1 - targets[test_mask]).sum())),
                )
                event_scores[name].append(score)
            elif np.ptp(targets[test_mask]) != 0:
                score = FoldScore(
                    fold=fold_name,
                    frame=_compute_r_squared(from_frame, targets, test_mask),
                    window=_compute_r_squared(from_window, targets, test_mask),
                    positives=None,
                )
                value_scores.setdefault(name, []).append(score)
    outcomes = {name: check_acceptance_criteria(scores) for name, scores in event_scores.items()}
    return {
        "verdict": _combine_event_outcomes(set(outcomes.values())),
        "events": {
            name: {"folds": scores, "gate": outcomes[name]} for name, scores in event_scores.items()
        },
        "values": {name: {"folds": scores} for name, scores in value_scores.items()},
    }


def compute_min_gain(scores: Sequence[FoldScore]) -> float:
    """Return the minimum over the folds of the window's score minus the single frame's."""
    return min(score["window"] - score["frame"] for score in scores)


def get_min_minority_class_count(scores: Sequence[FoldScore]) -> int:
    """Return the minimum over an event's folds of the size of its minority class."""
    return min(score["positives"] or 0 for score in scores)


def check_acceptance_criteria(scores: Sequence[FoldScore]) -> str:
    """Return "passed" if an event meets all criteria in all folds, or else the first failure."""
    if get_min_minority_class_count(scores) < MIN_MINORITY_CLASS_COUNT:
        return "too few events"
    if compute_min_gain(scores) < MIN_ACCURACY_GAIN:
        return "gain too small"
    if min(score["window"] for score in scores) < MIN_WINDOW_ACCURACY:
        return "accuracy too low"
    return "passed"


def _combine_event_outcomes(outcomes: set[str]) -> str:
    """Return the overall result. All events must pass, which limits false positives."""
    failures = outcomes - {"passed"}
    if not failures:
        return "memory helps"
    if failures == {"too few events"}:
        return "too little data"
    return "no case for memory"
