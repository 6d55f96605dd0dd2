"""Cut a recording into short segments, and simulate them for many airframes in one batch."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import make_interp_spline

from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.state import Doubles, FlightState, Floats, State
from hoverpilot.identification.kinematics import compute_axis_rates, compute_body_frame
from hoverpilot.identification.step_selection import find_free_flights, is_hovering
from hoverpilot.sim.dynamics import TILE_ROW_COUNT, step_dynamics
from hoverpilot.sim.initialization import initialize_actuators
from hoverpilot.sim.rows import ROW_COUNT, SUBSTEP_S, Row
from hoverpilot.support.kernels import allocate_table, allocate_tile

SEGMENT_S = 1.0
WARMUP_S = 1.5
"""The controls of this time before a segment initialize the delay, servo and motor states."""
MIN_WARMUP_S = 1.0
SAMPLE_INTERVAL_S = 0.05
MAX_SEGMENT_COUNT = 240
MAX_STEP_S = 0.15
"""A segment that contains a longer step is discarded."""

RATE_LABELS = ("roll rate, deg/s", "pitch rate to belly, deg/s", "climb, m/s", "yaw rate, deg/s")
OUTPUT_CHANNELS: dict[str, Channel] = {
    **dict(zip(RATE_LABELS, CHANNELS, strict=True)),
    "speed to belly, m/s": "elevator",
    "speed to right, m/s": "rudder",
}
"""The label of each predicted output, and the channel that must be active for it to vary."""

_MOTION = slice(State.velocity_north, State.r + 1)
_QUATERNION = slice(State.qw, State.qz + 1)
_WARMUP_SUBSTEPS = round(WARMUP_S / SUBSTEP_S)
_SEGMENT_SUBSTEPS = round(SEGMENT_S / SUBSTEP_S)
_SUBSTEPS_PER_SAMPLE = round(SAMPLE_INTERVAL_S / SUBSTEP_S)
_SIMULATED_HEIGHT_M = 1000.0
"""High enough that no prediction touches the ground."""


@dataclass(frozen=True)
class Segments:
    """Segments of a recording, resampled to the simulator's substeps.

    Attributes:
        initial_state: (state rows, segments).
        belly_direction: (2, segments): the initial north and east components of a unit vector.
        controls: (substeps, 4, segments), from the start of the warm-up.
        measured: (outputs, samples, segments). The first sample is at the initial state.
    """

    initial_state: FlightState
    belly_direction: Doubles
    controls: Floats
    measured: Doubles

    def __len__(self) -> int:
        return self.measured.shape[-1]

    def __getitem__(self, selection: slice) -> Segments:
        return Segments(*(array[..., selection] for array in vars(self).values()))

    def truncate_horizon(self, fraction: float) -> Segments:
        """Return the first `fraction` of each segment."""
        interval_count = round(fraction * _SEGMENT_SUBSTEPS / _SUBSTEPS_PER_SAMPLE)
        controls = self.controls[: _WARMUP_SUBSTEPS + interval_count * _SUBSTEPS_PER_SAMPLE]
        return replace(self, controls=controls, measured=self.measured[:, : interval_count + 1])

    def simulate_outputs(
        self, parameters: Mapping[str, Doubles], active_channels: Collection[Channel]
    ) -> Doubles:
        """Simulate every segment with each parameter set: (sets, outputs, samples, segments).

        Args:
            parameters: For names of the simulator's `Row`, one value for each set.
            active_channels: The channels whose axes are not locked.
        """
        set_count = len(next(iter(parameters.values())))
        active_mask = np.isin(CHANNELS, list(active_channels))
        belly_direction = np.tile(self.belly_direction, set_count)
        initial_state = np.tile(self.initial_state, set_count)
        controls = np.tile(self.controls, set_count)

        table = allocate_table(ROW_COUNT, set_count * len(self))
        tile = allocate_tile(TILE_ROW_COUNT)
        for name, values in parameters.items():
            table[Row[name]] = np.repeat(values, len(self))
        table[[Row.belly_north, Row.belly_east]] = belly_direction
        initialize_actuators(table, controls[0])
        if "throttle" not in active_channels:
            table[Row.motor] = table[Row.hover_throttle]

        samples = []
        for substep, substep_controls in enumerate(controls, -_WARMUP_SUBSTEPS):
            if substep <= 0:
                table[: len(State)] = initial_state
            if substep >= 0 and substep % _SUBSTEPS_PER_SAMPLE == 0:
                samples.append(_compute_outputs(table, belly_direction))
            step_dynamics(
                tile, table, np.ascontiguousarray(substep_controls), active_mask, SUBSTEP_S, 0
            )
        samples.append(_compute_outputs(table, belly_direction))
        outputs = np.array(samples).reshape(len(samples), -1, set_count, len(self))
        return outputs.transpose(2, 1, 0, 3)


def _compute_outputs(state: FlightState, belly_direction: Doubles) -> Doubles:
    """Return a row for each of `OUTPUT_CHANNELS`, with a column for each column of `state`."""
    north = state[State.velocity_north]
    east = state[State.velocity_east]
    belly_speed = north * belly_direction[0] + east * belly_direction[1]
    right_speed = east * belly_direction[0] - north * belly_direction[1]
    return np.vstack([compute_axis_rates(state), belly_speed, right_speed])


def split_into_segments(state: FlightState, controls: Floats) -> Segments | None:
    """Return up to `MAX_SEGMENT_COUNT` evenly spaced hover segments, or None if there are none."""
    times_s = np.cumsum(state[State.dt], dtype=float)
    invalid_counts = np.cumsum(~is_hovering(state) | (state[State.dt] > MAX_STEP_S))
    candidates = []
    for flight in find_free_flights(state):
        start_times_s = np.arange(
            times_s[flight.start] + MIN_WARMUP_S, times_s[flight.stop - 1] - SEGMENT_S, SEGMENT_S
        )
        first, last = np.searchsorted(times_s, [start_times_s, start_times_s + SEGMENT_S])
        is_valid = invalid_counts[first - 1] == invalid_counts[last]
        candidates += [(flight, start_s) for start_s in start_times_s[is_valid]]
    if not candidates:
        return None
    segment_count = min(len(candidates), MAX_SEGMENT_COUNT)
    indices = np.linspace(0, len(candidates) - 1, segment_count).round().astype(int)
    segments = [_resample_segment(times_s, state, controls, *candidates[i]) for i in indices]
    return Segments(*(np.stack(arrays, -1) for arrays in zip(*segments, strict=True)))


def _resample_segment(
    times_s: Doubles, state: FlightState, controls: Floats, flight: slice, start_s: float
) -> tuple[FlightState, Doubles, Floats, Doubles]:
    """Return the fields of `Segments` for the segment of `flight` that begins at `start_s`."""
    first, last = np.searchsorted(times_s, [start_s - WARMUP_S, start_s + SEGMENT_S])
    window = slice(max(flight.start, first - 1), min(flight.stop, last + 2))
    times_s = times_s[window]
    window_state = state[:, window].astype(float)
    substep_times_s = start_s + SUBSTEP_S * np.arange(-_WARMUP_SUBSTEPS, _SEGMENT_SUBSTEPS + 1)
    sample_times_s = substep_times_s[_WARMUP_SUBSTEPS::_SUBSTEPS_PER_SAMPLE]

    # The mean control over each substep is a difference of the controls' running integral.
    integral = np.cumsum(controls[:, window] * np.diff(times_s, prepend=times_s[0]), 1)
    substep_integral = make_interp_spline(times_s, integral.T, 1)(substep_times_s)
    substep_controls = np.diff(substep_integral, axis=0) / SUBSTEP_S

    # q and -q are the same attitude, so remove sign changes before interpolating.
    attitude = window_state[_QUATERNION]
    attitude[:, 1:] *= np.cumprod(np.sign((attitude[:, 1:] * attitude[:, :-1]).sum(0)))
    samples = np.zeros((len(State), len(sample_times_s)), np.float32)
    samples[_MOTION] = make_interp_spline(times_s, window_state[_MOTION].T)(sample_times_s).T
    samples[_QUATERNION] /= np.linalg.norm(samples[_QUATERNION], axis=0)
    samples[State.height] = _SIMULATED_HEIGHT_M

    initial_state = samples[:, 0]
    belly_direction = compute_body_frame(initial_state)[2, :2]
    belly_direction /= np.linalg.norm(belly_direction)
    measured = _compute_outputs(samples, belly_direction)
    return initial_state, belly_direction, substep_controls.astype(np.float32), measured
