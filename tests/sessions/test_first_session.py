"""Commands join a running trainer, and `play` reports the faults of a link."""

from itertools import count

import pytest

from hoverpilot.cli.main import main
from hoverpilot.envs.live import LiveCore
from tests.helpers.trainer_join import JoinCase, create_checkpoint, run_join_case


@pytest.mark.parametrize(
    "case",
    [
        JoinCase("doctor", 6.29, "elevator", False, 30),
        JoinCase("doctor", 0.74, "all", False, 30),
        JoinCase("diagnose", 2.22, "throttle", False, 30),
        JoinCase("start", 0.37, "all", False, 200),
        JoinCase("start", 3.33, "elevator", False, 30),
        JoinCase("start", 5.18, "aileron-throttle", False, 200),
        JoinCase("start", 4.81, "rudder-throttle", True, 30),
    ],
    ids=str,
)
def test_command_joins_a_running_trainer(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_join_case(case)
    assert result.failure == ""
    assert case.command == "doctor" or (result.center_distance_m < 0.5 and result.height_m >= 1.8)


@pytest.fixture
def play(start_server, clock, tmp_path, tmp_path_factory, monkeypatch, capsys):
    """`play(episodes, **server_settings)` returns the exit code and the output."""
    monkeypatch.chdir(tmp_path)
    checkpoint_path = create_checkpoint("elevator", str(tmp_path_factory.getbasetemp()))

    def run_play(episodes, **server_settings):
        server = start_server(**server_settings)
        flags = f"--host 127.0.0.1 --port {server.port} --episodes {episodes} --episode-s 1.5"
        code = main(["play", "--checkpoint", checkpoint_path, *flags.split()])
        assert not server.injected
        return code, "".join(capsys.readouterr())

    return run_play


def test_repeated_stalls_are_reported_and_bounded(play):
    code, output = play(1, stall_s=0.4, stall_every_s=1)
    assert "Episode 1 starts again, because the link stalled for 0.4 s" in output
    assert code == 1 and "times in a row" in output


@pytest.mark.parametrize("late_s", [0.0, 0.08])
def test_delay_beyond_training_range_is_reported(play, late_s):
    code, output = play(1, late_share=1, late_s=late_s)
    assert (code, "was trained for at most" in output) == (0, late_s > 0)


def test_zero_episodes_runs_until_ctrl_c(play, monkeypatch):
    step_indices = count()
    original_step = LiveCore.step

    def interrupt_third_episode(core, actions):
        if next(step_indices) == 190:
            raise KeyboardInterrupt
        return original_step(core, actions)

    monkeypatch.setattr(LiveCore, "step", interrupt_third_episode)
    code, output = play(0)
    assert code == 0 and "Episode 2:" in output and "Episode 3:" not in output


@pytest.mark.parametrize("episodes", [1, 5])
def test_unlocked_inactive_channels_are_reported_with_both_fixes(play, episodes):
    _, output = play(episodes, control_mode="all")
    assert "not holding the throttle; untick the aileron, throttle and rudder" in output
    assert "--control-mode all" in output
