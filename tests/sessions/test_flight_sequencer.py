"""The `fly` command, on the built-in simulator and over a link."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hoverpilot.cli.main import main
from hoverpilot.flight.log import read_flight_log
from hoverpilot.flight.state import State
from hoverpilot.sessions.flight_sequencer import FlightSequencer
from hoverpilot.sessions.sequencer_phase import SequencerPhase
from hoverpilot.sessions.status_panel import format_panel_rows
from hoverpilot.task.options import TaskOptions
from hoverpilot.view.flight_metrics import analyze_last_interval

SHORT_ROUTINE = "[[step]]\nduration_s = 4\nforward_m = 1\nup_m = 0.5\n[[step]]\nduration_s = 1\n"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("short.toml").write_text(SHORT_ROUTINE, encoding="utf-8")


@pytest.fixture
def run_fly(capsys):
    """Return the summary with its `stderr`, or the error message if `exit_code` is nonzero."""

    def run_command(*arguments, exit_code=0):
        assert main(["fly", "--json", *map(str, arguments)]) == exit_code
        stdout, stderr = capsys.readouterr()
        return stderr.splitlines()[-1] if exit_code else json.loads(stdout) | {"stderr": stderr}

    return run_command


@pytest.fixture
def start_link(start_server, clock):
    """Start a server, and return it with the flags that connect to it."""

    def start(*arguments, lockstep=True, **settings):
        server = start_server(*arguments, lockstep=lockstep, frame_rate_hz=60, **settings)
        return server, ["--host", "127.0.0.1", "--port", server.port]

    return start


@pytest.fixture
def schedule(monkeypatch):
    """`schedule(time_s, action)` calls `action(sequencer)` once, at that elapsed time."""
    pending = []
    original_before_step = FlightSequencer.before_step

    def run_due_action(sequencer, loop):
        if pending and sequencer.session.elapsed_s >= pending[0][0]:
            _, action = pending.pop(0)
            action(sequencer)
        original_before_step(sequencer, loop)

    monkeypatch.setattr(FlightSequencer, "before_step", run_due_action)
    return lambda time_s, action: pending.append((time_s, action))


def test_default_flight_takes_off_and_flies_a_rolling_circle(capsys):
    assert main(["fly", "--sim", "builtin"]) == 0
    stdout = capsys.readouterr().out
    assert "Taking off" in stdout and "Step 2: 10.0 of 10" in stdout and "with no crash" in stdout
    (run_directory,) = Path("runs").iterdir()
    log = read_flight_log(run_directory)
    assert log.state[State.height, 0] < 0.5 < 2 < log.state[State.height, -1]
    assert np.degrees(np.ptp(log.setpoint[-2])) > 1000


def test_unpaced_flight_with_a_scenario_hovers_for_the_default_duration(run_fly):
    summary = run_fly("--sim", "builtin", "--scenario", "varied")
    assert summary["flown_s"] == 20 and "routine" not in summary


def test_summary_has_estimates_and_run_directory_supports_report_and_replay(run_fly, capsys):
    summary = run_fly("--sim", "builtin", "--duration-s", 8)
    assert summary["flown_s"] == 8 and summary["distance_p95_m"] < 0.08
    estimates = summary["learned"]
    assert estimates["aileron"]["trim"] == pytest.approx(0.78, abs=0.02)
    assert estimates["throttle"]["hover_throttle"] == pytest.approx(0.65, abs=0.01)
    assert estimates["elevator"]["authority"] == pytest.approx(70, rel=0.3)
    assert main(["report", summary["folder"]]) == 0
    assert main(["replay", summary["folder"], "--duration-s", "0.2"]) == 0


@pytest.mark.parametrize("mode", ["elevator", "aileron-throttle", "all"])
def test_active_channels_are_detected(run_fly, start_link, mode):
    server, link_flags = start_link(control_mode=mode)
    summary = run_fly(*link_flags, "--duration-s", 10)
    assert "-".join(summary["live_channels"]) == mode.replace(
        "all", "aileron-elevator-throttle-rudder"
    )
    assert summary["crashes"] == 0 and summary["distance_p95_m"] < 0.1 and not server.injected


def test_aircraft_climbs_off_the_trainer_floor(run_fly, start_link, clock):
    server, link_flags = start_link(control_mode="throttle", lockstep=False)
    clock.sleep(3)
    assert server.state[State.height, 0] < 1.4
    log = read_flight_log(Path(run_fly(*link_flags, "--duration-s", 12)["folder"]))
    assert 1.9 < log.state[State.height, -1] < 2.7


def test_reset_restarts_takeoff_and_routine(run_fly, start_link, schedule):
    server, link_flags = start_link("hangar", field="open")
    schedule(7, lambda sequencer: server.press_space_bar())
    summary = run_fly(*link_flags, "--routine", "short.toml")
    assert summary["stderr"].count("Taking off") == 2 and summary["interruptions"] == 1
    assert summary["routine"]["completed"] and server.summary()["crashes"] == 0
    assert max(step["distance_m"] for step in summary["routine"]["steps"]) < 0.1


def test_flight_continues_after_a_crash_and_ctrl_c_saves_the_record(run_fly, start_link, schedule):
    server, link_flags = start_link(control_mode="all")

    def force_crash(sequencer):
        state = server.state
        state[State.velocity_down] = 15
        server.place(state)

    schedule(1, force_crash)
    schedule(9, lambda sequencer: signal.raise_signal(signal.SIGINT))
    summary = run_fly(*link_flags)
    assert summary["crashes"] == 1 and summary["distance_p95_m"] < 0.1 and not server.injected
    record = json.loads(Path(summary["folder"], "play.json").read_text(encoding="utf-8"))
    assert record["flown_s"] == summary["flown_s"] and "Crashed" in record["diagnoses"][0]


def test_reversed_channel_is_controlled_and_shown_on_the_panel(run_fly, start_link, schedule):
    _, link_flags = start_link(control_mode="all", reversed_channels=["rudder"])
    panel = []
    schedule(
        9,
        lambda sequencer: panel.extend(format_panel_rows(sequencer.get_panel_rows()).splitlines()),
    )
    assert run_fly(*link_flags, "--duration-s", 10)["crashes"] == 0
    assert [line.split()[0] for line in panel if "reversed" in line] == ["Rudder"]
    assert "from the spot, 2.0" in panel[1] and "throttle 65%" in panel[2] and "ms" in panel[3]


@pytest.mark.parametrize(
    "order", ["aileron rudder throttle elevator", "throttle aileron elevator rudder"]
)
def test_swapped_channels_are_reported_with_the_correct_order(run_fly, start_link, order):
    server, link_flags = start_link(control_mode="all", channel_order=order.split())
    assert f"pass --channel-order {order}." in run_fly(*link_flags, "--duration-s", 60, exit_code=1)
    assert not server.injected
    server.press_space_bar()
    assert (
        run_fly(*link_flags, "--duration-s", 4, "--channel-order", *order.split())["crashes"] == 0
    )


def test_infeasible_step_is_slowed_and_reported(run_fly):
    Path("r.toml").write_text("[[step]]\nduration_s = 4\nroll_deg = 180\n", encoding="utf-8")
    summary = run_fly("--sim", "builtin", "--routine", "r.toml")
    (step,) = summary["routine"]["steps"]
    assert step["completed"] and step["slowed"] and "asks too much" in summary["scores"][0]


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (SHORT_ROUTINE.replace("up_m", "upp_m"), [], "step 1: upp_m is not a setting"),
        (
            SHORT_ROUTINE.replace("_s", ""),
            [],
            "duration is not a setting; did you mean 'duration_s'",
        ),
        (SHORT_ROUTINE, ["--control-mode", "elevator"], "step 1 goes where only the throttle"),
    ],
)
def test_invalid_routine_is_rejected_before_injection(run_fly, start_link, text, flags, cause):
    server, link_flags = start_link()
    Path("r.toml").write_text(text, encoding="utf-8")
    assert cause in run_fly(*link_flags, "--routine", "r.toml", *flags, exit_code=1)
    assert server.summary()["injections"] == 0 and not Path("runs").exists()


def test_fly_does_not_import_torch():
    script = (
        "import sys; from hoverpilot.cli.main import main;"
        "sys.exit(main('fly --sim builtin --duration-s 1'.split()) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


def test_report_does_not_count_a_low_pass_as_a_crash(run_fly, schedule, capsys):
    def lower_the_airplane(sequencer):
        sequencer.core.plant.state[State.height] = 0.35

    schedule(0.5, lower_the_airplane)
    summary = run_fly("--sim", "builtin", "--duration-s", 1)
    assert summary["crashes"] == 0
    assert main(["report", summary["folder"], "--json"]) == 0
    assert "crashing" not in json.loads(capsys.readouterr().out)["findings"]


def test_airframe_is_unchanged_after_a_crash(run_fly, schedule):
    effectiveness_values = []

    def record_effectiveness(sequencer):
        plant = sequencer.core.plant
        effectiveness_values.append(
            plant.privileged_state[plant.privileged_names.index("elevator_power_dps2"), 0]
        )

    schedule(0, record_effectiveness)
    schedule(0, lambda sequencer: sequencer.core.plant.state[State.velocity_down].fill(30))
    schedule(0.9, record_effectiveness)
    assert run_fly("--sim", "builtin", "--scenario", "hangar", "--duration-s", 1)["crashes"] == 1
    assert effectiveness_values[0] == effectiveness_values[1]


def test_report_and_fly_measure_the_same_steps(run_fly):
    summary = run_fly("--sim", "builtin", "--routine", "pogo", "--duration-s", 5)
    analysis = analyze_last_interval(read_flight_log(Path(summary["folder"])), 5, TaskOptions())
    assert analysis.metrics["radial_p95_m"] == pytest.approx(summary["distance_p95_m"], abs=0.005)


@pytest.mark.parametrize("phase", [SequencerPhase.ROUTINE, SequencerPhase.SETTLING])
def test_routine_is_aborted_after_repeated_recoveries(run_fly, monkeypatch, phase):
    original_before_step = FlightSequencer.before_step

    def inject_upset(sequencer, loop):
        if sequencer.phase is phase and sequencer.session.elapsed_s > sequencer.phase_start_s + 1:
            sequencer.session.autopilot.request_upset_recovery(np.ones(1, bool))
            sequencer.core.plant.state[State.velocity_down] = -1.5
        original_before_step(sequencer, loop)

    monkeypatch.setattr(FlightSequencer, "before_step", inject_upset)
    summary = run_fly("--sim", "builtin", "--routine", "short.toml", "--duration-s", 100)
    assert summary["stderr"].count("Catching") == 6 and summary["flown_s"] < 100
    assert not summary["routine"]["completed"]


@pytest.mark.parametrize(("mode", "expected_count"), [("throttle", 1), ("elevator-throttle", 0)])
def test_floor_contact_in_a_routine_is_reported(run_fly, start_link, mode, expected_count):
    _, link_flags = start_link(control_mode=mode)
    stderr = run_fly(*link_flags, "--routine", "tail-touch", "--duration-s", 14)["stderr"]
    assert (
        "Flying tail-touch" in stderr and stderr.count("floor stops it 1.31 m up") == expected_count
    )


def test_trim_estimate_excludes_a_final_roll(run_fly):
    Path("r.toml").write_text("[[step]]\nduration_s = 6\nroll_rate_dps = -90\n", encoding="utf-8")
    estimates = run_fly("--sim", "builtin", "--routine", "r.toml")["learned"]
    assert estimates["aileron"]["trim"] == pytest.approx(0.78, abs=0.04)
