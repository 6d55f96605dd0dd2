from pathlib import Path

import numpy as np
import pytest

from hoverpilot.sim.airframe import Airframe
from hoverpilot.sim.conditions import scenario

DIAGNOSE_ELEVATOR = "diagnose-elevator --elevator-fixed-throttle 0.55 --pulse 0.1"


def build_scenario(**fields):
    return scenario("calm", Airframe(**fields))


def transform_controls(server, transform):
    """Apply `transform` to the controls that `server` receives, before they reach the servos."""
    simulation = server.session.simulation
    apply_controls = simulation.apply_client_controls
    simulation.apply_client_controls = lambda controls: apply_controls(
        transform(np.array(controls))
    )


def test_correct_elevator_passes_and_writes_a_plot(run_command, start_server, clock):
    code, text = run_command(DIAGNOSE_ELEVATOR, start_server())
    assert code == 0
    assert "ok: opposite pulses" in text
    assert Path(text.rpartition("Plot: ")[2].strip()).read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("disable_plots")
class TestChannelStatus:
    def test_builtin_trims_and_effectiveness_are_measured(self, run_command):
        code, result = run_command("diagnose --control-mode all --sim builtin --json")
        entries = result["channels"].values()
        assert code == 0
        assert [entry["trim"] for entry in entries] == pytest.approx(
            [0.78, 0.036, 0.65, 0], abs=0.005
        )
        assert [entry["authority"] for entry in entries] == pytest.approx(
            [154, 70, 11.3, 70], rel=0.1
        )

    @pytest.mark.parametrize("hold_s", [0.0, 3.0])
    def test_pulse_effects_exclude_drift_and_the_initial_hold(
        self, run_command, start_server, hold_s
    ):
        conditions = build_scenario(elevator_power_dps2=140, elevator_trim=0.15, delay_s=0.06)
        server = start_server(conditions, lockstep=True, hold_s=hold_s)
        server.press_space_bar()
        code, result = run_command(f"{DIAGNOSE_ELEVATOR} --json", server)
        entry = result["channels"]["elevator"]
        assert code == 0
        assert entry["positive_pulse"] == pytest.approx(14, rel=0.1)
        assert entry["negative_pulse"] == pytest.approx(-14, rel=0.1)
        assert entry["trim"] == pytest.approx(0.15, abs=0.005)
        assert entry["delay_s"] == pytest.approx(0.06, abs=0.015)

    def test_reversed_elevator_passes_only_with_the_suggested_flag(self, run_command, start_server):
        server = start_server(lockstep=True, reversed_channels=("elevator",))
        code, text = run_command(DIAGNOSE_ELEVATOR, server)
        assert code == 1
        assert "the elevator acts reversed; pass --reversed-channels elevator." in text
        assert run_command(f"{DIAGNOSE_ELEVATOR} --reversed-channels elevator", server)[0] == 0

    @pytest.mark.parametrize(
        ("transform", "expected_statuses"),
        [
            (lambda controls: controls * [1, 0, 1, 1], {"dead"}),
            (lambda controls: np.maximum(controls, [-1, 0.03, -1, -1]), {"lopsided"}),
            (abs, {"lopsided", "dead", "unclear", "reversed"}),
        ],
    )
    def test_dead_or_one_sided_elevator_fails(
        self, run_command, start_server, transform, expected_statuses
    ):
        server = start_server(lockstep=True)
        transform_controls(server, transform)
        code, result = run_command(f"{DIAGNOSE_ELEVATOR} --json", server)
        assert code == 1
        assert result["channels"]["elevator"]["verdict"] in expected_statuses

    def test_motionless_aircraft_is_reported_as_locked(self, run_command, start_server):
        server = start_server(
            build_scenario(hover_throttle=0.55), lockstep=True, control_mode="rudder"
        )
        code, text = run_command(DIAGNOSE_ELEVATOR, server)
        assert code == 1
        assert "the trainer is holding the elevator" in text

    def test_elevator_is_identified_on_an_inactive_channel(self, run_command, start_server):
        order = ["aileron", "rudder", "throttle", "elevator"]
        code, result = run_command(
            f"{DIAGNOSE_ELEVATOR} --json", start_server(lockstep=True, channel_order=order)
        )
        assert (code, result["channel_order"]) == (1, order)
        assert result["channels"]["elevator"]["stick"] == "rudder"

    def test_permuted_channel_map_is_identified_despite_crashes(self, run_command, start_server):
        channel_map = {
            "channel_order": ["throttle", "aileron", "elevator", "rudder"],
            "reversed_channels": ["throttle", "rudder"],
        }
        server = start_server(
            "varied", lockstep=True, control_mode="all", reset_works=False, **channel_map
        )
        code, result = run_command("diagnose --control-mode all --json", server)
        assert code == 1
        assert server.summary()["crashes"] > 0
        assert {name: result[name] for name in channel_map} == channel_map
        statuses = [entry["verdict"] for entry in result["channels"].values()]
        assert statuses == ["swapped", "swapped", "swapped", "reversed"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("diagnose-elevator --pulse 0.3", "--pulse cannot be '0.3'"),
        ("diagnose-elevator --pulse 0", "--pulse cannot be '0'"),
        ("diagnose-elevator --control-mode all", "--control-mode cannot be 'all'"),
        ("diagnose --sim builtin --scenario upset", "drop --scenario upset"),
    ],
)
def test_invalid_flags_print_a_one_line_error(run_command, closed_port, line, message):
    code, text = run_command(f"{line} --port {closed_port}")
    assert (code, text.count("\n")) == (1, 1)
    assert message in text


def test_connection_failure_writes_no_files(run_command, closed_port, tmp_path):
    code, text = run_command(f"{DIAGNOSE_ELEVATOR} --host 127.0.0.1 --port {closed_port}")
    assert code == 1
    assert "--sim builtin" in text
    assert not list(tmp_path.iterdir())


def test_throttle_trim_is_a_fraction_of_full_throttle(run_command, disable_plots):
    line = "diagnose --control-mode throttle --sim builtin"
    hover_throttle = run_command(f"{line} --json")[1]["channels"]["throttle"]["hover_throttle"]
    assert hover_throttle == pytest.approx(0.65, abs=0.005)
    assert f" {hover_throttle:.1%} " in run_command(line)[1]
