"""Comparison of policies with their untrained versions, with the autopilot, and with each other."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import Floats
from hoverpilot.learn.bootstrap import (
    compute_bootstrap_metrics,
    compute_percentile_interval,
    sample_bootstrap_counts,
)
from hoverpilot.learn.confidence_intervals import Estimate
from hoverpilot.learn.evaluation_options import EvaluateArguments
from hoverpilot.learn.evaluation_task import (
    get_evaluated_task,
    get_flight_settings,
    get_task_overrides,
)
from hoverpilot.pilot.episodes import Flights, fly_episodes, stack_episodes
from hoverpilot.pilot.evaluation import EVALUATION_SEED, fly_fleet
from hoverpilot.pilot.options import NEEDS_SIMULATOR_MESSAGE
from hoverpilot.pilot.policies import FunctionPolicy, Policy, TrimHoldPolicy
from hoverpilot.pilot.task_overrides import override_task
from hoverpilot.pilot.universal import AutopilotPolicy
from hoverpilot.sessions.flight_setup import describe_aircraft, open_control_loop
from hoverpilot.sim.conditions import ScenarioName
from hoverpilot.task.options import TaskOptions


@dataclass(frozen=True)
class SharedTask:
    """The task on which every policy was evaluated. The field names are JSON keys."""

    source: str
    """The name of the policy that it comes from."""
    settings: dict[str, Any]
    """A result of `get_flight_settings`."""
    trained_on_other_task: list[str]
    """The names of the policies whose own task or twin differs."""


@dataclass(frozen=True)
class Comparison:
    """An evaluated policy's comparison with another policy, named `label`."""

    label: str
    metrics: dict[str, float]
    """The other policy's metrics."""
    differences: dict[str, Estimate]
    """The evaluated policy's metrics minus the other policy's."""


@dataclass(frozen=True)
class PolicyResult:
    """The evaluation of one policy in one scenario."""

    policy_name: str
    scenario: ScenarioName
    task: TaskOptions
    shared_task: SharedTask
    aircraft_description: str
    metrics: dict[str, float]
    baseline: Comparison
    """With the untrained policy or, if there is none, with the controls held at their trim."""
    autopilot: Comparison
    first_policy: Comparison | None
    """With the first policy of the same control mode; None for that policy itself."""


@dataclass(frozen=True)
class _Measurement:
    """The metrics of one policy's flights, and their values in each bootstrap resample."""

    metrics: dict[str, float]
    resampled_metrics: dict[str, Floats]


def compare_policies(
    options: EvaluateArguments, policies: Mapping[str, Policy]
) -> list[PolicyResult]:
    """Evaluate the named `policies` on the first one's task, with any overrides from `options`.

    The results are ordered by scenario, then by policy.
    """
    if options.is_real_time:
        _check_real_time_support(policies.values())
    reference_name, reference = next(iter(policies.items()))
    reference_task = _get_standalone_task(reference, options)
    if options.judge_by:
        reference_task = override_task(reference_task, judge_by=options.judge_by)
    shared_task = SharedTask(
        source=reference_name,
        settings=_get_standalone_settings(reference, options),
        trained_on_other_task=_find_policies_with_other_task(policies, reference, options),
    )
    option_overrides = options.model_dump(include={"elevator_fixed_throttle"}, exclude_none=True)

    results = []
    for scenario in dict.fromkeys(options.scenario):
        evaluator = _ScenarioEvaluator(options, scenario, reference, shared_task)
        for name, policy in policies.items():
            overrides = option_overrides | get_task_overrides(reference_task, policy.task)
            results.append(evaluator.evaluate_policy(name, policy, overrides))
    return results


