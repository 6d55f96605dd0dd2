"""`calibrate`: fit an airframe file to a new or a logged flight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from hoverpilot.calibration.calibration_report import Calibration, PredictionError
from hoverpilot.calibration.fit import AirframeFit, compute_prediction_errors, fit_airframe
from hoverpilot.calibration.manoeuvres import fly_excitation
from hoverpilot.calibration.options import CalibrateArguments
from hoverpilot.calibration.plots import plot_prediction
from hoverpilot.calibration.segments import (
    MAX_STEP_S,
    OUTPUT_CHANNELS,
    RATE_LABELS,
    SEGMENT_S,
    Segments,
    split_into_segments,
)
from hoverpilot.calibration.session import open_flight_test
from hoverpilot.envs.live import get_channel_map_path
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, ChannelOptions
from hoverpilot.flight.log import find_flight_log, read_flight_log
from hoverpilot.flight.state import FlightState, Floats, State
from hoverpilot.identification.channel_check import (
    ChannelFinding,
    check_channels,
    find_unlocked_channels,
)
from hoverpilot.identification.channel_faults import correct_channel_map, format_channel_faults
from hoverpilot.identification.channel_search import identify_channels
from hoverpilot.identification.kinematics import THROTTLE_INDEX
from hoverpilot.identification.step_selection import find_free_flights, is_hovering
from hoverpilot.sim.airframe import MAX_DELAY_S, Airframe
from hoverpilot.sim.twin import Twin, read_twin, write_twin
from hoverpilot.support.files import check_output_path, write_json
from hoverpilot.support.run_directory import Artifact, RunDirectory
from hoverpilot.task.modes import CONTROL_MODES, ControlModeName
from hoverpilot.task.tracker import get_logged_mode

MIN_SEGMENT_COUNT = 8
HELD_OUT_FRACTION = 0.25
TARGET_RELATIVE_ERROR = 0.25
"""Above this error in any rate, the fit is repeated with the nonlinear parameters."""
MAX_RELATIVE_ERROR = 0.5
"""Above this error in any rate, the twin is rejected. Predicting no change would score 1."""

# These thresholds only select the hint of an error message.
MIN_CONTROL_DEVIATION = 0.005
MIN_HOVER_FRACTION = 0.8
MAX_RESTART_COUNT = 2
SATURATED_DELAY_S = 0.95 * MAX_DELAY_S


@dataclass(frozen=True)
class Recording:
    """The flight to fit. `state` and `controls` have a column for each step."""

    control_mode: ControlModeName
    state: FlightState
    controls: Floats
    channel_map: ChannelOptions


def calibrate_airframe(options: CalibrateArguments) -> Calibration:
    """Fit a twin, and write it to `options.output` if it predicts the held-out segments."""
    check_output_path(options.output, options.force)
    with threadpool_limits(1, "blas"):  # The matrices are too small to gain from threads.
        if options.from_log:
            recording = _load_recording(options, find_flight_log(options.from_log))
            run_directory = RunDirectory.create("calibrate")
        else:
            recording, run_directory = _record_flight(options)
        calibration = _fit_recording(recording, options.output, run_directory.path)
    write_json(run_directory.get_artifact_path(Artifact.CALIBRATION), calibration.get_summary())
    _require_accurate_rates(calibration)
    title = f"A twin from `hoverpilot-ppo calibrate --control-mode {recording.control_mode}`."
    write_twin(options.output, calibration.twin, [title, *calibration.format_validation()])
    return calibration


def _record_flight(options: CalibrateArguments) -> tuple[Recording, RunDirectory]:
    """Identify the channels, and fly the excitation manoeuvre for the remaining time."""
    channel_map = options.get_channel_map()
    with open_flight_test(options, "calibrate") as (test, run_directory):
        findings = identify_channels(test)
        _require_controllable(findings, channel_map)
        fly_excitation(test, findings, options.duration_s, options.pulse)
    state, controls = test.plant.get_history()
    return Recording(options.control_mode, state, controls, channel_map), run_directory


def _load_recording(options: CalibrateArguments, log_path: Path) -> Recording:
    """Read a flight log and its channel map, and reject options that conflict with it."""
    options.reject_flags(["pulse"], "is for a flight, not for --from-log; drop it")
    log = read_flight_log(log_path)
    control_mode = get_logged_mode(log)
    if "control_mode" in options.model_fields_set and options.control_mode != control_mode:
        raise HoverpilotError(f"{log_path} was flown in {control_mode} mode; drop --control-mode.")
    if options.output.resolve() == log_path.resolve():
        raise HoverpilotError(f"--output would overwrite the log {log_path}; name another file.")
    map_path = get_channel_map_path(log_path)
    channel_map = options.get_channel_map(read_twin(map_path) if map_path.is_file() else None)
    return Recording(control_mode, log.state, log.controls, channel_map)


def _fit_recording(recording: Recording, output_path: Path, directory: Path) -> Calibration:
    """Fit the first segments of `recording`, and validate and plot the prediction of the rest."""
    active_channels = CONTROL_MODES[recording.control_mode].channels
    findings = _check_recorded_channels(recording)
    segments = _extract_segments(recording, findings)
    training_count = round(len(segments) * (1 - HELD_OUT_FRACTION))
    training = segments[:training_count]
    held_out = segments[training_count:]
    initial_estimates = _get_initial_estimates(findings)
    for include_nonlinear in (False, True):
        fit = fit_airframe(training, active_channels, initial_estimates, include_nonlinear)
        predicted = fit.predict_outputs(held_out)
        rms_errors, relative_errors = compute_prediction_errors(held_out, predicted)
        max_rate_error = max(relative_errors[finding.axis_index] for finding in findings)
        if max_rate_error <= TARGET_RELATIVE_ERROR:
            break
    errors = {
        label: PredictionError(round(float(rms), 4), round(float(relative), 4))
        for label, rms, relative in zip(OUTPUT_CHANNELS, rms_errors, relative_errors, strict=True)
        if OUTPUT_CHANNELS[label] in active_channels
    }
    unexcited_indices = np.flatnonzero(held_out.controls.std(0).mean(1) < MIN_CONTROL_DEVIATION)
    calibration = Calibration(
        twin=_build_twin(fit, correct_channel_map(recording.channel_map, findings)),
        errors=errors,
        elapsed_s=float(recording.state[State.dt].sum(dtype=float)),
        held_out_s=len(held_out) * SEGMENT_S,
        output_path=output_path,
        directory=directory,
        unexcited_channels=[CHANNELS[index] for index in unexcited_indices],
    )
    plot_prediction(calibration.plot_path, held_out, predicted, errors)
    return calibration


def _check_recorded_channels(recording: Recording) -> list[ChannelFinding]:
    """Return the active channels' findings. Raise `HoverpilotError` if a fault prevents a fit."""
    active_channels = CONTROL_MODES[recording.control_mode].channels
    findings = [
        finding if finding.is_independently_excited else replace(finding, status="unclear")
        for finding in check_channels(recording.state, recording.controls, active_channels)
    ]
    _require_controllable(findings, recording.channel_map)
    if unlocked := find_unlocked_channels(recording.state, active_channels):
        description = format_channel_faults([], recording.channel_map, unlocked, active_channels)
        raise HoverpilotError(f"Cannot calibrate: {description}.")
    return findings


