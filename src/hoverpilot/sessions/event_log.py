"""The messages of a flight, and the record that is saved beside its flight log."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hoverpilot.errors import HoverpilotError
from hoverpilot.pilot.control_loop import ControlLoop
from hoverpilot.pilot.options import FlightOptions
from hoverpilot.pilot.policies import Policy
from hoverpilot.sessions.flight_setup import describe_aircraft, open_control_loop
from hoverpilot.support.files import write_json
from hoverpilot.support.run_directory import Artifact, RunDirectory


@dataclass
class EventLog:
    """Prints messages, and stores those that report a fault in `record["diagnoses"]`.

    A console can block, as that of Windows does while text is selected, so messages are written
    by the one thread of `executor`.
    """

    flight_log_path: Path
    record: dict[str, Any]
    print_message: Callable[[str], object]
    executor: ThreadPoolExecutor

    def log_message(self, message: str, fault: bool = False) -> None:
        """Queue `write_message`, without blocking the control loop."""
        self.executor.submit(self.write_message, message, fault)

    def write_message(self, message: str, fault: bool) -> None:
        """Print `message` in the calling thread. If it reports a `fault`, also save it."""
        self.print_message(message)
        if fault:
            self.record["diagnoses"].append(message.strip())
            self.save()

    def save(self) -> None:
        """Write `record` to the run directory."""
        run_directory = RunDirectory(self.flight_log_path.parent)
        write_json(run_directory.get_artifact_path(Artifact.PLAYBACK_RECORD), self.record)


@contextmanager
def open_logged_flight(
    policy: Policy,
    options: FlightOptions,
    run_label: str,
    metadata: Mapping[str, Any],
    print_message: Callable[[str], object],
    **overrides: Any,
) -> Iterator[tuple[ControlLoop, EventLog]]:
    """Yield the loop of `open_control_loop`, and an event log whose record includes `metadata`.

    `overrides` are passed to `open_control_loop`. Pending messages are written after the plant has
    been closed, so that a blocked console does not delay the return of control.
    """
    record = {"aircraft": describe_aircraft(policy, options), **metadata, "diagnoses": []}
    with (
        ExitStack() as log_cleanup,
        open_control_loop(policy, options, run_label, **overrides) as (loop, log_path),
    ):
        # `report` needs the termination conditions that were in effect.
        termination_settings = loop.core.task.model_dump(include={"endings"})
        record["settings"] = record.get("settings", {}) | termination_settings
        event_log = EventLog(log_path, record, print_message, ThreadPoolExecutor(1))
        event_log.save()
        log_cleanup.callback(event_log.save)
        log_cleanup.enter_context(event_log.executor)
        event_log.log_message(f"Flying {record['aircraft']}.")
        try:
            yield loop, event_log
        except HoverpilotError as error:
            event_log.executor.submit(record["diagnoses"].append, str(error))
            raise
