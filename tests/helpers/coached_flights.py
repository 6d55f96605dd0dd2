"""Batches of simulated students who fly under `SharedControl`."""

from typing import NamedTuple

import numpy as np

from hoverpilot.coach.input_history import PilotInputHistory
from hoverpilot.coach.options import LESSONS
from hoverpilot.coach.pilot_model import AircraftEstimates, assess_pilot
from hoverpilot.coach.shared_control import SharedControl
from hoverpilot.envs.core import HoverCore
from hoverpilot.flight.state import STEP_S
from hoverpilot.pilot.universal import shipped
from hoverpilot.sim.conditions import scenario
from hoverpilot.sim.plant import SimPlant
from hoverpilot.task.options import TaskOptions
from tests.helpers.linear_aircraft_model import linearize_simulator
from tests.helpers.simulated_students import STUDENT_PROFILES, SimulatedStudents

UNLIMITED_EPISODE_S = 86_400


class SessionRecording(NamedTuple):
    """Arrays of shape (..., step, aircraft). Step 0 is the initial state."""

    state: np.ndarray
    student_controls: np.ndarray
    coach_weight: np.ndarray
    rescue_mask: np.ndarray
    crash_mask: np.ndarray


class RepeatedAirframePlant:
    """Repeats the first `airframe_count` aircraft of a `SimPlant`. A reset keeps the airframe."""

    is_continuous = False

    def __init__(self, simulator, airframe_count):
        self._simulator = simulator
        self.step = simulator.step
        self.close = simulator.close
        self.state = simulator.state
        self.privileged_state = simulator.privileged_state
        self.privileged_names = simulator.privileged_names
        airframe_indices = np.arange(simulator.table.shape[1]) % airframe_count
        self._initial_table = simulator.table[:, airframe_indices]
        simulator.table[:] = self._initial_table

    def reset(self, mask):
        self._simulator.table[:, mask] = self._initial_table[:, mask]


def create_hangar_students(seed, airframe_count=20, profile_names=tuple(STUDENT_PROFILES)):
    """Return a plant and its students, ordered by profile: each profile flies each airframe."""
    names = np.repeat(profile_names, airframe_count)
    simulator = SimPlant(len(names), scenario("hangar"), seed=seed)
    plant = RepeatedAirframePlant(simulator, airframe_count)
    return plant, SimulatedStudents(names, linearize_simulator(simulator.table), plant.state, seed)


class CoachedFlights:
    """The shipped pilot's `loop` over `core`, with its `shared_control`, after a reset."""

    def __init__(self, core, read_student_controls, lessons, assist):
        self.loop = shipped(core.task).pilot(core)
        self.shared_control = SharedControl(self.loop, read_student_controls, lessons, assist)
        self.loop.add_callbacks(self.shared_control)
        self.loop.reset()

    @classmethod
    def from_students(cls, plant, students, assist, reversed_lesson="torque-roll"):
        """The "reversed" students fly `reversed_lesson`, and the others all channels."""
        task = TaskOptions(control_mode="all", episode_s=UNLIMITED_EPISODE_S)
        lessons = [
            LESSONS[reversed_lesson if name == "reversed" else "all"]
            for name in students.profile_names
        ]
        return cls(HoverCore(plant, task), students.compute_controls, lessons, assist)

    def simulate_session(self, duration_s):
        """Return a `SessionRecording`. An aircraft that crashes is reset and continues."""
        samples = [self._record_sample(np.zeros(self.loop.core.aircraft_count, bool))]
        for _ in range(round(duration_s / STEP_S)):
            crash_mask = self.loop.step() > 0
            if crash_mask.any():
                self.loop.reset(crash_mask)
            samples.append(self._record_sample(crash_mask))
        return SessionRecording(*(np.stack(field, axis=-2) for field in zip(*samples, strict=True)))

    def _record_sample(self, crash_mask):
        return (
            self.loop.core.plant.state.copy(),
            self.shared_control.student_controls.copy(),
            self.shared_control.coach_weight,
            self.shared_control.rescue_mask,
            crash_mask,
        )

    def assess_students(self, recording):
        """Return the result of `assess_pilot` for each student in `recording`."""
        status = self.shared_control.autopilot.get_status()
        assessments = []
        for index, channel_mask in enumerate(self.shared_control.student_channel_mask.T):
            estimates = AircraftEstimates(
                status.effectiveness[:, index], status.lag_s[:, index], status.hover_trim[:, index]
            )
            history = PilotInputHistory.from_log(
                recording.state[..., index],
                recording.student_controls[..., index],
                recording.coach_weight[:, index],
                np.sign(estimates.effectiveness),
            )
            channels = np.flatnonzero(channel_mask).tolist()
            assessments.append(assess_pilot(history, channels, estimates, rescues=[]))
        return assessments
