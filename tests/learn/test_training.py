"""Training in the built-in simulator: results, resuming, and the safety of saved files."""

import errno
import json
import shlex
import shutil
from pathlib import Path
from unittest.mock import Mock

import gymnasium
import numpy as np
import pytest
import torch

import hoverpilot
from hoverpilot.cli.main import main
from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.algorithms.protocol import Algorithm
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.collectors import builtin
from hoverpilot.learn.collectors.real_time import RealTimeCollector, RealTimeRollout
from hoverpilot.learn.evaluation import fly_fleet
from hoverpilot.learn.process_messages import LearnerConnection, Message, MessageKind
from hoverpilot.learn.run import TrainingRun
from hoverpilot.learn.runner import TrainingRunner
from hoverpilot.learn.setup import plan_training
from hoverpilot.learn.trainer import run_training, train
from hoverpilot.sim.conditions import scenario
from hoverpilot.support.run_directory import Artifact

SMALL_RUN = {
    "sim": "builtin",
    "aircraft": 16,
    "rollout_steps": 32,
    "timesteps": 3072,
    "evaluations": 1,
}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train_small_run(short_evaluations):
    return lambda **settings: train(quiet=True, **SMALL_RUN | settings)


def install_rollout_hook(monkeypatch, rollout_number, hook):
    """Call `hook` with the rollout of that number, counted from 1, once it is collected."""
    call_numbers = iter(range(1, 1000))
    collect_rollout = builtin.collect_rollout

    def collect_and_call_hook(*arguments, **keywords):
        rollout = collect_rollout(*arguments, **keywords)
        if next(call_numbers) == rollout_number:
            hook(rollout)
        return rollout

    monkeypatch.setattr(builtin, "collect_rollout", collect_and_call_hook)


def read_logged_steps(result):
    lines = (result.folder / "metrics.jsonl").read_bytes().splitlines()
    return [json.loads(line)["steps"] for line in lines]


def raise_interrupt(_):
    raise KeyboardInterrupt


def test_default_training_learns_precise_elevator_hover():
    result = train(sim="builtin", quiet=True, evaluations=1)
    metrics = fly_fleet(load_checkpoint(result.checkpoint).policy(), scenario("calm")).measures()
    assert metrics["survival_rate"] == 1
    assert metrics["radial_p95_m"] <= 0.15 and metrics["stick_change_mean"] <= 0.02
    assert result.trained["radial_p95_m"] < result.untrained["radial_p95_m"] / 3
    names = {path.name.split(".out")[0] for path in result.folder.iterdir()}
    assert {"config.toml", "provenance.json", "latest.pt", "best.pt", "events"} <= names


def test_network_learns_all_four_channels():
    settings = {"control_mode": "all", "policy_preset": "mlp", "scenario": "varied"}
    run_size = {"timesteps": 1_000_000, "evaluations": 1}
    result = train(sim="builtin", quiet=True, **settings, **run_size)
    assert result.untrained["survival_rate"] < 0.1
    assert result.trained["survival_rate"] >= 0.98 and result.trained["radial_p95_m"] < 0.3


