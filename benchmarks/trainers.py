"""hoverpilot's trainer and its peers behind one interface: `run_iteration` and `act`.

The peers step hoverpilot's batched core directly. Their actions are offset by the trims, as in
hoverpilot's initial policy, and their reward omits its constant term, which gives the same task
with smaller returns. Each peer imports its library on construction, to separate start-up times.
"""

import contextlib
import io
import tempfile
from dataclasses import dataclass

import numpy as np
import torch

from hoverpilot.envs.core import BuiltinCore
from hoverpilot.flight.state import STEP_S
from hoverpilot.learn.collectors.builtin import BuiltinCollector
from hoverpilot.learn.policies.mlp import single_threaded_maths
from hoverpilot.learn.run import TrainingRun
from hoverpilot.learn.runner import TrainingRunner
from hoverpilot.learn.setup import plan_training
from hoverpilot.sim.conditions import scenario
from hoverpilot.task.rows import IS_FAILURE, Memory, Termination

BASE_SETTINGS = {"sim": "builtin", "control_mode": "all", "policy_preset": "mlp"}
DEFAULT_SETTINGS = plan_training(BASE_SETTINGS).settings
TASK_OPTIONS = plan_training(BASE_SETTINGS).build_spec().task
PPO_OPTIONS = DEFAULT_SETTINGS.ppo
TRIMS = np.array(TASK_OPTIONS.get_initial_controls(), np.float32)
HEAP_RESERVE_BYTES = 30 << 20
"""Freeing a block of this size makes the allocator retain its heap, as hoverpilot's does."""
RSL_RL_REWARD_SCALE = np.float32(0.1)


@dataclass(frozen=True)
class Hyperparameters:
    """A peer's settings. The defaults match hoverpilot's network, batch size and epochs."""

    aircraft: int = PPO_OPTIONS.aircraft
    rollout_steps: int = PPO_OPTIONS.rollout_steps
    batch_size: int = PPO_OPTIONS.batch_size
    epochs: int = PPO_OPTIONS.epochs
    hidden_sizes: tuple[int, ...] = DEFAULT_SETTINGS.policy.hidden_sizes
    clip_range: float = 0.2
    learning_rate: float = 3e-3
    gamma: float = PPO_OPTIONS.gamma
    gae_lambda: float = PPO_OPTIONS.gae_lambda
    initial_std: float = 0.3
    activation: str = "tanh"
    adaptive: bool = False  # rsl_rl's learning rate schedule, the others' reward normalisation
    threads: int = 2


class HoverpilotTrainer:
    """`train --sim builtin` with its defaults, logging included."""

    def __init__(self, seed, scenario_name="varied", **overrides):
        self._exit_stack = contextlib.ExitStack()
        directory = self._exit_stack.enter_context(tempfile.TemporaryDirectory())
        settings = {"seed": seed, "scenario": scenario_name, "tensorboard_log_dir": directory}
        plan = plan_training(BASE_SETTINGS | settings | overrides)
        self._run = self._exit_stack.enter_context(TrainingRun(plan, quiet=True))
        self._runner = TrainingRunner(self._run, BuiltinCollector(self._run))
        self.steps_per_iteration = plan.settings.ppo.aircraft * plan.settings.ppo.rollout_steps
        self._exit_stack.enter_context(single_threaded_maths())

    def run_iteration(self):
        self._runner.run_iteration()

    def act(self, observation):
        return self._run.learner.policy.act(observation)

    def close(self):
        self._exit_stack.close()


