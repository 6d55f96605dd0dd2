"""The `fly`, `play` and `coach` commands."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hoverpilot.coach.options import CoachOptions
from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.plugins import load_plugins
from hoverpilot.pilot.options import EpisodeOptions, SessionOptions
from hoverpilot.support.files import check_output_path
from hoverpilot.support.options import FlagGroups, JsonOption, Options, parse_option_groups
from hoverpilot.support.signals import protect_shutdown
from hoverpilot.task.modes import ControlModeName

if TYPE_CHECKING:
    from hoverpilot.pilot.policies import Policy

DEMO_ROUTINE = "rolling-circle"
DEMO_SCENARIO = "hangar-runway"
DEFAULT_FLY_DURATION_S = 20.0
"""The duration of `fly` if it has no routine and does not run in real time."""
DEFAULT_COACH_DURATION_S = 10.0
"""The duration of `coach` if it has neither a transmitter nor a window for input."""

_DEMO_COMPATIBLE_FIELDS = {"sim", "window", "json_", "seed", "speed"}
_COMMAND_GROUP = "options"
_FLIGHT_GROUP = "the flight"


class _SessionArguments(JsonOption, SessionOptions):
    """The base of commands whose help lists `SessionOptions` in a section of their own."""

    @classmethod
    def get_flag_groups(cls) -> FlagGroups:
        session_fields = SessionOptions.model_fields
        command_fields = {
            name: field for name, field in cls.model_fields.items() if name not in session_fields
        }
        return {_COMMAND_GROUP: command_fields, _FLIGHT_GROUP: session_fields}


class FlyArguments(_SessionArguments):
    routine: str | None = None
    """A TOML file, or torque-roll, square, circle, rolling-circle, pogo or tail-touch."""
    checkpoint: Path | None = None
    """A checkpoint, a run directory or an ONNX file, to use instead of the shipped pilot."""
    control_mode: ControlModeName | None = None
    """Control only these channels (default: all that are active)."""


def run_fly(arguments: FlyArguments) -> None:
    """Hover or fly a routine, with the shipped pilot or with a checkpoint."""
    from hoverpilot.sessions.flight_sequencer import run_flight_sequence
    from hoverpilot.task.routines import read_routine

    policy, settings = _load_fly_policy(arguments)
    arguments = _apply_fly_defaults(arguments)
    routine = None if arguments.routine is None else read_routine(arguments.routine)
    metadata = {
        "checkpoint": str(arguments.checkpoint or "the shipped pilot"),
        "settings": settings,
    }
    with protect_shutdown():
        summary = run_flight_sequence(policy, arguments, routine, metadata, arguments.print_message)
    if arguments.json_:
        print(json.dumps(summary))
    else:
        print(f"See it again with `hoverpilot-ppo replay {summary['folder']}`, or `report`.")


def _load_fly_policy(arguments: FlyArguments) -> tuple[Policy, dict[str, Any]]:
    """Return the policy that `arguments` selects, and the settings to record with its flight."""
    if arguments.checkpoint:
        from hoverpilot.learn.loading import load_with_settings

        policy, settings = load_with_settings(arguments.checkpoint, arguments.control_mode)
        for plugin in load_plugins().values():
            plugin.check_evaluable(policy.spec, arguments.checkpoint)
        return policy, settings

    from hoverpilot.pilot.universal import shipped
    from hoverpilot.task.options import TaskOptions

    shipped_policy = shipped(TaskOptions(control_mode=arguments.control_mode or "all"))
    return shipped_policy, shipped_policy.spec.to_dict()["task"]


def _apply_fly_defaults(arguments: FlyArguments) -> FlyArguments:
    """Select the demonstration if no flag describes a built-in flight, or else bound its length."""
    is_real_time = arguments.backend.capabilities.is_real_time
    if not is_real_time and arguments.model_fields_set <= _DEMO_COMPATIBLE_FIELDS:
        return arguments.model_copy(update={"routine": DEMO_ROUTINE, "scenario": DEMO_SCENARIO})
    if not (arguments.routine or arguments.duration_s or arguments.real_time_factor):
        return arguments.model_copy(update={"duration_s": DEFAULT_FLY_DURATION_S})
    return arguments


class _PlayOptions(Options):
    checkpoint: Path
    """A checkpoint, a run directory or an ONNX file."""
    control_mode: ControlModeName | None = None
    """The mode of another program's ONNX model; hoverpilot's files store their own."""
    record: Path | None = None
    """Afterwards, render the flight to this .gif or .mp4 file."""
    force: bool = False
    """Overwrite --record if it exists."""


class PlayArguments:
    """The options of `play`: its own, the flight's and each plugin's."""

    @staticmethod
    def get_option_groups() -> dict[str, type[Options]]:
        """Return the option classes, by the title of their section in the help."""
        plugin_groups = {
            _get_plugin_group_title(name): plugin.play_options
            for name, plugin in load_plugins().items()
        }
        return {_COMMAND_GROUP: _PlayOptions, _FLIGHT_GROUP: EpisodeOptions, **plugin_groups}

    @classmethod
    def get_flag_groups(cls) -> FlagGroups:
        return {title: group.model_fields for title, group in cls.get_option_groups().items()}

    @classmethod
    def parse(cls, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Return an instance of each option class, under the keys of `get_option_groups`."""
        return parse_option_groups(cls.get_option_groups(), flags)


