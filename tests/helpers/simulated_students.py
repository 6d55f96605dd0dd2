"""Simulated students. They are models, which were not fitted to any person.

A student applies delayed linear feedback of each channel's errors, plus coloured noise. The gains
are optimized for the student's airplane; a profile then adds an error pattern.
"""

from typing import NamedTuple

import numpy as np

from hoverpilot.control.conventions import AILERON, RUDDER
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import GRAVITY_MPS2, STEP_S
from tests.helpers.linear_aircraft_model import IS_TILT_CHANNEL, compute_errors, compute_heading

STICK_LAG_S = 0.03
NOISE_CORRELATION_S = 0.15
MAX_DELAY_S = 0.7
MAX_COMPENSATED_DELAY_S = 0.18
"""The gains are optimized for at most this reaction delay."""
NOMINAL_ERROR_STD = np.array([[0.05], [0.017], [0.04], [0.017]])
"""The error that noise causes at a `noise_scale` of 1: in rad, or in m for the throttle."""
MAX_NOISE_STD = 0.5
FLAILING_NOISE_STD = 0.9
MAX_POSITION_ERROR_M = 1.5
BELLY_IN_ROLL_RAD = 0.75 * np.pi

# The cross-entropy method and its cost.
POPULATION_SIZE = 30
ELITE_COUNT = 5
ITERATION_COUNT = 24
INITIAL_LOG_GAIN_STD = 0.8
POSITION_VARIANCE_WEIGHT = 0.02
SENSITIVITY_WEIGHT = 2
INSTABILITY_PENALTY = 50


class StudentProfile(NamedTuple):
    delay_range_s: tuple[float, float]
    noise_scale: float = 1.0
    """At 1, noise causes a tilt of about one degree with the optimized gains."""
    gain_scale: float = 1.0
    lapse_interval_s: float = np.inf
    """The mean time between lapses, in which the sticks stop moving."""
    lapse_duration_s: float = 0.0
    reverses_rudder: bool = False
    """Whether the rudder's sign is wrong when belly-in."""
    is_open_loop: bool = False
    """Whether the controls are only noise."""


STUDENT_PROFILES = {
    "competent": StudentProfile((0.08, 0.12)),
    "mediocre": StudentProfile(
        (0.1, 0.16), noise_scale=4.5, lapse_interval_s=15.0, lapse_duration_s=1.2
    ),
    "late": StudentProfile((0.42, 0.6), noise_scale=2.0),
    "over-controlling": StudentProfile((0.1, 0.16), noise_scale=2.0, gain_scale=5.0),
    "reversed": StudentProfile((0.1, 0.16), noise_scale=2.0, reverses_rudder=True),
    "frozen": StudentProfile(
        (0.1, 0.16), noise_scale=2.0, lapse_interval_s=2.5, lapse_duration_s=5.0
    ),
    "flailing": StudentProfile((0.1, 0.16), is_open_loop=True),
}


def compute_initial_gains(model, reaction_delay_s):
    """Return heuristic (error, channel, aircraft) gains, from a bandwidth that the delay allows."""
    total_delay_s = reaction_delay_s + STICK_LAG_S + model.delay_s + model.lag_s
    bandwidth = 0.6 / total_delay_s + 0.3 * model.damping_per_s
    accelerations = [
        0.4 * bandwidth / total_delay_s,
        bandwidth / 2,
        0.004 * bandwidth / total_delay_s,
        0.02 * bandwidth / total_delay_s,
    ]
    return np.abs(accelerations / model.effectiveness)


def compute_transfer_functions(model, s):
    """Return the four numerators, and the denominator, from the stick to the errors at `s`."""
    effectiveness, damping, weathervane, side_force, drag, _, lag_s, _ = model
    denominator = s * (s + damping) * (s + drag) - weathervane * GRAVITY_MPS2
    angle = effectiveness * (s + drag) - weathervane * side_force
    velocity = IS_TILT_CHANNEL * (effectiveness * GRAVITY_MPS2 - side_force * s * (s + damping))
    lags = (1 + s * lag_s) * (1 + s * STICK_LAG_S)
    return np.array([angle * s, angle * s * s, velocity, velocity * s]) / lags, denominator * s


