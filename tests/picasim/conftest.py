from contextlib import closing

import pytest

from hoverpilot.picasim.client import PicaSimClient
from tests.picasim.stand_in import PicaSimStandIn


@pytest.fixture
def game(monkeypatch):
    """A `PicaSimStandIn`, which runs a frame whenever a client would block."""
    receive = PicaSimClient.receive

    def run_frame_and_receive(client, timeout_s):
        if timeout_s > 0:
            stand_in.run_frame()
        is_silent = stand_in.is_paused or stand_in.is_menu_open
        return receive(client, 0.0 if is_silent else timeout_s)

    with closing(PicaSimStandIn()) as stand_in:
        monkeypatch.setattr(PicaSimClient, "receive", run_frame_and_receive)
        for module in ("plant", "pose_stream", "diagnostics"):
            monkeypatch.setattr(f"hoverpilot.picasim.{module}.time", stand_in)
        yield stand_in
