"""The hover trainer's restarts, on a simulated link."""

import numpy as np
import pytest

from hoverpilot.backends.hover_trainer import (
    MAX_ATTEMPT_COUNT,
    MAX_INTERRUPTION_COUNT,
    HoverTrainer,
)
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import STEP_S, Event, PlantWrapper, State
from hoverpilot.sim.conditions import scenario
from hoverpilot.sim.plant import SimPlant

RESET_MASK = np.ones(1, bool)


class SimulatedLink(PlantWrapper):
    """A built-in aircraft with a link's interface. Flight n ends at once with `events[n]`."""

    origin_preserved = False
    interruption_reason = "the link stalled"

    def __init__(self, events=()):
        super().__init__(SimPlant(1, scenario("calm"), seed=0))
        self.time_s = 0.0
        self.control_signs = np.ones((4, 1), np.float32)
        self.sent_controls = []
        self._events = iter(events)
        self._event = None

    def reset(self, mask):
        self.plant.seed(0)  # Every flight has the same start.
        super().reset(mask)
        self.sent_controls = []
        self._event = next(self._events, None)

    def step(self, controls):
        self.sent_controls.append(controls.copy())
        super().step(self.control_signs * controls)
        self.time_s += STEP_S
        if self._event is not None:
            self.state[State.event] = self._event

    def request_reset(self):
        pass


def create_trainer(link):
    return HoverTrainer(link, CHANNELS, engaged=True, log_message=lambda message: None)


@pytest.mark.parametrize(
    ("interruption_count", "crash_count", "blames_link"),
    [
        (MAX_INTERRUPTION_COUNT, 0, True),
        (9, MAX_ATTEMPT_COUNT, True),
        (1, MAX_ATTEMPT_COUNT, False),
    ],
)
def test_final_error_names_the_most_frequent_cause(interruption_count, crash_count, blames_link):
    link = SimulatedLink([Event.interrupted] * interruption_count + [Event.crashed] * crash_count)
    with pytest.raises(
        HoverpilotError, match=f"{interruption_count + crash_count} attempts"
    ) as error:
        create_trainer(link).reset(RESET_MASK)
    message = str(error.value)
    assert ("the link stalled" in message and "computer is busy" in message) == blames_link
    assert ("3D airplane" in message) != blames_link


def test_new_flight_discards_a_learned_channel_sign():
    link = SimulatedLink()
    link.control_signs[CHANNELS.index("elevator")] = -1
    trainer = create_trainer(link)
    trainer.reset(RESET_MASK)
    trainer.close()
    link.control_signs[:] = 1
    trainer.reset(RESET_MASK)

    reference_link = SimulatedLink()
    create_trainer(reference_link).reset(RESET_MASK)
    np.testing.assert_array_equal(link.sent_controls, reference_link.sent_controls)
