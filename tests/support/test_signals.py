import signal
import subprocess
import sys

import pytest

from hoverpilot.rflink.client import Client
from hoverpilot.rflink.injection import ControllerInjection
from hoverpilot.support.signals import (
    convert_signals_to_interrupts,
    defer_interrupts,
    handle_console_event,
)


def test_sigterm_raises_interrupt_only_inside_block():
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt), convert_signals_to_interrupts():
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) is before


def test_deferred_interrupt_is_raised_after_block():
    finished = False
    with pytest.raises(KeyboardInterrupt), convert_signals_to_interrupts(), defer_interrupts():
        signal.raise_signal(signal.SIGINT)
        finished = True
    assert finished


def test_second_interrupt_does_not_abort_release(start_server, monkeypatch):
    server = start_server(lockstep=True)
    injection = ControllerInjection(Client("127.0.0.1", server.port), print)
    injection.acquire()
    restore = injection.client.restore

    def restore_with_interrupt(retry_policy):
        signal.raise_signal(signal.SIGINT)
        return restore(retry_policy)

    monkeypatch.setattr(injection.client, "restore", restore_with_interrupt)
    saved = False
    with pytest.raises(KeyboardInterrupt), convert_signals_to_interrupts():
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            injection.release()
            saved = True
    assert saved and not server.injected


# What Windows does when its console closes: call the handler on a thread, then end the process.
CONSOLE_CLOSE_SCRIPT = """
import os, threading, time
from hoverpilot.support import signals
signals._CONSOLE_CLOSE_TIMEOUT_S = 60
restore = lambda: os.write(1, b"restored ")
with signals.convert_signals_to_interrupts(), signals.call_on_exit(restore):
    try:
        threading.Thread(target=lambda: signals.handle_console_event(2) and os._exit(0)).start()
        for _ in range(6000):
            time.sleep(0.01)
    except KeyboardInterrupt:
        time.sleep(0.2)
        os.write(1, b"saved ")
"""


def test_console_close_runs_exit_callback_and_cleanup():
    result = subprocess.run([sys.executable, "-c", CONSOLE_CLOSE_SCRIPT], capture_output=True)
    assert sorted(result.stdout.split()) == [b"restored", b"saved"]
    assert not handle_console_event(0)  # Ctrl-C is left to Python


# Windows notifies the child first, and the parent only once the child has ended.
CHILD_CONSOLE_CLOSE_SCRIPT = """
import os, threading, time
from contextlib import suppress
from hoverpilot.support import processes, signals

def run_child(requests, responses):
    signals.ignore_stop_signals()
    threading.Thread(target=lambda: signals.handle_console_event(2) and os._exit(0)).start()
    with suppress(EOFError, OSError):
        requests.recv_bytes()
    os.write(1, b"saved ")

if __name__ == "__main__":
    with signals.convert_signals_to_interrupts(), suppress(KeyboardInterrupt):
        child, requests, _ = processes.spawn_process(run_child)
        while child.is_alive():
            time.sleep(0.01)
    os.write(1, b"restored ")
    requests.close()
    child.join()
"""


def test_child_forwards_console_close_to_parent_before_saving(tmp_path):
    script = tmp_path / "closing.py"
    script.write_text(CHILD_CONSOLE_CLOSE_SCRIPT, encoding="utf-8")
    result = subprocess.run([sys.executable, script], capture_output=True, timeout=120)
    assert result.stdout.split() == [b"restored", b"saved"]
