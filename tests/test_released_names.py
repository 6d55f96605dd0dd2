"""Every Python name in a released manual or example still resolves.

The names are strings, so that an automated rename of the source cannot also rename them here.
"""

import inspect
from pkgutil import resolve_name

import gymnasium
import numpy as np
import pytest

MODULE_MEMBERS = {
    "hoverpilot": "train load_policy evaluate fly_fleet",
    "hoverpilot.envs": "",
    "hoverpilot.errors": "HoverpilotError",
    "hoverpilot.flight.state": "STEP_S Plant",
    "hoverpilot.lab.jobs": "Job run_jobs",
    "hoverpilot.learn.checkpoint": "load_checkpoint",
    "hoverpilot.learn.evaluation": "fly_fleet",
    "hoverpilot.learn.policies.mlp": "single_threaded_maths",
    "hoverpilot.learn.settings": "read_config",
    "hoverpilot.learn.trainer": "train",
    "hoverpilot.pilot.universal": "shipped",
    "hoverpilot.rflink.client": (
        "Client.exchange Client.inject Client.restore Client.reset_aircraft"
    ),
    "hoverpilot.rflink.plant": "LivePlant.reset LivePlant.step LivePlant.take_statistics",
    "hoverpilot.scene.render": "flight_frames",
    "hoverpilot.serve.options": "ServeOptions",
    "hoverpilot.serve.server": (
        "Server.link Server.change Server.summary Server.pause Server.outage Server.restart "
        "Server.drop_injection Server.press_space_bar Server.displace Server.state"
    ),
    "hoverpilot.sim.conditions": "scenario",
    "hoverpilot.task.routines": "read_routine Follower.advance Follower.finished Follower.scores",
    "hoverpilot.task.rows": "Feature",
    "hoverpilot.view.runs": "read_run",
}
PARAMETERS = {
    "hoverpilot:train": "reward_function quiet",
    "hoverpilot:fly_fleet": "policy scenario",
    "hoverpilot.scene.render:flight_frames": "states sticks steps",
    "hoverpilot.serve.server:Server": "plant lockstep",
    "hoverpilot.view.runs:read_run": "folder",
}
FEATURES = """
    lean_long_deg lean_lat_deg tilt_deg target_long_deg target_lat_deg tracking_long_deg
    tracking_lat_deg roll_error_deg roll_total_deg roll_rate_dps pitch_rate_dps yaw_rate_dps
    position_long_m position_lat_m forward_m right_m radial_m altitude_error_m distance_m height_m
    velocity_long_mps velocity_lat_mps velocity_forward_mps velocity_right_mps speed_mps climb_mps
    up_nose up_wing up_belly velocity_nose_mps velocity_wing_mps velocity_belly_mps
    command_forward_m command_right_m command_up_m command_velocity_long_mps
    command_velocity_lat_mps command_climb_mps command_acceleration_long_mps2
    command_acceleration_lat_mps2 command_acceleration_up_mps2 command_roll_deg
    command_roll_rate_dps integral_long_ms integral_lat_ms integral_altitude_ms integral_roll_degs
    aileron elevator throttle rudder aileron_change elevator_change throttle_change rudder_change
    aileron_recent elevator_recent throttle_recent rudder_recent time_s airborne failed
"""
SET_COMMAND_KEYWORDS = """
    forward right up velocity_forward velocity_right climb acceleration_forward acceleration_right
    acceleration_up roll roll_rate
"""
TASK_KEYWORDS = {
    "control_mode": "all",
    "elevator_fixed_throttle": 0.6,
    "episode_s": 1,
    "command_scale": 1,
    "arena_radius_m": 10,
    "judge_by": "radial_p95_m",
    "default_rewards": True,
    **{name: {} for name in ("reward", "scales", "observe", "stages", "endings", "measures")},
    "reward_function": lambda features: 0.0,
    "render_mode": "rgb_array",
    "info": ["features", "reward_terms", "privileged"],
}
SIMULATOR_KEYWORDS = {
    "scenario": "varied",
    "airframe": "foamy",
    "wind_mps": 1,
    "gust_mps": 1,
    **{name: {} for name in ("start", "spreads", "noise")},
}


def get_attribute(instance, dotted_name):
    for name in dotted_name.split("."):
        instance = getattr(instance, name)
    return instance


