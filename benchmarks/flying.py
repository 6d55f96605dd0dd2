"""The shipped pilot and the classical autopilot: on a JSBSim airplane, and in routines.

python -m benchmarks.flying --jsbsim AIRPLANE.xml [hover] [catch] [take-off] [routines]
python -m benchmarks.flying hangar
python -m benchmarks.flying cost       # time and memory of the command

A JSBSim airplane is flown as `fly` flies it, over `serve`, at full and at quarter throws, with
20 ms of delay. Each exchange simulates 20 ms; --uneven uses the frames of `serve`, and takes four
times as long. Both ends share a simulated clock, so every run gives the same figures.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil

from benchmarks import jsbsim_flights
from benchmarks.commands import measure_command
from hoverpilot.envs.core import BuiltinCore
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import GRAVITY_MPS2, STEP_S
from hoverpilot.pilot.task_overrides import override_task
from hoverpilot.pilot.universal import AutopilotPolicy, shipped
from hoverpilot.serve.options import ServeOptions
from hoverpilot.serve.server import Server
from hoverpilot.sim.airframe_sampler import WIND_AUTHORITY_FRACTION, compute_max_wind_mps
from hoverpilot.sim.conditions import scenario
from hoverpilot.sim.rows import Row
from hoverpilot.task.routines import (
    MAX_DURATION_RATIO,
    NAMED_ROUTINES,
    POSITION_TOLERANCE_M,
    ROLL_RATE_TOLERANCE_DPS,
    Follower,
    read_routine,
)
from hoverpilot.task.rows import Feature

HELD_OUT_SEED = 2**33 + 20
"""No training or tuning uses this seed."""
INITIAL_HOVER_S = 6
FEASIBILITY_INTERVAL_S = 0.1
STARTUP_REPEAT_COUNT = 5
THROW_FRACTIONS = (1.0, 0.25)
JSBSIM_PARTS = {
    "hover": jsbsim_flights.measure_hover,
    "catch": jsbsim_flights.measure_upset_recovery,
    "take-off": jsbsim_flights.measure_takeoff,
    "routines": jsbsim_flights.measure_routines,
}


def compute_feasibility_mask(airframes, routine):
    """Return which of `airframes`, a mapping of parameter arrays, can fly `routine`.

    Steady flight at each setpoint may use at most `WIND_AUTHORITY_FRACTION` of the control margin:
    that of the surfaces, for the airflow and the roll together, and that of the motor.
    """
    times_s = np.arange(0, routine.duration_s, FEASIBILITY_INTERVAL_S)
    setpoints = routine.compute_setpoints(times_s)[:, :, None]
    airspeed = np.hypot(setpoints[Setpoint.velocity_forward], setpoints[Setpoint.velocity_right])
    airflow_load = WIND_AUTHORITY_FRACTION * airspeed / compute_max_wind_mps(airframes)

    roll_rate_dps = np.degrees(setpoints[Setpoint.roll_rate])
    roll_acceleration_dps2 = np.gradient(roll_rate_dps, FEASIBILITY_INTERVAL_S, axis=0)
    roll_demand_dps2 = airframes["roll_damping_per_s"] * roll_rate_dps + roll_acceleration_dps2
    aileron = roll_demand_dps2 / airframes["aileron_power_dps2"]
    aileron_margin = 1 - airframes["saturation"] - np.sign(aileron) * airframes["aileron_trim"]
    aileron_load = abs(aileron) / aileron_margin

    max_speed_ratio = 1 / airframes["hover_throttle"]
    thrust_to_weight = max_speed_ratio * (1 + airframes["thrust_curve"] * (max_speed_ratio - 1))
    drag_mps2 = airframes["axial_drag_per_s"] * setpoints[Setpoint.climb]
    thrust_demand_mps2 = setpoints[Setpoint.acceleration_up] + drag_mps2
    motor_load = thrust_demand_mps2 / (GRAVITY_MPS2 * (thrust_to_weight - 1))
    return np.maximum(airflow_load + aileron_load, motor_load).max(0) <= WIND_AUTHORITY_FRACTION


def measure_hangar_routines(policy, aircraft_count=512):
    """Yield each routine's name and result. A slowed or incomplete routine is out of tolerance."""
    task = override_task(policy.task, episode_s=1000, command_scale=0)
    for name in NAMED_ROUTINES:
        routine = read_routine(name)
        core = BuiltinCore(task, scenario("hangar"), aircraft_count, HELD_OUT_SEED)
        table = core.features.table
        loop = policy.pilot(core)
        loop.reset()
        airframes = {row.name: core.plant.table[row] for row in Row}
        is_feasible = compute_feasibility_mask(airframes, routine)
        for _ in range(round(INITIAL_HOVER_S / STEP_S)):
            loop.step()
        follower = Follower(routine, core.command)
        errors = []
        for _ in range(round(MAX_DURATION_RATIO * routine.duration_s / STEP_S)):
            core.command[:] = follower.advance(table)
            loop.step()
            distance_m = jsbsim_flights.compute_distance_m(table)
            errors.append([distance_m, abs(table[Feature.roll_rate_dps])])
        nominal_step_count = round(routine.duration_s / STEP_S)
        distances_m, roll_rates_dps = np.percentile(errors[:nominal_step_count], 95, axis=0)
        is_within_tolerance = (
            follower.finished
            & ~follower.failed
            & (distances_m <= POSITION_TOLERANCE_M)
            & (roll_rates_dps <= ROLL_RATE_TOLERANCE_DPS)
        )
        text = (
            f"{is_feasible.mean():.0%} able, of which "
            f"{is_within_tolerance[is_feasible].mean():.1%} within; median "
            f"{np.median(distances_m[is_feasible]):.3f} m, "
            f"{np.median(roll_rates_dps[is_feasible]):.1f} deg/s; 90th percentile "
            f"{np.percentile(distances_m[is_feasible], 90):.3f} m; {follower.failed.sum()} lost"
        )
        yield name, text


