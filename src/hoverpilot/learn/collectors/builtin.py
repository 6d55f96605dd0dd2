"""The collector for the built-in simulator."""

import copy
import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from hoverpilot.envs.core import BuiltinCore, HoverCore, RewardFunction
from hoverpilot.flight.log import RecordingPlant
from hoverpilot.flight.state import STEP_S
from hoverpilot.learn.algorithms.protocol import ProvidesEnvironment
from hoverpilot.learn.checkpoint import Checkpoint
from hoverpilot.learn.collectors.conditions import resolve_conditions
from hoverpilot.learn.collectors.protocol import (
    EXPLORATION_STREAM_ID,
    MIN_ROLLOUT_STEPS,
    CollectedRollout,
)
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.rollout import Rollout, collect_rollout
from hoverpilot.learn.run import TrainingRun
from hoverpilot.pilot.control_loop import ControlLoop
from hoverpilot.pilot.episodes import Flights, fly_episode
from hoverpilot.pilot.evaluation import EVALUATION_DURATION_S, EVALUATION_SEED, fly_fleet
from hoverpilot.pilot.task_overrides import override_task
from hoverpilot.sim.plant import SimPlant
from hoverpilot.task.rows import Memory

VALIDATION_SEED = EVALUATION_SEED + 1
"""The best checkpoint is selected on other aircraft than those that `evaluate` reports on."""
SAVE_INTERVAL_S = 10.0


