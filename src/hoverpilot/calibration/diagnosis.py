"""`diagnose` and `diagnose-elevator`: fly doublets, and classify each channel."""

from dataclasses import replace
from itertools import product

import numpy as np

from hoverpilot.calibration.diagnosis_report import Diagnosis, PulseEffects
from hoverpilot.calibration.manoeuvres import Doublets, fly_doublets
from hoverpilot.calibration.options import DiagnoseArguments
from hoverpilot.calibration.plots import plot_pulses
from hoverpilot.calibration.session import open_flight_test
from hoverpilot.flight.channels import Channel
from hoverpilot.flight.state import FlightState, Floats
from hoverpilot.identification.actuators import ActuatorTiming, simulate_actuators
from hoverpilot.identification.channel_check import (
    ChannelFinding,
    check_channels,
    find_unlocked_channels,
)
from hoverpilot.identification.channel_search import identify_channels
from hoverpilot.identification.control_response import ControlResponse
from hoverpilot.sim.airframe import MAX_DELAY_S
from hoverpilot.support.files import write_json
from hoverpilot.support.run_directory import Artifact

FINE_TIMINGS: list[ActuatorTiming] = list(
    product(np.linspace(0, MAX_DELAY_S, 21).tolist(), np.geomspace(0.01, 0.5, 24).tolist())
)
MIN_SYMMETRY_RATIO = 1 / 3
"""The effect of the weaker pulse, relative to that of the stronger."""
MIN_ACTUATOR_TRAVEL = 0.1
"""The fraction of a pulse that must reach the actuator for its effect to be measured."""


def diagnose_channels(options: DiagnoseArguments) -> Diagnosis:
    """Identify and pulse the active channels, and write the results to a new run directory."""
    active_channels = options.mode.channels
    with open_flight_test(options, "diagnose") as (test, run_directory):
        search_findings = identify_channels(test)
        doublets = fly_doublets(test, search_findings, options.pulse)
    state, controls = test.plant.get_history()
    refined_findings = check_channels(state, controls, active_channels, FINE_TIMINGS)

    findings = []
    effects: dict[Channel, PulseEffects | None] = {}
    for initial, refined in zip(search_findings, refined_findings, strict=True):
        channel = initial.channel
        if channel in doublets:
            effects[channel] = _measure_pulse_effects(
                state, controls[initial.control_index], refined.response, doublets[channel]
            )
        findings.append(_merge_findings(initial, refined, effects.get(channel)))
    diagnosis = Diagnosis(
        findings=findings,
        effects=effects,
        unlocked_channels=find_unlocked_channels(state, active_channels),
        channel_map=options.get_channel_map(),
        directory=run_directory.path,
    )
    plot_pulses(diagnosis.plot_path, state, controls, findings, doublets)
    write_json(run_directory.get_artifact_path(Artifact.DIAGNOSIS), diagnosis.get_summary())
    return diagnosis


def _measure_pulse_effects(
    state: FlightState, control: Floats, response: ControlResponse, doublets: Doublets
) -> PulseEffects | None:
    """Regress the acceleration on each direction of `control`; None if data is insufficient.

    A mean would underestimate short pulses, which end before the actuator has settled.
    """
    acceleration = response.control_acceleration
    offset = (control - doublets.neutral) / doublets.amplitude
    rectified_outputs = simulate_actuators(state, np.maximum([offset, -offset], 0), response.timing)
    columns = [
        column
        for column_range in doublets.column_ranges
        for column in column_range
        if np.isfinite(acceleration[column])
    ]
    if not columns or np.ptp(rectified_outputs[:, columns], axis=1).min() < MIN_ACTUATOR_TRAVEL:
        return None
    regressors = np.vstack([np.ones(len(columns)), rectified_outputs[:, columns]])
    coefficients = np.linalg.lstsq(regressors.T, acceleration[columns])[0]
    return PulseEffects(*coefficients.tolist())


def _merge_findings(
    initial: ChannelFinding, refined: ChannelFinding, effects: PulseEffects | None
) -> ChannelFinding:
    """Combine the search's status with the whole flight's estimates, if the two agree.

    The status stays "ok" only if `effects` shows opposite responses to the two pulses.
    """
    is_consistent = (
        refined.control_index == initial.control_index
        and refined.control_effectiveness * initial.control_effectiveness >= 0
    )
    finding = replace(refined, status=initial.status) if is_consistent else initial
    if finding.status != "ok":
        return finding
    if effects is None:
        return replace(finding, status="unclear")
    weaker_effect, stronger_effect = sorted([effects.positive, -effects.negative])
    if weaker_effect <= MIN_SYMMETRY_RATIO * abs(stronger_effect):
        return replace(finding, status="lopsided")
    return finding
