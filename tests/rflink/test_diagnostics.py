import re
import subprocess
import sys

import pytest

from hoverpilot.cli.main import main
from hoverpilot.rflink import diagnostics
from hoverpilot.rflink.client import Client
from hoverpilot.serve import responses


@pytest.fixture
def run_command(clock, capsys):
    def run_command(command, port):
        exit_code = main([command, "--host", "127.0.0.1", "--port", str(port)])
        captured = capsys.readouterr()
        return exit_code, captured.out + captured.err

    return run_command


def get_failed_checks(output):
    return [line.split()[1] for line in output.splitlines() if line.startswith("FAIL")]


@pytest.mark.parametrize("mode", ["elevator", "all"])
def test_healthy_link_passes_and_control_is_released(start_server, run_command, mode):
    server = start_server(control_mode=mode)
    exit_code, output = run_command("doctor", server.port)
    assert (exit_code, output.count("\nok ")) == (0, 7)
    assert "Taking control" in output and not server.injected
    assert "`hoverpilot-ppo diagnose`" in output.splitlines()[-1]


def test_unmeasurable_check_is_skipped(start_server, run_command):
    exit_code, output = run_command("doctor", start_server(control_mode="aileron").port)
    assert exit_code == 0 and "skip  velocity" in output


@pytest.mark.parametrize("command", ["doctor", "restore"])
def test_closed_port_gives_hint_for_each_version(closed_port, run_command, command):
    exit_code, output = run_command(command, closed_port)
    assert (
        exit_code == 1 and "8 to 9.5" in output and "Evolution" in output and "Taking" not in output
    )
    assert "`hoverpilot-ppo fly --sim builtin`" in output


def test_other_service_fails_link_check(start_scripted_server, run_command):
    exit_code, output = run_command(
        "doctor", start_scripted_server(responses.encode_http_response(b"<html/>")).port
    )
    assert (exit_code, get_failed_checks(output)) == (1, ["link"]) and "another service" in output


def test_malformed_replies_fail_exchange_check(start_server, run_command):
    server = start_server(garbage_share=1)
    exit_code, output = run_command("doctor", server.port)
    assert (exit_code, get_failed_checks(output), server.injected) == (1, ["exchange"], False)


def test_pause_fails_time_check_and_names_settings(start_server, run_command):
    server = start_server()
    server.pause()
    exit_code, output = run_command("doctor", server.port)
    assert (exit_code, get_failed_checks(output)) == (
        1,
        ["time"],
    ) and "Pause Sim When in Menu" in output


def test_non_hovering_aircraft_fails_hover_check(start_server, run_command):
    server = start_server(control_mode="aileron", reset_works=False)
    server.displace(height_m=0.3, lean_deg=85)
    exit_code, output = run_command("doctor", server.port)
    assert (exit_code, get_failed_checks(output)) == (1, ["hover"]) and "Hover Trainer" in output


def test_aircraft_on_runway_passes_without_crash(start_server, run_command):
    server = start_server(field="open")
    exit_code, output = run_command("doctor", server.port)
    assert (exit_code, server.summary()["crashes"]) == (0, 0) and "on its wheels" in output


@pytest.mark.parametrize(
    ("server_options", "expected_failures", "frame_rate_hz"),
    [
        ({"frame_rate_hz": 30, "frame_locked": True}, [], 30),
        ({"frame_rate_hz": 10}, ["frames"], 10),
        ({"frame_rate_hz": 10, "frame_locked": True}, ["frames"], 10),
        ({"late_share": 1, "late_s": 0.06}, ["delay"], 0),
        ({"stall_s": 0.4, "stall_every_s": 1}, ["delay"], 200),
    ],
    ids=str,
)
def test_frame_rate_and_delay_are_measured_independently(
    start_server, run_command, server_options, expected_failures, frame_rate_hz
):
    output = run_command("doctor", start_server(**server_options).port)[1]
    assert get_failed_checks(output) == expected_failures and ("WiFi" in output) == (
        expected_failures == ["delay"]
    )
    match = re.search(r"frames +(\d+) frames", output)
    assert (int(match[1]) if match else 0) == pytest.approx(frame_rate_hz, rel=0.15)


@pytest.mark.parametrize("seed", [3, 8])
def test_high_control_power_airplane_passes(start_server, run_command, seed):
    server = start_server("hangar", control_mode="all", seed=seed, frame_rate_hz=30)
    assert run_command("doctor", server.port)[0] == 0


@pytest.mark.parametrize(
    ("check", "corrupt_reply"),
    [
        (
            "velocity",
            lambda reply: reply._replace(
                world_u_mps=reply.world_v_mps, world_v_mps=reply.world_u_mps
            ),
        ),
        ("rates", lambda reply: reply._replace(pitch_rate_dps=-reply.pitch_rate_dps)),
    ],
)
def test_inconsistent_coordinate_frames_fail_kinematics_check(
    start_server, run_command, monkeypatch, check, corrupt_reply
):
    convert_reply = diagnostics.convert_reply_to_pose
    monkeypatch.setattr(
        diagnostics, "convert_reply_to_pose", lambda reply: convert_reply(corrupt_reply(reply))
    )
    assert get_failed_checks(run_command("doctor", start_server(heading_deg=10).port)[1]) == [check]


def test_restore_removes_stale_controller(start_server, run_command):
    server = start_server()
    Client("127.0.0.1", server.port).inject()
    exit_code, output = run_command("restore", server.port)
    assert (exit_code, server.injected) == (0, False) and "again" in output
    exit_code, output = run_command("restore", server.port)
    assert exit_code == 0 and "already" in output


def test_commands_import_neither_torch_nor_numba(closed_port):
    script = (
        "import sys; from hoverpilot.cli.main import main\n"
        "for command in ('doctor', 'restore'):\n"
        f"    main([command, '--host', '127.0.0.1', '--port', '{closed_port}'])\n"
        "print(sorted({'torch', 'numba', 'lxml'} & set(sys.modules)))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="ascii")
    assert result.stdout.splitlines()[-1] == "['lxml']"


def test_diagnose_takes_off_from_runway(start_server, run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = start_server("hangar", lockstep=True, field="open")
    assert "`hoverpilot-ppo diagnose`" in run_command("doctor", server.port)[1].splitlines()[-1]
    exit_code, output = run_command("diagnose", server.port)
    assert exit_code == 0 and "ok: opposite pulses" in output
    assert (server.summary()["crashes"], server.injected) == (0, False)
