import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hoverpilot.flight.channels import ChannelOptions
from hoverpilot.flight.log import read_flight_log
from hoverpilot.sim.airframe import NAMED_AIRFRAMES, Airframe
from hoverpilot.sim.conditions import CONTROL_POWER_FIELDS, DAMPING_FIELDS, scenario
from hoverpilot.sim.twin import read_twin

SHORT_CALIBRATION = "calibrate --duration-s 20 --output plane.toml"
OUTPUT_PATH = Path("plane.toml")
TRIM_FIELDS = ("aileron_trim", "elevator_trim", "rudder_trim", "hover_throttle")
CHANNEL_MAP = ChannelOptions(
    channel_order=("throttle", "aileron", "elevator", "rudder"),
    reversed_channels=("aileron", "elevator", "rudder"),
)
TRUE_PARAMETERS = {
    **dict(zip(CONTROL_POWER_FIELDS + DAMPING_FIELDS, (320, 150, 150, 3.3, 1.5, 1.5), strict=True)),
    **dict(zip(TRIM_FIELDS, (0.73, -0.045, -0.048, 0.74), strict=True)),
    **{"motor_lag_s": 0.29, "delay_s": 0.036, "jitter_s": 0.005},
}


def serve_airframe(start_server, airframe, **settings):
    return start_server(scenario("calm", airframe), control_mode="all", **settings)


def test_parameters_are_recovered_from_uneven_frames_and_from_the_log(
    run_command, start_server, clock, disable_plots
):
    server_options = {
        "frame_rate_hz": 70,
        "reset_works": False,
        "hold_s": 0.5,
        **CHANNEL_MAP.get_explicit_values(),
    }
    server = serve_airframe(start_server, Airframe(**TRUE_PARAMETERS), **server_options)
    code, result = run_command(f"{SHORT_CALIBRATION} --control-mode all --json", server)
    twin = read_twin(OUTPUT_PATH)
    fitted = dict(twin.airframe)
    assert (code, dict(twin.channels)) == (0, dict(CHANNEL_MAP))
    for name in (*CONTROL_POWER_FIELDS, *DAMPING_FIELDS):
        assert fitted[name] == pytest.approx(
            TRUE_PARAMETERS[name], rel=0.05, abs=3 * twin.uncertainty[name]
        )
    for name in (*TRIM_FIELDS, "delay_s"):
        assert fitted[name] == pytest.approx(TRUE_PARAMETERS[name], abs=0.01)
    assert result["flown_s"] <= 20 and "expo" not in result["airframe"]
    assert max(error["share"] for error in result["prediction_error"].values()) < 0.1

    assert run_command(f"calibrate --from-log {result['folder']} --output refitted.toml")[0] == 0
    refitted = read_twin(Path("refitted.toml"))
    for name, value in refitted.airframe:  # the log has seven digits
        assert value == pytest.approx(fitted[name], rel=0.02, abs=twin.uncertainty.get(name, 0) / 2)
    assert refitted.channels == twin.channels


def test_expo_and_servo_rate_are_fitted_when_the_linear_fit_is_inaccurate(
    run_command, start_server
):
    server = serve_airframe(
        start_server, Airframe(**TRUE_PARAMETERS, expo=0.4, servo_rate_per_s=3), lockstep=True
    )
    code, result = run_command(f"{SHORT_CALIBRATION} --control-mode all --json", server)
    assert code == 0
    fitted = result["airframe"]
    assert (fitted["expo"], fitted["servo_rate_per_s"]) == pytest.approx((0.4, 3), rel=0.3)
    assert max(error["share"] for error in result["prediction_error"].values()) < 0.25
    assert (Path(result["folder"]) / "prediction.png").stat().st_size > 10_000


def test_side_forces_and_coupling_of_a_3d_airplane_are_fitted(
    run_command, start_server, disable_plots
):
    foamy = NAMED_AIRFRAMES["foamy"].model_copy(update={"delay_s": 0.02})
    server = serve_airframe(start_server, foamy, lockstep=True)
    assert run_command("diagnose --control-mode all", server)[0] == 0
    assert run_command(f"calibrate --output {OUTPUT_PATH} --control-mode all", server)[0] == 0
    assert server.summary()["crashes"] == 0
    fitted = dict(read_twin(OUTPUT_PATH).airframe)
    secondary_fields = (
        "elevator_push_mps2",
        "rudder_push_mps2",
        "rudder_roll_dps2",
        "side_drag_per_s",
    )
    for name in (
        *CONTROL_POWER_FIELDS,
        *secondary_fields,
        "weathervane_dps2_per_mps",
        "dihedral_dps2_per_mps",
    ):
        assert fitted[name] == pytest.approx(getattr(foamy, name), rel=0.25), name


def test_inactive_axes_retain_their_prior(run_command, disable_plots):
    assert run_command(f"{SHORT_CALIBRATION} --sim builtin --scenario varied --seed 3")[0] == 0
    twin = read_twin(OUTPUT_PATH)
    assert twin.uncertainty["elevator_power_dps2"] < 1 < 40 < twin.uncertainty["rudder_power_dps2"]
    assert twin.airframe.rudder_power_dps2 == 70 != twin.airframe.elevator_power_dps2


