"""The flight process of a real-time run: it controls the aircraft and sends rollouts.

It sends evaluations and rollouts in the order in which the `TrainingRunner` of the learner process
requests them from its `RealTimeCollector`.
"""

import time
from contextlib import closing
from functools import partial

import numpy as np
import torch

from hoverpilot.backends.task_start import select_task_start
from hoverpilot.envs.core import RewardFunction
from hoverpilot.envs.live import LiveCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.algorithms.protocol import AlgorithmFactory
from hoverpilot.learn.collectors.protocol import EXPLORATION_STREAM_ID, MIN_ROLLOUT_STEPS
from hoverpilot.learn.collectors.real_time import RealTimeRollout
from hoverpilot.learn.learner_process import RESPONSE_TIMEOUT_S, LearnerProcess
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.policies.policy import HoverPolicy
from hoverpilot.learn.process_messages import MessageKind
from hoverpilot.learn.rollout import collect_rollout
from hoverpilot.learn.run import TrainingResult
from hoverpilot.pilot.control_loop import Callback, ControlLoop
from hoverpilot.pilot.episodes import fly_episodes
from hoverpilot.sessions.flight_setup import get_delay_warning, prepare_for_flight

MAX_PENDING_REQUESTS = 2
"""While more requests than this wait for the learner, the aircraft flies without recording."""


def train_in_real_time(
    plan: TrainingPlan,
    create_algorithm: AlgorithmFactory,
    reward_function: RewardFunction | None,
    quiet: bool,
) -> TrainingResult:
    """Start the learner process, and control the simulator's aircraft until the run ends."""
    plant_options = plan.settings.plant
    plan.extensions.check_picklable()
    policy = plan.build_initial_policy()
    plant_options.backend.check_connection(plant_options)
    with closing(LearnerProcess()) as learner:
        learner.send_request(MessageKind.START, (plan, create_algorithm, quiet))
        flight_log_path = learner.wait_for_response().payload
        starts_in_upset = plant_options.scenario == "upset"
        core = LiveCore(
            policy.task,
            plant_options,
            flight_log_path,
            starts_in_upset,
            starts_in_upset,
            reward_function,
            backend=plant_options.backend,
            control_ranges=policy.spec.get_control_ranges(),
            start=select_task_start(plant_options, policy.condition_overrides),
        )
        with prepare_for_flight(policy, core):
            _TrainingFlight(plan, learner, policy, core).run()
        learner.send_request(MessageKind.FINISH)
        response = learner.wait_for_response()
        while response.kind is not MessageKind.FINISH:
            response = learner.wait_for_response()
        return response.payload


class _WeightReceiver(Callback):
    """Copies the weights that the learner process sends into `policy`, between two steps."""

    def __init__(self, learner: LearnerProcess, policy: HoverPolicy, policy_steps: int) -> None:
        self._learner = learner
        self._weights = policy.state_dict()
        self.policy_steps = policy_steps
        """The learner's step count when it produced the current weights."""
        self.weight_age_steps = 0
        """The number of steps that have used the current weights."""
        self.is_stop_requested = False
        """Whether a callback in the learner process has asked for an early stop."""

    def before_step(self, loop: ControlLoop) -> None:
        """Process every response that has arrived, without blocking."""
        while response := self._learner.poll_response():
            if response.kind is MessageKind.ROLLOUT:
                self.policy_steps, weights, self.is_stop_requested = response.payload
                self.weight_age_steps = 0
                for name, array in weights.items():
                    self._weights[name].copy_(torch.from_numpy(array))
        self.weight_age_steps += 1


class _TrainingFlight:
    """The sequence of evaluations and rollouts of one real-time run."""

    def __init__(
        self, plan: TrainingPlan, learner: LearnerProcess, policy: HoverPolicy, core: LiveCore
    ) -> None:
        self._plan = plan
        self._learner = learner
        self._policy = policy
        self._core = core
        self._loop = policy.pilot(core)
        self._initial_steps = plan.resumed.steps if plan.resumed else 0
        self._weight_receiver = _WeightReceiver(learner, policy, self._initial_steps)

    def run(self) -> None:
        """Evaluate the initial policy, send every rollout, and evaluate the trained policy."""
        if self._plan.needs_initial_evaluation:
            self._send_evaluation()
        self._loop.reset()
        self._loop.env.is_exploring = True
        self._send_rollouts()
        self._loop.env.is_exploring = False
        self._wait_for_learner(max_pending_count=0)
        self._core.truncate_episodes()
        self._send_evaluation()

    def _send_evaluation(self) -> None:
        episode_count = self._plan.settings.run.eval_episodes
        if episode_count:
            log_message = partial(self._learner.send_request, MessageKind.LOG)
            episodes = list(fly_episodes(self._loop, episode_count, log_message))
            self._learner.send_request(MessageKind.EVALUATION, episodes)

    def _send_rollouts(self) -> None:
        options = self._plan.settings.ppo
        receiver = self._weight_receiver
        collected_steps = self._initial_steps
        seed = self._plan.settings.run.seed
        rng = np.random.default_rng([seed, EXPLORATION_STREAM_ID, collected_steps])
        delay_warning = None
        while collected_steps < options.timesteps and not receiver.is_stop_requested:
            remaining_steps = options.timesteps - collected_steps
            step_count = max(MIN_ROLLOUT_STEPS, min(options.rollout_steps, remaining_steps))
            rollout = collect_rollout(self._loop, step_count, rng, [receiver])
            rollout.is_off_policy = True
            collected_steps += step_count
            payload = RealTimeRollout(
                rollout,
                link_metrics=self._core.link.take_statistics(),
                policy_steps=receiver.policy_steps,
                policy_start_index=max(0, step_count - receiver.weight_age_steps),
            )
            self._learner.send_request(MessageKind.ROLLOUT, payload)
            if not delay_warning:
                delay_warning = get_delay_warning(self._policy, self._core)
                if delay_warning:
                    self._learner.send_request(MessageKind.LOG, delay_warning)
            self._wait_for_learner(MAX_PENDING_REQUESTS)

    def _wait_for_learner(self, max_pending_count: int) -> None:
        """Control the aircraft until at most `max_pending_count` requests are pending."""
        deadline_s = time.perf_counter() + RESPONSE_TIMEOUT_S

        def is_learner_ready() -> bool:
            pending_count = self._learner.pending_count
            if pending_count > max_pending_count and time.perf_counter() > deadline_s:
                raise HoverpilotError(
                    f"The learner timed out after {RESPONSE_TIMEOUT_S:g} s with {pending_count} "
                    f"requests pending; reduce --epochs (currently "
                    f"{self._plan.settings.ppo.epochs}) and resume the run."
                )
            return pending_count <= max_pending_count

        self._loop.run_until(is_learner_ready, callbacks=[self._weight_receiver], auto_reset=True)