@pytest.mark.parametrize(("preset", "overlap"), [("none", False), ("mlp", False), ("mlp", True)])
def test_resumed_run_equals_uninterrupted_run(train_small_run, preset, overlap, monkeypatch):
    settings = {"control_mode": "all", "policy_preset": preset, "episode_s": 1, "overlap": overlap}
    uninterrupted = train_small_run(**settings)
    install_rollout_hook(monkeypatch, 4, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_small_run(**settings, save_path="part.pt", tensorboard_log_dir="part")
    assert (
        load_checkpoint("part.pt").steps == 3 * 512
    )  # with overlap, the fourth was being collected
    resumed = train(resume_from="part", save_path="part.pt", quiet=True)
    weights = [load_checkpoint(path).weights for path in (uninterrupted.checkpoint, "part.pt")]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert (resumed.untrained, resumed.trained) == (uninterrupted.untrained, uninterrupted.trained)
    assert read_logged_steps(resumed) == read_logged_steps(uninterrupted)


def test_override_on_resume_is_applied_or_rejected(train_small_run):
    first = train_small_run()
    for overrides, expected_text in [
        ({}, "already completed"),
        ({"timesteps": 9999, "seed": 5}, "keeps its seed"),
    ]:
        with pytest.raises(HoverpilotError, match=expected_text):
            plan_training({"resume_from": first.folder} | overrides)
    longer = train(resume_from=first.folder, timesteps=4096, gamma=0.9, aircraft=8, quiet=True)
    saved = load_checkpoint(longer.checkpoint)
    assert (saved.steps, saved.settings.ppo.gamma, longer.folder) == (4096, 0.9, first.folder)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("reward", [float("nan"), 3e38])
def test_non_finite_loss_raises_and_preserves_last_checkpoint(train_small_run, monkeypatch, reward):
    install_rollout_hook(monkeypatch, 3, lambda rollout: rollout.reward.fill(reward))
    with pytest.raises(HoverpilotError, match="not finite"):
        train_small_run(save_path="good.pt")
    saved = load_checkpoint("good.pt")
    assert saved.steps == 1024 and all(weight.isfinite().all() for weight in saved.weights.values())


def test_failed_save_preserves_previous_checkpoint(train_small_run, monkeypatch):
    saved = load_checkpoint(train_small_run(save_path="a.pt").checkpoint)
    original_contents = Path("a.pt").read_bytes()

    def fail_during_write(_, file):
        file.write(original_contents[:100])
        file.flush()
        assert (
            Path("a.pt").read_bytes() == original_contents
        )  # what a kill at this moment would leave
        raise OSError

    monkeypatch.setattr(torch, "save", fail_during_write)
    with pytest.raises((OSError, HoverpilotError)):
        saved.save(Path("a.pt"))
    assert not list(Path().glob("*.part")) and load_checkpoint("a.pt").steps == 3072


def test_invalid_checkpoint_error_names_cause(train_small_run):
    path = train_small_run().checkpoint
    data = path.read_bytes()
    stored = torch.load(path)
    Path("cut.pt").write_bytes(data[: len(data) // 2])
    offset = data.index(
        stored["run"]["learner"]["modules"]["critic"]["network.packed"].numpy().tobytes()
    )
    Path("flipped.pt").write_bytes(data[:offset] + b"XXXX" + data[offset + 4 :])
    torch.save({"weight": torch.zeros(3)}, "foreign.pt")
    torch.save(torch.nn.Linear(1, 1), "code.pt")
    torch.save(stored | {"format": 99}, "newer.pt")
    for name, expected_text in [
        ("cut", "truncated"),
        ("flipped", "damaged"),
        ("foreign", "not a hoverpilot checkpoint"),
        ("code", "not a hoverpilot checkpoint"),
        ("newer", "upgrade"),
        ("absent", "no checkpoint"),
    ]:
        with pytest.raises(HoverpilotError, match=expected_text):
            load_checkpoint(f"{name}.pt")


def test_existing_run_directory_is_not_reused(train_small_run):
    first = train_small_run(tensorboard_log_dir="here")
    second = train_small_run(tensorboard_log_dir="here")
    assert (first.folder.name, second.folder.name) == ("here", "here-2")


@pytest.mark.parametrize(
    ("preset", "mode"), [("none", "elevator"), ("mlp", "rudder"), ("mlp", "elevator")]
)
def test_wider_mode_initially_reproduces_parent_axis(train_small_run, preset, mode):
    path = train_small_run(control_mode=mode, policy_preset=preset).checkpoint
    narrow = load_checkpoint(path)
    overrides = {"sim": "builtin", "init_from": path, "control_mode": "all"}
    wide = plan_training(overrides).build_initial_policy()
    features = {name: torch.rand(5) - 0.5 for name in wide.options.observations()}

    def compute_control(policy):
        scales = policy.options.observations()
        observation = torch.stack([features[name] / scale for name, scale in scales.items()], 1)
        action, _ = policy(observation, torch.zeros(5, 0), torch.ones(5, dtype=torch.bool))
        return action[:, policy.options.mode.channels.index(mode)]

    torch.testing.assert_close(compute_control(wide), compute_control(narrow.policy()))
    with pytest.raises(HoverpilotError, match="all of those channels"):
        plan_training(overrides | {"control_mode": "aileron"}).build_initial_policy()


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [({}, 128), ({"aircraft": "65536"}, 4), ({"aircraft": 65_536, "rollout_steps": 32}, 32)],
)
def test_default_rollout_steps_decrease_with_aircraft_count(overrides, steps):
    assert plan_training({"sim": "builtin"} | overrides).settings.ppo.rollout_steps == steps


def read_files(*paths):
    files = [file for path in map(Path, paths) for file in [path, *path.rglob("*")]]
    return {file: file.read_bytes() for file in files if file.is_file()}


def test_resuming_copy_leaves_original_unchanged(train_small_run):
    train_small_run(tensorboard_log_dir="a", save_path="a.pt")
    shutil.copytree("a", "b")
    shutil.copy("a.pt", "b.pt")
    original_contents = read_files("a", "a.pt")
    for copy in ("b", "b.pt"):
        train(resume_from=copy, timesteps=4096, quiet=True)
        assert load_checkpoint(copy).steps == 4096
    assert read_files("a", "a.pt") == original_contents
    assert Path.cwd().name.encode() not in Path("a.pt").read_bytes()


@pytest.mark.parametrize("name", ["best.pt", "config.toml", "summary.json"])
def test_user_file_in_log_directory_is_preserved(train_small_run, name):
    Path("mine").mkdir()
    Path("mine", name).write_bytes(b"user data")
    assert train_small_run(tensorboard_log_dir="mine").folder.name == "mine-2"
    assert read_files("mine") == {Path("mine", name): b"user data"}


def test_run_without_update_overwrites_no_file(train_small_run):
    Path("good.pt").write_bytes(b"user data")
    broken = {"broken": {"weight": 1, "expression": "log(0)"}}
    with pytest.raises(HoverpilotError, match="not finite"):
        train_small_run(reward=broken, save_path="good.pt", force=True)
    assert Path("good.pt").read_bytes() == b"user data"


def test_concurrent_run_on_same_path_is_rejected(train_small_run):
    resumed = {"resume_from": train_small_run().folder, "timesteps": 4096}
    for overrides in (SMALL_RUN | {"save_path": "a.pt"}, resumed):
        with (
            TrainingRun(plan_training(overrides), quiet=True),
            pytest.raises(HoverpilotError, match="Another run"),
        ):
            train(quiet=True, **overrides)


def test_full_run_disk_is_reported_and_save_path_is_written(train_small_run, monkeypatch):
    original_open = Path.open

    def open_on_full_disk(path, *arguments, **keywords):
        if path.parent.name == "run" and ".pt." in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_open(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", open_on_full_disk)
    with pytest.raises(HoverpilotError, match="free some space"):
        train_small_run(tensorboard_log_dir="run", save_path="safe.pt")
    assert load_checkpoint("safe.pt").steps == 3072


def test_temporarily_locked_checkpoint_loses_no_update(train_small_run, monkeypatch):
    replace = Path.replace
    refusals = iter([True, True])

    def replace_unless_locked(temporary_path, target):
        if target.name == "latest.pt" and next(refusals, False):
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(temporary_path, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    monkeypatch.setattr("hoverpilot.support.files.REPLACE_TIMEOUT_S", 0.05)
    assert load_checkpoint(train_small_run(evaluations=3).checkpoint).steps == 3072


def test_printed_command_resumes_interrupted_final_evaluation(train_small_run, monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingRun, "save_if_best", lambda run, metrics: raise_interrupt(run))
        train(**SMALL_RUN, tensorboard_log_dir="my run")
    command = capsys.readouterr().err.partition("Resume with: hoverpilot-ppo ")[2]
    assert main(shlex.split(command)) == 0
    assert json.loads(Path("my run/summary.json").read_bytes())["steps"] == 3072


def test_run_saves_periodically_between_evaluations(train_small_run, monkeypatch):
    monkeypatch.setattr(builtin, "SAVE_INTERVAL_S", -1.0)
    saved = []
    install_rollout_hook(monkeypatch, 3, lambda _: saved.append(load_checkpoint("run").steps))
    train_small_run(tensorboard_log_dir="run")
    assert saved == [1024]


def test_real_time_rollout_ranks_only_weights_that_collected_it():
    connection = Mock(LearnerConnection)
    with TrainingRun(plan_training(SMALL_RUN), quiet=True) as run:
        loop = builtin.BuiltinCollector(run).control_loop
        runner = TrainingRunner(run, RealTimeCollector(run, connection))
        best_path = run.directory.get_artifact_path(Artifact.BEST_CHECKPOINT)
        for policy_steps, expected_steps in [(0, 0), (0, None), (1024, 1024)]:
            run.record["best"] = None
            best_path.unlink(missing_ok=True)
            rollout = builtin.collect_rollout(loop, 32, run.learner.rng)
            payload = RealTimeRollout(rollout, {}, policy_steps, policy_start_index=0)
            connection.receive_request.return_value = Message(MessageKind.ROLLOUT, payload)
            runner.run_iteration()
            best_steps = load_checkpoint(best_path).steps if best_path.exists() else None
            assert best_steps == expected_steps


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({"optimiser": "soap"}, "optimizer of actor changed from Adam to Soap"),
        ({"aircraft": 8}, "--aircraft changed from 16 to 8"),
        ({"scenario": "calm"}, "the scenario or the airframe changed"),
        ({"reward": {"bonus": {"weight": 1, "expression": "height_m"}}}, "reward has other terms"),
    ],
)
def test_unrestored_state_is_reported_in_one_line(
    train_small_run, capsys, overrides, expected_text
):
    run_directory = train_small_run(timesteps=512).folder
    capsys.readouterr()
    train(resume_from=run_directory, timesteps=1024, quiet=True, **overrides)
    (line,) = capsys.readouterr().err.splitlines()
    assert "was not restored" in line and expected_text in line


def test_snapshot_with_other_layout_is_reported(train_small_run, capsys):
    result = train_small_run(timesteps=512)
    stored = torch.load(result.checkpoint)
    stored["run"]["fleet"]["environment"]["layout"] += 1
    torch.save(stored, result.checkpoint)
    train(resume_from=result.folder, timesteps=1024, quiet=True)
    assert "snapshot was not restored, because its state layout" in capsys.readouterr().err


def test_runner_trains_with_another_algorithm(short_evaluations):
    algorithm = Mock(Algorithm, needs_privileged_state=False)
    algorithm.name = "custom"
    algorithm.update_policy.return_value = {"loss": 0.5}
    algorithm.get_modules.return_value = {}
    algorithm.get_optimizers.return_value = {}
    plan = plan_training(SMALL_RUN | {"timesteps": 1024})
    result = run_training(plan, quiet=True, create_algorithm=lambda policy, plan: algorithm)
    assert [call.args[1] for call in algorithm.update_policy.call_args_list] == [0, 0.5]
    assert (result.folder / "metrics.jsonl").read_bytes().count(b'"custom/loss": 0.5') == 2


@pytest.mark.parametrize("preset", ["none", "mlp", "history"])
def test_loaded_policy_acts_in_its_environment_with_hidden_state(train_small_run, preset):
    policy = hoverpilot.load_policy(train_small_run(policy_preset=preset).folder)
    env = policy.make_env()
    manual = gymnasium.make("HoverPilot/Hover-v0", scales=policy.options.observations())
    observation = env.reset(seed=0)[0]
    assert observation.tolist() == manual.reset(seed=0)[0].tolist()
    first = policy.act(observation)
    later = policy.act(2 * observation)
    policy.reset()
    assert (policy.act(2 * observation) != later).any() == (preset == "history")
    assert env.action_space.contains(first)
    assert np.isnan(policy.act(np.nan * observation)).all()
