import json

import pytest

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.log import find_flight_log
from hoverpilot.view.runs import read_run

METRICS = (
    '{"steps": 0, "seconds": 0.1, "evaluation/survival_rate": 0.5}\n'
    '{"steps": 64, "seconds": 0.2, "ppo/kl": 0.01}\n'
    '{"steps": 64, "seconds": 0.3, "evaluation/survival_rate": 1.0}\n'
)


@pytest.fixture
def run_directory(tmp_path):
    files = {
        "provenance.json": '{"format": 1, "commit": "abc"}',
        "config.toml": 'format = 1\ncontrol_mode = "all"\n',
        "metrics.jsonl": METRICS,
        "summary.json": '{"format": 1, "steps": 64}',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path


def test_finished_run_is_read(run_directory):
    run = read_run(run_directory)
    assert (run.config, run.provenance) == ({"control_mode": "all"}, {"commit": "abc"})
    assert (run.steps, run.summary) == (64, {"steps": 64})
    assert run.get_metric_group("evaluation").to_dict() == {"survival_rate": {0: 0.5, 64: 1.0}}


def test_truncated_metrics_file_yields_its_complete_lines(run_directory):
    for length in range(0, len(METRICS), 7):
        (run_directory / "metrics.jsonl").write_bytes(METRICS[:length].encode())
        assert len(read_run(run_directory).metrics) == METRICS[:length].count("}")


def test_crlf_line_endings_and_bom_are_accepted(run_directory):
    expected = read_run(run_directory)
    for path in run_directory.iterdir():
        path.write_text(path.read_text("utf-8") + "\n", encoding="utf-8-sig", newline="\r\n")
    actual = read_run(run_directory)
    assert actual.metrics.equals(expected.metrics)
    assert (actual.config, actual.summary) == (expected.config, expected.summary)


def test_summary_is_discarded_if_the_run_was_resumed_after_it(run_directory):
    later_row = json.dumps({"steps": 128, "seconds": 1})
    (run_directory / "metrics.jsonl").write_text(f"{METRICS}{later_row}\n", encoding="utf-8")
    assert read_run(run_directory).summary == {}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("provenance.json", '{"format": 2}', "upgrade hoverpilot"),
        ("summary.json", '{"format": 2}', "upgrade hoverpilot"),
        ("config.toml", "format = 2", "upgrade hoverpilot"),
        ("provenance.json", "[1]", "provenance.json is damaged"),
        ("metrics.jsonl", '{"steps": 1\n{"steps": 2}\n', "Line 1 of"),
        ("metrics.jsonl", '{"steps": "many"}\n', "metrics.jsonl is damaged"),
        ("metrics.jsonl", '{"seconds": 1}\n', "metrics.jsonl is damaged"),
    ],
)
def test_newer_or_damaged_file_is_rejected(run_directory, name, text, message):
    (run_directory / name).write_text(text, encoding="utf-8")
    with pytest.raises(HoverpilotError, match=message):
        read_run(run_directory)


def test_flight_log_with_the_highest_number_is_found(tmp_path):
    for name in ("flight.csv", "flight-2.csv", "flight-10.csv"):
        (tmp_path / name).touch()
    assert find_flight_log(tmp_path).name == "flight-10.csv"
