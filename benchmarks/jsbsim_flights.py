"""The parts of `benchmarks.flying` that fly a JSBSim airplane over `serve`.

Each `measure_*` function yields (row name, result text) pairs.
"""

from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import STEP_S
from hoverpilot.pilot.control_loop import Callback
from hoverpilot.pilot.options import SessionOptions
from hoverpilot.serve.options import ServeOptions
from hoverpilot.serve.server import Server
from hoverpilot.sessions.flight_sequencer import FlightSequencer
from hoverpilot.sessions.flight_session import open_flight_session
from hoverpilot.sessions.sequencer_phase import SequencerPhase
from hoverpilot.task.routines import NAMED_ROUTINES, read_routine
from hoverpilot.task.rows import Feature
from tests.helpers.simulated_clock import install_simulated_clock

WIND_MPS = 2.0
GUST_MPS = 1.0
GUST_TIME_CONSTANT_S = 2.0
METRES_PER_FOOT = 0.3048
CONTROL_DELAY_S = 0.02
UPSET_START = {"attitude": "any", "speed_mps": 20, "tipping_dps": 180, "height_m": 30}
CONTROL_CHANGE_ROWS = [Feature[f"{channel}_change"] for channel in CHANNELS]


class Airplane(NamedTuple):
    path: Path
    throw_fraction: float
    has_uneven_frames: bool


class FlightRecorder(Callback):
    """Records each step's features and phase. It ends the flight at a crash or at `stop_phase`."""

    def __init__(self, sequencer, stop_phase):
        self.sequencer = sequencer
        self.phases = []
        self._stop_phase = stop_phase
        self._columns = []

    @property
    def table(self):
        """The features, of shape (row_count, step_count)."""
        return np.transpose(self._columns)

    def after_step(self, loop, terminations):
        features = loop.core.features.table[:, 0].copy()
        self._columns.append(features)
        self.phases.append(self.sequencer.phase)
        if self.sequencer.phase is self._stop_phase or features[Feature.failed]:
            self.sequencer.session.is_finished = True
        return terminations


def add_wind(plant, seed, gust_mps):
    """Add wind from a random direction: `WIND_MPS`, or up to that with gusts, as built in."""
    rng = np.random.default_rng(seed)
    original_step = plant.step
    wind = WIND_MPS * (rng.random() if gust_mps else 1) * np.exp(2j * np.pi * rng.random())
    gust = gust_mps * complex(*rng.standard_normal(2))

    def step_with_wind(controls, dt=STEP_S):
        nonlocal gust
        decay = np.exp(-dt / GUST_TIME_CONSTANT_S)
        gust = decay * gust + gust_mps * np.sqrt(1 - decay**2) * complex(*rng.standard_normal(2))
        plant._model["atmosphere/wind-north-fps"] = (wind + gust).real / METRES_PER_FOOT
        plant._model["atmosphere/wind-east-fps"] = (wind + gust).imag / METRES_PER_FOOT
        original_step(controls, dt)

    plant.step = step_with_wind


def record_flight(
    policy,
    airplane,
    seed=0,
    duration_s=16,
    gust_mps=None,
    routine=None,
    stop_phase=None,
    **server_settings,
):
    """Fly as `fly` does, and return the `FlightRecorder`. A `gust_mps` of None means no wind."""
    server_options = ServeOptions(
        port=0,
        seed=seed,
        jsbsim=airplane.path,
        throws=airplane.throw_fraction,
        delay_s=CONTROL_DELAY_S,
        **server_settings,
    )
    lockstep = not airplane.has_uneven_frames
    with install_simulated_clock(), Server(server_options, lockstep=lockstep) as server:
        if gust_mps is not None:
            add_wind(server.session.simulation.plant, seed, gust_mps)
        options = SessionOptions(host="127.0.0.1", port=server.port, duration_s=duration_s)
        with open_flight_session(policy, options, "benchmark", {}, lambda message: None) as session:
            sequencer = FlightSequencer(session, routine)
            recorder = FlightRecorder(sequencer, stop_phase)
            session.run([recorder, sequencer], sequencer.get_panel_rows)
    return recorder