def assert_has_attributes(instance, dotted_names):
    for dotted_name in dotted_names.split():
        get_attribute(instance, dotted_name)


def call_method(instance, dotted_name, *arguments, **keywords):
    return get_attribute(instance, dotted_name)(*arguments, **keywords)


@pytest.mark.parametrize("module_name", MODULE_MEMBERS)
def test_module_has_its_documented_members(module_name):
    assert_has_attributes(resolve_name(module_name), MODULE_MEMBERS[module_name])


@pytest.mark.parametrize("callable_name", PARAMETERS)
def test_callable_has_its_documented_parameters(callable_name):
    parameters = inspect.signature(resolve_name(callable_name)).parameters
    assert set(PARAMETERS[callable_name].split()) <= parameters.keys()


def test_documented_features_are_enum_members():
    members = resolve_name("hoverpilot.task.rows:Feature").__members__
    assert set(FEATURES.split()) <= members.keys()


@pytest.mark.parametrize("name", ["Hover-v0", "Track-v0"])
def test_builtin_environment_has_its_documented_keywords_and_attributes(name):
    resolve_name("hoverpilot.envs")
    env = gymnasium.make_vec(
        f"HoverPilot/{name}",
        2,
        autoreset_mode="Disabled",
        max_episode_steps=1,
        **TASK_KEYWORDS | SIMULATOR_KEYWORDS,
    )
    env.reset(seed=[0, 1], options={"reset_mask": np.ones(2, bool)})
    assert_has_attributes(
        env.unwrapped,
        "observation_names action_names core.sampler.scale core.command core.features.table "
        "core.set_command core.step",
    )
    assert any(base.__name__ == "HoverCore" for base in type(env.unwrapped.core).__mro__)
    call_method(env.unwrapped, "set_command", **dict.fromkeys(SET_COMMAND_KEYWORDS.split(), 0.1))
    *_, info = env.step(env.action_space.sample())
    assert {"ending", "features", "reward_terms", "privileged"} <= info.keys()


def test_realflight_environment_has_its_documented_keywords():
    resolve_name("hoverpilot.envs")
    server_class = resolve_name("hoverpilot.serve.server:Server")
    options = resolve_name("hoverpilot.serve.options:ServeOptions")(port=0, control_mode="all")
    with server_class(options, **{"lockstep": True}) as server:
        link = call_method(server, "link")
        keywords = {
            "host": link.host,
            "port": link.port,
            "max_wait_s": 30,
            "channel_order": ("aileron", "elevator", "throttle", "rudder"),
            "reversed_channels": (),
            "extra_channels": (),
            "scenario": "calm",
            "anywhere": True,
        }
        with gymnasium.make("HoverPilot/RealFlightHover-v0", **TASK_KEYWORDS | keywords) as env:
            _, info = env.reset()
        call_method(server, "change", **{"cut_share": 0.3})
    assert "overruns" in info


def test_training_objects_have_their_documented_attributes(tmp_path, short_evaluations):
    settings = {"timesteps": 64, "aircraft": 4, "evaluations": 1}
    (outcome,) = resolve_name("hoverpilot.lab.jobs:run_jobs")(
        [resolve_name("hoverpilot.lab.jobs:Job")("job", settings, ("calm",))], tmp_path, 0
    )
    assert_has_attributes(outcome, "name failure evaluations")
    result = resolve_name("hoverpilot:train")(resume_from=tmp_path / "job", timesteps=128)
    assert_has_attributes(result, "folder checkpoint steps untrained trained")
    assert_has_attributes(
        resolve_name("hoverpilot.view.runs:read_run")(tmp_path / "job"), "settings metrics"
    )
    checkpoint = resolve_name("hoverpilot.learn.checkpoint:load_checkpoint")(tmp_path / "job")
    policy = call_method(checkpoint, "policy")
    assert_has_attributes(policy, "make_env act reset pilot memory_size options.observations")
    assert [*inspect.signature(policy.forward).parameters] == ["observation", "memory", "first"]
    env = call_method(policy, "make_env", **{"num_envs": 2, "sim": "builtin"})
    assert_has_attributes(call_method(policy, "pilot", env.unwrapped.core), "reset step")
    scenario = resolve_name("hoverpilot.sim.conditions:scenario")("calm")
    flights = resolve_name("hoverpilot:fly_fleet")(policy, scenario)
    assert_has_attributes(flights, "measures table crashed")