class _ScenarioEvaluator:
    """Evaluates policies in one scenario.

    The aircraft and the conditions are those of `reference`, unless `options` override them.
    """

    def __init__(
        self,
        options: EvaluateArguments,
        scenario: ScenarioName,
        reference: Policy,
        shared_task: SharedTask,
    ) -> None:
        self._options = options.get_scenario_options(scenario)
        self._is_real_time = options.is_real_time
        self._flight_count = options.flight_count
        self._scenario = scenario
        self._reference = reference
        self._shared_task = shared_task
        self._baseline_cache: dict[str, _Measurement] = {}
        self._first_by_control_mode: dict[str, tuple[str, _Measurement]] = {}
        self._rng = np.random.default_rng(0)
        self._paired_counts: Floats | None = None
        """The common bootstrap counts. Real-time episodes have unequal starts, so are unpaired."""
        if not self._is_real_time:
            self._paired_counts = sample_bootstrap_counts(self._flight_count, self._rng)

    def evaluate_policy(self, name: str, policy: Policy, overrides: dict[str, Any]) -> PolicyResult:
        """Fly `policy` and its baselines with the task `overrides`, and compare their metrics."""
        task = override_task(policy.task, **overrides)
        untrained = policy.create_untrained()
        aircraft_description = self._describe_aircraft(policy)
        measurement = self._measure_policy(policy, overrides)
        baseline = self._measure_baseline(untrained, policy, overrides)
        autopilot = self._measure_baseline(AutopilotPolicy(policy.task), policy, overrides)

        first_name, first_measurement = self._first_by_control_mode.setdefault(
            task.control_mode, (name, measurement)
        )
        first_policy = None
        if first_name != name:
            first_policy = self._compare_measurements(measurement, first_measurement, first_name)
        baseline_label = "hands off" if isinstance(untrained, TrimHoldPolicy) else "untrained"
        return PolicyResult(
            policy_name=name,
            scenario=self._scenario,
            task=task,
            shared_task=self._shared_task,
            aircraft_description=aircraft_description,
            metrics=measurement.metrics,
            baseline=self._compare_measurements(measurement, baseline, baseline_label),
            autopilot=self._compare_measurements(measurement, autopilot, "autopilot"),
            first_policy=first_policy,
        )

    def _describe_aircraft(self, policy: Policy) -> str:
        """Describe the reference's aircraft, naming the reference unless it is `policy`."""
        if policy is self._reference:
            return describe_aircraft(policy, self._options)
        return describe_aircraft(self._reference, self._options, self._shared_task.source)

    def _measure_baseline(
        self, baseline: Policy, policy: Policy, overrides: dict[str, Any]
    ) -> _Measurement:
        """Measure `baseline` with the task `overrides`, or return a cached result.

        On a real-time backend, `baseline` first receives the channel options of `policy`.
        """
        key = repr((baseline.get_identity(), policy.channels))
        if key not in self._baseline_cache:
            if self._is_real_time:
                baseline.channels = policy.channels
            self._baseline_cache[key] = self._measure_policy(baseline, overrides)
        return self._baseline_cache[key]

    def _measure_policy(self, policy: Policy, overrides: dict[str, Any]) -> _Measurement:
        """Fly `policy`, and compute its metrics and their bootstrap distribution."""
        if self._is_real_time:
            flights = self._fly_real_time_episodes(policy, overrides)
        else:
            flights = self._fly_builtin_batch(policy, overrides)
        counts = self._paired_counts
        if counts is None:
            counts = sample_bootstrap_counts(self._flight_count, self._rng)
        return _Measurement(flights.measures(), compute_bootstrap_metrics(flights, counts))

    def _fly_builtin_batch(self, policy: Policy, overrides: dict[str, Any]) -> Flights:
        seed = EVALUATION_SEED * (1 + self._options.seed)  # never a training or validation seed
        options = self._options.inherit_conditions(self._reference.condition_overrides)
        scenario = options.build_scenario("calm", options.load_twin() or self._reference.twin)
        return fly_fleet(policy, scenario, self._flight_count, seed, options.episode_s, **overrides)

    def _fly_real_time_episodes(self, policy: Policy, overrides: dict[str, Any]) -> Flights:
        conditions = self._reference.condition_overrides
        with open_control_loop(
            policy, self._options, "evaluate", inherited_conditions=conditions, **overrides
        ) as (control_loop, _):
            episodes = fly_episodes(control_loop, self._flight_count, _print_warning)
            return stack_episodes(list(episodes))

    def _compare_measurements(
        self, measurement: _Measurement, other: _Measurement, label: str
    ) -> Comparison:
        """Estimate `measurement` minus `other` for each metric that both have."""
        differences = {
            name: compute_percentile_interval(
                measurement.metrics[name] - other.metrics[name],
                resampled_values - other.resampled_metrics[name],
                self._flight_count,
            )
            for name, resampled_values in measurement.resampled_metrics.items()
            if name in other.resampled_metrics
        }
        return Comparison(label, other.metrics, differences)


def _print_warning(message: str) -> None:
    print(message, file=sys.stderr)


def _check_real_time_support(policies: Collection[Policy]) -> None:
    """Raise `HoverpilotError` unless one real-time session can fly all `policies`."""
    if any(policy.needs_privileged_state for policy in policies):
        raise HoverpilotError(NEEDS_SIMULATOR_MESSAGE)
    control_modes = sorted({policy.task.control_mode for policy in policies})
    if len(control_modes) > 1:
        raise HoverpilotError(
            f"These checkpoints have the control modes {' and '.join(control_modes)}, but the "
            "Hover Trainer is set for one mode; evaluate them separately."
        )


def _get_standalone_task(policy: Policy, options: EvaluateArguments) -> TaskOptions:
    """Return the task on which `policy` would be evaluated alone."""
    task = get_evaluated_task(policy.task, policy.spec.preset)
    if options.backend.capabilities.has_configurable_conditions:
        return task
    return override_task(task, noise={})


def _get_standalone_settings(policy: Policy, options: EvaluateArguments) -> dict[str, Any]:
    """Return the non-default flight settings with which `policy` would be evaluated alone."""
    conditions = {}
    if options.backend.capabilities.has_configurable_conditions:
        merged_options = options.inherit_conditions(policy.condition_overrides)
        conditions = merged_options.get_condition_overrides()
    return get_flight_settings(_get_standalone_task(policy, options), conditions)


def _find_policies_with_other_task(
    policies: Mapping[str, Policy], reference: Policy, options: EvaluateArguments
) -> list[str]:
    """Return the names of the policies whose flight settings or twin differ from `reference`'s."""
    reference_settings = _get_standalone_settings(reference, options)
    uses_twin = options.backend.capabilities.has_configurable_conditions and not options.airframe
    names = []
    for name, policy in policies.items():
        if isinstance(policy, FunctionPolicy):  # its training task is unknown
            continue
        has_other_twin = uses_twin and policy.twin != reference.twin
        if has_other_twin or _get_standalone_settings(policy, options) != reference_settings:
            names.append(name)
    return names
