"""Proximal policy optimization as an `Algorithm`. Its equations are in `hoverpilot.learn.ppo`."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hoverpilot.envs.protocol import ArrayGroups
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import Floats
from hoverpilot.learn.algorithms.minibatches import iterate_minibatches, pad_steps
from hoverpilot.learn.checkpoint import Checkpoint
from hoverpilot.learn.optimizers import Soap, create_optimizer
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.policies.critic import Critic
from hoverpilot.learn.policies.custom_networks import CustomCritic, get_weight_matrices
from hoverpilot.learn.policies.policy import GaussianPolicy, HoverPolicy
from hoverpilot.learn.policies.symmetry import tie_weights
from hoverpilot.learn.ppo import (
    Minibatch,
    actor_loss,
    compute_advantages,
    compute_learning_rate_scale,
    compute_log_prob,
    compute_surrogate_loss,
    estimate_kl_divergence,
)
from hoverpilot.learn.rollout import Rollout
from hoverpilot.learn.training_options import PpoOptions
from hoverpilot.task.rows import Termination

MAX_IMPORTANCE_WEIGHT = 2.0
SMOOTHING_SEQUENCE_LENGTH = 4
"""The minimum length of a training sequence when the loss compares consecutive actions."""
TARGET_KL_TOLERANCE = 1.5
ADVANTAGE_STD_EPSILON = 1e-8
RETURN_VARIANCE_EPSILON = 1e-12
NON_FINITE_LOSS_MESSAGE = (
    "The loss is not finite; check the reward terms, or reduce the learning rates."
)

_ignore_floating_point_errors = np.errstate(all="ignore")
"""An overflow raises one error at the end of the update, instead of a warning per operation."""


class Ppo:
    """Trains the actor and the critic in parallel threads, as they share no parameters."""

    name = "ppo"

    def __init__(self, policy: GaussianPolicy, critic: Critic, options: PpoOptions) -> None:
        self.policy = policy
        self.critic = critic
        self.options = options
        self.needs_privileged_state = len(critic.normaliser.mean) > 0
        self.weight_projections: dict[Tensor, Callable[[Tensor], Tensor]] = {}
        """For each parameter with tied weights, the projection onto the tied subspace."""
        gains = policy.actor.get_gain_parameters()
        network_parameters = [
            parameter
            for parameter in policy.actor.parameters()
            if parameter.requires_grad and all(parameter is not gain for gain in gains)
        ]
        critic_parameters = [
            parameter for parameter in critic.parameters() if parameter.requires_grad
        ]
        self.actor_optimizer = _create_optimizer(
            options.optimiser, policy.actor, [network_parameters, gains, [policy.log_std]]
        )
        self.critic_optimizer = _create_optimizer(options.optimiser, critic, [critic_parameters])

    def get_modules(self) -> dict[str, nn.Module]:
        """Return the critic, by its key in a checkpoint."""
        return {"critic": self.critic}

    def get_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """Return both optimizers, by their keys in a checkpoint."""
        return {"actor": self.actor_optimizer, "critic": self.critic_optimizer}

    def compile_kernels(self) -> None:
        """Run the critic forward and backward once, which compiles the network's kernels."""
        if isinstance(self.critic, CustomCritic):
            return
        network = self.critic.network
        inputs = torch.zeros(1, network.sizes[0], device=network.packed.device)
        torch.autograd.grad(self.critic.predict_standardized(inputs), network.packed)

    @_ignore_floating_point_errors
    def update_policy(
        self, rollout: Rollout, progress_fraction: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """Train the actor and the critic on `rollout`. See `Algorithm.update_policy`."""
        self._set_learning_rates(progress_fraction)
        if self.needs_privileged_state and "privileged" in rollout.observations:
            # No probability ratio depends on the critic, so its normalizer may change first.
            self.critic.normaliser.update(self._to_tensor(rollout.observations["privileged"]))

        with ThreadPoolExecutor(1) as executor:
            critic_inputs = self._build_critic_inputs(rollout.observations)
            value, next_value, critic_states = self._estimate_values(
                rollout, critic_inputs, executor
            )
            advantage = compute_advantages(
                rollout.reward,
                value,
                next_value,
                rollout.termination,
                self.options.gamma,
                self.options.gae_lambda,
            )
            returns = value + advantage
            critic_rng = np.random.default_rng(rng.integers(2**63))
            value_loss = executor.submit(
                self._train_critic, rollout, critic_inputs, critic_states, returns, critic_rng
            )
            metrics = self._train_actor(rollout, advantage, rng)
            metrics["value_loss"] = value_loss.result()

        unexplained_variance = advantage.var() / (returns.var() + RETURN_VARIANCE_EPSILON)
        metrics["explained_variance"] = 1 - float(unexplained_variance)
        metrics["std"] = self.policy.log_std.exp().mean().item()
        network_group, gain_group, _ = self.actor_optimizer.param_groups
        metrics["learning_rate"] = network_group["lr"]
        if gain_group["params"]:
            metrics["gain_learning_rate"] = gain_group["lr"]

        parameters = (*self.policy.actor.parameters(), *self.critic.parameters())
        parameter_sum = sum(parameter.sum().item() for parameter in parameters)
        if not math.isfinite(sum(metrics.values()) + parameter_sum):
            raise HoverpilotError(NON_FINITE_LOSS_MESSAGE)
        return metrics

    def _set_learning_rates(self, progress_fraction: float) -> None:
        scale = compute_learning_rate_scale(progress_fraction)
        network_group, gain_group, noise_group = self.actor_optimizer.param_groups
        (critic_group,) = self.critic_optimizer.param_groups
        network_group["lr"] = scale * self.options.learning_rate
        gain_group["lr"] = scale * self.options.gain_learning_rate
        noise_group["lr"] = scale * self.options.noise_learning_rate
        critic_group["lr"] = scale * self.options.critic_learning_rate

    def _build_critic_inputs(self, observations: ArrayGroups, index: Any = ...) -> Tensor:
        """Return the critic's inputs for the steps that the NumPy `index` selects."""
        groups = {name: self._to_tensor(array[index]) for name, array in observations.items()}
        return self.critic.build_inputs(groups["policy"], groups.get("privileged"))

    def _estimate_values(
        self, rollout: Rollout, critic_inputs: Tensor, executor: ThreadPoolExecutor
    ) -> tuple[Floats, Floats, Floats | None]:
        """Return the values before and after each step, both of shape (steps, aircraft).

        The third result is the hidden state before each step, if the critic is recurrent.
        """

        @torch.no_grad()
        def predict_values(inputs: Tensor) -> Floats:
            return self.critic(inputs).numpy(force=True)

        if self.critic.spread == 0:  # a new critic starts at the return of a constant mean reward
            self.critic.centre.fill_(float(rollout.reward.mean()) / (1 - self.options.gamma))
        # The next value is the following step's, except where an episode or the rollout ended.
        is_last_step = rollout.termination != Termination.none
        is_last_step[-1] = True
        final_inputs = self._build_critic_inputs(rollout.next_observations, is_last_step)

        critic = self.critic
        hidden_states = None
        if isinstance(critic, CustomCritic) and critic.memory_size:
            episode_starts = self._to_tensor(rollout.episode_starts)
            values, states = critic.advance_hidden_state(critic_inputs, episode_starts)
            with torch.no_grad():
                outputs, _ = critic.custom(final_inputs, states[1:][self._to_tensor(is_last_step)])
            value = values.numpy(force=True)
            final_value = critic.unstandardize(outputs.squeeze(-1)).numpy(force=True)
            hidden_states = states[:-1].numpy(force=True)
        else:
            midpoint = len(critic_inputs) // 2
            second_half = executor.submit(predict_values, critic_inputs[midpoint:])
            value = np.concatenate([predict_values(critic_inputs[:midpoint]), second_half.result()])
            final_value = predict_values(final_inputs)
        next_value = np.roll(value, -1, axis=0)
        next_value[is_last_step] = final_value
        return value, next_value, hidden_states

    @_ignore_floating_point_errors
    def _train_critic(
        self,
        rollout: Rollout,
        critic_inputs: Tensor,
        hidden_states: Floats | None,
        returns: Floats,
        rng: np.random.Generator,
    ) -> float:
        """Regress the critic on the standardized `returns`, and return its mean loss."""
        critic = self.critic
        critic.rescale(self._to_tensor(returns))
        standardized_returns = (returns - critic.centre.item()) / critic.spread.item()
        arrays = [critic_inputs.numpy(force=True), standardized_returns]
        minibatch_losses: Iterator[Tensor]
        if hidden_states is None:
            minibatch_losses = (
                nn.functional.mse_loss(critic.predict_standardized(inputs), targets)
                for inputs, targets in self._iterate_minibatches(arrays, 1, rng)
            )
        else:
            arrays += [hidden_states, rollout.episode_starts]
            minibatch_losses = self._iterate_recurrent_critic_losses(arrays, rng)
        losses = []
        for loss in minibatch_losses:
            self._apply_gradient_step(self.critic_optimizer, loss)
            losses.append(loss.item())
        return float(np.mean(losses))

    def _iterate_recurrent_critic_losses(
        self, arrays: Sequence[NDArray[Any]], rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """Yield each minibatch's loss. `arrays` are inputs, targets, hidden states and starts."""
        assert isinstance(self.critic, CustomCritic)
        network = self.critic.custom
        sequence_length = min(network.sequence_length, len(arrays[0]))
        is_valid = np.ones(arrays[0].shape[:2], bool)
        padded_arrays = [pad_steps(array, sequence_length) for array in (*arrays, is_valid)]
        for batch in self._iterate_minibatches(padded_arrays, sequence_length, rng):
            inputs, targets, hidden_states, episode_starts, valid_mask = batch
            outputs, _ = network.unroll(inputs, hidden_states[0], episode_starts)
            yield nn.functional.mse_loss(outputs.squeeze(-1)[valid_mask], targets[valid_mask])

    def _train_actor(
        self, rollout: Rollout, advantage: Floats, rng: np.random.Generator
    ) -> dict[str, float]:
        """Minimize `actor_loss` over the rollout, and return the statistics of the update."""
        options = self.options
        log_ratios = []
        advantages = []
        for batch in self._iterate_actor_minibatches(rollout, advantage, rng):
            loss, log_ratio = actor_loss(self.policy, batch, options)
            valid_mask = batch.valid_mask.numpy(force=True)
            log_ratios.append(log_ratio.numpy(force=True)[valid_mask])
            advantages.append(batch.advantage.numpy(force=True)[valid_mask])
            if options.target_kl and (
                estimate_kl_divergence(log_ratios[-1]) > TARGET_KL_TOLERANCE * options.target_kl
            ):
                break
            self._apply_gradient_step(self.actor_optimizer, loss)

        all_log_ratios = np.concatenate(log_ratios)
        policy_loss = compute_surrogate_loss(
            torch.from_numpy(all_log_ratios),
            torch.from_numpy(np.concatenate(advantages)),
            options.clip_range,
        )
        return {
            "policy_loss": policy_loss.item(),
            "first_ratio_error": float(abs(np.expm1(log_ratios[0])).max()),
            "kl": estimate_kl_divergence(all_log_ratios),
            "clip_fraction": float((abs(np.expm1(all_log_ratios)) > options.clip_range).mean()),
        }

    def _iterate_actor_minibatches(
        self, rollout: Rollout, advantage: Floats, rng: np.random.Generator
    ) -> Iterator[Minibatch]:
        """Normalize `advantage`, correct it for an off-policy rollout, and yield minibatches."""
        # A recurrent actor trains on sequences, so a rollout of one aircraft is sufficient.
        sequence_length = self.policy.actor.sequence_length
        if self.options.smoothing:
            sequence_length = max(sequence_length, SMOOTHING_SEQUENCE_LENGTH)
        sequence_length = min(sequence_length, len(advantage))

        advantage = (advantage - advantage.mean()) / (advantage.std() + ADVANTAGE_STD_EPSILON)
        advantage[rollout.termination == Termination.interrupted] = 0
        old_log_prob = rollout.log_prob
        if rollout.is_off_policy:
            # Clip around the current policy, and importance-weight the behaviour policy's steps.
            old_log_prob = self._compute_current_log_prob(rollout, sequence_length)
            log_weight = old_log_prob - rollout.log_prob
            advantage *= np.exp(np.minimum(log_weight, math.log(MAX_IMPORTANCE_WEIGHT)))

        arrays = [  # in the order of the fields of `Minibatch`
            pad_steps(rollout.inputs, sequence_length),
            pad_steps(rollout.hidden_state, sequence_length),
            pad_steps(rollout.episode_starts, sequence_length, True),
            pad_steps(rollout.pre_tanh, sequence_length),
            pad_steps(old_log_prob, sequence_length, np.inf),
            pad_steps(advantage, sequence_length),
            pad_steps(np.ones_like(rollout.episode_starts), sequence_length),
        ]
        for tensors in self._iterate_minibatches(arrays, sequence_length, rng):
            yield Minibatch(*tensors)

    @torch.no_grad()
    def _compute_current_log_prob(self, rollout: Rollout, sequence_length: int) -> Floats:
        """Return the log probability of the rollout's actions under the current weights.

        A recurrent actor runs on the sequences that it trains on, so the first ratio is 1.
        """
        actor = self.policy.actor
        if not actor.memory_size:
            sequence_length = len(rollout.episode_starts)
        arrays = (rollout.inputs, rollout.hidden_state, rollout.episode_starts)
        sequences = [self._to_tensor(array).split(sequence_length) for array in arrays]
        means = [
            actor(inputs, hidden_state[0], episode_starts)[0]
            for inputs, hidden_state, episode_starts in zip(*sequences, strict=True)
        ]
        pre_tanh = self._to_tensor(rollout.pre_tanh)
        return compute_log_prob(torch.cat(means), self.policy.log_std, pre_tanh).numpy(force=True)

    def _apply_gradient_step(self, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        """Step `optimizer` along the clipped gradient of `loss`, keeping tied weights tied."""
        projections = self.weight_projections
        parameters = [
            parameter for group in optimizer.param_groups for parameter in group["params"]
        ]
        gradients = list(torch.autograd.grad(loss, parameters, materialize_grads=True))
        for index, parameter in enumerate(parameters):
            if parameter in projections:
                gradients[index] = projections[parameter](gradients[index])

        norm = math.hypot(*(np.linalg.norm(gradient.numpy(force=True)) for gradient in gradients))
        if not math.isfinite(norm):
            raise HoverpilotError(NON_FINITE_LOSS_MESSAGE)
        max_norm = self.options.max_grad_norm
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient * (max_norm / norm) if norm > max_norm else gradient

        optimizer.step()
        for parameter in parameters:
            if parameter in projections:
                parameter.data.copy_(projections[parameter](parameter))

    def _iterate_minibatches(
        self, arrays: Sequence[NDArray[Any]], sequence_length: int, rng: np.random.Generator
    ) -> Iterator[list[Tensor]]:
        """Yield the minibatches of every epoch, as tensors on the policy's device."""
        for batch in iterate_minibatches(
            arrays, sequence_length, self.options.batch_size, self.options.epochs, rng
        ):
            yield [self._to_tensor(array) for array in batch]

    def _to_tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.policy.log_std.device)


def _create_optimizer(
    name: str, module: nn.Module, parameter_groups: list[list[nn.Parameter]]
) -> Soap:
    """Call `create_optimizer`, and let SOAP precondition a custom network's matrices too."""
    optimizer = create_optimizer(name, module, parameter_groups)
    if name == "soap":
        # torch stores a layer's weights as (outputs, inputs).
        splitters = dict(optimizer.layer_splitters)
        for matrix in get_weight_matrices(module):
            splitters[matrix] = lambda array: [array.T]
        optimizer.layer_splitters = splitters
    return optimizer


def create_ppo(policy: HoverPolicy, plan: TrainingPlan) -> Ppo:
    """Create PPO and its critic for the run of `plan`. This is the default `AlgorithmFactory`."""
    settings = plan.settings
    spec = policy.spec
    privileged_size = len(spec.privileged) if settings.policy.asymmetric_critic else 0
    observation_size = len(spec.get_observation_scales())
    critic: Critic
    if plan.extensions.critic is None:
        critic = Critic(observation_size, privileged_size, spec.hidden_sizes)
    else:
        critic = CustomCritic(plan.extensions.critic, observation_size, privileged_size)
    ppo = Ppo(policy, critic.to(settings.run.device), settings.ppo)
    if settings.ppo.symmetry:
        ppo.weight_projections = tie_weights(policy, critic, not plan.resumed)
    if plan.parent and _has_compatible_critic(plan.parent, policy, critic, plan):
        critic.load_state_dict(plan.parent.run["learner"]["modules"]["critic"])
    return ppo


def _has_compatible_critic(
    parent: Checkpoint, policy: HoverPolicy, critic: Critic, plan: TrainingPlan
) -> bool:
    """Whether `parent` stores a critic with the shapes, inputs and reward of the new `critic`."""
    if not parent.run:
        return False
    stored_state = parent.run["learner"]["modules"].get("critic", {})
    if _get_weight_shapes(stored_state) != _get_weight_shapes(critic.state_dict()):
        return False
    parent_scales = list(parent.spec.get_observation_scales().items())
    return (
        parent_scales == list(policy.spec.get_observation_scales().items())
        and parent.spec.task.get_reward_terms() == policy.spec.task.get_reward_terms()
        and parent.settings.policy.asymmetric_critic == plan.settings.policy.asymmetric_critic
    )


def _get_weight_shapes(state: dict[str, Any]) -> dict[str, torch.Size]:
    """Return the shapes in a `state_dict`, except that of a recurrent critic's hidden state."""
    return {name: value.shape for name, value in state.items() if not name.endswith("_extra_state")}
