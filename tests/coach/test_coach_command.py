"""The `coach` command, against the bundled server and the built-in simulator."""

import json
from pathlib import Path

import numpy as np
import pytest

from hoverpilot.cli.main import main
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.log import read_flight_log
from tests.helpers.linear_aircraft_model import compute_errors, compute_heading


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_coach(capsys, *arguments, exit_code=0):
    """Return the debrief, if one was printed, and the standard error."""
    assert main(["coach", "--json", *map(str, arguments)]) == exit_code
    captured = capsys.readouterr()
    return json.loads(captured.out) if captured.out else None, captured.err


def attach_transmitter(server, compute_channels):
    """Before each response, set the transmitter's channels to `compute_channels(state)`."""
    session = server.session
    handle_request = session.handle_request

    def update_transmitter_and_respond(request):
        overrides = {"transmitter": tuple(compute_channels(session.simulation.plant.state))}
        session.simulation.options = session.simulation.options.model_copy(update=overrides)
        return handle_request(request)

    session.handle_request = update_transmitter_and_respond


def create_feedback_student(server):
    """Return a function from the state to channels on [0, 1], with noise but no delay."""
    initial_heading = compute_heading(server.state)
    rng = np.random.default_rng(0)
    gains = [4, 2, 0.1, 0.25]

    def compute_channels(state):
        errors = compute_errors(state, initial_heading)[..., 0]
        return 0.5 - 0.5 * np.clip(gains @ errors + rng.normal(0, 0.03, 4), -1, 1)

    return compute_channels


def test_transmitter_passes_through_channel_map_within_one_step(start_server, capsys):
    order = ("throttle", "aileron", "elevator", "rudder")
    server = start_server(
        lockstep=True, control_mode="all", channel_order=order, reversed_channels=("elevator",)
    )
    exchanges = []
    compute_feedback = create_feedback_student(server)

    def compute_channels(state):
        exchanges.append(
            (server.session.received_channels, (0.0, 0.0, 1 - compute_feedback(state)[1], 1.0))
        )
        return exchanges[-1][1]

    attach_transmitter(server, compute_channels)
    link_arguments = (
        "--channel-order",
        *order,
        "--reversed-channels",
        "elevator",
        "--port",
        server.port,
    )
    debrief, _ = run_coach(
        capsys, *link_arguments, "--you", "elevator", "--assist", 0, "--duration-s", 8
    )
    assert debrief["rescued"] == 0 and debrief["flown_s"] == pytest.approx(8, abs=0.03)
    # The channels at a request were computed from the response two requests earlier.
    for (_, transmitted), (channels, _) in zip(exchanges[-60:-12], exchanges[-58:-10], strict=True):
        assert channels[2] == pytest.approx(transmitted[2], abs=1e-4)
        assert channels[0] > 0.3
    log = read_flight_log(Path(debrief["folder"]))
    assert log.extra_columns["coach_share"][[1, -1]].tolist() == [1, 0]
    assert log.extra_columns["person_elevator"][-50:] == pytest.approx(log.controls[1, -50:])
    assert log.extra_columns["person_rudder"][-1] == 1
    assert log.extra_columns["person_throttle"][-1] == -1


def test_next_lesson_follows_passed_lesson(start_server, capsys):
    server = start_server(lockstep=True, control_mode="all")
    attach_transmitter(server, create_feedback_student(server))
    lesson = ("--port", server.port, "--lesson", "next")
    first, error_output = run_coach(capsys, *lesson, "--assist", 0, "--duration-s", 36)
    assert first["passed"] and first["you"] == ["elevator"] and "--lesson rudder" in error_output
    (Path("runs") / "0-damaged").mkdir()
    (Path("runs") / "0-damaged" / "debrief.json").write_text("{", "utf-8")
    second, _ = run_coach(capsys, *lesson, "--duration-s", 6)
    assert [session["lesson"] for session in second["progress"]] == ["elevator", "rudder"]
    page = Path(second["page"]).read_text("utf-8")
    assert "elevator, passed" in page and "data:image/png" in page and not second["passed"]


def test_idle_transmitter_is_reported_and_aircraft_is_rescued(start_server, capsys):
    server = start_server(lockstep=True, control_mode="all")
    debrief, error_output = run_coach(capsys, "--port", server.port, "--duration-s", 12)
    assert (
        "have not moved; check that it is plugged in" in error_output and debrief["habit"] is None
    )
    assert debrief["rescues"][0]["danger"] == "sinking" and server.summary()["crashes"] == 0
    assert debrief["progress"] == [] and not server.injected


def test_coach_uses_only_channels_active_in_trainer(start_server, capsys):
    port = start_server(lockstep=True, control_mode="elevator").port
    assert run_coach(capsys, "--port", port, "--duration-s", 15)[0]["you"] == ["elevator"]
    assert (
        "holds the rudder; tick"
        in run_coach(capsys, "--port", port, "--you", "rudder", exit_code=1)[1]
    )


@pytest.mark.parametrize("duration_s", [0.01, 0.5])
def test_very_short_session_has_debrief(capsys, duration_s):
    debrief, _ = run_coach(capsys, "--sim", "builtin", "--duration-s", duration_s)
    assert debrief["you"] == list(CHANNELS) and "--window" in debrief["trouble"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--assist 2", "--assist cannot be"),
        ("--you flaps", "--you cannot be"),
        ("--lesson belly-in --you aileron", "needs the aileron"),
        ("--window", "add --sim builtin"),
    ],
)
def test_invalid_flags_give_one_line_error(capsys, arguments, expected_message):
    _, error_output = run_coach(capsys, *arguments.split(), exit_code=1)
    assert expected_message in error_output and error_output.count("\n") == 1
