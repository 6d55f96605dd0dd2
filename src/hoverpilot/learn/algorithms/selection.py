"""Selecting the learning algorithm that a run's settings ask for."""

from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.algorithms.imitation import BehaviourCloning, Dagger
from hoverpilot.learn.algorithms.ppo import create_ppo
from hoverpilot.learn.algorithms.protocol import AlgorithmFactory
from hoverpilot.learn.imitation.source import uses_source
from hoverpilot.learn.plan import TrainingPlan


def select_algorithm(plan: TrainingPlan) -> AlgorithmFactory:
    """Return the factory of the algorithm that trains the run of `plan`."""
    algorithms = [
        algorithm
        for algorithm in (Dagger, BehaviourCloning)
        if uses_source(plan, algorithm.setting_name)
    ]
    if not algorithms:
        return create_ppo
    if len(algorithms) > 1 or plan.changes_plant:
        raise HoverpilotError(
            "A resumed imitation run keeps its simulator and what it imitates; use --init-from."
        )
    return algorithms[0]
