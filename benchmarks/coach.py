"""The coach, measured with simulated students. No person has tried it.

python -m benchmarks.coach rescue|trigger [--aerobat3d FILE] [--seed N] [--minutes 10]
python -m benchmarks.coach window|timing

The trigger's margins were tuned on hangar seeds below 100; the default seed samples other
airframes and other students. Nothing was tuned on aerobat3d.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from hoverpilot.flight.log import find_flight_log
from hoverpilot.flight.rotations import compute_hover_attitude
from hoverpilot.flight.state import START_HEIGHT_M, STEP_S, State, create_empty_state
from hoverpilot.support.run_directory import RUNS_DIRECTORY
from tests.helpers.coached_flights import CoachedFlights, create_hangar_students
from tests.helpers.linear_aircraft_model import LinearModel, identify_model
from tests.helpers.simulated_students import STUDENT_PROFILES, SimulatedStudents
from tests.helpers.virtual_display import open_virtual_screen, run_xdotool

GATE = {"recall": 0.99, "false_alarms": 0.05, "lead_s": 0.3}
"""Fixed before any held-out flight: minimum recall, maximum false alarms, minimum median lead."""
HELD_OUT_SEED = 2**32 + 21
MIN_LEAD_S = 0.2
PRE_CRASH_STEPS = round(5.0 / STEP_S)
"""An alarm is a true positive from this many steps until `MIN_LEAD_S` before a crash."""
SAFE_INTERVAL_STEPS = round(10.0 / STEP_S)
"""The remaining flight is divided into intervals of this length, to count false alarms."""

JSBSIM_THROWS = (1.0, 0.25)
JSBSIM_DELAY_S = 0.02
JSBSIM_LAG_S = np.array([[0.04], [0.04], [0.15], [0.04]])
WINDOW_DURATION_S = 20


class StackedPlant:
    """Combines plants of one aircraft each into a batch."""

    is_continuous = False
    privileged_names = ()

    def __init__(self, plants):
        self._plants = plants
        self.state = np.hstack([plant.state for plant in plants])
        self.privileged_state = self.state[:0]

    def step(self, controls):
        for index, plant in enumerate(self._plants):
            plant.step(controls[:, index : index + 1])
            self.state[:, index] = plant.state[:, 0]

    def reset(self, mask):
        for index in np.flatnonzero(mask):
            self._plants[index].reset(mask[index : index + 1])
            self.state[:, index] = self._plants[index].state[:, 0]


def create_jsbsim_students(seed, path):
    """Return a plant of the JSBSim model `path`, and each profile's student at each throw."""
    from hoverpilot.sim.jsbsim import JsbsimPlant

    start = create_empty_state(1)
    start[State.height] = START_HEIGHT_M
    start[State.qw : State.qz + 1, 0] = compute_hover_attitude(0.0)
    profile_names = np.repeat(list(STUDENT_PROFILES), len(JSBSIM_THROWS))
    throws = np.tile(JSBSIM_THROWS, len(STUDENT_PROFILES)).tolist()
    plant = StackedPlant(
        [JsbsimPlant(path, start, throws=throw, delay_s=JSBSIM_DELAY_S) for throw in throws]
    )
    lag_free_plants = (JsbsimPlant(path, start, False, throw, 0.0, 0.0) for throw in throws)
    models = [identify_model(single, JSBSIM_DELAY_S, JSBSIM_LAG_S) for single in lag_free_plants]
    model = LinearModel(*np.concatenate(models, axis=-1))
    return plant, SimulatedStudents(profile_names, model, plant.state, seed)


def measure_rescues(create_students, duration_s):
    """Yield each profile's crashes, rescues and assessment, without and with assistance."""
    for assist in (0.0, None):
        plant, students = create_students()
        flights = CoachedFlights.from_students(plant, students, assist)
        recording = flights.simulate_session(duration_s)
        assessments = flights.assess_students(recording)
        patterns = np.array([assessment["habit"] or "none" for assessment in assessments])
        delays_s = np.array([assessment["delay_s"] for assessment in assessments], float)
        delay_errors_ms = 1000 * abs(delays_s - students.delay_s)
        for name in STUDENT_PROFILES:
            has_profile = students.profile_names == name
            coach_weight = recording.coach_weight[:, has_profile]
            rescue_mask = recording.rescue_mask[:, has_profile]
            flying_fractions = (coach_weight < 1).mean(axis=0)
            yield {
                "assist": "adaptive" if assist is None else assist,
                "pupil": name,
                "crashes": int(recording.crash_mask[:, has_profile].sum()),
                "rescues": int(rescue_mask.sum()),
                "never_rescued": int((~rescue_mask.any(axis=0)).sum()),
                "flown_median": np.median(flying_fractions),
                "flown_least": flying_fractions.min(),
                "flown_70_percent": int((flying_fractions >= 0.7).sum()),
                "unaided_median": np.median((coach_weight == 0).mean(axis=0)),
                "named": dict(Counter(patterns[has_profile].tolist())),
                "delay_within_50_ms": int((delay_errors_ms[has_profile] <= 50).sum()),
                "delay_worst_ms": delay_errors_ms[has_profile].max(),
            }


