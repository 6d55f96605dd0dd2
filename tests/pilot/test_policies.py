"""Functions, ONNX models and checkpoints as policies."""

import copy
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import hoverpilot
from hoverpilot.cli.main import main
from hoverpilot.envs.core import BuiltinCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.pilot.episodes import fly_episode
from hoverpilot.pilot.options import EpisodeOptions
from hoverpilot.pilot.policies import convert_to_policy
from hoverpilot.pilot.universal import shipped
from hoverpilot.sessions.playback import play_episodes
from hoverpilot.sim.conditions import scenario
from hoverpilot.task.rows import Feature
from tests.learn.test_export import create_perturbed_policy

GAINS = np.float32([[-1.0], [1.5], [0], [0], [0], [0]])


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_external_model(batch_dimension):
    """Write a model with one input and one output and no metadata, and return its path."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]>'
        f"pd (float[{batch_dimension}, 6] observation) => (float[{batch_dimension}, 1] a)"
        "<float[6, 1] gains = {-1.0, 1.5, 0, 0, 0, 0}> { a = MatMul(observation, gains) }"
    )
    onnx.save(model, "pd.onnx")
    return "pd.onnx"


@pytest.mark.parametrize("batch_dimension", ["1", "N"])
def test_function_and_external_model_give_equal_metrics(batch_dimension):
    function, model = (
        hoverpilot.fly_fleet(policy, scenario("calm"), 8, control_mode="elevator").measures()
        for policy in (
            lambda observation: observation @ GAINS,
            write_external_model(batch_dimension),
        )
    )
    assert function["survival_rate"] == 1 and function["radial_p95_m"] < 0.5
    assert model == pytest.approx(function, abs=1e-4)


def test_fly_accepts_an_external_model_only_in_its_control_mode(capsys):
    arguments = ["fly", "--sim", "builtin", "--checkpoint", write_external_model("N"), "--json"]
    assert main(arguments) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["flown_s"], summary["crashes"]) == (20, 0) and summary["distance_p95_m"] < 0.5
    assert main([*arguments, "--control-mode", "all"]) == 1
    assert "give the --control-mode" in capsys.readouterr().err


@pytest.mark.parametrize("preset", ["gru", "history", "shipped"])
def test_make_env_matches_the_control_loop(preset):
    policy = shipped() if preset == "shipped" else create_perturbed_policy(preset)
    loop = policy.pilot(BuiltinCore(policy.task, scenario("calm"), 1))
    env = policy.make_env()
    loop.core.seed(np.random.default_rng(5))
    expected = fly_episode(loop).table
    for _ in range(2):  # the second flight must not inherit the hidden state
        observation, _ = env.reset(seed=5)
        policy.reset()
        for _ in range(30):
            observation, *_ = env.step(policy.act(observation))
        actual = env.unwrapped.core.features.table[:, 0]
        rows = [Feature.forward_m, Feature.elevator]
        np.testing.assert_allclose(actual[rows], expected[rows, 29, 0], atol=1e-5)
    with pytest.raises(HoverpilotError, match="use the environment from its `make_env`"):
        policy.act(observation[1:])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("count", [None, 3])
def test_shipped_environment_supports_the_gymnasium_api(count, duplicate):
    policy = shipped()
    env = policy.make_env(count, scenario="hangar", episode_s=0.1, info=["features"])
    observation, _ = env.reset(seed=1)
    assert (
        len(env.unwrapped.observation_names) == observation.shape[-1]
        and observation in env.observation_space
    )
    actions = [env.action_space.sample() for _ in range(5)]
    env_copy = duplicate(env)
    original, copied = (
        [instance.step(action) for action in actions][-1] for instance in (env, env_copy)
    )
    np.testing.assert_array_equal(original[0], copied[0])
    assert np.all(original[4]["ending"] == "time_limit") and "tilt_deg" in original[4]["features"]
    for invalid_action in (actions[0][..., :3], actions[0] * np.nan):
        with pytest.raises(HoverpilotError, match="Give actions as"):
            env.step(invalid_action)
    with pytest.raises(HoverpilotError, match="did you mean 'realflight'"):
        policy.make_env(sim="real-flight")


def test_play_reports_control_oscillation_despite_a_small_error():
    steps = iter(range(10**6))
    messages = []
    policy = convert_to_policy(
        lambda observation: observation @ GAINS + 0.8 * np.sin(0.8 * next(steps))
    )
    log = play_episodes(
        policy, EpisodeOptions(sim="builtin", episodes=1), log_message=messages.append
    )
    assert "radial p95 0." in messages[1] and "but the sticks swing by +-0.8" in messages[1]
    assert "altitude" not in messages[1] and "roll" not in messages[1]
    record = json.loads(Path(log.parent, "play.json").read_text(encoding="utf-8"))
    assert record["diagnoses"] == [messages[1]]


def test_play_reports_recovery_time_and_excludes_it_from_metrics():
    options = EpisodeOptions(sim="builtin", scenario="upset", episodes=1, episode_s=12)
    messages = []
    log = play_episodes(shipped(), options, log_message=messages.append)
    assert re.search(r"steps, recovered in \d\.\d s, then radial p95 0\.[0-4]", messages[1])
    assert not json.loads(Path(log.parent, "play.json").read_bytes())["diagnoses"]


def test_episode_duration_is_physics_time_on_a_slow_link(start_server, clock):
    server = start_server(frame_rate_hz=20, unevenness=0)
    messages = []
    options = EpisodeOptions(host="127.0.0.1", port=server.port, episodes=2, episode_s=2)
    play_episodes(
        convert_to_policy(lambda observation: observation @ GAINS),
        options,
        log_message=messages.append,
    )
    assert [line.split(",")[0] for line in messages if "Episode" in line] == [
        f"Episode {number}: 40 steps" for number in (1, 2)
    ]


def test_onnx_runtime_is_imported_with_telemetry_disabled():
    """The audit hook exits at the import, so that a failing test sends no telemetry."""
    script = """
import os, sys
from hoverpilot.pilot.universal import shipped
def exit_at_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        sys.exit(f"disabled: {os.environ.get('ORT_DISABLE_TELEMETRY')}")
sys.addaudithook(exit_at_import)
shipped()
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert process.stderr.split() == [b"disabled:", b"1"]


def test_builtin_hover_failure_does_not_suggest_a_channel_swap(capsys):
    arguments = [
        "--checkpoint",
        write_external_model("N"),
        "--wind-mps",
        "30",
        "--duration-s",
        "30",
    ]
    assert main(["fly", "--sim", "builtin", *arguments]) == 0
    stdout = capsys.readouterr().out
    assert "cannot hold this airplane" in stdout and "--channel-order" not in stdout


def test_function_may_return_a_state_with_its_actions():
    def record_features(function):
        return hoverpilot.fly_fleet(function, scenario("calm"), 2, duration_s=1).table

    assert (
        record_features(lambda observation: (observation @ GAINS, None))
        == record_features(lambda observation: observation @ GAINS)
    ).all()
    with pytest.raises(HoverpilotError, match="a row of actions for each aircraft"):
        record_features(lambda observation: {"action": observation @ GAINS})
