"""The task's options, and the observation, reward, termination and metric terms they define."""

import keyword
import re
from collections.abc import Container, Iterable
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.flight.channels import convert_throttle_to_control
from hoverpilot.flight.state import BOUNDARY_RADIUS_M, STEP_S
from hoverpilot.support.files import normalize_table
from hoverpilot.support.options import Options, Table
from hoverpilot.task.expressions import FUNCTIONS, Program
from hoverpilot.task.goal import parse_goal
from hoverpilot.task.metrics import METRICS, MetricTerm
from hoverpilot.task.modes import (
    COMMON_REWARDS,
    CONTROL_MODES,
    SUCCESS_REWARD,
    ControlMode,
    ControlModeName,
)
from hoverpilot.task.rows import (
    CUSTOM_FAILURE_CODES,
    CUSTOM_TRUNCATION_CODES,
    IS_FAILURE,
    IS_SUCCESS,
    MAX_STAGES,
    MAX_TERMINATIONS,
    MIN_HEIGHT_M,
    SUCCESS_CODES,
    Feature,
    Termination,
)
from hoverpilot.task.table_entry import TableEntry

MAX_TERMS = 64
MAX_QUOTED_NAME_LENGTH = 40
RANKING_EXPRESSION_NAME = "judged"
"""The metric name under which an expression in `judge_by` is reported."""

Weight = Annotated[float, Field(ge=-1e6, le=1e6)]


class RewardTerm(TableEntry):
    """A weighted expression that is added to the reward."""

    shorthand_field = "weight"
    weight: Weight
    expression: str | None = None
    """None keeps the expression of the built-in term of this name."""


class TerminationTerm(TableEntry):
    """A condition that ends the episode when it is above 0. `false` disables it."""

    expression: Annotated[str, BeforeValidator(lambda value: "0" if value is False else value)]
    failure: bool = True
    """If false, the episode is truncated, as it is by the time limit, unless `success` is set."""
    success: StrictBool = Field(False, exclude_if=lambda is_success: not is_success)
    """If true, the episode terminates without a failure, and counts toward `success_rate`."""

    @model_validator(mode="before")
    @classmethod
    def _default_success_to_no_failure(cls, value: Any) -> Any:
        value = normalize_table(value)
        if isinstance(value, dict) and value.get("success") is True:
            return {"failure": False} | value
        return value


class SensorNoise(Options):
    """The standard deviations of Gaussian white noise on each axis."""

    position_m: Annotated[float, Field(ge=0, le=0.1)] = 0.0
    velocity_mps: Annotated[float, Field(ge=0, le=10)] = 0.0
    attitude_deg: Annotated[float, Field(ge=0, le=30)] = 0.0
    rate_dps: Annotated[float, Field(ge=0, le=1000)] = 0.0


class ModeOptions(Options):
    """The selection of active channels."""

    control_mode: ControlModeName = "elevator"
    """The active channels; select the same ones in the Hover Trainer."""
    elevator_fixed_throttle: Annotated[float, Field(ge=0, le=1)] = 0.55
    """The throttle, from 0 to 1, that is sent when the throttle channel is inactive."""

    @property
    def mode(self) -> ControlMode:
        return CONTROL_MODES[self.control_mode]

    def get_initial_controls(self) -> list[float]:
        """Return the four controls before the first action: trims if active, else fixed values."""
        controls = [0.0, 0.0, convert_throttle_to_control(self.elevator_fixed_throttle), 0.0]
        for row, axis in zip(self.mode.channel_indices, self.mode.axes, strict=True):
            controls[row] = axis.trim or 0.0
        return controls