def _require_controllable(findings: Sequence[ChannelFinding], channel_map: ChannelOptions) -> None:
    """Raise `HoverpilotError` for any fault that the twin's channel map cannot correct."""
    if faults := [finding for finding in findings if not finding.is_controllable]:
        raise HoverpilotError(f"Cannot calibrate: {format_channel_faults(faults, channel_map)}.")


def _extract_segments(recording: Recording, findings: Sequence[ChannelFinding]) -> Segments:
    """Return at least `MIN_SEGMENT_COUNT` segments, with swaps and reversals undone."""
    controls = np.zeros_like(recording.controls)
    for finding in findings:
        sign = np.sign(finding.control_effectiveness)
        controls[finding.axis_index] = sign * recording.controls[finding.control_index]
    segments = split_into_segments(recording.state, controls)
    if segments is None or len(segments) < MIN_SEGMENT_COUNT:
        usable_s = 0 if segments is None else len(segments) * SEGMENT_S
        raise HoverpilotError(
            f"The flight has only {usable_s:g} s of continuous hovering, and a fit needs "
            f"{MIN_SEGMENT_COUNT * SEGMENT_S:g} s; {_explain_insufficient_data(recording.state)}."
        )
    return segments


def _explain_insufficient_data(state: FlightState) -> str:
    """Return the hint for a recording that has too few segments."""
    if (state[State.dt] > MAX_STEP_S).sum() > MIN_SEGMENT_COUNT:
        return "its frames came too slowly, which `hoverpilot-ppo doctor` measures"
    restart_count = len(find_free_flights(state)) - 1
    if restart_count > MAX_RESTART_COUNT:
        return f"it was split {restart_count} times by crashes, resets or stalls, so fly it again"
    if is_hovering(state).mean() < MIN_HOVER_FRACTION:
        return "fly for longer, closer to a hover"
    return "fly for longer"


