import json
import os
import sys
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from hoverpilot.cli.main import main
from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.experiments.sweep import read_sweep
from hoverpilot.lab.jobs import Job, plan_job, run_jobs
from hoverpilot.lab.jobs.job_directory import serialize_job_settings
from hoverpilot.lab.jobs.work_item import WorkItem
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.runner import TrainingRunner
from hoverpilot.learn.settings import Settings
from hoverpilot.support.processes import run_jobs_in_processes

SMALL_RUN = {"aircraft": 16, "rollout_steps": 8, "timesteps": 512, "evaluations": 1}
SWEEP = """
seeds = [0, 1]
scenarios = ["calm"]
[settings]
aircraft = 16
timesteps = 1024
evaluations = 1
[variants.slow]
[variants.fast]
gain_learning_rate = 0.2
"""


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch, short_evaluations):
    monkeypatch.chdir(tmp_path)


def run_sweep_command(text, *arguments):
    Path("s.toml").write_text(text, encoding="utf-8")
    return main(["sweep", "s.toml", "--workers", "0", *arguments])


def has_equal_weights(first, second):
    weights = (load_checkpoint(result.checkpoint).weights.values() for result in (first, second))
    return all(map(torch.equal, *weights, strict=True))


def inject_update_error(monkeypatch, count, error):
    """Make the update after the first `count` raise `error`. Return the list of update calls."""
    advance = TrainingRunner.run_iteration
    calls = []

    def advance_or_raise(trainer):
        calls.append(trainer)
        if len(calls) == count + 1:
            raise error
        advance(trainer)

    monkeypatch.setattr(TrainingRunner, "run_iteration", advance_or_raise)
    return calls


def test_repeated_sweep_retrains_only_failed_or_changed_runs(monkeypatch, capsys):
    inject_update_error(monkeypatch, 0, ArithmeticError("injected"))
    assert run_sweep_command(SWEEP) == 1
    assert "slow-seed0: FAILED. ArithmeticError: injected" in capsys.readouterr().out
    assert main(["compare", "runs/s"]) == 0
    assert "slow-seed0 failed, so it is excluded" in capsys.readouterr().out

    assert run_sweep_command(SWEEP.replace('["calm"]', '["calm", "gusty"]')) == 0
    assert main(["compare", "runs/s", "--scenario", "gusty", "--json"]) == 0
    output = capsys.readouterr().out
    result = json.loads(output[output.index("{") :])
    assert (result["baseline"], list(result["variants"])) == ("slow", ["slow", "fast"])
    assert not [warning for warning in result["warnings"] if "commit" not in warning]
    stored = json.loads(Path("runs/s/fast-seed1/held_out.json").read_bytes())["scenarios"]
    compared_metrics = result["variants"]["fast"]["runs"][1]["measures"]
    assert compared_metrics["radial_p95_m"] == stored["gusty"]["radial_p95_m"]
    assert compared_metrics["radial_p95_m"] != stored["calm"]["radial_p95_m"]

    stored_sweep = Path("runs/s/sweep.json").read_bytes()
    assert run_sweep_command(SWEEP.replace("0.2", "0.3")) == 1
    assert "another gain_learning_rate" in capsys.readouterr().err
    assert Path("runs/s/sweep.json").read_bytes() == stored_sweep
    assert run_sweep_command(SWEEP.replace("0.2", "0.3"), "--force") == 0
    assert capsys.readouterr().out.count("finished earlier") == 2
    assert load_checkpoint("runs/s/fast-seed0").settings.ppo.gain_learning_rate == 0.3