def compute_distance_m(table):
    """Return the distance from the setpoint for each column of a feature table."""
    return np.hypot(table[Feature.radial_m], table[Feature.altitude_error_m])


def measure_hover(policy, airplane, flight_count):
    """The percentile and the control change cover the second half of the surviving flights."""
    reversals = [names for size in (1, 2, 3, 4) for names in combinations(CHANNELS, size)]
    settings_by_row = {
        "still air": [{}],
        "steady wind": [{"seed": seed, "gust_mps": 0} for seed in range(flight_count // 6)],
        "gusts": [{"seed": seed, "gust_mps": GUST_MPS} for seed in range(flight_count // 4)],
        "reversed": [{"reversed_channels": names} for names in reversals[:flight_count]],
    }
    for row_name, flight_settings in settings_by_row.items():
        flights = [record_flight(policy, airplane, **settings) for settings in flight_settings]
        tables = [flight.table for flight in flights if not flight.sequencer.session.crash_count]
        text = f"{len(tables)} of {len(flights)} survive"
        if tables:
            settled = np.hstack([table[:, table.shape[1] // 2 :] for table in tables])
            text += (
                f", p95 {np.percentile(compute_distance_m(settled), 95):.3f} m, stick change "
                f"{abs(settled[CONTROL_CHANGE_ROWS]).mean():.4f}, "
                f"farthest {compute_distance_m(np.hstack(tables)).max():.2f} m"
            )
        yield row_name, text


def summarize_recoveries(policy, airplane, flight_count, **server_settings):
    """Describe the recoveries that a steady hover followed. Times are to the recovery's end."""
    settings = {"duration_s": 25, "stop_phase": SequencerPhase.HOVER, "field": "open"}
    flights = (
        record_flight(policy, airplane, seed, **settings | server_settings)
        for seed in range(flight_count)
    )
    successes = [flight for flight in flights if flight.sequencer.phase is SequencerPhase.HOVER]
    if not successes:
        return f"0 of {flight_count} hover"
    times_s = [
        flight.table[Feature.time_s, flight.phases.index(SequencerPhase.SETTLING)]
        for flight in successes
    ]
    height_histories_m = [flight.table[Feature.height_m] for flight in successes]
    height_losses_m = [heights_m[0] - heights_m.min() for heights_m in height_histories_m]
    final_heights_m = [heights_m[-1] for heights_m in height_histories_m]
    return (
        f"{len(successes)} of {flight_count} hover, after a median {np.median(times_s):.1f} s, "
        f"losing a mean {np.mean(height_losses_m):.2f} m, ending at a median "
        f"{np.median(final_heights_m):.1f} m and at most {max(final_heights_m):.1f}"
    )


def measure_upset_recovery(policy, airplane, flight_count):
    yield "catch", summarize_recoveries(policy, airplane, flight_count, start=UPSET_START)


def measure_takeoff(policy, airplane, flight_count):
    yield "take-off", summarize_recoveries(policy, airplane, flight_count // 4)


def measure_routines(policy, airplane, flight_count):
    """Each named routine is flown once, whatever `flight_count` is."""
    for name in NAMED_ROUTINES:
        flight = record_flight(policy, airplane, duration_s=90, routine=read_routine(name))
        if not flight.sequencer.get_summary()["routine"]["completed"]:
            yield name, "not completed"
            continue
        table = flight.table[:, [phase is SequencerPhase.ROUTINE for phase in flight.phases]]
        errors = [compute_distance_m(table), abs(table[Feature.roll_rate_dps])]
        distance_m, roll_rate_dps = np.percentile(errors, 95, axis=1)
        text = f"p95 {distance_m:.3f} m, {roll_rate_dps:.1f} deg/s"
        if any(score.slowed for score in flight.sequencer.follower.scores()):
            text += ", slowed"
        yield name, text
