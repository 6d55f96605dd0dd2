"""Recording the steps of a policy that acts with exploration noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hoverpilot.envs.protocol import ArrayGroups, Terminations
from hoverpilot.flight.state import Floats, Mask
from hoverpilot.learn.policies.policy import GaussianPolicy
from hoverpilot.pilot.control_loop import Callback, ControlLoop


@dataclass
class Rollout:
    """Consecutive steps of a batch of aircraft. Arrays have shape (steps, aircraft, ...)."""

    observations: ArrayGroups
    next_observations: ArrayGroups
    """The observations after each step, before any reset."""
    infos: ArrayGroups
    """The environment's `get_info` after each step; only the first axis is common to all."""
    inputs: Floats
    """The actor's inputs, which are the encoder's outputs."""
    hidden_state: Floats
    """The actor's hidden state before each step."""
    episode_starts: Mask
    pre_tanh: Floats
    """The sampled actions, before the tanh."""
    log_prob: Floats
    """The log density of `pre_tanh` under the weights that sampled it, up to a constant."""
    reward: Floats
    termination: Terminations
    encoder_hidden_state: Floats
    """The encoder's hidden state before the first step, of shape (aircraft, size)."""
    is_off_policy: bool = False
    """Whether older weights than the learner's may have sampled the actions."""


def collect_rollout(
    loop: ControlLoop,
    step_count: int,
    rng: np.random.Generator,
    callbacks: Sequence[Callback] = (),
) -> Rollout:
    """Run `loop` for `step_count` steps with noise from `rng`, resetting episodes that end.

    The loop's policy must be a `GaussianPolicy`. `callbacks` apply to these steps only, and may
    change its weights in place.
    """
    recorder = _RolloutRecorder(loop, step_count, rng)
    loop.run_until(
        lambda: recorder.step_index == step_count,
        callbacks=[*callbacks, recorder],
        policy=recorder,
        auto_reset=True,
    )
    recorder.rollout.log_prob -= recorder.log_stds.sum(1, keepdims=True)
    return recorder.rollout


class _RolloutRecorder(Callback):
    """Samples actions in place of the loop's policy, and stores each step in `rollout`."""

    def __init__(self, loop: ControlLoop, step_count: int, rng: np.random.Generator) -> None:
        policy = loop.policy
        assert isinstance(policy, GaussianPolicy)
        self.memory_size = policy.memory_size
        self.step_index = 0
        self._policy = policy
        self._step_count = step_count
        self._log_std = policy.log_std.detach().numpy()  # a view, so it follows weight changes
        action_count = len(self._log_std)
        shape = (step_count, loop.env.aircraft_count)
        self._noise = rng.standard_normal((*shape, action_count), np.float32)
        self.log_stds = np.empty((step_count, action_count), np.float32)
        self.rollout = Rollout(
            observations={},
            next_observations={},
            infos={},
            inputs=np.empty((*shape, len(policy.encoder.output_names)), np.float32),
            hidden_state=np.empty((*shape, policy.actor.memory_size), np.float32),
            episode_starts=np.empty(shape, bool),
            pre_tanh=np.empty((*shape, action_count), np.float32),
            log_prob=-0.5 * np.einsum("tna,tna->tn", self._noise, self._noise),
            reward=np.empty(shape, np.float32),
            termination=np.empty(shape, np.int8),
            encoder_hidden_state=loop.hidden_state[:, : policy.encoder.memory_size].copy(),
        )

    def compute_actions(
        self, observations: ArrayGroups, hidden_state: Floats, episode_starts: Mask
    ) -> tuple[Floats, Floats]:
        """Return sampled actions and the next hidden state, and store the policy's inputs."""
        rollout = self.rollout
        index = self.step_index
        self._store_groups(rollout.observations, observations)
        rollout.episode_starts[index] = episode_starts
        self.log_stds[index] = self._log_std
        if self._policy.actor.memory_size:
            rollout.hidden_state[index] = hidden_state[:, self._policy.encoder.memory_size :]
        mean, next_hidden_state = self._policy.compute_mean_from_arrays(
            observations, hidden_state, episode_starts, rollout.inputs[index]
        )
        rollout.pre_tanh[index] = mean + np.exp(self._log_std) * self._noise[index]
        return np.tanh(rollout.pre_tanh[index]), next_hidden_state

    def after_step(self, loop: ControlLoop, terminations: Terminations) -> Terminations:
        """Store the result of the step."""
        self.rollout.reward[self.step_index] = loop.rewards
        self.rollout.termination[self.step_index] = terminations
        self._store_groups(self.rollout.next_observations, loop.env.observe())
        self._store_groups(self.rollout.infos, loop.env.get_info())
        self.step_index += 1
        return terminations

    def _store_groups(self, buffers: ArrayGroups, arrays: ArrayGroups) -> None:
        """Copy `arrays` into the current step of `buffers`, allocating a buffer on first use."""
        for name, array in arrays.items():
            if name not in buffers:
                buffers[name] = np.empty((self._step_count, *array.shape), np.float32)
            buffers[name][self.step_index] = array