class TaskOptions(ModeOptions):
    """The observations, rewards, terminations, metrics and setpoints of a task."""

    episode_s: Annotated[float, Field(ge=STEP_S, le=86_400)] = 6.0
    """The time limit of an episode. A real-time flight continues past it."""
    default_rewards: bool = True
    """Start from the control mode's reward terms, rather than from none."""
    reward: Annotated[dict[str, RewardTerm], Table, Field(max_length=MAX_TERMS)] = {}
    """A new weight for a built-in term, or a new term: { weight = -0.1, expression = "..." }."""
    scales: Annotated[dict[str, Annotated[float, Field(ge=1e-6)]], Table] = {}
    """The divisor of each observation. Naming another feature adds it to the observation."""
    observe: Annotated[dict[str, str | bool], Table, Field(max_length=MAX_TERMS)] = {}
    """false removes an observation, true adds a feature, and an expression adds a new one."""
    stages: Annotated[dict[str, str], Table, Field(max_length=MAX_STAGES)] = {}
    """Features that are 0 until their condition first holds, and then 1: up = "height_m > 4"."""
    endings: Annotated[dict[str, TerminationTerm], Table, Field(max_length=MAX_TERMINATIONS)] = {}
    """Conditions that end an episode: tipped = "tilt_deg > 45". false removes a built-in one.
    A success: arrived = { expression = "radial_m < 0.1", success = true }."""
    measures: Annotated[dict[str, MetricTerm], Table, Field(max_length=MAX_TERMS)] = {}
    """Custom metrics: off_m = { expression = "abs(height_m - 3)", over = "p95" }."""
    noise: Annotated[dict[str, float], Table] = {}
    """Sensor noise in the built-in simulator: position_m, velocity_mps, attitude_deg, rate_dps."""
    judge_by: str | None = None
    """The metric or expression by which policies are ranked (default: the hover error)."""
    arena_radius_m: Annotated[float, Field(ge=0, le=1e6)] | None = None
    """An episode fails this far from the origin; 0 is an open field (default: 6, or 0 if built-in
    flights start on the wheels or at any attitude)."""
    command_scale: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Follow random moves, circles, climbs and rolls: 1 is nominal speed, 0 is a fixed hover."""
    goal: Annotated[dict[str, Any], Table] = {}
    """A random setpoint for each episode: forward_m, right_m, up_m or roll_deg = [low, high]."""

    @property
    def has_success_termination(self) -> bool:
        """Whether an entry of `endings` is a success."""
        return any(term.success for term in self.endings.values())

    @property
    def radius_m(self) -> float:
        """The effective arena radius; 0 on an open field."""
        return BOUNDARY_RADIUS_M if self.arena_radius_m is None else self.arena_radius_m

    def observations(self) -> dict[str, float]:
        """Return each observation's scale by name, in the order of the observation vector.

        If `scales` names every observation, it also determines the order.
        """
        scales = self._get_builtin_scales()
        for name in self.observe:
            scales.setdefault(name, 1.0)
        removed = {name for name, definition in self.observe.items() if definition is False}
        is_fully_specified = scales.keys() - removed <= self.scales.keys()
        scales = self.scales if is_fully_specified else scales | self.scales
        return {name: scale for name, scale in scales.items() if name not in removed}

    def _get_builtin_scales(self) -> dict[str, float]:
        """Return the scale of each of the control mode's default observations."""
        scales: dict[str, float] = {}
        for axis in self.mode.axes:
            scales |= axis.observations
        if self.command_scale:
            for axis in self.mode.axes:
                scales |= axis.setpoint_observations
        return scales

    def _get_builtin_reward_terms(self) -> dict[str, tuple[float, str]]:
        """Return the control mode's reward terms, with `{feature}` placeholders expanded."""
        scales = self._get_builtin_scales() | self.scales
        scaled_features = {name: f"({name} / {scale})" for name, scale in scales.items()}
        terms = dict(COMMON_REWARDS)
        for axis in self.mode.axes:
            for name, (weight, template) in axis.rewards.items():
                terms[name] = (weight, template.format(**scaled_features))
        if self.has_success_termination:
            terms["success"] = SUCCESS_REWARD
        return terms

    def get_reward_terms(self) -> dict[str, tuple[float, str]]:
        """Return the weight and expression of each reward term with a nonzero weight, by name."""
        builtin_terms = self._get_builtin_reward_terms()
        terms = dict(builtin_terms) if self.default_rewards else {}
        for name, term in self.reward.items():
            if term.expression is not None:
                expression = term.expression
            elif name in builtin_terms:
                _, expression = builtin_terms[name]
            else:
                raise HoverpilotError(
                    f"The reward term {name!r} is not built in, so it needs an expression; "
                    f"or {suggest_nearest(name, builtin_terms)}"
                )
            terms[name] = (term.weight, expression)
        return {name: (weight, text) for name, (weight, text) in terms.items() if weight != 0}

    def get_termination_terms(self) -> dict[str, tuple[int, str]]:
        """Return the code and condition of each termination that is an expression, by name.

        The first condition that is true determines the code, so failures are listed first, then
        successes, then truncations.
        """
        terms = {"too_low": (int(Termination.too_low), f"airborne * ({MIN_HEIGHT_M} - height_m)")}
        if self.radius_m:
            terms["boundary"] = (int(Termination.boundary), f"distance_m - {self.radius_m}")
        for index, (name, term) in enumerate(self.endings.items()):
            if term.success:
                code = SUCCESS_CODES[index]
            elif not term.failure:
                code = CUSTOM_TRUNCATION_CODES[index]
            elif name in Termination.__members__:
                code = int(Termination[name])
            else:
                code = CUSTOM_FAILURE_CODES[index]
            terms[name] = (code, term.expression)
        failures = {name: (code, text) for name, (code, text) in terms.items() if IS_FAILURE[code]}
        successes = {name: (code, text) for name, (code, text) in terms.items() if IS_SUCCESS[code]}
        return failures | successes | terms

    def get_termination_names(self) -> dict[int, str]:
        """Return the name of each built-in and custom termination code."""
        term_names = {code: name for name, (code, _) in self.get_termination_terms().items()}
        return {member.value: member.name for member in Termination} | term_names

    def get_metric_terms(self) -> dict[str, MetricTerm]:
        """Return the custom metrics by name, including `judge_by` if that is an expression."""
        if self.judge_by is not None and self.get_ranking_metric() == RANKING_EXPRESSION_NAME:
            return {RANKING_EXPRESSION_NAME: MetricTerm(expression=self.judge_by)} | self.measures
        return self.measures

    def get_ranking_metric(self) -> str | None:
        """Return the name of the metric that ranks policies, or None if `judge_by` is unset."""
        if self.judge_by is None:
            return None
        name = self.judge_by.strip().lower()
        return name if name in self.measures or name in METRICS else RANKING_EXPRESSION_NAME

    def create_program(self) -> Program:
        """Return an empty program in which the custom observations and stages are defined."""
        definitions = {name: text for name, text in self.observe.items() if isinstance(text, str)}
        return Program(definitions, self.stages)

    def create_program_with_terminations(self) -> Program:
        """Return `create_program()`, with a flag for each termination and the flag `succeeded`.

        Only rewards and metrics can use these flags, as they are computed after the terminations.
        """
        terminations = {"succeeded": SUCCESS_CODES}
        for code, name in self.get_termination_names().items():
            if code != Termination.none:
                terminations[name] = range(code, code + 1)
        return replace(self.create_program(), terminations=terminations)

    @model_validator(mode="after")
    def _validate_tables(self) -> Self:
        feature_names = self.create_program().get_names()
        self._validate_custom_names(feature_names)
        self._validate_observed_names(feature_names)
        self._validate_successes()
        SensorNoise.parse(self.noise, "noise")
        parse_goal(self.goal, self.mode)
        if not self.observations():
            raise HoverpilotError("observe removes every observation; keep or add one.")
        self._validate_ranking_metric(feature_names)
        self._validate_expressions()
        return self

    def _validate_custom_names(self, feature_names: list[str]) -> None:
        """Reject a name that a table defines if it is malformed, reserved or duplicated."""
        for name in self.reward:
            if not name.isidentifier():
                raise HoverpilotError(
                    f"Name the reward term {_quote_name(name)} with letters and _ only."
                )
        duplicates = {name for name in feature_names if feature_names.count(name) > 1}
        custom_features = feature_names[len(Feature) :]
        _validate_names("observe or stages", custom_features, {*FUNCTIONS, "pi", *duplicates})
        _validate_names("endings", self.endings, {"none", "crash", "time_limit", "interrupted"})
        reserved_metrics = set(METRICS)
        if not self.has_success_termination:  # Such a task may define its own success_rate.
            reserved_metrics.remove("success_rate")
        _validate_names("measures", self.measures, reserved_metrics)

    def _validate_successes(self) -> None:
        """Reject a success that is also a failure, and ranking by an undefined success rate."""
        for name, term in self.endings.items():
            if term.success and term.failure:
                raise HoverpilotError(f"endings: {name} is both a success and a failure; set one.")
        has_success_rate = self.has_success_termination or "success_rate" in self.measures
        if self.get_ranking_metric() == "success_rate" and not has_success_rate:
            raise HoverpilotError("judge_by: success_rate needs an ending with success = true.")

    def _validate_observed_names(self, feature_names: list[str]) -> None:
        """Reject a key of `scales` or `observe` that is not in `feature_names`."""
        unknown_names = {*self.scales, *self.observe} - set(feature_names)
        if unknown_names:
            name = min(unknown_names)
            table_name = "scales" if name in self.scales else "observe"
            hint = suggest_nearest(name, feature_names)
            raise HoverpilotError(f"{table_name}: no feature {_quote_name(name)}; {hint}")

    def _validate_ranking_metric(self, feature_names: list[str]) -> None:
        """Reject a `judge_by` that is a single name, but neither a metric nor a feature."""
        name = (self.judge_by or "").strip().lower()
        is_expression = self.get_ranking_metric() == RANKING_EXPRESSION_NAME
        known_names = {*feature_names, *self.create_program_with_terminations().terminations}
        if is_expression and name.isidentifier() and name not in known_names:
            hint = suggest_nearest(name, [*METRICS, *self.measures])
            raise HoverpilotError(f"judge_by: there is no measure {_quote_name(name)}; {hint}")

    def _validate_expressions(self) -> None:
        """Compile every expression of the task, which raises an error for an invalid one."""
        program = self.create_program()
        for _, condition in self.get_termination_terms().values():
            program.add_expression(condition)
        for name in program.get_names()[len(Feature) :]:
            program.add_expression(name)

        program = self.create_program_with_terminations()
        expressions = [text for _, text in self.get_reward_terms().values()]
        expressions += [term.expression for term in self.get_metric_terms().values()]
        for expression in expressions:
            program.add_expression(expression)


def _quote_name(name: str) -> str:
    return repr(name[:MAX_QUOTED_NAME_LENGTH])


def _validate_names(table_name: str, names: Iterable[str], reserved_names: Container[str]) -> None:
    """Raise `HoverpilotError` unless each name is a lower-case identifier that is not reserved."""
    for name in names:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
            raise HoverpilotError(f"{table_name}: name {_quote_name(name)} with a-z, digits and _.")
        if name in reserved_names or keyword.iskeyword(name):
            raise HoverpilotError(f"{table_name}: the name {name!r} is taken; choose another.")