def record_alarms(plant, students, duration_s):
    """Fly with rescues disabled. Return the recording and the (step, aircraft) alarms."""
    flights = CoachedFlights.from_students(plant, students, 0.0, "belly-in")
    monitor = flights.shared_control.safety_monitor
    detect_hazards = monitor.detect_hazards
    alarms = []

    def record_and_suppress_alarm(*arguments):
        alarms.append(detect_hazards(*arguments))
        return np.zeros_like(alarms[-1])

    monitor.detect_hazards = record_and_suppress_alarm
    recording = flights.simulate_session(duration_s)
    return recording, np.array(alarms)


def summarize_alarms(name, durations_s, lead_times_s, false_alarms):
    row = {
        "pupil": name,
        "median_flight_s": np.median(durations_s),
        "crashes": len(lead_times_s),
        "clean_stretches": len(false_alarms),
    }
    if lead_times_s:
        row["recall"] = np.mean(np.array(lead_times_s) >= MIN_LEAD_S)
        row["lead_s"] = np.median(lead_times_s)
        row["least_lead_s"] = min(lead_times_s)
    if false_alarms:
        row["false_alarms"] = np.mean(false_alarms)
    return row


def measure_trigger(create_students, duration_s):
    """Yield the alarm's recall, lead time and false alarms, by profile and overall."""
    plant, students = create_students()
    recording, alarms = record_alarms(plant, students, duration_s)
    durations_s = defaultdict(list)
    lead_times_s = defaultdict(list)
    false_alarms = defaultdict(list)
    for index, profile_name in enumerate(students.profile_names):
        is_student_flying = recording.coach_weight[1:, index] < 1
        crash_ends = np.flatnonzero(recording.crash_mask[1:, index]) + 1
        for flight_index, steps in enumerate(np.split(np.arange(len(alarms)), crash_ends)):
            flight_alarms = alarms[steps, index][is_student_flying[steps]]
            safe_alarms = flight_alarms[:-PRE_CRASH_STEPS]
            final_alarms = flight_alarms[-PRE_CRASH_STEPS:]
            interval_alarms = [
                safe_alarms[end - SAFE_INTERVAL_STEPS : end].any()
                for end in range(SAFE_INTERVAL_STEPS, len(safe_alarms), SAFE_INTERVAL_STEPS)
            ]
            lead_steps = len(final_alarms) - 1 - final_alarms.argmax() if final_alarms.any() else 0
            for name in (profile_name, "all"):
                false_alarms[name] += interval_alarms
                if flight_index < len(crash_ends):
                    lead_times_s[name].append(STEP_S * lead_steps)
                if len(flight_alarms):
                    durations_s[name].append(STEP_S * len(flight_alarms))
    rows = {
        name: summarize_alarms(name, durations_s[name], lead_times_s[name], false_alarms[name])
        for name in (*STUDENT_PROFILES, "all")
    }
    yield from rows.values()
    is_met = {name: rows["all"][name] >= limit for name, limit in GATE.items()}
    is_met["false_alarms"] = rows["all"]["false_alarms"] <= GATE["false_alarms"]
    yield {"gate": GATE, "met": [name for name in GATE if is_met[name]]}


def run_coach_command(*arguments):
    """Return the duration of `coach`, and the part of it that follows the flight."""
    command = [sys.executable, "-m", "hoverpilot", "coach", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.time()
        subprocess.run(command, cwd=directory, capture_output=True, check=True)
        end_time = time.time()
        (run_directory,) = Path(directory, RUNS_DIRECTORY).glob("*/")
        flight_end_time = find_flight_log(run_directory).stat().st_mtime
    return {"took_s": end_time - start_time, "debrief_s": end_time - flight_end_time}


def measure_window():
    """Yield the frame rate and maximum link gap of `serve --window` while `coach` flies it."""
    command = [sys.executable, "-m", "hoverpilot", "serve", "--window", "--port", "0"]
    for size in ((800, 600), (2530, 1900)):
        with open_virtual_screen(), subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                port = int(server.stdout.readline().rpartition(b":")[2])
                run_xdotool("search", "--sync", "--class", ".", "windowsize", *size)
                run_coach_command("--port", port, "--duration-s", WINDOW_DURATION_S)
            finally:
                server.terminate()
            summary = json.loads(server.stdout.read())
        yield {
            "seconds": WINDOW_DURATION_S,
            "size": size,
            "frames_per_s": summary["frames_per_s"],
            "longest_gap_ms": summary["longest_gap_ms"],
        }


def measure_debrief_time():
    for duration_s in (1, 600, 6000):
        timings = run_coach_command("--sim", "builtin", "--duration-s", duration_s)
        yield {"flown_s": duration_s} | timings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=("rescue", "trigger", "window", "timing"))
    parser.add_argument("--aerobat3d", type=Path, help="its JSBSim file, instead of the hangar")
    parser.add_argument("--seed", type=int, default=HELD_OUT_SEED)
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    if arguments.aerobat3d:
        create_students = partial(create_jsbsim_students, arguments.seed, arguments.aerobat3d)
    else:
        create_students = partial(create_hangar_students, arguments.seed)
    benchmarks = {
        "rescue": partial(measure_rescues, create_students, 60 * arguments.minutes),
        "trigger": partial(measure_trigger, create_students, 60 * arguments.minutes),
        "window": measure_window,
        "timing": measure_debrief_time,
    }
    for row in benchmarks[arguments.benchmark]():
        rounded_row = {
            key: round(value, 3) if isinstance(value, float) else value
            for key, value in row.items()
        }
        print(json.dumps(rounded_row), flush=True)


if __name__ == "__main__":
    main()
