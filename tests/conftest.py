import os
import socket
import socketserver
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.helpers.simulated_clock import install_simulated_clock

# Tests run in parallel processes, so a thread per core in each would oversubscribe the CPU.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime directly.

MAX_REQUEST_BYTES = 65_536
SHUTDOWN_POLL_INTERVAL_S = 0.01


@pytest.fixture
def start_server():
    """Return a function that starts a `Server`, which is stopped after the test.

    Its `scenario` is a name or a `Scenario`, and its other keywords are fields of `ServeOptions`.
    Connect to the server through its `port` or its `link()`.
    """
    from hoverpilot.serve.options import ServeOptions
    from hoverpilot.serve.server import Server

    with ExitStack() as servers:

        def start(scenario=None, lockstep=False, plant=None, **settings):
            if isinstance(scenario, str):
                settings["scenario"] = scenario
                scenario = None
            options = ServeOptions(**{"port": 0, "seed": 0, **settings})
            return servers.enter_context(Server(options, scenario, lockstep, plant))

        yield start


@pytest.fixture
def closed_port():
    """A loopback port that is bound but not listening, and so refuses connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


@pytest.fixture(scope="session")
def realflight_capture_directory():
    """The directory of captures and logs recorded from RealFlight. Skips the test if absent."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "realflight"
    if not directory.is_dir():
        pytest.skip("RealFlight's captures are not in ../shared/realflight")
    return directory


@pytest.fixture
def clock():
    """The clock of the link's client and server, which advances only in `clock.sleep`."""
    with install_simulated_clock() as simulated_clock:
        yield simulated_clock


@pytest.fixture
def start_scripted_server():
    """Return a function that starts a TCP server, which sends one of `responses` per connection.

    The responses are used in order, and the last one repeats. Each is bytes, or a function of the
    connection's socket. The server records the received bytes in `requests`.
    """
    with ExitStack() as servers:

        def start(*responses):
            class Handler(socketserver.BaseRequestHandler):
                def handle(self):
                    server.requests.append(self.request.recv(MAX_REQUEST_BYTES))
                    response = responses[min(len(server.requests), len(responses)) - 1]
                    with suppress(OSError):
                        if callable(response):
                            response(self.request)
                        else:
                            self.request.sendall(response)

            server = servers.enter_context(socketserver.TCPServer(("127.0.0.1", 0), Handler))
            server.requests = []
            server.port = server.server_address[1]
            threading.Thread(
                target=server.serve_forever, args=(SHUTDOWN_POLL_INTERVAL_S,), daemon=True
            ).start()
            servers.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def short_evaluations(monkeypatch):
    """Reduce training's evaluations to 16 aircraft for 1 s, without trajectory images."""
    from hoverpilot.pilot.evaluation import EVALUATION_SEED, fly_fleet

    monkeypatch.setattr(fly_fleet, "__defaults__", (16, EVALUATION_SEED, 1.0))
    monkeypatch.setattr("hoverpilot.learn.collectors.builtin.EVALUATION_DURATION_S", 0.2)
    monkeypatch.setattr(
        "hoverpilot.view.tensorboard.TensorBoardWriter.log_trajectories", lambda *arguments: None
    )
