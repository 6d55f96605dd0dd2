"""Train each example manoeuvre, and measure it against the first line of its config file.

python examples/manoeuvres/measure.py --output runs/manoeuvres

Each `measure_*` function takes a feature table of shape (features, steps, aircraft). It plots one
line per aircraft and then the target, and returns samples of each measured quantity by label.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hoverpilot.flight.state import STEP_S
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.evaluation import fly_fleet
from hoverpilot.learn.policies.mlp import single_threaded_maths
from hoverpilot.learn.settings import read_config
from hoverpilot.learn.trainer import train
from hoverpilot.sim.conditions import scenario
from hoverpilot.task.rows import Feature

SETTLING_STEP_COUNT = round(10 / STEP_S)
PLOTTED_AIRCRAFT_COUNT = 8

# The targets in the config files.
ROLL_RATE_DPS = -45
CIRCLE_RADIUS_M = 1.5
CLIMB_HEIGHT_M = 3
CLIMB_DURATION_S = 6


def measure_torque_roll(table, axes):
    roll_deg = np.unwrap(table[Feature.roll_error_deg], period=360, axis=0)
    time_s = table[Feature.time_s]
    axes.plot(time_s, roll_deg, linewidth=0.8)
    axes.plot(time_s[:, 0], ROLL_RATE_DPS * time_s[:, 0], "k--")
    axes.set(xlabel="time (s)", ylabel="roll (deg)")
    settled = table[:, SETTLING_STEP_COUNT:]
    return {
        "roll rate, deg/s": settled[Feature.roll_rate_dps],
        "distance, m": settled[Feature.radial_m],
    }


def measure_circle(table, axes):
    # As complex numbers, forward + i right, so that the angle increases clockwise from above.
    positions = table[Feature.forward_m] + 1j * table[Feature.right_m]
    target = CIRCLE_RADIUS_M * np.exp(1j * np.linspace(0, 2 * np.pi))
    axes.plot(positions.imag, positions.real, linewidth=0.8)
    axes.plot(target.imag, target.real, "k--")
    axes.set(xlabel="right (m)", ylabel="forward (m)", aspect="equal")
    settled = positions[SETTLING_STEP_COUNT:]
    clockwise_speed_mps = abs(settled[1:]) * np.angle(settled[1:] / settled[:-1]) / STEP_S
    return {"radius, m": abs(settled), "clockwise speed, m/s": clockwise_speed_mps}


def measure_climb_and_sink(table, axes):
    time_s = table[Feature.time_s]
    altitude_m = table[Feature.altitude_error_m]
    phase = np.pi * np.minimum(time_s, 2 * CLIMB_DURATION_S) / CLIMB_DURATION_S
    target_m = CLIMB_HEIGHT_M / 2 * (1 - np.cos(phase))
    axes.plot(time_s, altitude_m, linewidth=0.8)
    axes.plot(time_s[:, 0], target_m[:, 0], "k--")
    axes.set(xlabel="time (s)", ylabel="altitude (m)")
    return {"peak, m": altitude_m.max(axis=0), "altitude error, m": abs(altitude_m - target_m)}


MANOEUVRES = {
    "torque-roll": measure_torque_roll,
    "circle": measure_circle,
    "climb-and-sink": measure_climb_and_sink,
}


def train_and_measure(name, seed, run_directory, axes):
    """Train the manoeuvre `name`, print its measurements, and plot its flights on `axes`."""
    start_time = time.process_time()
    config = read_config(Path(__file__).with_name(f"{name}.toml"))
    result = train(quiet=True, seed=seed, tensorboard_log_dir=run_directory, **config)
    print(f"{name}: {result.steps:,} steps in {time.process_time() - start_time:.0f} CPU seconds")
    with single_threaded_maths():
        flights = fly_fleet(load_checkpoint(result.checkpoint).policy(), scenario("varied"))
    print(f"  survival: {1 - flights.crashed.mean():.1%}")
    samples_by_label = MANOEUVRES[name](flights.table[:, :, ~flights.crashed], axes)
    for label, samples in samples_by_label.items():
        p5, median, p95 = np.percentile(samples, [5, 50, 95])
        print(f"  {label}: {median:.2f} ({p5:.2f} to {p95:.2f})")
    for line in axes.lines[PLOTTED_AIRCRAFT_COUNT:-1]:  # The last line is the target.
        line.remove()
    axes.relim()
    axes.set_title(name)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=MANOEUVRES, default=list(MANOEUVRES))
    arguments = parser.parse_args()
    figure = Figure((11, 3.4), layout="constrained")
    for name, axes in zip(MANOEUVRES, figure.subplots(1, len(MANOEUVRES)), strict=True):
        if name in arguments.only:
            train_and_measure(name, arguments.seed, arguments.output / name, axes)
    figure.savefig(arguments.output / "manoeuvres.png", dpi=90)


if __name__ == "__main__":
    main()
