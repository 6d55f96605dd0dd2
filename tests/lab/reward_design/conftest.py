from contextlib import ExitStack

import pytest

from hoverpilot.lab.reward_design.options import API_KEY_VARIABLE
from tests.lab.reward_design.mock_server import run_mock_server


@pytest.fixture(scope="module")
def start_server():
    """Return a function that starts a mock chat server; see `run_mock_server` for the responses.

    `start_server(*responses)` sends each response in turn, and then repeats the last.
    `start_server(responder=...)` computes the response from the request.
    """
    with ExitStack() as servers:

        def start_mock_server(*responses, responder=None):
            def get_next_response(request):
                return responses[: len(request.server.requests)][-1]

            return servers.enter_context(run_mock_server(responder or get_next_response))

        yield start_mock_server


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """Run in an empty directory, without the developer's API key."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(API_KEY_VARIABLE, raising=False)