def optimize_gains(model, reaction_delay_s, rng):
    """Minimize the closed loop's response to stick noise, by the cross-entropy method.

    Returns the (error, channel, aircraft) gains, and the (channel, aircraft) standard deviation of
    the noise that causes a weighted error of 1.
    """
    reaction_delay_s = np.minimum(reaction_delay_s, MAX_COMPENSATED_DELAY_S)
    loop_delay_s = reaction_delay_s + model.delay_s + STEP_S / 2
    log_gain_mean = np.log(compute_initial_gains(model, reaction_delay_s))
    log_gain_std = np.full_like(log_gain_mean, INITIAL_LOG_GAIN_STD)
    min_gains = np.zeros_like(log_gain_mean)
    min_gains[-1] = model.weathervane.clip(min=0) / model.effectiveness  # cancels the weathervane

    frequencies_rps = np.geomspace(0.03, 40, 60)[:, None, None, None]
    s = 1j * frequencies_rps
    numerators, denominator = compute_transfer_functions(model, s)
    bin_widths = np.gradient(frequencies_rps, axis=0)
    noise_power = (
        bin_widths * 2 * NOISE_CORRELATION_S / np.pi / abs(1 + s * NOISE_CORRELATION_S) ** 2
    )
    # The delay grows to its full value, because stable gains are easier to find with less.
    for delay_fraction in np.linspace(0.3, 1.4, ITERATION_COUNT).clip(max=1):
        samples = rng.normal(size=(len(numerators), POPULATION_SIZE, *model.effectiveness.shape))
        log_gains = log_gain_mean[:, None] + log_gain_std[:, None] * samples
        gains = np.exp(log_gains) + min_gains[:, None]
        delay_response = np.exp(-s * delay_fraction * loop_delay_s)
        feedback = delay_response * np.einsum("ktca,kfxca->ftca", gains, numerators)
        characteristic = denominator + feedback
        angle_variance, position_variance = (
            (abs(numerator / characteristic) ** 2 * noise_power).sum(axis=0)
            for numerator in numerators[::2]
        )
        variance = angle_variance + POSITION_VARIANCE_WEIGHT * position_variance
        # Mikhailov's criterion: the phase gains a quarter turn for each of four stable roots.
        phase = np.unwrap(np.angle(characteristic), axis=0)[-1]
        is_unstable = abs(phase - 2 * np.pi) > np.pi / 2
        peak_sensitivity = abs(feedback / characteristic).max(axis=0)
        peak_sensitivity += abs(denominator / characteristic).max(axis=0)
        cost = np.log(variance) + SENSITIVITY_WEIGHT * np.log(peak_sensitivity)
        cost += INSTABILITY_PENALTY * is_unstable
        elites = np.take_along_axis(log_gains, cost.argsort(axis=0)[None, :ELITE_COUNT], axis=1)
        log_gain_mean = elites.mean(axis=1)
        log_gain_std = 0.5 * log_gain_std + 0.5 * elites.std(axis=1) + 0.02
    best_variance = np.take_along_axis(variance, cost.argmin(axis=0)[None], axis=0)[0]
    return np.exp(elites[:, 0]) + min_gains, best_variance**-0.5


class SimulatedStudents:
    """One student for each aircraft, with the profile of its entry in `profile_names`.

    `model` is the aircraft's `LinearModel`, and `state` the array that their plant updates.
    """

    def __init__(self, profile_names, model, state, seed):
        student_count = len(profile_names)
        profiles = [STUDENT_PROFILES[name] for name in profile_names]
        self.profile_names = np.array(profile_names)
        self._profiles = StudentProfile(*map(np.array, zip(*profiles, strict=True)))
        self._rng = np.random.default_rng(seed)
        self._state = state
        self._reference_heading = compute_heading(state)
        self._trim = model.trim

        delay_s = self._rng.uniform(*self._profiles.delay_range_s.T)
        self._delay_steps = (delay_s / STEP_S).round().astype(int)
        self.delay_s = self._delay_steps * STEP_S
        gains, unit_noise_std = optimize_gains(model, self.delay_s, self._rng)
        self._gains = gains * self._profiles.gain_scale
        self._gains[..., self._profiles.is_open_loop] = 0
        noise_std = unit_noise_std * NOMINAL_ERROR_STD * self._profiles.noise_scale
        self._noise_std = np.minimum(noise_std, MAX_NOISE_STD)
        self._noise_std[:, self._profiles.is_open_loop] = FLAILING_NOISE_STD

        buffer_length = round(MAX_DELAY_S / STEP_S) + 1
        self._delay_buffer = np.zeros((buffer_length, len(CHANNELS), student_count))
        self._step_count = 0
        self._noise = np.zeros_like(model.trim)
        self._remaining_lapse_s = np.zeros(student_count)
        self._controls = model.trim.clip(-1, 1).astype(np.float32)

    def compute_controls(self):
        """Advance by one step, and return the (channel, aircraft) controls."""
        feedback = self._compute_delayed_feedback()
        decay = np.exp(-STEP_S / NOISE_CORRELATION_S)
        innovation = self._rng.normal(size=feedback.shape)
        self._noise = decay * self._noise + (1 - decay**2) ** 0.5 * innovation
        self._update_lapses()
        target = np.clip(self._trim + feedback + self._noise_std * self._noise, -1, 1)
        is_attentive = self._remaining_lapse_s <= 0
        self._controls += (
            (target - self._controls) * -np.expm1(-STEP_S / STICK_LAG_S) * is_attentive
        )
        return self._controls

    def _compute_delayed_feedback(self):
        errors = compute_errors(self._state, self._reference_heading)
        angles, _, positions, _ = errors
        positions.clip(-MAX_POSITION_ERROR_M, MAX_POSITION_ERROR_M, out=positions)
        feedback = -(self._gains * errors).sum(axis=0)
        is_belly_in = abs(angles[AILERON]) > BELLY_IN_ROLL_RAD
        feedback[RUDDER, self._profiles.reverses_rudder & is_belly_in] *= -1
        self._step_count += 1
        self._delay_buffer[self._step_count % len(self._delay_buffer)] = feedback
        delayed_rows = (self._step_count - self._delay_steps) % len(self._delay_buffer)
        return self._delay_buffer[delayed_rows, :, np.arange(len(delayed_rows))].T

    def _update_lapses(self):
        draws = self._rng.random(len(self.profile_names))
        is_due = draws < STEP_S / self._profiles.lapse_interval_s
        self._remaining_lapse_s = np.where(
            is_due & (self._remaining_lapse_s <= 0),
            self._profiles.lapse_duration_s,
            self._remaining_lapse_s - STEP_S,
        )
