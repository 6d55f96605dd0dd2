"""The loop that steps an environment with a policy's actions, and its callbacks."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, final

import numpy as np

from hoverpilot.control.conventions import Controls
from hoverpilot.envs.core import HoverCore
from hoverpilot.envs.protocol import ArrayGroups, Environment, Terminations
from hoverpilot.flight.state import Floats, Mask

type StopCondition = Callable[[], object]
"""Returns a true value when `ControlLoop.run_until` should return."""


class SupportsActions(Protocol):
    """The part of `Policy` that the loop calls. A network that has no task can provide it too."""

    memory_size: int
    """The number of columns of the hidden state."""

    def compute_actions(
        self, observations: ArrayGroups, hidden_state: Floats, episode_starts: Mask, /
    ) -> tuple[Floats, Floats]:
        """Return the actions and the next hidden state; see `Policy.compute_actions`."""


class Callback:
    """Hooks into a `ControlLoop`. A subclass overrides the methods that it needs.

    Callbacks nest, and the first is the outermost: `before_step` is called in the order in which
    they were added, and the other methods in reverse order.
    """

    def before_step(self, loop: ControlLoop, /) -> None:
        """Prepare a step before the policy observes it, for example by writing a setpoint."""

    def override_controls(self, loop: ControlLoop, controls: Controls, /) -> Controls:
        """Return the controls to apply instead of `controls`, both of shape (4, aircraft_count).

        `controls` may be a reused buffer, so neither modify nor retain it. Overriding this method
        requires the loop's environment to be a `TaskEnvironment`.
        """
        return controls

    def after_step(self, loop: ControlLoop, terminations: Terminations, /) -> Terminations:
        """Process the step, and return `terminations` or a replacement for it."""
        return terminations

    def after_reset(self, loop: ControlLoop, reset_mask: Mask, /) -> None:
        """Process a reset. `reset_mask` is the value that `ControlLoop.reset` returns."""


@final
class ControlLoop:
    """Steps `env` with the actions of `policy`, and carries the policy's hidden state.

    Recording, pacing, setpoints and control overrides are added as `callbacks`.

    Attributes:
        hidden_state: The policy's state, of shape (aircraft_count, policy.memory_size).
        episode_starts: The aircraft whose hidden state the policy discards in the next step.
        rewards: The last step's rewards, of shape (aircraft_count,).
        terminations: The last step's `Termination` codes. A reset clears those of its aircraft.
    """

    def __init__(
        self, policy: SupportsActions, env: Environment, callbacks: Sequence[Callback] = ()
    ) -> None:
        self.policy = policy
        self.env: Any = env  # callers use the methods of their own environment class
        self.hidden_state: Floats = np.zeros((env.aircraft_count, policy.memory_size), np.float32)
        self.episode_starts: Mask = np.ones(env.aircraft_count, bool)
        self.rewards: Floats = np.zeros(env.aircraft_count, np.float32)
        self.terminations: Terminations = np.zeros(env.aircraft_count, np.int8)
        self._set_callbacks(callbacks)

    @property
    def core(self) -> HoverCore:
        """The plant and the task. Only a `TaskEnvironment` has them."""
        return self.env.core

    def add_callbacks(self, *callbacks: Callback) -> None:
        """Nest `callbacks` inside those that the loop already has."""
        self._set_callbacks((*self._callbacks, *callbacks))

    def _set_callbacks(self, callbacks: Sequence[Callback]) -> None:
        self._callbacks = tuple(callbacks)
        self._reversed_callbacks = self._callbacks[::-1]
        self._control_overrides = [
            callback
            for callback in self._reversed_callbacks
            if type(callback).override_controls is not Callback.override_controls
        ]

    def reset(self, mask: Mask | None = None) -> Mask:
        """Start new episodes for the aircraft in `mask`, or for all of them.

        Return the mask of those that also start a new flight. The others continue theirs, and keep
        their hidden state; see `HoverCore.reset`.
        """
        reset_mask = self.env.reset(mask)
        self.episode_starts = self.episode_starts | reset_mask
        self.terminations = self.terminations.copy()  # the caller of `step` may hold the array
        self.terminations[slice(None) if mask is None else mask] = 0
        for callback in self._reversed_callbacks:
            callback.after_reset(self, reset_mask)
        return reset_mask

    def compute_actions(self) -> Floats:
        """Return the policy's actions, of shape (aircraft_count, action_count).

        This advances the hidden state, so call it only in place of `step`.
        """
        actions, self.hidden_state = self.policy.compute_actions(
            self.env.observe(), self.hidden_state, self.episode_starts
        )
        self.episode_starts = np.zeros(self.env.aircraft_count, bool)
        return actions

    def step(self) -> Terminations:
        """Advance every aircraft by one step, without resetting any. Return `terminations`."""
        for callback in self._callbacks:
            callback.before_step(self)
        actions = self.compute_actions()
        if self._control_overrides:
            controls = self.env.compute_controls(actions)
            for callback in self._control_overrides:
                controls = callback.override_controls(self, controls)
            self.rewards, terminations = self.env.apply_controls(controls)
        else:
            self.rewards, terminations = self.env.step(actions)
        for callback in self._reversed_callbacks:
            terminations = callback.after_step(self, terminations)
        self.terminations = terminations
        return terminations

    def run_until(
        self,
        stop_condition: StopCondition,
        *,
        callbacks: Sequence[Callback] = (),
        policy: SupportsActions | None = None,
        auto_reset: bool = False,
    ) -> None:
        """Step from the current state until `stop_condition()`, which is tested before each step.

        Args:
            stop_condition: Returns a true value to stop.
            callbacks: Nested inside the loop's own, for this call only.
            policy: Acts instead of the loop's policy, on the same hidden state, for this call
                only. A trainer adds its exploration noise this way.
            auto_reset: Whether to reset the aircraft whose episode has ended, after each step.
        """
        original_policy = self.policy
        original_callbacks = self._callbacks
        if policy is not None:
            self.policy = policy
        self.add_callbacks(*callbacks)
        try:
            while not stop_condition():
                terminations = self.step()
                if auto_reset and np.count_nonzero(terminations):
                    self.reset(terminations > 0)
        finally:
            self.policy = original_policy
            self._set_callbacks(original_callbacks)
