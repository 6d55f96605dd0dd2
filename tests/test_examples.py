import functools
import re
import runpy
import tomllib
from pathlib import Path

import gymnasium
import pytest
import torch

import hoverpilot.envs
from hoverpilot.cli.main import main
from hoverpilot.learn import trainer
from hoverpilot.learn.setup import plan_training
from hoverpilot.task.routines import parse_routine

ROOT = Path(__file__).parents[1]


def read_code_blocks(page, language):
    """Return the fenced blocks of `language` in the Markdown file `page`."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


RELEASED_EXAMPLES = read_code_blocks("tests/released_manual.md", "python")
GYMNASIUM, TRAINING, JOBS, ONNX, LINK, RENDERING = RELEASED_EXAMPLES


def test_custom_task_example_learns_its_task_in_under_40_lines(tmp_path):
    path = ROOT / "examples" / "own_task.py"
    assert len(path.read_text(encoding="utf-8").splitlines()) < 40
    train_task = runpy.run_path(str(path))["train_task"]
    result = train_task(quiet=True, evaluations=1, tensorboard_log_dir=tmp_path)
    assert result.trained["miss_m"] < 0.3 and result.untrained["miss_m"] > 0.4
    assert result.trained["survival_rate"] > 0.95 and result.trained["peak_altitude_m"] > 1.9
    names = hoverpilot.load_policy(result.checkpoint).make_env().unwrapped.observation_names
    assert "off_m" in names and "altitude_error_m" not in names


def test_documented_task_configures_both_training_and_an_environment():
    task = tomllib.loads(read_code_blocks("docs/tasks.md", "toml")[0])
    plan = plan_training(task | {"sim": "builtin", "policy_preset": "mlp"})
    env = gymnasium.make("HoverPilot/Hover-v0", **task).unwrapped
    assert env.observation_names == tuple(plan.settings.task.observations())
    assert {conditions.wind_mps for conditions in plan.build_scenario()} == {3}


@pytest.fixture
def run_script(tmp_path, monkeypatch, short_evaluations):
    """Return a function that runs a script, with short training, and returns its globals."""
    monkeypatch.chdir(tmp_path)
    short_training = functools.partial(trainer.train, timesteps=2000, evaluations=1, quiet=True)
    monkeypatch.setattr(trainer, "train", short_training)

    def execute(code):
        script_globals = {"__name__": "__main__"}
        exec(code, script_globals)
        return script_globals

    return execute


@pytest.mark.parametrize(
    "code", read_code_blocks("docs/python.md", "python"), ids=lambda code: code[:24]
)
def test_documented_python_runs(code, run_script):
    run_script(code)


def test_released_manual_environments_step_and_render(run_script):
    assert run_script(GYMNASIUM)["observations"].shape == (4096, 24)
    assert run_script(RENDERING)["frame"].shape == (480, 640, 3)


def test_released_manual_policy_trains_flies_and_is_exported(run_script, capsys):
    script_globals = run_script(TRAINING)
    policy = script_globals["policy"]
    result = script_globals["result"]
    assert "'radial_p95_m': " in capsys.readouterr().out and result.steps >= 2000
    scales = policy.options.observations()
    env = gymnasium.make("HoverPilot/Hover-v0", control_mode="rudder", scales=scales)
    observation = torch.from_numpy(env.reset(seed=0)[0][None])
    action, _ = policy(observation, torch.zeros(1, policy.memory_size), torch.tensor([True]))
    assert env.action_space.contains(action[0].detach().numpy())
    assert main(["export", "--checkpoint", str(result.checkpoint), "--output", "a.onnx"]) == 0
    assert run_script(ONNX)["action"].shape == (1, 1)


def test_released_manual_jobs_run(run_script, capsys):
    run_script(JOBS.replace("100_000", '2000, "evaluations": 1'))
    assert re.fullmatch(r"(gamma-0\.99? \d\.\d+\n){2}", capsys.readouterr().out)


def test_released_manual_link_flies(run_script, clock):
    assert run_script(LINK)["server"].summary()["injections"] == 1


def test_documented_routine_is_feasible_in_the_hover_trainer():
    routine = parse_routine(tomllib.loads(read_code_blocks("docs/fly.md", "toml")[0]))
    routine.check_feasible(2, 6)
    assert routine.duration_s == 46


def test_stable_baselines3_example_trains_and_evaluates(capsys):
    runpy.run_path(str(ROOT / "examples" / "stable_baselines3_hover.py"))["main"](4096)
    assert re.search(r"Before: survival 0%.*\nAfter: survival \d", capsys.readouterr().out)