def _get_initial_estimates(findings: Sequence[ChannelFinding]) -> dict[str, float]:
    """Return the trims and the effectiveness in `findings`, by `Airframe` field."""
    estimates = {}
    for finding in findings:
        if finding.axis_index == THROTTLE_INDEX:
            estimates["hover_throttle"] = finding.airframe_trim
        else:
            estimates[f"{finding.channel}_power_dps2"] = abs(finding.control_effectiveness)
            estimates[f"{finding.channel}_trim"] = finding.airframe_trim
    return estimates


def _build_twin(fit: AirframeFit, channel_map: ChannelOptions) -> Twin:
    """Return the twin of `fit`, with four significant digits, and two for standard errors."""
    values = {}
    uncertainty = {}
    for name, (value, standard_error) in fit.get_estimates().items():
        values[name] = float(f"{round(value, 4):z.4g}")
        uncertainty[name] = float(f"{standard_error:.2g}")
    return Twin(airframe=Airframe(**values), uncertainty=uncertainty, channels=channel_map)


def _require_accurate_rates(calibration: Calibration) -> None:
    """Raise `HoverpilotError` if a rate's error exceeds `MAX_RELATIVE_ERROR`.

    The speeds are not checked, because a policy's stability depends on the rates.
    """
    relative_error, label = max(
        (error.relative, label)
        for label, error in calibration.errors.items()
        if label in RATE_LABELS
    )
    if relative_error > MAX_RELATIVE_ERROR:
        channel = OUTPUT_CHANNELS[label]
        if channel in calibration.unexcited_channels:
            hint = (
                f"The {channel} stick hardly moved in the flight's last quarter; run "
                "`calibrate` without --from-log or --pulse, so that it excites the controls"
            )
        elif calibration.twin.airframe.delay_s > SATURATED_DELAY_S:
            hint = f"The control delay is {1000 * MAX_DELAY_S:g} ms or more; use a faster link"
        else:
            hint = "Gusts, a gyro or a mix can cause that; turn them off"
        raise HoverpilotError(
            f"The twin does not fit, so {calibration.output_path} was not written: its error in "
            f"the {label.partition(',')[0]} is {relative_error:.0%} of the change, over the "
            f"{MAX_RELATIVE_ERROR:.0%} allowed (see {calibration.plot_path}). "
            f"{hint}, or use `fly`, which needs no twin."
        )
