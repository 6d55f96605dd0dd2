"""The debrief and the scores survive repeated stop signals, a closed terminal and errors."""

import errno
import json
import pkgutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from hoverpilot.cli.main import main
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.log import RecordingPlant
from hoverpilot.flight.state import STEP_S

COACH = ["coach", "--sim", "builtin", "--assist", "0", "--json"]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def skip_figures(monkeypatch):
    """Drawing is most of a page's cost, and other tests cover it."""
    monkeypatch.setattr("hoverpilot.view.debrief._plot_controls", lambda *arguments: None)
    monkeypatch.setattr("hoverpilot.view.page.encode_data_url", lambda picture: "")


@pytest.fixture
def schedule(monkeypatch):
    """`schedule(time_s, action)` calls `action` before the step that begins at `time_s`."""

    def install(time_s, action):
        step = RecordingPlant.step
        step_indices = iter(range(10**6))

        def step_with_action(plant, controls):
            if next(step_indices) == round(time_s / STEP_S):
                action()
            step(plant, controls)

        monkeypatch.setattr(RecordingPlant, "step", step_with_action)

    return install


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def read_run_file(name):
    (path,) = Path("runs").glob(f"*/{name}")
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "target",
    ["hoverpilot.flight.log.RecordingPlant.close", "pandas.read_csv", "jinja2.Environment"],
)
def test_second_ctrl_c_does_not_lose_the_debrief(schedule, monkeypatch, target):
    function = pkgutil.resolve_name(target)

    def interrupt_and_call(*arguments, **keywords):
        press_ctrl_c()
        return function(*arguments, **keywords)

    monkeypatch.setattr(target, interrupt_and_call)
    schedule(1.0, press_ctrl_c)
    assert main(COACH) == 0
    assert json.loads(read_run_file("debrief.json"))["flown_s"] == 1.0
    assert "Debrief" in read_run_file("debrief.html")


def test_closed_terminal_does_not_lose_the_debrief(schedule, monkeypatch):
    def fail_to_write(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    @contextmanager
    def show_panel_on_closed_terminal(rows):
        try:
            yield
        finally:
            fail_to_write()

    monkeypatch.setattr(
        "hoverpilot.sessions.status_panel._create_display", show_panel_on_closed_terminal
    )
    monkeypatch.setattr("hoverpilot.support.options.JsonOption.print_message", fail_to_write)
    schedule(1.0, lambda: signal.raise_signal(signal.SIGTERM))
    main(COACH)
    assert json.loads(read_run_file("debrief.json"))["flown_s"] == 1.0
    assert "Debrief" in read_run_file("debrief.html")


def test_report_rebuilds_the_debrief_from_the_log(capsys, monkeypatch):
    assert main([*COACH, "--duration-s", "6"]) == 0
    run_directory = Path(json.loads(capsys.readouterr().out)["folder"])
    expected = {name: read_run_file(name) for name in ("debrief.json", "debrief.html")}
    assert json.loads(expected["debrief.json"])["rescues"][0]["danger"] == "sinking"
    for name in expected:
        (run_directory / name).unlink()
    monkeypatch.setattr("hoverpilot.view.report.write_page", lambda *arguments, **values: None)
    assert main(["report", str(run_directory)]) == 0
    assert "Rescues: 1." in capsys.readouterr().out
    assert {name: read_run_file(name) for name in expected} == expected


def test_fly_keeps_its_step_scores_after_an_error(schedule, capsys):
    def lose_link():
        raise HoverpilotError("The link is down.")

    steps = "[[step]]\nduration_s = 1\n[[step]]\nduration_s = 60\n"
    Path("routine.toml").write_text(steps, encoding="utf-8")
    schedule(7.0, lose_link)
    assert main(["fly", "--sim", "builtin", "--routine", "routine.toml"]) == 1
    output = capsys.readouterr()
    assert "Step 1: 10.0 of 10" in output.out and "The link is down" in output.err
    steps = json.loads(read_run_file("play.json"))["routine"]["steps"]
    assert [step["completed"] for step in steps] == [True, False]