def test_interrupted_job_resumes_to_identical_weights(monkeypatch):
    (uninterrupted,) = run_jobs([Job("a", SMALL_RUN)], Path("uninterrupted"), workers=0)
    updates = inject_update_error(monkeypatch, 2, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        run_jobs([Job("a", SMALL_RUN)], Path("interrupted"), workers=0)
    (resumed,) = run_jobs([Job("a", SMALL_RUN)], Path("interrupted"), workers=0)
    assert len(updates) == 4 + 1
    assert has_equal_weights(uninterrupted, resumed)


@pytest.mark.parametrize("name", ["teacher", "demonstrations"])
def test_job_settings_change_with_the_contents_of_an_imitated_file(name):
    serialized_settings = []
    for contents in (b"first", b"second"):
        Path("source.csv").write_bytes(contents)
        settings = Settings.parse({"sim": "builtin", name: "source.csv"})
        serialized_settings.append(serialize_job_settings(TrainingPlan(settings)))
    assert serialized_settings[0][name] != serialized_settings[1][name]


def test_jobs_refuse_unrelated_or_locked_directories():
    Path("runs/a").mkdir(parents=True)
    Path("runs/a/notes.txt").touch()
    with pytest.raises(HoverpilotError, match="is not empty"):
        run_jobs([Job("a", SMALL_RUN)], Path("runs"), force=True)
    assert Path("runs/a/notes.txt").exists()
    with FileLock("runs/.lock"), pytest.raises(HoverpilotError, match="Another run"):
        run_jobs([Job("b", SMALL_RUN)], Path("runs"))


class CallOnUnpickle:
    """A mock work item that calls `function` in the worker process that unpickles it."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_worker_exit_fails_only_its_work_item():
    items = [CallOnUnpickle(os._exit, 3), WorkItem(Path("a"), plan_job(SMALL_RUN, "a"), ())]
    (_, exit_message), (_, failure) = run_jobs_in_processes(items, workers=1)
    assert "exit code 3" in exit_message and failure is None
    assert load_checkpoint("a").steps == SMALL_RUN["timesteps"]


def test_cluster_matches_local_run_without_shared_files(monkeypatch):
    distributed = pytest.importorskip("distributed")
    if hasattr(clock := distributed.metrics.time.__self__, "base_timer"):
        # On Windows, Dask polls until two clock readings are equal, which never happens on Wine.
        monkeypatch.setattr(clock, "base_timer", lambda: round(time.time(), 2))
    (parent,) = run_jobs([Job("parent", SMALL_RUN)], Path("first"), workers=0)
    Path("plane.toml").write_text("[airframe]\nelevator_trim = 0.1\n", encoding="utf-8")
    child = SMALL_RUN | {"init_from": parent.checkpoint, "airframe": "plane.toml"}
    jobs = [Job("child", child, ("calm",)), Job("invalid", {"gama": 1}), Job("other", SMALL_RUN)]
    (local,) = run_jobs(jobs[:1], Path("local"), workers=0)

    def delete_input_files():
        parent.checkpoint.unlink()
        Path("plane.toml").unlink()

    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
        local_directory="dask",
    ) as cluster:
        address = cluster.scheduler_address
        remote, invalid, other = run_jobs(
            jobs, Path("remote"), None, address, on_start=delete_input_files
        )
    assert "did you mean 'gamma'" in invalid.failure and other.failure is None
    assert has_equal_weights(local, remote) and not has_equal_weights(remote, other)
    assert remote.evaluations == local.evaluations != {}
    assert (remote.directory / "config.toml").read_bytes() == Path(
        "local/child/config.toml"
    ).read_bytes()


def test_missing_scheduler_or_dask_is_reported(closed_port, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("hoverpilot.lab.jobs.cluster.CONNECT_TIMEOUT_S", 0.1)
    for expected_message in ("Cannot connect to a Dask scheduler", "--extra cluster"):
        with pytest.raises(HoverpilotError, match=expected_message):
            run_jobs([Job("a", SMALL_RUN)], Path("runs"), scheduler=f"127.0.0.1:{closed_port}")
        monkeypatch.setitem(sys.modules, "distributed", None)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("seeds = [1]", "something to vary"),
        ("[grid]\ngamma = 0.9", "list of values"),
        ("[grid]\ngamma = [0.9, 0.9]", "remove one"),
        ("[grid]\ngama = [0.9]", "did you mean 'gamma'"),
        ("[grid]\n" + "".join(f"a{index} = [1, 2]\n" for index in range(99)), "at most 1,000"),
        ("seeds = [1, 1]\n[variants.a]", "twice"),
        ("baseline = 'mpl'\n[variants.mlp]", "did you mean 'mlp'"),
        ("[variants.a]\n[variants.b]\ngama = 1", "Variant b: gama is not a setting"),
        ("[variants.a]\nsim = 'realflight'", "only the built-in"),
        ("[variants.a]\nseed = 1", "remove `seed`"),
        ("[variants.a]\nsave_path = 'a.pt'", "for a single run"),
        ("[variants.'../a']", "cannot be a directory name"),
        ("[variants.a]\n[variants.A]", "used twice"),
        (f"seeds = {list(range(1001))}\n[variants.a]", "at most 1,000"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_sweep_file_is_rejected_before_training(text, expected_message, capsys):
    assert run_sweep_command(text) == 1
    assert expected_message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_variant_tables_merge_case_insensitively():
    text = "[Settings.Reward]\nPosition = -1\n[Variants.A.reward]\ncrash = -2\nposition = -3\n"
    Path("s.toml").write_text(text + "[Variants.B]", encoding="utf-8-sig", newline="\r\n")
    sweep = read_sweep(Path("s.toml"))
    assert sweep.get_variant_settings("A") == {"reward": {"position": -3, "crash": -2}}
    assert sweep.get_variant_settings("B") == {"reward": {"position": -1}}


def test_example_sweep_has_equal_timesteps_per_preset():
    example = read_sweep(Path(__file__).parents[3] / "examples/sweeps/elevator-presets.toml")
    options = [
        plan_job(example.get_variant_settings(name), name).settings for name in example.variants
    ]
    assert [settings.policy.policy_preset for settings in options] == ["none", "elevator-pd", "mlp"]
    assert len({settings.ppo.timesteps for settings in options}) == 1 and len(example.seeds) == 5


def test_grid_is_crossed_with_variants_and_sets_nested_keys():
    text = "[settings.reward]\ncrash = -2\n[variants.a]\nepochs = 3\n[variants.b]\n[grid]\n"
    Path("s.toml").write_text(text + "Hidden-Sizes = [[8], [8, 8]]\nreward.position = [0]", "utf-8")
    sweep = read_sweep(Path("s.toml"))
    assert len(sweep.list_runs()) == 2 * 2 * 3
    assert sweep.get_variant_settings("a_hidden_sizes-8-8_reward.position-0") == {
        "reward": {"crash": -2, "position": 0},
        "epochs": 3,
        "hidden_sizes": [8, 8],
    }


def test_changed_settings_do_not_delete_checkpoint_of_failed_job(monkeypatch):
    inject_update_error(monkeypatch, 2, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        run_jobs([Job("a", SMALL_RUN)], Path("runs"), workers=0)
    Path("runs/a/failure.txt").write_text("Its process ended early.", "utf-8")
    with pytest.raises(HoverpilotError, match="another gamma"):
        run_jobs([Job("a", SMALL_RUN | {"gamma": 0.9})], Path("runs"), workers=0)
    assert load_checkpoint("runs/a").steps == 256
