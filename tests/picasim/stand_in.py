"""PicaSim's socket protocol in front of the built-in simulator, on a simulated clock.

It has no thread: the fixture runs one frame whenever the client waits for telemetry.
"""

import socket
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from hoverpilot.flight.channels import IDLE_CONTROLS
from hoverpilot.flight.state import State
from hoverpilot.sim.airframe import Airframe
from hoverpilot.sim.conditions import StartConditions, scenario
from hoverpilot.sim.plant import SimPlant

CHANNEL_ROWS = {"0": 0, "1": 1, "2": 3, "3": 2}
THROTTLE_CHANNEL = "3"
LAUNCH_POSITION_M = np.array([-83.0, -244.0, 111.5])
AIRFRAME = Airframe(
    aileron_power_dps2=490,
    elevator_power_dps2=565,
    rudder_power_dps2=142,
    aileron_trim=0.15,
    elevator_trim=-0.12,
    hover_throttle=0.7,
)
"""The measured control effectiveness and trims of PicaSim's Extra3D."""
TO_Z_UP = np.array([1.0, -1.0, -1.0])


def format_telemetry(frame_time_s, state):
    """Return PicaSim's line for one column of a `FlightState`."""
    state = state.astype(float)
    body_axes = Rotation.from_quat(state[State.qw : State.qz + 1], scalar_first=True).as_matrix()
    velocity = state[State.velocity_north : State.velocity_down + 1] * TO_Z_UP
    fields = {
        "time": [frame_time_s],
        "pos": LAUNCH_POSITION_M + state[State.north : State.down + 1] * TO_Z_UP,
        "faceDir": body_axes[:, 0] * TO_Z_UP,
        "upDir": -body_axes[:, 2] * TO_Z_UP,
        "alt": [state[State.height]],
        "vel": velocity,
        "wind": -velocity,
    }
    words = ["Agent 0 Telemetry"]
    for name, values in fields.items():
        words += [name, *(f"{value:f}" for value in values)]
    return " ".join(words).encode() + b"\n"


class PicaSimStandIn:
    """Starts paused, with the airplane on its wheels. Tests change the public attributes."""

    def __init__(self):
        self.clock_s = 0.0
        self.frame_s = 1 / 60
        self.step_s = 1 / 180
        self.is_paused = True
        self.is_menu_open = False
        self.is_controlled = False
        self.corrupt_line = lambda line: line
        self.split_lines = False
        self.reset_count = 0
        self.controls = np.array(IDLE_CONTROLS, np.float32)[:, None]
        self._game_time_s = self._leftover_s = 0.0
        self._received = self._unsent = b""
        self._connection = None
        self._sends_telemetry = self._has_taken_control = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self.port = self._listener.getsockname()[1]
        self.load_airplane(seed=0)

    def perf_counter(self):
        return self.clock_s

    def sleep(self, duration_s):
        self.clock_s += duration_s

    @property
    def state(self):
        return self.plant.state[:, 0]

    def load_airplane(self, seed):
        """Put a new airplane on the runway. As in the game, the transmitter then flies it."""
        conditions = []
        for part in scenario("calm", AIRFRAME):
            conditions.append(replace(part, start=StartConditions(attitude="parked")))
        self.plant = SimPlant(1, tuple(conditions), seed=seed)
        self._launch_table = self.plant.table.copy()
        self.is_controlled = False

    def run_frame(self):
        self.clock_s += self.frame_s
        if self.is_menu_open:
            return
        self.process_messages()
        if self.is_paused:
            return
        self._game_time_s += self.frame_s
        step_count, self._leftover_s = divmod(self._leftover_s + self.frame_s, self.step_s)
        hands_off = np.array(IDLE_CONTROLS, np.float32)[:, None]
        lines = []
        for _ in range(int(step_count)):
            self.plant.step(self.controls if self.is_controlled else hands_off, self.step_s)
            lines.append(self.corrupt_line(format_telemetry(self._game_time_s, self.state)))
        if self._sends_telemetry:
            data = self._unsent + b"".join(lines)
            split_index = len(data) - 37 if self.split_lines else len(data)
            self._unsent = data[split_index:]
            with suppress(OSError):
                self._connection.sendall(data[:split_index])

    def process_messages(self):
        if self._connection is None:
            with suppress(OSError):
                self._connection, _ = self._listener.accept()
                self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._connection.setblocking(False)
        while self._connection is not None:
            try:
                data = self._connection.recv(65_536)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if not data:
                self.drop_connection()
            *lines, self._received = (self._received + data).split(b"\n")
            for line in lines:
                self._execute_commands(iter(line.decode().split()))

    def drop_connection(self):
        if self._connection is not None:
            self._connection.close()
        self._connection = None
        self._received = self._unsent = b""
        self.is_controlled = self._has_taken_control = self._sends_telemetry = False

    def close(self):
        self.drop_connection()
        self._listener.close()

    def _execute_commands(self, words):
        for command in words:
            if command == "agent":
                assert next(words) == "0"
            elif command == "takecontrol":
                self.is_controlled |= not self._has_taken_control
                self._has_taken_control = True
            elif command == "releasecontrol":
                self.is_controlled = self._has_taken_control = False
            elif command == "control":
                channel, value = next(words), float(next(words))
                value = 2 * value - 1 if channel == THROTTLE_CHANNEL else value
                self.controls[CHANNEL_ROWS[channel]] = value
            elif command == "requesttelemetry":
                self._sends_telemetry = float(next(words)) > 0
            elif command == "unpause":
                self.is_paused = False
            else:
                assert command == "reset"
                self.reset_count += 1
                self.plant.table[:] = self._launch_table
