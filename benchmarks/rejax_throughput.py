"""rejax's PPO, compiled end to end by JAX, on an environment of negligible cost.

It cannot call hoverpilot's simulator, so it measures the cost of the updates alone.
"""

import jax
import jax.numpy as jnp
from gymnax.environments.spaces import Box
from rejax import PPO


class _LinearEnvironment:
    """A linear system with a quadratic cost, in gymnax's interface."""

    default_params = None

    def __init__(self, observation_size):
        self.observation_size = observation_size

    def observation_space(self, params):
        return Box(-5.0, 5.0, (self.observation_size,))

    def action_space(self, params):
        return Box(-1.0, 1.0, (4,))

    def reset(self, key, params):
        state = jax.random.normal(key, (self.observation_size,))
        return state, state

    def step(self, key, state, action, params):
        state = 0.9 * state + 0.1 * jnp.tile(action, self.observation_size // 4)
        return state, state, -(state**2).mean(), False, {}


class RejaxTrainer:
    def __init__(self, ppo_options, hidden_sizes, observation_size):
        self.steps_per_iteration = ppo_options.aircraft * ppo_options.rollout_steps
        algorithm = PPO.create(
            env=_LinearEnvironment(observation_size),
            num_envs=ppo_options.aircraft,
            num_steps=ppo_options.rollout_steps,
            num_epochs=ppo_options.epochs,
            num_minibatches=self.steps_per_iteration // ppo_options.batch_size,
            agent_kwargs={"activation": "tanh", "hidden_layer_sizes": hidden_sizes},
        )
        self._state = algorithm.init_state(jax.random.PRNGKey(0))
        self._iteration = jax.jit(algorithm.train_iteration)

    def run_iteration(self):
        self._state = jax.block_until_ready(self._iteration(self._state))
