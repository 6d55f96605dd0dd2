from pathlib import Path

import pytest

from hoverpilot.errors import HoverpilotError
from hoverpilot.support.files import read_json
from hoverpilot.support.run_directory import Artifact, RunDirectory, resolve_checkpoint_path


def test_create_writes_provenance_and_never_reuses_a_run_directory(tmp_path):
    first, second = (RunDirectory.create("label", tmp_path / "run") for _ in range(2))
    assert (first.path.name, second.path.name) == ("run", "run-2")
    assert "numpy" in read_json(second.get_artifact_path(Artifact.PROVENANCE))["versions"]


def test_create_does_not_overwrite_a_checkpoint_in_the_working_directory(tmp_path, monkeypatch):
    working_directory = tmp_path / "run"
    working_directory.mkdir()
    (working_directory / "best.pt").touch()
    monkeypatch.chdir(working_directory)
    assert RunDirectory.create("label", Path()).path.samefile(tmp_path / "run-2")


def test_flight_logs_are_numbered_in_order(tmp_path):
    directory = RunDirectory(tmp_path)
    assert directory.find_latest_flight_log() is None
    for expected_name in ["flight.csv", *(f"flight-{number}.csv" for number in range(2, 12))]:
        directory.get_next_flight_log_path().touch()
        assert directory.find_latest_flight_log() == tmp_path / expected_name


def test_lock_is_exclusive_until_released(tmp_path):
    directory = RunDirectory(tmp_path)
    with (
        directory.acquire_lock(),
        pytest.raises(HoverpilotError, match=r"Another run is writing .* or retry\."),
        directory.acquire_lock("retry"),
    ):
        pass
    with directory.acquire_lock():
        assert directory.has_artifact(Artifact.LOCK)


def test_run_directory_resolves_to_its_latest_checkpoint(tmp_path):
    assert resolve_checkpoint_path(tmp_path) == tmp_path / "latest.pt"
    assert resolve_checkpoint_path(tmp_path / "best.pt") == tmp_path / "best.pt"
