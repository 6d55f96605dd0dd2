"""The task on a real-time simulator, and its Gymnasium environments."""

from pathlib import Path
from typing import Annotated, Any, Literal, cast

from hoverpilot.backends.channel_monitor import ChannelMonitor
from hoverpilot.backends.control_scaling import ControlScaler
from hoverpilot.backends.hover_trainer import HoverTrainer
from hoverpilot.backends.protocol import Backend, PlantRequest
from hoverpilot.backends.registry import DEFAULT_BACKEND, BackendOptions
from hoverpilot.backends.task_start import TaskStart, TaskStartPlant, select_task_start
from hoverpilot.backends.upset import UpsetPlant
from hoverpilot.envs.core import HoverCore, RewardFunction
from hoverpilot.envs.gymnasium_adapters import BuiltinEnv, BuiltinVectorEnv
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, ChannelOptions
from hoverpilot.flight.link import LinkPlant
from hoverpilot.flight.log import RecordingPlant
from hoverpilot.flight.state import Plant
from hoverpilot.identification.control_range import ControlRanges
from hoverpilot.identification.safety_controller import SafetyController
from hoverpilot.rflink.options import LinkOptions
from hoverpilot.sim.options import SimOptions
from hoverpilot.sim.twin import Twin, write_twin
from hoverpilot.support.options import Table
from hoverpilot.task.options import ModeOptions, TaskOptions


def open_real_time_plant(
    backend: Backend,
    options: LinkOptions,
    controller: SafetyController,
    start_anywhere: bool = False,
) -> HoverTrainer:
    """Open the aircraft of a real-time `backend`, for a caller that flies the active channels.

    Args:
        backend: A backend whose capabilities include `is_real_time`.
        options: The simulator's address, timeout and channel map.
        controller: Flies its active channels toward a start in the simulator's own hover trainer.
        start_anywhere: Start from any undamaged aircraft instead of from a hover.
    """
    active_channels = controller.active_channels
    request = PlantRequest(active_channels, start_anywhere, controller, controller.hover_trim)
    link = cast(LinkPlant, backend.open_plant(options, request))
    caller_flies_alone = start_anywhere and len(active_channels) == len(CHANNELS)
    engaged = not (backend.capabilities.has_hover_trainer or caller_flies_alone)
    return HoverTrainer(link, active_channels, engaged)


def get_channel_map_path(log_path: Path) -> Path:
    """Return the file that stores the channel map of the flight log at `log_path`."""
    return log_path.with_suffix(".channels.toml")


def wrap_with_recorder(
    plant: Plant, log_path: Path, options: ModeOptions, channel_map: ChannelOptions
) -> Plant:
    """Return `plant`, logging to `log_path`, and store the `channel_map` of the logged controls."""
    twin = Twin(channels=ChannelOptions.parse_known_fields(dict(channel_map)))
    comment = f"The channel map with which {log_path.name} was flown."
    write_twin(get_channel_map_path(log_path), twin, [comment])
    return RecordingPlant(plant, log_path, options.control_mode)


class LiveCore(HoverCore):
    """The task on a real-time plant. The first `reset` takes control, and `close` releases it.

    Args:
        task: The task's options.
        link: The simulator's address, timeout and channel map.
        log: The path of the flight log to write, if any.
        upset: Start each episode from an upset; see `UpsetPlant`.
        curriculum: Adapt the upset's duration to the recovery rate.
        reward_function: Computes a reward that is added to the task's.
        anywhere: Start from any state, such as parked on a runway, and have no default boundary.
        backend: A backend whose capabilities include `is_real_time`.
        control_ranges: Those of the policy, into which the aircraft is scaled; see `ControlScaler`.
        start: The task's own start, to which the autopilot flies; see `TaskStartPlant`.

    Attributes:
        link: The real-time plant, without its wrappers.
        channel_monitor: The wrapper that detects faults in the channel set-up.
    """

    def __init__(
        self,
        task: TaskOptions,
        link: LinkOptions,
        log: Path | None = None,
        upset: bool = False,
        curriculum: bool = False,
        reward_function: RewardFunction | None = None,
        anywhere: bool = False,
        backend: Backend = DEFAULT_BACKEND,
        control_ranges: ControlRanges | None = None,
        start: TaskStart | None = None,
    ) -> None:
        controller = SafetyController(task)
        trainer = open_real_time_plant(backend, link, controller, anywhere)
        self.link = trainer.link
        plant: Plant = trainer
        starts_in_hover = not anywhere
        if start and not anywhere:
            plant = TaskStartPlant(trainer, start, task.mode.channels)
            starts_in_hover = not plant.starts_on_ground
        self.channel_monitor = ChannelMonitor(
            plant, controller, link, allows_flight_test=starts_in_hover
        )
        plant = self.channel_monitor
        if not starts_in_hover and task.arena_radius_m is None:
            task = task.model_copy(update={"arena_radius_m": 0.0})
        if log is not None:
            plant = wrap_with_recorder(plant, log, task, link)
        if control_ranges and not anywhere:
            plant = ControlScaler(plant, trainer, task, control_ranges)
        if upset:
            plant = UpsetPlant(plant, task, curriculum)
        super().__init__(plant, task, reward_function)

    def get_info(self) -> dict[str, Any]:
        """Return the link's overrun count and physics time, for Gymnasium's `info`."""
        return {"overruns": self.link.overrun_count, "physics_time_s": self.link.time_s}


class LiveSettings(BackendOptions, LinkOptions, TaskOptions):
    """The keyword arguments of the real-time environments."""

    scenario: Literal["calm", "upset"] = "calm"
    anywhere: bool = False
    """Start from the aircraft's current state, as on an open field, instead of from a hover."""
    control_ranges: ControlRanges = {}
    """Those of the policy that will fly, into which the aircraft is scaled."""
    start: Annotated[dict[str, Any], Table] = {}
    """Changes to the initial states, to which the autopilot flies at each reset."""
    inherited_start: Annotated[dict[str, Any], Table] = {}
    """The `start` of a policy's training. Alone, it is replaced by a hover if it is unreachable."""


def _create_live_core(
    aircraft_count: int, reward_function: RewardFunction | None = None, **overrides: Any
) -> HoverCore:
    """Validate an environment's keyword arguments, `overrides`, and create its core."""
    settings = LiveSettings.parse(overrides, "The environment")
    backend = settings.backend
    if not backend.capabilities.is_real_time:
        raise HoverpilotError(
            f"sim={settings.sim!r} is not real-time; use {backend.environment_id}."
        )
    if aircraft_count > backend.capabilities.max_aircraft_count:
        raise HoverpilotError(f"{backend.display_name} flies one aircraft; use num_envs=1.")
    if settings.start and settings.anywhere:
        raise HoverpilotError("anywhere=True starts from the current state; drop it or start.")
    is_upset = settings.scenario == "upset"
    start_options = SimOptions(scenario=settings.scenario, start=settings.start)
    return LiveCore(
        task=settings,
        link=settings,
        upset=is_upset,
        curriculum=is_upset,
        reward_function=reward_function,
        anywhere=settings.anywhere,
        backend=backend,
        control_ranges=settings.control_ranges,
        start=select_task_start(start_options, {"start": settings.inherited_start}),
    )


class LiveEnv(BuiltinEnv):
    """The aircraft of a real-time simulator. Keyword arguments are those of `LiveSettings`."""

    make_core = staticmethod(_create_live_core)


class LiveVectorEnv(BuiltinVectorEnv):
    """`LiveEnv` behind the vector interface, with `num_envs=1`."""

    make_core = staticmethod(_create_live_core)
