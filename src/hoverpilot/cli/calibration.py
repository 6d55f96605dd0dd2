"""The `diagnose`, `diagnose-elevator` and `calibrate` commands."""

import json
from typing import Literal

from hoverpilot.calibration.options import CalibrateArguments, DiagnoseArguments, Pulse


class DiagnoseElevatorArguments(DiagnoseArguments):
    control_mode: Literal["elevator"] = "elevator"
    """Tick only the elevator in the Hover Trainer; `diagnose` tests the other modes."""
    pulse: Pulse = 0.1
    """The amplitude of each elevator pulse, where 1 is full travel; at most 0.25."""


def run_diagnose(arguments: DiagnoseArguments) -> int:
    """Measure and print each active channel's response. Return 1 if a check fails, or else 0."""
    if not arguments.json_:
        channels = ", ".join(arguments.mode.channels)
        print(f"Pulsing {channels} by up to {arguments.pulse:g} each way ...", flush=True)
    from hoverpilot.calibration.diagnosis import diagnose_channels

    diagnosis = diagnose_channels(arguments)
    print(json.dumps(diagnosis.get_summary()) if arguments.json_ else diagnosis)
    return 0 if diagnosis.passed else 1


run_diagnose_elevator = run_diagnose


def run_calibrate(arguments: CalibrateArguments) -> None:
    """Fit an airframe to a test flight or to a flight log, and print the result."""
    if not arguments.json_:
        test_flight = f"up to {arguments.duration_s:g} s of {arguments.control_mode} flight"
        print(f"Calibrating from {arguments.from_log or test_flight} ...", flush=True)
    from hoverpilot.calibration.airframe_calibration import calibrate_airframe

    calibration = calibrate_airframe(arguments)
    print(json.dumps(calibration.get_summary()) if arguments.json_ else calibration)
