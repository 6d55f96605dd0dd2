"""Diagnosing posterior collapse of a CENet latent, which the learning curves do not reveal."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import STEP_S, Floats
from hoverpilot.lab.cenet.arguments import ProbeLatentArguments
from hoverpilot.lab.cenet.encoder import VELOCITY_NAMES, Cenet, TrainingSamples
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.evaluation import sample_flights
from hoverpilot.learn.policies.encoders import EXTRA_INPUT_SCALE
from hoverpilot.support.files import check_output_path, write_figure
from hoverpilot.support.ridge import Doubles, fit_and_predict_ridge
from hoverpilot.support.run_directory import resolve_checkpoint_path
from hoverpilot.view.tables import format_table

FORMAT_VERSION = 1
AIRCRAFT_COUNT = 32
FLIGHT_DURATION_S = 10.0
RANDOM_WINDOW_COUNT = 2048
FIGURE_DPI = 110
MIN_DECODER_LATENT_NORM = 0.05
"""Below this norm of its weights on the latent, the decoder is considered not to use it."""
MIN_UNUSED_INFORMATION = 0.1
"""From this value of `compute_unused_information`, a collapse is attributed to the KL loss."""
INLIER_QUANTILE = 0.9
"""Samples with larger inputs are excluded, because crashes would dominate a least-squares fit."""

HINT_BY_DIAGNOSIS = {
    "healthy": "The latent carries information, and the decoder uses it.",
    "crushed by KL": "Past frames would reduce the decoder's error, but the KL weight is too high: "
    "train again with a lower --cenet-beta.",
    "ignored by the decoder": "Past frames would not reduce the decoder's error, so a lower "
    "--cenet-beta would have no effect: increase --history-s, or train on more varied aircraft.",
    "collapsed": "The latent carries no information; run without --weights-only to find the cause.",
}
_STATISTIC_LABELS = {
    "mu_abs": "mean |mu|",
    "sigma": "mean sigma",
    "kl": "KL, nats",
    "active_dimensions": "active dimensions",
    "decoder_z_norm": "decoder's weight norm on z",
    "unused_information": "fraction of its error explained by past frames",
}
_AXIS_LABELS = ("along the nose", "toward the right wing", "toward the belly")


def probe_latent(options: ProbeLatentArguments) -> dict[str, Any]:
    """Diagnose the latent of `options.checkpoint`, and return the report that `--json` prints.

    Unless `options.weights_only` is set, also evaluate and plot the velocity estimate.
    """
    checkpoint = load_checkpoint(options.checkpoint)
    policy = checkpoint.policy()
    cenet = policy.encoder
    if not isinstance(cenet, Cenet):
        raise HoverpilotError(
            f"{options.checkpoint} contains a {policy.spec.preset} policy, which has no latent; "
            "train one with --policy-preset cenet."
        )
    if options.weights_only:
        # A collapsed encoder's output is constant, so random inputs suffice to detect it.
        rng = np.random.default_rng(options.seed)
        windows = rng.standard_normal((RANDOM_WINDOW_COUNT, cenet.window_size), np.float32)
        return _build_report(cenet.compute_latent_statistics(torch.from_numpy(windows)))

    checkpoint_path = resolve_checkpoint_path(options.checkpoint)
    plot_path = options.output or checkpoint_path.with_name(f"{checkpoint_path.stem}-estimates.png")
    allow_overwrite = options.force or not options.output
    check_output_path(plot_path, allow_overwrite, ".png")
    scenario_name, scenario = checkpoint.resolve_scenario(options)
    collect_rollout = partial(
        sample_flights, policy, scenario, AIRCRAFT_COUNT, FLIGHT_DURATION_S, options.seed
    )

    # The decoder is evaluated with exploration noise, which matches its training distribution.
    samples = cenet.extract_samples(collect_rollout(exploring=True), np.arange(AIRCRAFT_COUNT))
    statistics = cenet.compute_latent_statistics(samples.windows)
    statistics["unused_information"] = compute_unused_information(cenet, samples)

    # The estimator is evaluated without exploration noise, as it is deployed.
    rollout = collect_rollout(exploring=False)
    estimated_mps = rollout.inputs[..., cenet.estimate_columns] / EXTRA_INPUT_SCALE
    true_mps = rollout.observations["privileged"][..., cenet.true_velocity_columns]
    _plot_median_flight(estimated_mps, true_mps, scenario_name, plot_path)
    rms_error_mps = np.sqrt(np.square(estimated_mps - true_mps).mean((0, 1)))
    return _build_report(statistics) | {
        "estimate_error_mps": dict(zip(VELOCITY_NAMES, rms_error_mps.tolist(), strict=True)),
        "true_spread_mps": dict(zip(VELOCITY_NAMES, true_mps.std((0, 1)).tolist(), strict=True)),
        "plot": str(plot_path),
    }


def _build_report(statistics: dict[str, float]) -> dict[str, Any]:
    """Return the latent `statistics` with their diagnosis and its hint, under their JSON keys."""
    diagnosis = classify_latent(statistics)
    return {
        "format": FORMAT_VERSION,
        "verdict": diagnosis,
        "remedy": HINT_BY_DIAGNOSIS[diagnosis],
        "health": statistics,
    }


def classify_latent(statistics: dict[str, float]) -> str:
    """Return the key of `HINT_BY_DIAGNOSIS` that the latent `statistics` indicate.

    Only `unused_information` separates the two causes of collapse. The encoder's outputs and the
    decoder's weights are the same in both, because in both the latent is pure noise.
    """
    is_used_by_decoder = statistics["decoder_z_norm"] >= MIN_DECODER_LATENT_NORM
    if is_used_by_decoder and statistics["active_dimensions"] > 0:
        return "healthy"
    if "unused_information" not in statistics:
        return "collapsed"
    if statistics["unused_information"] >= MIN_UNUSED_INFORMATION:
        return "crushed by KL"
    return "ignored by the decoder"


@torch.no_grad()
def compute_unused_information(cenet: Cenet, samples: TrainingSamples) -> float:
    """Return the fraction of the decoder's residual variance that past frames explain, on [0, 1].

    Two ridge regressions predict the decoder's error: one from the newest observation, the velocity
    estimate and the action, and one from those and the past frames.
    """
    estimates = cenet.estimator(samples.windows)
    latent_mean, _ = cenet.encode_windows(samples.windows)
    errors = cenet.compute_prediction_error(samples, estimates, latent_mean).double().numpy()
    inputs = torch.cat([samples.windows, estimates, samples.actions], 1).double().numpy()
    input_magnitudes = abs(inputs).max(1)
    is_inlier = input_magnitudes <= np.quantile(input_magnitudes, INLIER_QUANTILE)
    inputs = inputs[is_inlier]
    errors = errors[is_inlier]
    loss_without_history = _compute_regression_test_loss(inputs[:, cenet.memory_size :], errors)
    loss_with_history = _compute_regression_test_loss(inputs, errors)
    return max(0.0, float(1 - loss_with_history / loss_without_history))


def _compute_regression_test_loss(inputs: Doubles, targets: Doubles) -> np.float64:
    """Fit a ridge regression on the even rows; return its mean squared error on the odd rows."""
    train_mask = np.arange(len(targets)) % 2 == 0
    squared_errors = np.square(targets - fit_and_predict_ridge(inputs, targets, train_mask))
    return squared_errors[~train_mask].sum(1).mean()


def _plot_median_flight(
    estimated_mps: Floats, true_mps: Floats, scenario_name: str, output_path: Path
) -> None:
    """Plot the estimated and true velocity of the aircraft with the median squared error.

    Both arrays have shape (step_count, AIRCRAFT_COUNT, 3).
    """
    squared_errors = np.square(estimated_mps - true_mps).sum((0, 2))
    median_index = np.argsort(squared_errors)[AIRCRAFT_COUNT // 2]
    time_s = STEP_S * np.arange(len(true_mps))
    figure = Figure(figsize=(8, 6), layout="constrained")
    panels = figure.subplots(len(VELOCITY_NAMES), sharex=True, sharey=True)
    for axis, panel in enumerate(panels):
        true_series = true_mps[:, median_index, axis]
        panel.plot(time_s, true_series, color="0.6", linewidth=2.5, label="true")
        panel.plot(time_s, estimated_mps[:, median_index, axis], linewidth=1, label="estimated")
        panel.set_ylabel(f"{_AXIS_LABELS[axis]}\n(m/s)")
        panel.grid(alpha=0.3)
    figure.suptitle(
        f"Air-relative velocity, {scenario_name}: the median flight of {AIRCRAFT_COUNT}"
    )
    panels[-1].set_xlabel("time (s)")
    panels[-1].legend(ncols=2)
    write_figure(output_path, figure, FIGURE_DPI)


def format_latent_report(report: dict[str, Any]) -> str:
    """Return a `probe_latent` report as text."""
    rows = [[_STATISTIC_LABELS[name], f"{value:.3g}"] for name, value in report["health"].items()]
    sections = [format_table(rows)]
    if "plot" in report:
        rows = [["Air-relative velocity, m/s", "RMS error", "true standard deviation"]]
        for name, label in zip(VELOCITY_NAMES, _AXIS_LABELS, strict=True):
            rms_error_mps = report["estimate_error_mps"][name]
            true_std_mps = report["true_spread_mps"][name]
            rows.append([label, f"{rms_error_mps:.3f}", f"{true_std_mps:.3f}"])
        sections.append(f"{format_table(rows)}\nPlot: {report['plot']}")
    sections.append(f"Verdict: {report['verdict']}. {report['remedy']}")
    return "\n\n".join(sections)
