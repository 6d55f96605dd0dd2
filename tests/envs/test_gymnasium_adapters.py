"""The Gymnasium environments, and the core that they wrap."""

import copy
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_sb3_env

import hoverpilot.envs  # noqa: F401
from hoverpilot.envs.core import BuiltinCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.sim.conditions import START_AT_REST, Conditions, scenario
from hoverpilot.task.modes import CONTROL_MODES
from hoverpilot.task.options import TaskOptions

BUILTIN = "HoverPilot/Hover-v0"
LIVE = "HoverPilot/RealFlightHover-v0"
TRACK = "HoverPilot/Track-v0"
NOISE = {"position_m": 0.02, "velocity_mps": 0.1, "attitude_deg": 1, "rate_dps": 3}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", CONTROL_MODES)
def test_every_mode_passes_both_checkers(mode):
    env = gymnasium.make(BUILTIN, control_mode=mode, scenario="gusty").unwrapped
    assert env.action_space.shape == (len(CONTROL_MODES[mode].axes),)
    check_env(env)
    check_sb3_env(env)


@pytest.mark.parametrize("mode", CONTROL_MODES)
def test_link_observations_match_the_builtin_simulator(mode, start_server):
    server = start_server(
        control_mode=mode, lockstep=True, origin_north_m=0, origin_east_m=0, ground_altitude_m=0
    )
    builtin_core = BuiltinCore(
        TaskOptions(control_mode=mode), (Conditions(start=START_AT_REST),), 1, seed=0
    )
    with gymnasium.make(LIVE, control_mode=mode, port=server.port) as env:
        builtin_core.reset()
        env.reset()
        for step in range(40):
            action = np.full(env.action_space.shape, 0.3 + 0.3 * np.sin(step / 5), np.float32)
            observation, reward, *_ = env.step(action)
            expected = builtin_core.step(action[None])
            assert observation == pytest.approx(expected.observation[0], abs=2e-4)
            assert reward == pytest.approx(expected.reward[0], abs=2e-4)
    assert not server.injected


def test_real_time_flight_continues_past_the_time_limit(start_server):
    server = start_server(lockstep=True, control_mode="rudder")
    with gymnasium.make(LIVE, control_mode="rudder", port=server.port, episode_s=0.6) as env:
        env.reset()
        for _ in range(30):
            last, _, terminated, truncated, info = env.step([0.2])
        assert (terminated, truncated, info["ending"]) == (False, True, "time_limit")
        assert "overruns" in info
        assert last[2] > 0.005
        assert np.array_equal(env.reset()[0], last)  # origin, integral and last action
        assert not env.step([0.2])[3]


def test_upset_curriculum_grows_on_survival_and_shrinks_on_failure(start_server):
    server = start_server(lockstep=True, control_mode="all")
    settings = {"control_mode": "all", "port": server.port, "scenario": "upset", "episode_s": 0.2}
    with gymnasium.make(LIVE, **settings) as env:
        roll_rates = []
        for _ in range(6):
            roll_rates.append(env.reset()[0][1])
            while not any(env.step([0.78, 0, 0.3, 0])[2:4]):
                pass
        assert (
            np.all(np.diff(roll_rates) < 0) and roll_rates[-1] < -0.7
        )  # toward -60 degrees a second
        env.unwrapped.core.reset()
        while not env.step([0.78, 0, -1, 0])[2]:  # throttle closed, until it fails
            pass
        assert env.reset()[0][1] > roll_rates[-1]


@pytest.mark.parametrize("autoreset", ["NextStep", "SameStep"])
def test_vector_autoreset_modes(autoreset):
    env = gymnasium.make_vec(BUILTIN, 3, episode_s=0.1, autoreset_mode=autoreset)
    env.reset(seed=0)
    steps = [env.step(np.ones((3, 1))) for _ in range(6)]
    assert [bool(step[3].all()) for step in steps] == [False] * 4 + [True, False]
    reset_step = steps[5] if autoreset == "NextStep" else steps[4]
    final = steps[4][0] if autoreset == "NextStep" else steps[4][4]["final_obs"]
    assert not reset_step[0][:, 1].any() and (final[:, 1] < 0).all()  # the pitch rate
    assert steps[5][1].any() == (autoreset == "SameStep")