def _get_plugin_group_title(plugin_name: str) -> str:
    return f"lab: {plugin_name}"


def run_play(option_groups: dict[str, Any]) -> None:
    """Fly a checkpoint for some episodes. `option_groups` comes from `PlayArguments.parse`."""
    arguments: _PlayOptions = option_groups[_COMMAND_GROUP]
    episode_options: EpisodeOptions = option_groups[_FLIGHT_GROUP]
    if arguments.record:
        check_output_path(arguments.record, arguments.force, ".gif", ".mp4")
    from hoverpilot.learn.loading import load_with_settings
    from hoverpilot.sessions.playback import play_episodes

    policy: Policy
    policy, settings = load_with_settings(arguments.checkpoint, arguments.control_mode)
    for name, plugin in load_plugins().items():
        plugin_options = option_groups[_get_plugin_group_title(name)]
        policy, episode_options = plugin.prepare_playback(
            policy, arguments.checkpoint, plugin_options, episode_options
        )
    metadata = {"checkpoint": str(arguments.checkpoint), "settings": settings}
    with protect_shutdown():
        log_path = play_episodes(policy, episode_options, metadata)
    print(f"Flight log: {log_path}", flush=True)
    if arguments.record:
        from hoverpilot.view.replay import write_replay

        write_replay(log_path, arguments.record)
        print(f"Replay: {arguments.record}")


class CoachArguments(CoachOptions, _SessionArguments):
    pass


def run_coach(arguments: CoachArguments) -> None:
    """Run a coached session, write its debrief page, and print its findings."""
    from hoverpilot.coach.session import run_coach_session

    capabilities = arguments.backend.capabilities
    if not capabilities.has_transmitter:
        raise HoverpilotError(
            f"{arguments.backend.display_name} does not report the transmitter, which `coach` "
            "needs; use RealFlight, or --sim builtin --window."
        )
    if not (capabilities.is_real_time or arguments.window or arguments.duration_s):
        arguments = arguments.model_copy(update={"duration_s": DEFAULT_COACH_DURATION_S})
    with protect_shutdown():
        debrief, log = run_coach_session(arguments, arguments, arguments.print_message)
        from hoverpilot.view.debrief import format_findings, write_debrief

        # The page is written before any output, which fails if the terminal has been closed.
        page_path = write_debrief(debrief, log)
    arguments.print_message("\n".join(["", *format_findings(debrief)]))
    if arguments.json_:
        print(json.dumps(debrief | {"page": str(page_path)}))
    else:
        print(f"Debrief: {page_path}")
    if debrief["error"]:
        raise HoverpilotError(debrief["error"])
