"""The training loop, for every algorithm and every simulator."""

import time
from typing import Any

from hoverpilot.learn.callbacks import TrainingContext
from hoverpilot.learn.collectors.protocol import Collector
from hoverpilot.learn.run import TrainingResult, TrainingRun


class TrainingRunner:
    """Trains the learner of `run` on the rollouts of `collector`; evaluates and saves it."""

    def __init__(self, run: TrainingRun, collector: Collector) -> None:
        self.run = run
        self.collector = collector
        self._context = TrainingContext(run, collector)
        self._initial_steps = run.learner.steps

    def train(self) -> TrainingResult:
        """Train until the run has reached its `timesteps`, or a callback has stopped it."""
        run = self.run
        self._call_hooks("on_training_start")
        if run.plan.needs_initial_evaluation:
            self._evaluate_initial_policy()
        stage_count = self.collector.evaluation_count
        last_save_time_s = time.monotonic()
        for stage_number in range(1, stage_count + 1):
            start_steps = run.learner.steps
            target_steps = run.settings.ppo.timesteps * stage_number / stage_count
            while run.learner.steps < target_steps and not self._is_stopped():
                self.run_iteration()
                if time.monotonic() >= last_save_time_s + self.collector.save_interval_s:
                    run.checkpoints.save_latest()
                    last_save_time_s = time.monotonic()
            lacks_final_evaluation = stage_number == stage_count and not run.trained_metrics
            if run.learner.steps > start_steps or lacks_final_evaluation:
                self._evaluate_trained_policy()
            if self._is_stopped():
                break
        self.collector.finish_collection()
        result = run.finish()
        self._call_hooks("on_training_end", result)
        return result

    def run_iteration(self) -> None:
        """Collect one rollout, and update the learner from it."""
        with self.collector.provide_rollout() as collected:
            if collected.policy_metrics is not None:
                self.run.save_if_best(collected.policy_metrics)
            metrics = self.run.learn(collected.rollout, collected.link_metrics)
            self._call_hooks("on_update", metrics)
            self.run.cache_checkpoint(self.collector.synchronize_policy())

    def _is_stopped(self) -> bool:
        """A stop waits for one update, as a run saves no checkpoint before that."""
        return self.run.is_stop_requested and self.run.learner.steps > self._initial_steps

    def _call_hooks(self, hook_name: str, *arguments: Any) -> None:
        """Call the method `hook_name` of each callback, with the context and `arguments`."""
        for callback in self.run.plan.extensions.callbacks:
            getattr(callback, hook_name)(self._context, *arguments)
            self._context.store_state()

    def _report_evaluation(self, metrics: dict[str, float]) -> None:
        """Pass a copy of `metrics` to the callbacks, and cache what they record."""
        self._call_hooks("on_evaluation", dict(metrics))
        self.run.cache_record()

    def _evaluate_initial_policy(self) -> None:
        flights = self.collector.evaluate_policy()
        if flights is None:
            return
        metrics = self.run.record_evaluation(flights, is_initial=True)
        # Fine-tuning may never improve on the parent, so the parent is a candidate too.
        if self.run.plan.parent and not self.collector.ranks_by_rollouts:
            self.run.save_if_best(metrics)
        self._report_evaluation(metrics)

    def _evaluate_trained_policy(self) -> None:
        flights = self.collector.evaluate_policy()
        if flights is None:
            return
        metrics = self.run.record_evaluation(flights)
        # An evaluation has no exploration noise, so it is not comparable with a rollout.
        if not (self.collector.ranks_by_rollouts and self.run.record["best"]):
            self.run.save_if_best(metrics)
        self._report_evaluation(metrics)
        self.run.checkpoints.save_latest()
