"""The conditions and metrics of the published pilot figures, on hangar airplanes."""

from dataclasses import replace

import numpy as np

from hoverpilot.envs.core import BuiltinCore
from hoverpilot.flight.state import STEP_S, State
from hoverpilot.pilot.evaluation import EVALUATION_SEED
from hoverpilot.sim.conditions import UNPHYSICAL_RANGES, scenario
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import IS_FAILURE, Feature

DURATION_S = 20.0
CRASH_DISTANCE_M = 6
"""The position error that is assigned to an aircraft that crashed."""
# The hover criterion is independent of the autopilot's own flight phase.
MAX_HOVER_TILT_DEG = 20.0
MAX_HOVER_SPEED_MPS = 1.0
MIN_HOVER_HEIGHT_M = 1.0
MIN_HOVER_DURATION_S = 2.0
NOISE = {"position_m": 0.002, "velocity_mps": 0.005, "attitude_deg": 0.05, "rate_dps": 0.2}


def build_unphysical_scenario(name):
    """Return the scenario `name` with airframe parameters from `UNPHYSICAL_RANGES`."""
    return tuple(
        replace(conditions, randomization_ranges=UNPHYSICAL_RANGES) for conditions in scenario(name)
    )


TEST_CONDITIONS = {
    "still air": (scenario("hangar"), {}, STEP_S),
    "steady wind": (scenario("hangar-windy"), {}, STEP_S),
    "gusts": (scenario("hangar-gusty"), {}, STEP_S),
    "reversed": (scenario("hangar-reversed"), {}, STEP_S),
    "30 steps a second": (scenario("hangar"), {}, 1 / 30),
    "noisy sensors": (scenario("hangar"), {"noise": NOISE}, STEP_S),
    "unphysical": (build_unphysical_scenario("hangar"), {}, STEP_S),
    "moving": (scenario("hangar"), {"command_scale": 0.5}, STEP_S),
    "catch": (scenario("hangar-catch"), {}, STEP_S),
    "take-off": (scenario("hangar-runway"), {}, STEP_S),
}
"""The (scenario, task settings, step duration in seconds) of each row of the published table."""
RECOVERY_CONDITION_NAMES = ("catch", "take-off")


def fly_policy(
    policy,
    conditions,
    task_settings,
    step_s,
    aircraft_count,
    seed=EVALUATION_SEED,
    duration_s=DURATION_S,
):
    """Return named signals of shape (step_count, aircraft_count), and the mask of crashes."""
    task = TaskOptions(control_mode="all", episode_s=2 * DURATION_S, **task_settings)
    core = BuiltinCore(task, conditions, aircraft_count, seed)
    step_plant = core.plant.step
    core.plant.step = lambda controls: step_plant(controls, step_s)
    loop = policy.pilot(core)
    loop.reset()
    has_crashed = np.zeros(aircraft_count, bool)
    samples = []
    with policy.limit_threads():
        for _ in range(round(duration_s / step_s)):
            has_crashed |= np.take(IS_FAILURE, loop.step())
            samples.append(_sample_signals(core.features.table))
    history = {name: np.array([sample[name] for sample in samples]) for name in samples[0]}
    return history, has_crashed


def _sample_signals(table):
    return {
        "distance": np.hypot(table[Feature.radial_m], table[Feature.altitude_error_m]),
        "change": abs(table[Feature.aileron_change : Feature.rudder_change + 1]).mean(0),
        "speed": np.linalg.norm(table[State.velocity_north : State.velocity_down + 1], axis=0),
        "tilt": abs(table[Feature.tilt_deg]),
        "height": abs(table[State.height]),
        "roll_rate": abs(table[Feature.roll_rate_dps]),
    }


def detect_hover(history):
    """Return where `history` meets the hover criterion, in shape (step_count, aircraft_count)."""
    is_steady = (history["tilt"] < MAX_HOVER_TILT_DEG) & (history["speed"] < MAX_HOVER_SPEED_MPS)
    return is_steady & (history["height"] > MIN_HOVER_HEIGHT_M)


def compute_hover_metrics(history, has_crashed):
    """Return the metrics of a hover. Percentiles and control changes cover the second half."""
    start_index = len(history["distance"]) // 2
    distances_m = np.where(has_crashed, CRASH_DISTANCE_M, history["distance"][start_index:])
    survivor_changes = history["change"][start_index:][:, ~has_crashed]
    decile_size = len(has_crashed) // 10
    worst_indices = np.argsort(np.quantile(distances_m, 0.95, axis=0))[-decile_size:]
    max_distances_m = history["distance"].max(0)
    return {
        "survival": 1 - has_crashed.mean(),
        "distance_p95_m": np.quantile(distances_m, 0.95),
        "worst_tenth_m": np.quantile(distances_m[:, worst_indices], 0.95),
        "stick_change": survivor_changes.mean(),
        "worst_tenth_stick": np.sort(survivor_changes.mean(0))[-decile_size:].mean(),
        "farthest_m": max_distances_m.max(),
        "over_half_a_metre": (max_distances_m > 0.5).mean(),
    }


def compute_recovery_metrics(history, has_crashed):
    """Return the metrics of a recovery, which succeeds if the flight ends in a sustained hover."""
    window_length = round(MIN_HOVER_DURATION_S / STEP_S)
    windows = np.lib.stride_tricks.sliding_window_view(detect_hover(history), window_length, 0)
    is_sustained = windows.all(-1)
    has_recovered = is_sustained[-1] & ~has_crashed
    return {
        "caught": has_recovered.mean(),
        "median_s": np.median(np.where(has_recovered, is_sustained.argmax(0) * STEP_S, np.inf)),
        "height_lost_m": (history["height"][0] - history["height"].min(0)).mean(),
    }


def evaluate_policy(policy, condition_name, aircraft_count):
    """Return the metrics of `policy` in one of `TEST_CONDITIONS`."""
    history, has_crashed = fly_policy(policy, *TEST_CONDITIONS[condition_name], aircraft_count)
    if condition_name in RECOVERY_CONDITION_NAMES:
        metrics = compute_recovery_metrics(history, has_crashed)
    else:
        metrics = compute_hover_metrics(history, has_crashed)
    return {name: float(value) for name, value in metrics.items()}
