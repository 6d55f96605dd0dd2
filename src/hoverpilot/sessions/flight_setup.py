"""Opening the control loop of one aircraft on any backend, with a log in a new run directory."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hoverpilot.backends.protocol import PlantRequest
from hoverpilot.backends.task_start import select_task_start
from hoverpilot.envs.core import HoverCore
from hoverpilot.envs.live import LiveCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.log import RecordingPlant
from hoverpilot.flight.state import Floats, Mask, PlantWrapper, State, create_empty_state
from hoverpilot.pilot.control_loop import ControlLoop
from hoverpilot.pilot.options import (
    NEEDS_SIMULATOR_MESSAGE,
    EpisodeOptions,
    FlightOptions,
    SessionOptions,
)
from hoverpilot.pilot.policies import Policy
from hoverpilot.pilot.task_overrides import override_task
from hoverpilot.sim.plant import SimPlant
from hoverpilot.sim.twin import Twin
from hoverpilot.support.run_directory import RunDirectory

DELAY_TOLERANCE_S = 0.01
"""The link's delay may exceed the policy's training delay by this much without a warning."""


class _StaticPlant:
    """A plant of one aircraft whose state is constant, for warming up a policy."""

    is_continuous = True
    privileged_names = ()
    privileged_state = np.zeros((0, 1), np.float32)

    def __init__(self) -> None:
        self.state = create_empty_state(1)
        self.state[State.qw] = 1

    def step(self, controls: Floats) -> None: ...

    def reset(self, mask: Mask) -> None: ...

    def close(self) -> None: ...


class _FixedAirframePlant(PlantWrapper):
    """Restores the first flight's airframe and initial state at each reset, as RealFlight does."""

    plant: SimPlant
    _initial_table: Floats | None = None

    def reset(self, mask: Mask) -> None:
        if self._initial_table is None:
            self.plant.reset(mask)
            self._initial_table = self.plant.table.copy()
        self.plant.table[:, mask] = self._initial_table[:, mask]


@contextmanager
def prepare_for_flight(policy: Policy, core: HoverCore) -> Iterator[None]:
    """Compile `policy` and freeze the garbage collector's heap, so that no step is late.

    On exit `core` is closed, which returns control to the transmitter.
    """
    with closing(core), policy.limit_threads():
        if isinstance(core, LiveCore):
            warmup_core = HoverCore(_StaticPlant(), core.task)  # type: ignore[arg-type]
            warmup_loop = policy.pilot(warmup_core)
            warmup_loop.reset()
            warmup_loop.step()
        gc.collect()
        gc.freeze()  # a full collection of torch's objects would take several steps
        try:
            yield
        finally:
            gc.unfreeze()


def describe_aircraft(policy: Policy, options: FlightOptions, policy_name: str = "it") -> str:
    """Return a noun phrase for the aircraft that `policy` flies with `options`.

    The phrase for a twin refers to `policy` as `policy_name`.
    """
    if options.backend.capabilities.is_real_time:
        return f"the aircraft in {options.backend.display_name} at {options.host}:{options.port}"
    if (options.scenario or "").startswith("hangar"):
        subject = "airplanes" if isinstance(options, EpisodeOptions) else "an airplane"
        return f"{subject} from the hangar"
    if options.airframe:
        return f"the aircraft of {options.airframe}"
    return f"the twin that {policy_name} was trained on" if policy.twin else "the default aircraft"


@contextmanager
def open_control_loop(
    policy: Policy,
    options: FlightOptions,
    run_label: str,
    anywhere: bool = False,
    inherited_conditions: Mapping[str, Any] | None = None,
    **task_overrides: Any,
) -> Iterator[tuple[ControlLoop, Path]]:
    """Yield a control loop for one aircraft, and the path of the log that records its flight.

    Args:
        policy: Provides the task, and the defaults for the aircraft and the channels.
        options: Select the backend and the aircraft.
        run_label: Becomes part of the name of the new run directory.
        anywhere: Whether a real-time flight may start from any state, instead of from a hover.
        inherited_conditions: The task's wind, `start` and `spreads`; by default the policy's.
        task_overrides: Settings that replace those of the policy's task.
    """
    option_overrides = options.model_dump(
        include={"episode_s", "elevator_fixed_throttle"}, exclude_none=True
    )
    task = override_task(policy.task, **option_overrides | task_overrides)
    twin = options.load_twin()
    backend = options.backend
    if policy.needs_privileged_state and not backend.capabilities.has_privileged_state:
        raise HoverpilotError(NEEDS_SIMULATOR_MESSAGE)
    if not isinstance(options, EpisodeOptions):  # `play` flies the policy's task; `fly` does not
        inherited_conditions = {}
    elif inherited_conditions is None:
        inherited_conditions = policy.condition_overrides
    core: HoverCore
    if backend.capabilities.is_real_time:
        # The precedence is: flags, then the airframe file, then the checkpoint.
        channel_map = options.get_channel_map(twin or Twin(channels=policy.channels))
        link_options = options.model_copy(update=dict(channel_map))
        backend.check_connection(link_options)
        log_path = RunDirectory.create(run_label).get_next_flight_log_path()
        is_upset = options.scenario == "upset"
        core = LiveCore(
            task,
            link_options,
            log_path,
            is_upset,
            anywhere=anywhere,
            backend=backend,
            control_ranges=policy.spec.get_control_ranges(),
            start=select_task_start(options, inherited_conditions),
        )
    else:
        options = options.inherit_conditions(inherited_conditions)
        conditions = options.build_scenario("calm", twin or policy.twin)
        request = PlantRequest(task.mode.channels, conditions=conditions, seed=options.seed)
        plant = backend.open_plant(options, request)
        if isinstance(options, SessionOptions):
            plant = _FixedAirframePlant(plant)
        log_path = RunDirectory.create(run_label).get_next_flight_log_path()
        core = HoverCore(RecordingPlant(plant, log_path, task.control_mode), task)
    with prepare_for_flight(policy, core):
        yield policy.pilot(core), log_path


def get_delay_warning(policy: Policy, core: HoverCore) -> str | None:
    """Return a warning if the link's delay exceeds the maximum that `policy` was trained with."""
    if not isinstance(core, LiveCore) or policy.delay_s is None:
        return None
    if core.link.delay_s <= policy.delay_s + DELAY_TOLERANCE_S:
        return None
    return (
        f"The link's delay is {1000 * core.link.delay_s:.0f} ms, and this policy was trained for "
        f"at most {1000 * policy.delay_s:.0f} ms; use a faster link, or `calibrate` and train on "
        "that twin."
    )
