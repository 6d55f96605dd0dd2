"""Training the steering policy with PPO, while the skills remain frozen."""

import math
import sys

import numpy as np
import torch

from hoverpilot.envs.core import HoverCore
from hoverpilot.envs.protocol import ArrayGroups, Terminations
from hoverpilot.flight.state import STEP_S, Floats, Mask
from hoverpilot.lab.skills.arguments import SkillsSteerArguments
from hoverpilot.lab.skills.control_loop import create_skill_loop
from hoverpilot.lab.skills.simulation import create_core
from hoverpilot.lab.skills.steering_policy import (
    HIDDEN_SIZES,
    OBSERVATION_NAMES,
    STEPS_PER_DECISION,
    SteeringPolicy,
    compute_steering_observations,
)
from hoverpilot.lab.skills.waypoints import POSITION_ROWS, sample_waypoints
from hoverpilot.learn.algorithms.ppo import Ppo
from hoverpilot.learn.checkpoint import Checkpoint
from hoverpilot.learn.policies.critic import Critic
from hoverpilot.learn.rollout import collect_rollout
from hoverpilot.learn.training_options import PpoOptions
from hoverpilot.pilot.control_loop import ControlLoop
from hoverpilot.pilot.policies import Policy
from hoverpilot.task.rows import IS_FAILURE, Memory

DECISIONS_PER_ROLLOUT = 20
PROGRESS_MESSAGE_COUNT = 10
RANDOM_STREAM_ID = 4
"""Separates this module's random numbers from other streams derived from the same seed."""
CRASH_PENALTY = 60.0
"""The discounted cost of remaining at the 6 m boundary indefinitely: 6 / (1 - gamma)."""
PPO_SETTINGS = {
    "epochs": 4,
    "batch_size": 1024,
    "learning_rate": 2e-3,
    "noise_learning_rate": 2e-3,
    "critic_learning_rate": 3e-3,
    "gamma": 0.9,
    "gae_lambda": 0.8,
}


class WaypointEnvironment:
    """The steering task: one step flies the highest-scoring skill for `STEPS_PER_DECISION` steps.

    The reward is minus the distance to the waypoint in metres, or `-CRASH_PENALTY` on failure.
    `rng` samples a waypoint for each episode.
    """

    def __init__(self, skill_policy: Policy, core: HoverCore, rng: np.random.Generator) -> None:
        self.aircraft_count = core.aircraft_count
        self._skill_loop = create_skill_loop(skill_policy, core)
        self._rng = rng
        self._feature_table = core.features.table
        self._waypoints_m = np.zeros((len(POSITION_ROWS), self.aircraft_count), np.float32)

    def observe(self) -> ArrayGroups:
        """Return the steering observations as the group `policy`."""
        return {"policy": compute_steering_observations(self._feature_table, self._waypoints_m)}

    def step(self, actions: Floats) -> tuple[Floats, Terminations]:
        """Apply skill scores of shape (aircraft_count, skill_count).

        Return each aircraft's reward, and its first termination or truncation in the interval.
        """
        self._skill_loop.env.set_skill(actions.argmax(1))
        terminations = np.zeros(self.aircraft_count, np.int8)
        for _ in range(STEPS_PER_DECISION):
            step_terminations = self._skill_loop.step()
            terminations = np.where(terminations, terminations, step_terminations)
        offsets_m = self._waypoints_m - self._feature_table[POSITION_ROWS]
        distances_m = np.linalg.norm(offsets_m, axis=0)
        has_failed = np.take(IS_FAILURE, terminations)
        return -np.where(has_failed, CRASH_PENALTY, distances_m), terminations

    def reset(self, mask: Mask | None = None) -> Mask:
        """Reset the aircraft in `mask`, sample their waypoints, and return the reset mask."""
        reset_mask = self._skill_loop.reset(mask)
        self._waypoints_m[:, reset_mask] = sample_waypoints(int(reset_mask.sum()), self._rng)
        return reset_mask

    def get_info(self) -> ArrayGroups:
        """Return no additional step data."""
        return {}


def train_steering_policy(checkpoint: Checkpoint, options: SkillsSteerArguments) -> SteeringPolicy:
    """Train a steering policy over the skills of `checkpoint`. Progress is printed to stderr."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        policy = SteeringPolicy(checkpoint)
        critic = Critic(len(OBSERVATION_NAMES), 0, HIDDEN_SIZES)
    ppo = Ppo(policy, critic, PpoOptions.parse(PPO_SETTINGS))
    core = create_core(checkpoint, options, seed_offset=0)
    rng = np.random.default_rng([options.seed, RANDOM_STREAM_ID])
    loop = ControlLoop(policy, WaypointEnvironment(checkpoint.policy(), core, rng))
    loop.reset()
    _randomize_elapsed_steps(core, rng)

    steps_per_update = options.aircraft * DECISIONS_PER_ROLLOUT * STEPS_PER_DECISION
    update_count = math.ceil(options.timesteps / steps_per_update)
    printed_interval_index = 0
    for update_index in range(update_count):
        rollout = collect_rollout(loop, DECISIONS_PER_ROLLOUT, rng)
        ppo.update_policy(rollout, update_index / update_count, rng)
        interval_index = PROGRESS_MESSAGE_COUNT * (update_index + 1) // update_count
        if interval_index > printed_interval_index:
            printed_interval_index = interval_index
            progress_fraction = (update_index + 1) / update_count
            distance_m = -np.median(rollout.reward)
            message = f"{progress_fraction:4.0%}  {distance_m:.2f} m from the waypoint"
            print(message, file=sys.stderr, flush=True)
    return policy


def _randomize_elapsed_steps(core: HoverCore, rng: np.random.Generator) -> None:
    """Desynchronize the episodes, so that every rollout contains both early and late steps."""
    decisions_per_episode = round(core.task.episode_s / STEP_S) // STEPS_PER_DECISION
    elapsed_decisions = rng.integers(decisions_per_episode, size=core.aircraft_count)
    core.features.table[Memory.steps] = STEPS_PER_DECISION * elapsed_decisions
