from contextlib import ExitStack

import pytest

from hoverpilot.rflink.plant import LivePlant
from hoverpilot.task.modes import CONTROL_MODES
from tests.rflink.helpers import RESET_MASK, compute_hover_controls


@pytest.fixture
def messages():
    return []


@pytest.fixture
def start_flight(clock, start_server, messages):
    """Return a function that starts a server and a plant that has been reset to a hover.

    `link` holds `LinkOptions` fields, and `settings` holds `ServeOptions` fields. The plant
    connects after the server has run for `connect_after_s` seconds.
    """
    with ExitStack() as plants:

        def start_server_and_plant(
            link=None,
            controller=compute_hover_controls,
            log_message=messages.append,
            connect_after_s=0,
            **settings,
        ):
            server = start_server(**{"heading_deg": 0, **settings})
            active_channels = CONTROL_MODES[settings.get("control_mode", "elevator")].channels
            plant = plants.enter_context(
                LivePlant(server.link(**link or {}), controller, log_message, active_channels)
            )
            for _ in range(round(10 * connect_after_s)):
                clock.sleep(0.1)
                server.summary()
            plant.reset(RESET_MASK)
            return server, plant

        yield start_server_and_plant
