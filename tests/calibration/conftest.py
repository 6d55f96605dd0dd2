import json

import pytest

from hoverpilot.cli.main import main


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """`run_command("diagnose --json", server)` returns the exit code and the parsed output."""
    monkeypatch.chdir(tmp_path)

    def run_in_process(command_line, server=None):
        address_flags = ["--host", "127.0.0.1", "--port", str(server.port)] if server else []
        exit_code = main([*command_line.split(), *address_flags])
        captured = capsys.readouterr()
        assert captured.out.isascii()
        assert not (server and server.injected)
        if captured.out.startswith("{"):
            return exit_code, json.loads(captured.out)
        return exit_code, captured.out + captured.err

    return run_in_process


@pytest.fixture
def disable_plots(monkeypatch):
    """Skip the plots, which take longer than the flights."""
    monkeypatch.setattr("hoverpilot.calibration.diagnosis.plot_pulses", lambda *_: None)
    monkeypatch.setattr(
        "hoverpilot.calibration.airframe_calibration.plot_prediction", lambda *_: None
    )