def test_seed_is_repeatable_and_results_are_not_overwritten():
    env = gymnasium.make_vec(BUILTIN, 70, control_mode="all", scenario="gusty")

    def record_observations(seed):
        steps = [env.reset(seed=seed)[0]]
        copies = [steps[0].copy()]
        for _ in range(80):
            steps.append(env.step(np.full((70, 4), -0.5))[0])
            copies.append(steps[-1].copy())
        assert np.array_equal(steps, copies)
        return np.array(steps)

    assert np.array_equal(record_observations(1), record_observations(1))
    assert not np.array_equal(record_observations(1), record_observations(2))


def test_masked_reset_clears_only_the_selected_aircraft():
    def create_stepped_core(action):
        core = BuiltinCore(TaskOptions(control_mode="all"), scenario("varied"), 4, seed=0)
        core.reset()
        for _ in range(10):
            core.step(np.full((4, 4), action, np.float32))
        return core

    untouched = create_stepped_core(0.9)
    first = create_stepped_core(0.9)
    second = create_stepped_core(-0.4)
    mask = np.array([False, True, False, False])
    for core in (first, second):
        core.reset(mask)
    steps = [
        core.step(np.zeros((4, 4), np.float32)).observation for core in (untouched, first, second)
    ]
    assert np.array_equal(steps[1][mask], steps[2][mask])  # independent of the history
    assert np.array_equal(steps[1][~mask], steps[0][~mask])


def test_reward_function_adds_to_the_reward():
    plain = gymnasium.make(BUILTIN)
    extra = gymnasium.make(BUILTIN, reward_function=lambda features: features["height_m"])
    for env in (plain, extra):
        env.reset(seed=0)
    assert extra.step([0.1])[1] - plain.step([0.1])[1] == pytest.approx(2)


@pytest.mark.parametrize(("action", "cause"), [([np.nan], "NaN"), ([0, 0], "shape")])
def test_invalid_action_is_rejected(action, cause):
    env = gymnasium.make(BUILTIN).unwrapped
    env.reset()
    with pytest.raises(HoverpilotError, match=cause):
        env.step(action)


def test_environments_do_not_import_torch():
    code = f"import gymnasium, sys; gymnasium.make('hoverpilot.envs:{BUILTIN}'); "
    subprocess.run([sys.executable, "-c", code + "sys.exit('torch' in sys.modules)"], check=True)


def create_environment(count, name=BUILTIN, **settings):
    """Create a vector environment of `count` aircraft, or a single one if `count` is 0."""
    return (
        gymnasium.make_vec(name, count, **settings) if count else gymnasium.make(name, **settings)
    )


def step_repeatedly(env, step_count=30):
    """Apply a constant action, and return the observations."""
    action = np.full(env.action_space.shape, 0.3, np.float32)
    return np.array([env.step(action)[0] for _ in range(step_count)])


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copy_steps_identically_to_the_original(count, duplicate):
    settings = {"scenario": "gusty", "noise": NOISE, "episode_s": 0.5, "render_mode": "rgb_array"}
    env = create_environment(count, TRACK, info=["reward_terms", "privileged"], **settings)
    env.reset(seed=3)
    step_repeatedly(env, 5)
    env.render()

    def run_scenario(env):
        observations = step_repeatedly(env)
        reset_observation = env.reset()[0]
        env.unwrapped.set_command(up=1)
        return observations, reset_observation, env.step(np.zeros(env.action_space.shape))

    env_copy = duplicate(env)
    np.testing.assert_equal(run_scenario(env_copy), run_scenario(env))


