"""Training, resuming, inheriting and evaluating a task with ranges, a goal and a success."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import hoverpilot
from hoverpilot.learn.ppo import compute_advantages
from hoverpilot.learn.settings import read_config
from hoverpilot.learn.setup import plan_training
from hoverpilot.task.rows import SUCCESS_CODES, Termination
from tests.learn.helpers import save_initial_run

EXAMPLES = Path(__file__).parents[2] / "examples"
SHORT_RUN = {"aircraft": 8, "rollout_steps": 8, "evaluations": 1, "quiet": True}
TASK = {
    "control_mode": "throttle",
    "start": {"height_m": [3, 8]},
    "goal": {"up_m": [0, 2]},
    "endings": {"won": {"expression": "command_up_m > 1", "success": True}},
    "reward": {"bonus": {"weight": 5, "expression": "won"}},
    "measures": {"wins": {"expression": "won", "over": "final"}},
    "episode_s": 0.1,
}


def read_goals(result):
    """Return the setpoints in the environment snapshot of a run's latest checkpoint."""
    snapshot = torch.load(result.folder / "latest.pt")["run"]["fleet"]
    return snapshot["environment"]["core"]["arrays"]["command"]


def test_success_stops_the_bootstrap():
    terminations = np.array([[SUCCESS_CODES[0], Termination.time_limit]], np.int8)
    ones = np.ones((1, 2), np.float32)
    assert compute_advantages(ones, ones, 8 * ones, terminations, 0.5, 1).tolist() == [[0, 4]]


def test_run_resumes_exactly_and_is_inherited(tmp_path, short_evaluations):
    def train(name, **settings):
        return hoverpilot.train(tensorboard_log_dir=tmp_path / name, **settings)

    settings = TASK | SHORT_RUN | {"sim": "builtin"}
    whole = train("whole", timesteps=256, **settings)
    first_half = train("split", timesteps=128, **settings)
    resumed = train("split", timesteps=256, resume_from=first_half.folder, quiet=True)
    assert torch.equal(read_goals(resumed), read_goals(whole))
    assert 0 < whole.trained["success_rate"] < whole.trained["survival_rate"] == 1
    rows = map(json.loads, (whole.folder / "metrics.jsonl").read_bytes().splitlines())
    assert any(0 < row.get("episodes/success_rate", 0) < 1 for row in rows)

    child = plan_training({"sim": "builtin", "init_from": whole.checkpoint}).settings
    assert (child.task.goal, child.plant.start) == (TASK["goal"], TASK["start"])
    assert child.task.endings["won"].success


def test_evaluate_flies_every_policy_to_the_first_ones_goals(tmp_path):
    goal_path = save_initial_run(tmp_path / "goal.pt", **TASK)
    hover_path = save_initial_run(tmp_path / "hover.pt", control_mode="throttle")
    settings = {"aircraft": 16, "episode_s": 0.1, "scenario": "calm"}
    first, second = hoverpilot.evaluate(goal_path, hover_path, **settings)["results"]
    assert 0 < first["success_rate"] == second["success_rate"] < 1
    assert "success_rate" in second["differences_from_first"]

    for result in hoverpilot.evaluate(hover_path, goal_path, **settings)["results"]:
        assert "success_rate" not in result and "wins" not in result


def test_config_can_name_a_reward_term_goal(tmp_path):
    path = tmp_path / "task.toml"
    path.write_text('[reward]\ngoal = { weight = 1, expression = "1" }\n', encoding="utf-8")
    assert "goal" in plan_training(read_config(path)).settings.task.get_reward_terms()


def test_goal_example_trains_and_flies_from_a_state(tmp_path, short_evaluations, capsys):
    main = runpy.run_path(str(EXAMPLES / "reach_goal.py"))["main"]
    main(64, tensorboard_log_dir=tmp_path, **SHORT_RUN)
    assert re.search(r"Success rate: \d+%.*\nFrom .*: \w+", capsys.readouterr().out)


def test_level_flight_example_trains(tmp_path, short_evaluations):
    config = read_config(EXAMPLES / "pull_up.toml")
    result = hoverpilot.train(timesteps=64, tensorboard_log_dir=tmp_path, **config, **SHORT_RUN)
    env = hoverpilot.load_policy(result.checkpoint).make_env(info="features")
    env.reset(seed=0)
    features = env.step(np.zeros(4))[4]["features"]
    assert features["speed_mps"] == pytest.approx(10, abs=2.1) and features["tilt_deg"] > 20
    assert env.unwrapped.core.task.radius_m == 0
