"""Tests of text decoding, TOML errors and atomic writes."""

import errno
import os
import threading
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hoverpilot.errors import HoverpilotError
from hoverpilot.support import files
from hoverpilot.support.files import check_output_path, normalize_path, read_toml, write_text

WORDS = "Jürgen é Größe 5° ± ² “x” € Mañana Åse ÉÈ 한글 飛行機 ✈ 🙂 ł ~{ab~} hover /".split()  # noqa: SIM905
DEEPLY_NESTED_TOML = {
    "long keys": "".join(f"k{index}{'.a' * 900} = 1\n" for index in range(5)),
    "quoted parts": "k" + """ . "a\\"" . 'b'""" * 450 + " = 1\n",
    "long header": f"[k{'.a' * 900}]\n" + "".join(f"k{index}.a = 1\n" for index in range(2000)),
    "many keys": "".join(f"k{index}{'.a' * 30} = 1\n" for index in range(1000)),
}


@pytest.fixture
def checkpoint_path(tmp_path):
    """Return the path of the only file in a directory. It contains "old"."""
    path = tmp_path / "latest.pt"
    write_text(path, "old")
    return path


def read_all_files(directory):
    return sorted(path.read_bytes() for path in directory.iterdir())


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(WORDS), max_size=4).map("".join))
@example("Mañana✈")  # Statistical detection classifies this UTF-8 as cp1252.
def test_toml_is_decoded_from_every_supported_encoding(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "encoded.toml"
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        encodable_name = name.encode(encoding, "ignore").decode(encoding)
        path.write_bytes(f'name = "{encodable_name}"\r\n'.encode(encoding))
        assert read_toml(path, 1) == {"name": encodable_name}


@pytest.mark.parametrize("windows_path", [r"C:\Users\me", r"runs\a.pt", "runs\\"])
@pytest.mark.parametrize("trailing_text", ["", "\nseed = 1\n"])
def test_toml_error_explains_backslashes(tmp_path, windows_path, trailing_text):
    write_text(tmp_path / "a.toml", f'gamma = 0.9\nsave_path = "{windows_path}"{trailing_text}')
    with pytest.raises(HoverpilotError, match="backslash"):
        read_toml(tmp_path / "a.toml", 1)


def test_toml_error_escapes_invisible_characters(tmp_path):
    write_text(tmp_path / "a.toml", "seed =\N{NO-BREAK SPACE}1\n")
    with pytest.raises(HoverpilotError, match=r"correct 'seed =\\xa01'"):
        read_toml(tmp_path / "a.toml", 1)


@pytest.mark.parametrize("case", DEEPLY_NESTED_TOML)
def test_deeply_dotted_keys_are_rejected_in_bounded_memory(tmp_path, case):
    path = tmp_path / "a.toml"
    write_text(path, DEEPLY_NESTED_TOML[case])
    files.read_text(path)  # Exclude the decoder's imports from the measurement.
    tracemalloc.start()
    try:
        with pytest.raises(HoverpilotError, match="nested too deeply"):
            read_toml(path, 1)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2_000_000


def test_dots_in_values_and_comments_do_not_count_as_nesting(tmp_path):
    text = f"# {'.' * 80}\nvariants.a.reward.tilt = [{'0.5, ' * 21_000}]\nhost = '127.0.0.1'"
    write_text(tmp_path / "a.toml", text)
    assert len(read_toml(tmp_path / "a.toml", 1)["variants"]["a"]["reward"]["tilt"]) == 21_000


def test_control_character_in_path_is_attributed_to_backslashes():
    with pytest.raises(ValueError, match="backslash"):
        normalize_path(Path("runs\new\best.pt"))


def test_home_directory_in_path_is_expanded():
    assert normalize_path(Path("~/a")) == Path.home() / "a"


def test_write_succeeds_after_reader_closes_the_file(checkpoint_path):
    reader = checkpoint_path.open("rb")  # An open file blocks its replacement only on Windows.
    close_timer = threading.Timer(0.2, reader.close)
    close_timer.start()
    write_text(checkpoint_path, "new")
    close_timer.join()
    assert read_all_files(checkpoint_path.parent) == [b"new"]


@pytest.mark.parametrize(
    ("failure_count", "expected_contents"), [(3, [b"new"]), (10**6, [b"new", b"old"])]
)
def test_write_to_locked_file_loses_no_data(
    checkpoint_path, monkeypatch, failure_count, expected_contents
):
    original_replace = Path.replace
    sleep_durations_s = []

    def replace_unless_locked(source, target):
        if target == checkpoint_path and len(sleep_durations_s) < failure_count:
            raise PermissionError(errno.EACCES, "Access is denied")
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    monkeypatch.setattr(files.time, "sleep", sleep_durations_s.append)
    try:
        write_text(checkpoint_path, "new")
    except HoverpilotError as error:
        assert "open in another program" in str(error) and "latest.new-" in str(error)
    assert read_all_files(checkpoint_path.parent) == expected_contents
    assert sum(sleep_durations_s) < files.REPLACE_TIMEOUT_S + 0.1


def test_full_disk_is_reported_and_preserves_the_old_file(checkpoint_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(HoverpilotError, match=r"latest\.pt: No space left on device; free some"):
        write_text(checkpoint_path, "new")
    assert read_all_files(checkpoint_path.parent) == [b"old"]


def test_output_check_does_not_retry_when_access_is_denied(tmp_path, monkeypatch):
    attempted_paths = []

    def deny_access(path, *arguments, **keywords):
        attempted_paths.append(path)
        raise PermissionError(errno.EACCES, "Access is denied")

    with monkeypatch.context() as patch, pytest.raises(HoverpilotError, match="Access is denied"):
        patch.setattr(os, "open", deny_access)
        check_output_path(tmp_path / "report.html", force=False)
    assert len(attempted_paths) == 1