def test_snapshot_resumes_exactly_and_rejects_another_task():
    task = TaskOptions(control_mode="all", command_scale=4, noise=NOISE)
    original, restored = (BuiltinCore(task, scenario("gusty"), 9, seed) for seed in (0, 1))
    original.reset()
    restored.restore_snapshot(original.get_snapshot())
    for _ in range(100):
        steps = [core.step(np.full((9, 4), 0.3, np.float32)) for core in (original, restored)]
    np.testing.assert_equal(*steps)
    with pytest.raises(ValueError, match="another task"):
        BuiltinCore(TaskOptions(), scenario("calm"), 9).restore_snapshot(original.get_snapshot())


@pytest.mark.parametrize("autoreset", ["NextStep", "Disabled"])
def test_reset_mask_resets_only_the_selected_aircraft(autoreset):
    env = create_environment(3, autoreset_mode=autoreset, max_episode_steps=6)
    env.reset(seed=0)
    before = step_repeatedly(env, 5)[-1]
    after, _ = env.reset(options={"reset_mask": np.array([False, True, False])})
    assert (after == before).all(1).tolist() == [True, False, True]
    *_, truncated, info = env.step(np.zeros((3, 1)))
    assert truncated.tolist() == info["_ending"].tolist() == [True, False, True]
    assert info["ending"].tolist() == ["time_limit", None, "time_limit"]


@pytest.mark.parametrize("count", [0, 3])
def test_every_seeding_method_is_repeatable(count):
    def record_start(seed=None, generator=None):
        env = create_environment(count, scenario="gusty")
        env.reset()
        if generator is not None:
            env.np_random = np.random.default_rng(generator)
        env.reset(seed=seed)
        return step_repeatedly(env, 3).tolist()

    assert record_start(generator=5) == record_start(5) != record_start(generator=6)
    if count:
        assert record_start([1, 2, 3]) == record_start([1, 2, 3]) != record_start([1, 2, 4])


@pytest.mark.parametrize(
    ("count", "settings", "reset", "cause"),
    [
        (0, {}, {"options": {"scenario": "upset"}}, "no option 'scenario'"),
        (2, {}, {"options": {"low": 1}}, "no option 'low'"),
        (2, {}, {"options": {"reset_mask": [0, 1]}}, "2 booleans"),
        (2, {}, {"seed": [1]}, "a list of 2"),
        (0, {"info": ["feature"]}, {}, "did you mean 'features'"),
        (0, {"start": {"tilt": 3}}, {}, "did you mean 'tilt_deg'"),
        (0, {"spreads": {"delay": [0, 1]}}, {}, "did you mean 'delay_s'"),
        (0, {"spreads": {"delay_s": [0, 1]}}, {}, "from 0 to 0.1"),
        (0, {"spreads": {"delay_s": {"times": 2}}}, {}, "factor = "),
    ],
)
def test_invalid_settings_are_rejected(count, settings, reset, cause):
    with pytest.raises(HoverpilotError, match=cause):
        create_environment(count, **settings).reset(**reset)


@pytest.mark.parametrize("autoreset", ["NextStep", "SameStep"])
def test_info_contains_the_requested_groups(autoreset):
    groups = ["features", "reward_terms", "privileged"]
    settings = {"info": groups, "endings": {"late": "time_s > 0.01"}, "autoreset_mode": autoreset}
    env = gymnasium.wrappers.vector.DictInfoToList(create_environment(2, **settings))
    env.reset(seed=0)
    observation, reward, terminated, _, infos = env.step(np.ones((2, 1)))
    last = infos[1].get("final_info", infos[1])
    assert terminated.all() and infos[1]["ending"] == last["ending"] == "late"
    assert sum(last["reward_terms"].values()) == pytest.approx(reward[1])
    assert last["privileged"]["elevator_power_dps2"] == 70
    column = env.unwrapped.observation_names.index("position_long_m")
    assert infos[1]["features"]["position_long_m"] / 4 == pytest.approx(observation[1, column])


def test_real_time_vector_environment_supports_info_and_set_command(start_server):
    server = start_server(lockstep=True)
    env = create_environment(1, LIVE, port=server.port, info="features")
    env.reset()
    env.set_command(forward=2)
    info = env.step([[0.0]])[4]
    env.close()
    assert info["overruns"].shape == info["_overruns"].shape == (1,)
    assert info["features"]["forward_m"] == pytest.approx([-2], abs=0.01)


