"""The extension points of training and evaluation, and the examples that show them."""

import json
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import hoverpilot
from hoverpilot.cli.main import main
from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.collectors import builtin
from hoverpilot.learn.policies.critic import Critic
from hoverpilot.sim.rows import Row

EXAMPLES = Path(__file__).parents[1] / "examples"
UPDATE_STEPS = 8 * 20
SMALL_RUN = {
    "quiet": True,
    "aircraft": 8,
    "rollout_steps": 20,
    "batch_size": 64,
    "episode_s": 0.3,
    "evaluations": 1,
    "timesteps": 4 * UPDATE_STEPS,
}
train_small_run = partial(hoverpilot.train, sim="builtin", **SMALL_RUN)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch, short_evaluations):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def skip_onnx_graph(monkeypatch):
    """Store no graph of a custom actor, as tracing one takes seconds."""
    monkeypatch.setattr("hoverpilot.learn.run.export_graph", lambda policy: b"")


def load_example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def read_metric(result, name):
    rows = map(json.loads, (result.folder / "metrics.jsonl").read_bytes().splitlines())
    return [row[name] for row in rows if name in row]


def assert_equal_weights(first, second):
    weights = [load_checkpoint(result.checkpoint).weights for result in (first, second)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


class StopAtSteps(hoverpilot.TrainingCallback):
    def __init__(self, steps):
        self.steps = steps

    def on_update(self, context, metrics):
        if context.steps == self.steps:
            context.request_stop()


class SetConditions(hoverpilot.TrainingCallback):
    def __init__(self, **conditions):
        self.conditions = conditions

    def on_training_start(self, context):
        context.set_conditions(**self.conditions)


class DelayCurriculum(hoverpilot.TrainingCallback):
    def on_update(self, context, metrics):
        level = context.state["level"] = context.state.get("level", 0) + 1
        context.set_conditions(spreads={"delay_s": 0.01 * level})


class LstmNetwork(nn.Module):
    memory_size = 8

    def __init__(self, input_size, output_size=1):
        super().__init__()
        self.cell = nn.LSTMCell(input_size, 4)
        self.head = nn.Linear(4, output_size)
        self.head.bias.requires_grad_(False)

    def forward(self, inputs, hidden_state):
        output, cell_state = self.cell(inputs, hidden_state.chunk(2, -1))
        return self.head(output), torch.cat([output, cell_state], -1)


def test_curriculum_example_raises_wind_logs_and_stops_early():
    train_policy = load_example("curriculum")["train_policy"]
    result = train_policy(max_error_m=0, **SMALL_RUN)
    log = np.loadtxt(result.folder / "curriculum.csv", delimiter=",")
    assert log[:, 0].tolist() == [160, 320, 480, 640] and log[-1, 1] > log[0, 1]
    stopped = train_policy(max_error_m=1000, **SMALL_RUN)
    assert stopped.steps == load_checkpoint(stopped.checkpoint).steps == UPDATE_STEPS
    assert "survival_rate" in stopped.trained


def test_conditions_apply_from_first_rollout_and_not_to_evaluations(monkeypatch):
    delays_s = []
    collect_rollout = builtin.collect_rollout

    def record_delays(loop, *arguments):
        delays_s.append(loop.core.plant.table[Row.delay_s].copy())
        return collect_rollout(loop, *arguments)

    reference = train_small_run()
    monkeypatch.setattr(builtin, "collect_rollout", record_delays)
    result = train_small_run(
        callbacks=[SetConditions(spreads={"delay_s": 0.07}), DelayCurriculum()]
    )
    assert np.allclose(delays_s, np.array([0.07, 0.07, 0.01, 0.02])[:, None])
    assert result.untrained == reference.untrained


@pytest.mark.parametrize("overlap", [False, True])
def test_stopped_curriculum_resumes_exactly(overlap):
    train = partial(train_small_run, overlap=overlap, timesteps=5 * UPDATE_STEPS)
    uninterrupted = train(callbacks=[DelayCurriculum()])
    stopped = train(callbacks=[DelayCurriculum(), StopAtSteps(2 * UPDATE_STEPS)])
    assert stopped.steps == 2 * UPDATE_STEPS and stopped.trained
    with pytest.raises(HoverpilotError, match="callbacks="):
        train(resume_from=stopped.folder)
    assert_equal_weights(
        uninterrupted, train(resume_from=stopped.folder, callbacks=[DelayCurriculum()])
    )


def test_algorithm_example_resumes_exactly_and_only_with_its_class(capsys):
    train = partial(load_example("own_algorithm")["train_policy"], **SMALL_RUN)
    uninterrupted = train()
    assert len(read_metric(uninterrupted, "reinforce/loss")) == 4
    stopped = train(callbacks=[StopAtSteps(UPDATE_STEPS)])
    assert main(["train", "--resume-from", str(stopped.folder)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "algorithm=Reinforce" in line
    assert_equal_weights(uninterrupted, train(resume_from=stopped.folder))
    assert train_small_run(init_from=stopped.folder).steps == 4 * UPDATE_STEPS


def test_network_example_starts_each_update_at_ratio_1(skip_onnx_graph):
    result = load_example("own_networks")["train_policy"](**SMALL_RUN)
    assert max(read_metric(result, "ppo/first_ratio_error")) < 1e-4


def test_custom_actor_is_evaluated_and_exported_without_its_class():
    example = load_example("own_networks")
    result = example["train_policy"](policy_preset="history", **SMALL_RUN)
    checkpoint_flags = ["--checkpoint", str(result.folder)]
    assert main(["export", *checkpoint_flags, "--output", "policy.onnx"]) == 0
    flight_flags = ["--sim", "builtin", "--episode-s", "0.2"]
    assert main(["evaluate", *checkpoint_flags, *flight_flags, "--aircraft", "2"]) == 0

    module_policy = hoverpilot.load_policy(result.folder, actor=example["RecurrentActor"])
    graph_policies = [hoverpilot.load_policy(path) for path in (result.folder, "policy.onnx")]
    observation_size = len(module_policy.spec.get_observation_scales())
    for observations in np.random.default_rng(0).normal(0, 0.1, (4, 3, observation_size)):
        expected = module_policy.act(observations)
        for policy in graph_policies:
            np.testing.assert_allclose(policy.act(observations), expected, atol=1e-5)


@pytest.mark.parametrize("network", [nn.Linear, LstmNetwork])
@pytest.mark.parametrize("overlap", [False, True])
def test_custom_networks_start_at_ratio_1_and_resume_exactly(network, overlap, skip_onnx_graph):
    train = partial(
        train_small_run, actor=network, critic=lambda size: network(size, 1), overlap=overlap
    )
    uninterrupted = train()
    assert max(read_metric(uninterrupted, "ppo/first_ratio_error")) < 1e-4
    stopped = train(callbacks=[StopAtSteps(2 * UPDATE_STEPS)])
    assert_equal_weights(uninterrupted, train(resume_from=stopped.folder))


def test_checkpoint_names_its_missing_actor(skip_onnx_graph):
    path = train_small_run(actor=nn.Linear).folder
    for load in (
        partial(hoverpilot.load_policy, path),
        partial(train_small_run, init_from=path),
        partial(train_small_run, resume_from=path, timesteps=1000),
    ):
        with pytest.raises(HoverpilotError, match="actor=Linear"):
            load()
    with pytest.raises(HoverpilotError, match="other parameters"):
        hoverpilot.load_policy(path, actor=LstmNetwork)
    with pytest.raises(HoverpilotError, match="other observations"):
        train_small_run(init_from=path, actor=nn.Linear, control_mode="all")
    assert train_small_run(init_from=path, actor=nn.Linear).trained


@pytest.mark.parametrize(
    ("keywords", "expected_text"),
    [
        ({"actor": nn.Linear(2, 1)}, "not an instance"),
        ({"actor": lambda size, _: nn.Linear(size, 3)}, r"returned \(7, 3\)"),
        ({"actor": lambda *sizes: nn.Sequential(nn.Dropout(), nn.Linear(*sizes))}, "dropout"),
        ({"critic": lambda size: nn.Sequential(nn.Linear(size, 1), nn.BatchNorm1d(1))}, "batch"),
        ({"critic": Critic, "symmetry": True}, "symmetry"),
        ({"callbacks": [print]}, "TrainingCallback"),
        ({"callbacks": [SetConditions(wind=1)]}, "wind_mps"),
        ({"callbacks": [SetConditions(command_scale=1)]}, "observes no setpoint"),
    ],
)
def test_invalid_extension_is_rejected(keywords, expected_text):
    with pytest.raises(HoverpilotError, match=expected_text):
        train_small_run(**keywords)


def test_real_time_run_rejects_unpicklable_extension(closed_port):
    with pytest.raises(HoverpilotError, match="actor= to a second process"):
        hoverpilot.train(actor=lambda *sizes: nn.Linear(*sizes), port=closed_port)


def test_real_time_run_stops_early_then_evaluates_and_saves(start_server):
    server = start_server(lockstep=True)
    run_size = {"rollout_steps": 32, "eval_episodes": 1, "episode_s": 0.5}
    result = hoverpilot.train(
        quiet=True, port=server.port, critic=LstmNetwork, callbacks=[StopAtSteps(64)], **run_size
    )
    assert result.steps == load_checkpoint(result.checkpoint).steps == 64
    assert result.trained and not server.injected


def test_module_example_beats_hands_off_on_its_task():
    report = load_example("evaluate_module")["evaluate_controller"](aircraft=4, episode_s=10)
    assert report["judge_by"] == "miss_m" and report["miss_m"] < 0.3 < report["baseline"]["miss_m"]


def test_config_file_gives_task_to_recurrent_module_and_checkpoint():
    Path("task.toml").write_text(
        'timesteps = 5\nwind_mps = 1\n[observe]\nraised = "height_m + 100"\n'
        '[measures]\nraised_m = "raised"\n',
        encoding="utf-8",
    )
    task = hoverpilot.load_task("task.toml")
    checkpoint = train_small_run().checkpoint
    module = LstmNetwork(len(load_checkpoint(checkpoint).spec.get_observation_scales()) + 1)
    report = hoverpilot.evaluate(checkpoint, module, aircraft=2, episode_s=0.2, **task)
    assert [result["raised_m"] > 100 for result in report["results"]] == [True, True]
    assert hoverpilot.fly_fleet(module, "calm", **task).measures()["raised_m"] > 100
    assert module.training
    with pytest.raises(HoverpilotError, match="change what the policy observes"):
        hoverpilot.fly_fleet(hoverpilot.load_policy(checkpoint), "calm", **task)
