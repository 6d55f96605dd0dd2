"""Open the plant, the run directory and the flight log of a flight test."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from hoverpilot.calibration.options import DiagnoseArguments
from hoverpilot.envs.live import open_real_time_plant, wrap_with_recorder
from hoverpilot.flight.state import Plant
from hoverpilot.identification.flight_test import FlightTest
from hoverpilot.identification.safety_controller import SafetyController
from hoverpilot.serve.simulation import BuiltinAircraft
from hoverpilot.support.run_directory import RunDirectory


@contextmanager
def open_flight_test(
    options: DiagnoseArguments, label: str
) -> Iterator[tuple[FlightTest, RunDirectory]]:
    """Take control of the aircraft once the kernels are compiled, and release it on exit.

    Args:
        options: The simulator, the control mode and the channel map.
        label: The suffix of the new run directory's name.
    """
    channel_map = options.get_channel_map()
    link_options = options.model_copy(update=dict(channel_map))
    options.backend.check_connection(link_options)
    controller = SafetyController(options)
    plant: Plant
    if options.backend.capabilities.is_real_time:
        plant = open_real_time_plant(options.backend, link_options, controller)
    else:
        scenario = options.build_scenario("calm")
        plant = BuiltinAircraft(scenario, controller.active_channels, options.seed)
    run_directory = RunDirectory.create(label)
    log_path = run_directory.get_next_flight_log_path()
    with closing(wrap_with_recorder(plant, log_path, options, channel_map)) as recorded_plant:
        yield FlightTest(recorded_plant, controller, options.seed), run_directory