class BuiltinCollector:
    """A `Collector` over a batch of simulated aircraft.

    With the `overlap` option, a thread collects each rollout during the update from the previous
    one. It uses the weights from before that update, so runs are still reproducible.
    """

    ranks_by_rollouts = False

    def __init__(self, run: TrainingRun, reward_function: RewardFunction | None = None) -> None:
        self.evaluation_count = run.settings.run.evaluations
        self.save_interval_s = SAVE_INTERVAL_S
        self._run = run
        self._learner = run.learner
        self._options = run.settings.ppo
        self._scenario = run.plan.build_scenario()
        self._behaviour_policy = copy.deepcopy(run.learner.policy).cpu()
        self._prefetched_rollout: Rollout | None = None
        self._prefetch_snapshot: dict[str, Any] | None = None
        """While a thread collects a rollout, the snapshot from before its first step."""

        seed = run.settings.run.seed + run.learner.steps
        self._rng = np.random.default_rng([seed, EXPLORATION_STREAM_ID])
        task = run.learner.policy.task
        core = BuiltinCore(task, self._scenario, self._options.aircraft, seed, reward_function)
        self._core = core
        self._seed = seed
        self._applied_overrides: dict[str, Any] = {}
        """The callbacks' conditions that are in effect. The run's record has the requested ones."""
        privileged = run.learner.needs_privileged_state
        if isinstance(run.learner.algorithm, ProvidesEnvironment):
            self._env = run.learner.algorithm.create_environment(core, privileged)
        else:
            self._env = run.learner.policy.spec.create_environment(core, privileged, seed)
        self._env.is_exploring = True
        self.control_loop = ControlLoop(self._behaviour_policy, self._env)
        self._start_episodes()
        if run.plan.resumed and (reason := self._restore_snapshot(run.plan.resumed)):
            run.report_discarded_snapshot(reason)
        run.cache_checkpoint(self._get_snapshot())

    @contextmanager
    def provide_rollout(self) -> Iterator[CollectedRollout]:
        """Provide the next rollout. With `overlap`, collect the following one in the context."""
        if not self._options.overlap:
            self._apply_requested_conditions()
        rollout = self._prefetched_rollout or self._collect_rollout(self._learner.steps)
        self._prefetched_rollout = None
        collected_steps = self._learner.steps + rollout.reward.size
        if not self._options.overlap or collected_steps >= self._options.timesteps:
            yield CollectedRollout(rollout)
            return
        self._apply_requested_conditions()
        self._prefetch_snapshot = self.synchronize_policy()
        with ThreadPoolExecutor(1) as executor:
            next_rollout = executor.submit(self._collect_rollout, collected_steps)
            yield CollectedRollout(rollout)
            self._prefetched_rollout = next_rollout.result()
        self._prefetch_snapshot = None

    def synchronize_policy(self) -> dict[str, Any]:
        """Copy the learner's weights, unless a thread is collecting, and return the snapshot."""
        if self._prefetch_snapshot is not None:
            return self._prefetch_snapshot
        policy = self._learner.policy
        self._behaviour_policy.load_state_dict(policy.state_dict())
        # An encoder may have state that is not in its `state_dict`.
        self._behaviour_policy.encoder = copy.deepcopy(policy.encoder).cpu()
        return self._get_snapshot()

    def request_conditions(self, overrides: Mapping[str, Any]) -> None:
        """Validate and record `overrides`. Before the first rollout, restart every episode too."""
        self._run.record["conditions"] = resolve_conditions(self._run.plan, overrides).overrides
        if not self._learner.steps:
            self._start_episodes()

    def evaluate_policy(self) -> Flights:
        """Run the learner's policy on the validation aircraft."""
        return fly_fleet(self._learner.get_cpu_policy(), self._scenario, seed=VALIDATION_SEED)

    def finish_collection(self) -> None:
        """Write the flight log of one episode of the trained policy, for `replay` and `report`."""
        policy = self._learner.get_cpu_policy()
        task = override_task(policy.task, episode_s=EVALUATION_DURATION_S)
        plant = SimPlant(1, self._scenario, task.mode.channels, VALIDATION_SEED)
        log_path = self._run.directory.get_next_flight_log_path()
        with closing(HoverCore(RecordingPlant(plant, log_path, task.control_mode), task)) as core:
            fly_episode(policy.pilot(core))

    def _start_episodes(self) -> None:
        """Reset every aircraft, under the requested conditions."""
        self._apply_requested_conditions()
        self.control_loop.reset()
        # Desynchronize the episodes, so that every rollout contains both early and late steps.
        core = self._core
        core.features.table[Memory.steps] = np.random.default_rng(self._seed).integers(
            round(core.task.episode_s / STEP_S), size=core.aircraft_count
        )

    def _apply_requested_conditions(self) -> None:
        overrides = self._run.record.get("conditions", {})
        if overrides != self._applied_overrides:
            self._set_conditions(overrides)
            # Reseeding discards the aircraft that the plant has sampled in advance.
            self._core.plant.seed(int(self._rng.integers(2**63)))

    def _set_conditions(self, overrides: dict[str, Any]) -> None:
        conditions = resolve_conditions(self._run.plan, overrides)
        self._core.plant.scenario = conditions.scenario
        if self._core.sampler:
            self._core.sampler.scale[:] = conditions.command_scale
        self._applied_overrides = overrides

    def _collect_rollout(self, collected_steps: int) -> Rollout:
        """Collect the rollout that follows `collected_steps` steps; the last may be shorter."""
        options = self._options
        remaining_steps = math.ceil((options.timesteps - collected_steps) / options.aircraft)
        step_count = max(MIN_ROLLOUT_STEPS, min(options.rollout_steps, remaining_steps))
        rollout = collect_rollout(self.control_loop, step_count, self._rng)
        rollout.is_off_policy = options.overlap
        return rollout

    def _get_snapshot(self) -> dict[str, Any]:
        """Return all state that the next rollout depends on, by its keys in a checkpoint."""
        return {
            "conditions": self._applied_overrides,
            "environment": self._env.get_snapshot(),
            "memory": self.control_loop.hidden_state.copy(),
            "first": self.control_loop.episode_starts.copy(),
            "rng": self._rng.bit_generator.state,
            "weights": self._behaviour_policy.state_dict(),
        }

    def _restore_snapshot(self, checkpoint: Checkpoint) -> str | None:
        """Restore the snapshot in `checkpoint`, or return the reason why that is impossible."""
        if "fleet" not in checkpoint.run:
            return "checkpoint format 1 has another state layout"
        snapshot = checkpoint.run["fleet"]
        if not snapshot:  # a real-time run stores none
            return None
        stored_aircraft_count = checkpoint.settings.ppo.aircraft
        if stored_aircraft_count != self._options.aircraft:
            return f"--aircraft changed from {stored_aircraft_count} to {self._options.aircraft}"
        stored_plan = TrainingPlan(checkpoint.settings, checkpoint.spec.twin)
        if stored_plan.build_scenario() != self._scenario:
            return "the scenario or the airframe changed"
        stored_term_names = list(checkpoint.spec.task.get_reward_terms())
        if stored_term_names != list(self._learner.policy.task.get_reward_terms()):
            return "the reward has other terms"
        try:
            self._env.restore_snapshot(snapshot["environment"])
        except ValueError, KeyError:
            return "its state layout is that of another task or release"
        if snapshot.get("conditions", {}) != self._applied_overrides:
            self._set_conditions(snapshot.get("conditions", {}))
        self.control_loop.hidden_state = snapshot["memory"].numpy().copy()
        self.control_loop.episode_starts = snapshot["first"].numpy().copy()
        self._rng.bit_generator.state = snapshot["rng"]
        self._behaviour_policy.load_state_dict(snapshot["weights"])
        return None