def measure_startup():
    """Return the wall seconds, CPU seconds and MB of `fly` until `serve` has seen 3 controls."""
    with Server(ServeOptions(port=0, control_mode="all")) as server:
        command = [sys.executable, "-m", "hoverpilot", "fly", "--port", str(server.port)]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "RFLINK_HOST": "127.0.0.1"}
        distinct_controls = set()
        start_s = time.perf_counter()
        with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
            while len(distinct_controls) < 3 and process.poll() is None:
                distinct_controls.add(server.session.simulation.controls.tobytes())
                time.sleep(0.005)
            wall_s = time.perf_counter() - start_s
            cpu_times = process.cpu_times()
            time.sleep(1)
            memory_mb = process.memory_info().rss / 1e6
            process.terminate()
    return wall_s, cpu_times.user + cpu_times.system, memory_mb


def print_command_costs():
    """Print the time and memory of the startup, and of short and long built-in flights."""
    measure_startup()  # fills the caches
    medians = np.median([measure_startup() for _ in range(STARTUP_REPEAT_COUNT)], axis=0)
    print("first sticks after {:.2f} s ({:.2f} s of CPU), in {:.0f} MB".format(*medians))
    routine_text = NAMED_ROUTINES["rolling-circle"].read_text(encoding="utf-8")
    for repeat_count in (1, 10):
        routine_path = Path(f"{repeat_count}.toml")
        routine_path.write_text(f"repeat = {repeat_count}\n{routine_text}", encoding="utf-8")
        for flags in (f"--duration-s {60 * repeat_count}", f"--routine {routine_path}"):
            print(measure_command(f"fly --sim builtin {flags}", "."), flags, flush=True)


def measure_part(part, policy, arguments):
    """Yield the (aircraft label, row name, result text) of each row of `part`."""
    if part == "hangar":
        for row_name, text in measure_hangar_routines(policy):
            yield "hangar", row_name, text
        return
    for throw_fraction in THROW_FRACTIONS:
        airplane = jsbsim_flights.Airplane(arguments.jsbsim, throw_fraction, arguments.uneven)
        for row_name, text in JSBSIM_PARTS[part](policy, airplane, arguments.count):
            yield f"{throw_fraction:.0%}", row_name, text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"from cost, hangar, {', '.join(JSBSIM_PARTS)}")
    parser.add_argument("--jsbsim", type=lambda text: Path(text).resolve())
    parser.add_argument("--count", type=int, default=48, help="recoveries; other flights are fewer")
    parser.add_argument("--only", choices=["shipped", "classical"])
    parser.add_argument("--uneven", action="store_true")
    arguments = parser.parse_args()
    policies = {"shipped": shipped(), "classical": AutopilotPolicy(shipped().task)}
    policy_names = [arguments.only] if arguments.only else list(policies)
    parts = arguments.parts or (list(JSBSIM_PARTS) if arguments.jsbsim else ["hangar"])
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        if "cost" in parts:
            parts.remove("cost")
            print_command_costs()
        for part, policy_name in product(parts, policy_names):
            for label, row_name, text in measure_part(part, policies[policy_name], arguments):
                print(f"{row_name:<15}{label:<7}{policy_name:<10}{text}", flush=True)


if __name__ == "__main__":
    main()