class _PeerEnvironment:
    """The batched core with automatic resets, trim offsets and the shifted reward."""

    def __init__(self, hyperparameters, scenario_name, seed):
        self.core = BuiltinCore(
            TASK_OPTIONS, scenario(scenario_name), hyperparameters.aircraft, seed
        )
        self.core.reset()
        self.core.features.table[Memory.steps] = np.random.default_rng(seed).integers(
            round(TASK_OPTIONS.episode_s / STEP_S), size=hyperparameters.aircraft
        )
        # A failure loses the discounted sum of all later constant rewards.
        self._failure_penalty = np.float32(hyperparameters.gamma / (1 - hyperparameters.gamma))

    def step(self, actions):
        """Return the observations before any reset, the rewards and the terminations."""
        final_observations, reward, terminations = self.core.step(actions + TRIMS)
        reward -= 1 + np.take(IS_FAILURE, terminations) * self._failure_penalty
        if terminations.any():
            self.core.reset(terminations > 0)
        return final_observations, reward, terminations


class _PeerTrainer:
    learning_rate_scale = 1.0
    """Multiplies the learning rate. A long run decays it, as hoverpilot does."""

    def __init__(self, hyperparameters):
        self.hyperparameters = hyperparameters
        self.steps_per_iteration = hyperparameters.aircraft * hyperparameters.rollout_steps
        self._original_thread_count = torch.get_num_threads()
        torch.set_num_threads(hyperparameters.threads)
        torch.distributions.Distribution.set_default_validate_args(False)
        torch.empty(HEAP_RESERVE_BYTES, dtype=torch.uint8)

    @torch.no_grad()
    def act(self, observation):
        return np.asarray(self.compute_mean(observation)) + TRIMS

    def close(self):
        torch.set_num_threads(self._original_thread_count)


def _create_vec_env(environment, hyperparameters):
    """Adapt a `_PeerEnvironment` to Stable-Baselines3."""
    from gymnasium.spaces import Box
    from stable_baselines3.common.vec_env import VecEnv, VecNormalize

    class CoreVecEnv(VecEnv):
        def reset(self):
            return environment.core.observation

        def step_async(self, actions):
            self._actions = actions

        def step_wait(self):
            final_observations, reward, terminations = environment.step(self._actions)
            infos = [{}] * self.num_envs
            for index in np.flatnonzero(terminations == Termination.time_limit):
                infos[index] = {
                    "terminal_observation": final_observations[index],
                    "TimeLimit.truncated": True,
                }
            return environment.core.observation, reward, terminations > 0, infos

        def get_attr(self, attr_name, indices=None):
            return [None] * self.num_envs

        close = set_attr = env_method = env_is_wrapped = lambda *arguments: None

    env = CoreVecEnv(
        hyperparameters.aircraft,
        Box(-5, 5, environment.core.observation.shape[1:]),
        Box(-2, 2, (4,)),
    )
    return (
        VecNormalize(env, norm_obs=False, gamma=hyperparameters.gamma)
        if hyperparameters.adaptive
        else env
    )


class Sb3Trainer(_PeerTrainer):
    def __init__(self, seed, hyperparameters, scenario_name="varied"):
        super().__init__(hyperparameters)
        ppo_class, network = self._import_library()
        self._model = ppo_class(
            "MlpPolicy",
            _create_vec_env(
                _PeerEnvironment(hyperparameters, scenario_name, seed), hyperparameters
            ),
            learning_rate=lambda _: self.learning_rate_scale * hyperparameters.learning_rate,
            n_steps=hyperparameters.rollout_steps,
            batch_size=min(hyperparameters.batch_size, self.steps_per_iteration),
            n_epochs=hyperparameters.epochs,
            gamma=hyperparameters.gamma,
            gae_lambda=hyperparameters.gae_lambda,
            clip_range=hyperparameters.clip_range,
            max_grad_norm=PPO_OPTIONS.max_grad_norm,
            policy_kwargs=network
            | {
                "net_arch": list(hyperparameters.hidden_sizes),
                "log_std_init": float(np.log(hyperparameters.initial_std)),
                "ortho_init": True,
            },
            seed=seed,
            device="cpu",
        )

    def _import_library(self):
        from stable_baselines3 import PPO

        activations = {"tanh": torch.nn.Tanh, "elu": torch.nn.ELU, "relu": torch.nn.ReLU}
        adam = {"fused": True, "eps": 1e-5}
        return PPO, {
            "activation_fn": activations[self.hyperparameters.activation],
            "optimizer_kwargs": adam,
        }

    def run_iteration(self):
        self._model.learn(self.steps_per_iteration, reset_num_timesteps=False, log_interval=None)

    def compute_mean(self, observation):
        return self._model.policy._predict(torch.from_numpy(observation), deterministic=True)


