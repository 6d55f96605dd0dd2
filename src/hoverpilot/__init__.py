"""Teach an RC airplane to hover. The entry points are `train`, `load_policy` and `evaluate`."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hoverpilot.learn.algorithms.protocol import Algorithm
    from hoverpilot.learn.callbacks import TrainingCallback
    from hoverpilot.learn.export import export_policy
    from hoverpilot.learn.loading import load_policy, load_task
    from hoverpilot.learn.policy_evaluation import evaluate
    from hoverpilot.learn.trainer import train
    from hoverpilot.pilot.evaluation import fly_fleet

__all__ = [
    "Algorithm",
    "TrainingCallback",
    "evaluate",
    "export_policy",
    "fly_fleet",
    "load_policy",
    "load_task",
    "train",
]

_MODULES_BY_NAME = {
    "Algorithm": "hoverpilot.learn.algorithms.protocol",
    "TrainingCallback": "hoverpilot.learn.callbacks",
    "export_policy": "hoverpilot.learn.export",
    "load_task": "hoverpilot.learn.loading",
    "evaluate": "hoverpilot.learn.policy_evaluation",
    "fly_fleet": "hoverpilot.pilot.evaluation",
    "load_policy": "hoverpilot.learn.loading",
    "train": "hoverpilot.learn.trainer",
}


def __getattr__(name: str) -> Any:
    """Import an entry point on first use, so that importing the package does not import torch."""
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'hoverpilot' has no attribute {name!r}")
    return resolve_name(f"{_MODULES_BY_NAME[name]}:{name}")
