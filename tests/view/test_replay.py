import subprocess
from contextlib import closing

import imageio_ffmpeg
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from hoverpilot.cli.main import main
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import HOVER_CONTROLS
from hoverpilot.flight.log import RecordingPlant, read_flight_log
from hoverpilot.sim.conditions import scenario
from hoverpilot.sim.plant import SimPlant
from hoverpilot.view import replay, video_encoding


@pytest.fixture
def log_path(tmp_path):
    """A flight log with two flights of 0.4 s."""
    path = tmp_path / "flight.csv"
    simulator = SimPlant(1, scenario("upset"), ("elevator",), 0)
    with closing(RecordingPlant(simulator, path, "all")) as plant:
        for _ in range(2):
            plant.reset(np.ones(1, bool))
            for _ in range(20):
                plant.step(np.array(HOVER_CONTROLS, np.float32)[:, None])
    return path


def test_gif_matches_the_rendered_frames_at_real_time_speed(log_path):
    assert main(["replay", str(log_path.parent)]) == 0
    log = read_flight_log(log_path)
    *_, last_frame = replay.render_log_frames(log, replay.select_frame_rows(log.time_s, 0, 60))
    with Image.open(log_path.with_suffix(".gif")) as gif:
        assert (gif.n_frames, gif.info["duration"], gif.info["loop"]) == (21, 40, 0)
        gif.seek(20)
        assert abs(np.asarray(gif.convert("RGB"), int) - np.asarray(last_frame)).mean() < 3


def test_mp4_of_an_interval_accepts_special_characters_in_its_name(log_path):
    output_path = log_path.with_name("-hover ü %d.MP4")
    interval_flags = ["--start-s", "-0.5", "--duration-s", "0.2"]
    assert main(["replay", str(log_path), "--output", str(output_path), *interval_flags]) == 0
    assert imageio_ffmpeg.count_frames_and_secs(str(output_path))[0] == 5


def test_ffmpeg_does_not_inherit_stdin(log_path, monkeypatch):
    """A background job is suspended when its child process accesses the terminal."""
    imageio_ffmpeg.get_ffmpeg_exe()  # The first call runs `ffmpeg -version`, which reads no input.
    stdin_arguments = []
    create_process = subprocess.Popen

    def record_stdin(command, **options):
        stdin_arguments.append(options.get("stdin"))
        return create_process(command, **options)

    monkeypatch.setattr(subprocess, "Popen", record_stdin)
    replay.write_replay(log_path, log_path.with_name("short.mp4"), duration_s=0.08)
    assert stdin_arguments and None not in stdin_arguments


def test_long_log_is_truncated_with_a_note(log_path, monkeypatch, capsys):
    monkeypatch.setattr(replay, "DEFAULT_DURATION_S", 0.08)
    replay.write_replay(log_path, log_path.with_name("truncated.mp4"))
    assert imageio_ffmpeg.count_frames_and_secs(str(log_path.with_name("truncated.mp4")))[0] == 2
    assert "--start-s" in capsys.readouterr().err
    replay.write_replay(log_path, log_path.with_name("end.mp4"), start_s=-0.05)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["flight.csv", "--output", "flight.avi"], "end its name with .gif or .mp4"),
        (["flight.csv", "--output", "old.gif"], "pass --force"),
        (["flight.csv", "--output", "old.gif", "--force", "--start-s", "9"], "ends at 0.8 s"),
        (["flight.csv", "--duration-s", "601"], "--duration-s cannot be"),
        (["missing"], "does not exist"),
        (["old.gif", "--force"], "is not a flight log"),
    ],
)
def test_invalid_input_is_rejected_without_modifying_files(
    log_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(log_path.parent)
    log_path.with_name("old.gif").write_bytes(b"original")
    assert main(["replay", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in log_path.parent.iterdir()) == ["flight.csv", "old.gif"]
    assert log_path.with_name("old.gif").read_bytes() == b"original"


def test_encoder_failure_preserves_the_existing_file(log_path, monkeypatch):
    output_path = log_path.with_name("old.mp4")
    output_path.write_bytes(b"original")
    monkeypatch.setitem(video_encoding.ENCODER_OPTIONS, ".mp4", {"codec": "no-such"})
    with pytest.raises(HoverpilotError, match="ffmpeg"):
        replay.write_replay(log_path, output_path)
    assert output_path.read_bytes() == b"original"


def test_output_cannot_replace_a_directory(log_path, tmp_path, capsys):
    (tmp_path / "directory.gif").mkdir()
    assert (
        main(["replay", str(log_path), "--output", str(tmp_path / "directory.gif"), "--force"]) == 1
    )
    assert "is a directory" in capsys.readouterr().err


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(
    st.lists(st.floats(0, 0.5), min_size=1, max_size=50), st.floats(-2, 1), st.floats(0.001, 600)
)
def test_frame_rows_are_ascending_and_bounded(step_durations_s, start_fraction, duration_s):
    time_s = np.cumsum(step_durations_s)
    rows = replay.select_frame_rows(time_s, start_fraction * time_s[-1], duration_s)
    assert 1 <= len(rows) <= 25 * min(duration_s, time_s[-1]) + 1.001
    assert (np.diff(rows) >= 0).all() and 0 <= rows[0] <= rows[-1] < len(time_s)