class SbxTrainer(Sb3Trainer):
    """SB3's interface over JAX, which chooses its own threads."""

    def _import_library(self):
        import jax
        from sbx import PPO

        return PPO, {"activation_fn": getattr(jax.nn, self.hyperparameters.activation)}

    def compile_kernels(self):
        """Trigger JAX's compilation for this model, and then restore its untrained state."""
        policy = self._model.policy
        untrained = policy.actor_state, policy.vf_state
        self.run_iteration()
        self.run_iteration()
        policy.actor_state, policy.vf_state = untrained

    def compute_mean(self, observation):
        return self._model.policy._predict(observation, deterministic=True)


class _RslRlEnvironment:
    """Adapts a `_PeerEnvironment` to rsl_rl."""

    num_actions = 4
    device = "cpu"
    cfg = {}

    def __init__(self, environment):
        self.environment = environment
        self.num_envs = environment.core.aircraft_count

    def get_observations(self):
        return _create_observation_groups(torch.from_numpy(self.environment.core.observation))

    def step(self, actions):
        _, reward, terminations = self.environment.step(actions.numpy())
        extras = {"time_outs": torch.from_numpy(terminations == Termination.time_limit)}
        reward = torch.from_numpy(reward * RSL_RL_REWARD_SCALE)
        dones = torch.from_numpy(terminations > 0)
        return self.get_observations(), reward, dones, extras


def _create_observation_groups(observation):
    from tensordict import TensorDict

    return TensorDict({"policy": observation}, [len(observation)])


class RslRlTrainer(_PeerTrainer):
    def __init__(self, seed, hyperparameters, scenario_name="varied"):
        from rsl_rl.runners import OnPolicyRunner

        super().__init__(hyperparameters)
        torch.manual_seed(seed)
        network = {
            "class_name": "MLPModel",
            "hidden_dims": list(hyperparameters.hidden_sizes),
            "activation": hyperparameters.activation,
        }
        noise = {"class_name": "GaussianDistribution", "std_type": "log"}
        config = {
            "num_steps_per_env": hyperparameters.rollout_steps,
            "check_for_nan": False,
            "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
            "actor": network
            | {"distribution_cfg": noise | {"init_std": hyperparameters.initial_std}},
            "critic": dict(network),
            "algorithm": {
                "class_name": "PPO",
                "num_learning_epochs": hyperparameters.epochs,
                "num_mini_batches": max(1, self.steps_per_iteration // hyperparameters.batch_size),
                "gamma": hyperparameters.gamma,
                "lam": hyperparameters.gae_lambda,
                "clip_param": hyperparameters.clip_range,
                "entropy_coef": 0.0,
                "learning_rate": hyperparameters.learning_rate,
                "schedule": "adaptive" if hyperparameters.adaptive else "fixed",
                "use_clipped_value_loss": False,
            },
        }
        with contextlib.redirect_stdout(io.StringIO()):
            self._runner = OnPolicyRunner(
                _RslRlEnvironment(_PeerEnvironment(hyperparameters, scenario_name, seed)), config
            )

    def run_iteration(self):
        if not self.hyperparameters.adaptive:
            for group in self._runner.alg.optimizer.param_groups:
                group["lr"] = self.learning_rate_scale * self.hyperparameters.learning_rate
        self._runner.learn(1)

    def compute_mean(self, observation):
        return self._runner.alg.actor(_create_observation_groups(torch.from_numpy(observation)))