def test_twin_is_not_written_when_held_out_error_is_too_large(
    run_command, start_server, disable_plots
):
    server = start_server(lockstep=True)
    simulation = server.session.simulation
    apply_controls = simulation.apply_client_controls
    degradation_time_s = simulation.time_s + 15
    simulation.apply_client_controls = lambda controls: apply_controls(
        np.multiply(controls, 0.3 if simulation.time_s > degradation_time_s else 1)
    )
    OUTPUT_PATH.write_text("existing content", encoding="utf-8")
    code, text = run_command(f"{SHORT_CALIBRATION} --force", server)
    assert code == 1
    assert "The twin does not fit, so plane.toml was not written" in text
    assert OUTPUT_PATH.read_text(encoding="utf-8") == "existing content"


def test_locked_channel_ends_the_flight_early(run_command, start_server):
    server = start_server(lockstep=True, control_mode="elevator")
    code, text = run_command("calibrate --control-mode elevator-throttle", server)
    assert code == 1
    assert "the trainer is holding the throttle" in text
    assert read_flight_log(next(Path("runs").iterdir())).time_s[-1] < 20


def test_existing_output_is_rejected_before_flying(run_command, start_server):
    OUTPUT_PATH.touch()
    server = start_server(lockstep=True)
    code, text = run_command(SHORT_CALIBRATION, server)
    assert (code, server.summary()["exchanges"]) == (1, 0)
    assert "pass --force" in text


def test_log_stores_its_channel_map_and_needs_enough_segments(
    run_command, start_server, disable_plots
):
    server = start_server(lockstep=True, reversed_channels=("elevator",))
    _, result = run_command(f"{SHORT_CALIBRATION} --reversed-channels elevator --json", server)
    log = Path(result["folder"]) / "flight.csv"
    _, refitted = run_command(f"calibrate --from-log {log} --json")
    assert refitted["channels"]["reversed_channels"] == ["elevator"]
    assert (
        "flown in elevator mode"
        in run_command(f"calibrate --from-log {log} --control-mode all --force")[1]
    )
    lines = log.read_text(encoding="utf-8").splitlines(keepends=True)
    Path("short.csv").write_text("".join(lines[:300]), encoding="utf-8")
    assert "needs 8 s; fly for longer." in run_command("calibrate --from-log short.csv --force")[1]
    table = pd.read_csv(log)
    table.assign(dt_s=table.dt_s.mask(table.index % 90 == 0, 0)).to_csv("broken.csv", index=False)
    assert (
        "by crashes, resets or stalls" in run_command("calibrate --from-log broken.csv --force")[1]
    )
    table.assign(dt_s=table.dt_s.mask(table.index % 40 == 9, 0.2)).to_csv("slow.csv", index=False)
    assert "came too slowly" in run_command("calibrate --from-log slow.csv --force")[1]


def test_checkpoint_stores_the_twin_so_play_needs_no_flags(
    run_command, start_server, disable_plots
):
    from hoverpilot.learn.checkpoint import load_checkpoint

    server = start_server(lockstep=True, reversed_channels=("elevator",))
    assert run_command(SHORT_CALIBRATION, server)[0] == 0
    training = "--aircraft 16 --timesteps 512 --evaluations 1 --save-path plane.pt"
    assert run_command(f"train --sim builtin --airframe plane.toml {training}")[0] == 0
    assert load_checkpoint("plane.pt").spec.twin == read_twin(OUTPUT_PATH)
    code, text = run_command("play --checkpoint plane.pt --episodes 3", server)
    assert (code, text.count("300 steps, radial")) == (0, 3)


def test_training_is_scaled_to_a_twin_with_high_effectiveness():
    from hoverpilot.learn.setup import plan_training
    from hoverpilot.sim.plant import SimPlant
    from hoverpilot.sim.rows import Row

    overrides = {"sim": "builtin", "control_mode": "all", "policy_preset": "mlp"}
    default_setup = plan_training(overrides)
    setup = plan_training(overrides | {"airframe": "foamy"})
    assert setup.settings.ppo.initial_std < default_setup.settings.ppo.initial_std / 2
    assert setup.build_spec().get_observation_scales()["position_lat_m"] < 1
    bias = setup.build_initial_policy().actor.network.get_layers()[-1][1]
    assert bias.tanh().tolist() == pytest.approx([0.05, 0, 0.68, 0], abs=1e-6)
    windy_setup = plan_training(overrides | {"airframe": "foamy", "scenario": "wide"})
    winds = [
        SimPlant(256, plan.build_scenario(), seed=0).table[Row.wind_north]
        for plan in (windy_setup, default_setup)
    ]
    assert 0 < winds[0].max() < 0.7 * winds[1].max()
    assert (
        plan_training(overrides | {"airframe": "foamy", "timesteps": 9}).settings.ppo.timesteps == 9
    )


def test_calibration_does_not_import_torch():
    modules = "hoverpilot.calibration.airframe_calibration, hoverpilot.calibration.diagnosis"
    script = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0


def test_pulse_option_limits_the_excitation(run_command, disable_plots):
    def measure_max_control_change(flags):
        _, result = run_command(f"{SHORT_CALIBRATION} --sim builtin --force --json {flags}")
        return abs(np.diff(read_flight_log(Path(result["folder"])).controls[1, -500:])).max()

    assert measure_max_control_change("--pulse 0.1") < measure_max_control_change("") / 2


def test_unexcited_log_is_reported_as_such_instead_of_as_gusts(run_command, disable_plots):
    _, flight_summary = run_command("fly --sim builtin --duration-s 30 --json")
    code, text = run_command(f"calibrate --from-log {flight_summary['folder']}")
    assert code == 1 and "stick hardly moved" in text and "Gusts" not in text
