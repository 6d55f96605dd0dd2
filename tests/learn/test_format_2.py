"""Runs that release 950c442 wrote resume with their optimizer state and environment snapshot.

The archive holds runs of 384 steps. Its resumed.json holds what that release logged and stored
when it resumed each of them for one more update. A trainer that discards the snapshot draws new
aircraft, and so logs other metrics; one that discards an optimizer's state counts steps from 0.
"""

import json
import tarfile
from pathlib import Path

import pytest
import torch

import hoverpilot

RESUMED_TIMESTEPS = 512


@pytest.mark.parametrize("preset", ["none", "mlp", "gru", "cenet", "universal"])
def test_resumed_run_continues_as_it_did_in_the_release(
    preset, tmp_path, short_evaluations, capsys
):
    with tarfile.open(Path(__file__).with_name("format_2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "resumed.json").read_bytes())[preset]
    run_directory = tmp_path / preset

    hoverpilot.train(resume_from=run_directory, timesteps=RESUMED_TIMESTEPS, quiet=True)
    assert "not restored" not in capsys.readouterr().err

    rows = map(json.loads, (run_directory / "metrics.jsonl").read_bytes().splitlines())
    (update,) = (row for row in rows if row["steps"] == RESUMED_TIMESTEPS and "reward/total" in row)
    metrics = {name: update[name] for name in expected["metrics"]}
    assert metrics == pytest.approx(expected["metrics"], rel=1e-3)

    optimizers = torch.load(run_directory / "latest.pt")["run"]["learner"]["optimisers"]
    optimizer_steps = {
        name: [int(state["step"]) for state in optimizer["state"].values()]
        for name, optimizer in optimizers.items()
    }
    assert optimizer_steps == expected["optimizer_steps"]