def test_condition_keywords_override_the_scenario():
    spreads = {"delay_s": [0.05, 0.06], "elevator_power_dps2": {"factor": 2}}
    start = {"tilt_deg": 40, "outward": True, "height_m": 9}
    settings = {"wind_mps": 5, "start": start, "spreads": spreads, "control_mode": "all"}
    env = create_environment(200, info=["features", "privileged"], **settings)
    env.reset(seed=0)
    info = env.step(np.zeros((200, 4)))[4]
    privileged = info["privileged"]
    assert info["features"]["tilt_deg"] == pytest.approx(40, abs=0.1)
    assert info["features"]["height_m"] == pytest.approx(9, abs=0.1)
    assert (
        0.05 <= privileged["delay_s"].min() < 0.051 and 0.059 < privileged["delay_s"].max() <= 0.06
    )
    assert privileged["elevator_power_dps2"] == pytest.approx(140)
    assert 4.5 < np.abs([privileged["air_v"], privileged["air_w"]]).max() < 5.5


@pytest.mark.parametrize("name", ["hangar-runway", "hangar-catch"])
def test_takeoff_and_recovery_scenarios_have_no_boundary(name):
    env = create_environment(64, scenario=name, control_mode="all")
    env.reset(seed=0)
    assert not any(env.step(np.tile([0, 0, -1], (64, 2))[:, :4])[2].any() for _ in range(35))
    assert (env.core.features["distance_m"].max() > 6) == (name == "hangar-catch")


def test_sensor_noise_affects_only_the_observation():
    observe = {"lean_long_deg": True}
    clean, noisy = (
        create_environment(500, control_mode="all", noise=n, observe=observe) for n in ({}, NOISE)
    )
    for env in (clean, noisy):
        env.reset(seed=0)
    difference = (step_repeatedly(noisy, 4) - step_repeatedly(clean, 4))[-1]
    np.testing.assert_array_equal(clean.core.features.table, noisy.core.features.table)
    standard_deviations = dict(zip(noisy.observation_names, difference.std(0), strict=True))
    expected = {"position_lat_m": 0.02, "climb_mps": 0.1, "lean_long_deg": 1, "yaw_rate_dps": 0.1}
    assert {name: standard_deviations[name] for name in expected} == pytest.approx(
        expected, rel=0.12
    )


@pytest.mark.filterwarnings("error")
def test_tracking_environment_passes_the_checker_and_accepts_setpoints():
    env = gymnasium.make(TRACK, info=["features"]).unwrapped
    check_env(env)
    assert "command_roll_rate_dps" in env.observation_names
    env.set_command(np.arange(11) == 2)
    assert env.reset(seed=0)[1]["features"]["command_up_m"] == 1
    env.set_command(right=2)
    features = env.step(np.zeros(4))[4]["features"]
    assert (features["command_up_m"], features["command_right_m"]) == (0, 2)
    for bad in ({"command": 1}, {"command": [1, 2]}, {"up": np.nan}, {"up": [1, 2]}, {"upp": 1}):
        with pytest.raises(HoverpilotError, match="command"):
            env.set_command(**bad)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [({"max_episode_steps": 1000}, 300), ({"max_episode_steps": 9}, 9), ({"episode_s": 20}, 1000)],
)
def test_only_episode_s_lengthens_an_episode(settings, steps):
    env = gymnasium.make(BUILTIN, control_mode="aileron", **settings)
    env.reset(seed=0)
    assert [env.step([0.0])[3] for _ in range(steps)].index(True) == steps - 1


@pytest.mark.parametrize(
    ("extra_reward", "description"), [(None, "None"), (np.zeros((1, 2)), "shape .1, 2.")]
)
def test_invalid_reward_function_result_is_reported(extra_reward, description):
    env = gymnasium.make(BUILTIN, reward_function=lambda features: extra_reward)
    env.reset(seed=0)
    with pytest.raises(HoverpilotError, match=f"reward_function returned {description}; return a"):
        env.step([0.0])
