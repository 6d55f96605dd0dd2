"""The user's own code in a run: networks, an algorithm and callbacks.

Checkpoints store only the names of these objects, so a resumed run needs them again.
"""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

from hoverpilot.errors import HoverpilotError, format_error

if TYPE_CHECKING:  # these import torch
    from torch import nn

    from hoverpilot.learn.algorithms.protocol import AlgorithmFactory
    from hoverpilot.learn.callbacks import TrainingCallback

type ActorFactory = Callable[[int, int], nn.Module]
"""Creates an actor from its input size and its action size; see `CustomActor`."""
type CriticFactory = Callable[[int], nn.Module]
"""Creates a critic from its input size; see `CustomCritic`."""


@dataclass(frozen=True)
class Extensions:
    """The field names are keywords of `train`."""

    actor: ActorFactory | None = None
    critic: CriticFactory | None = None
    algorithm: AlgorithmFactory | None = None
    callbacks: tuple[TrainingCallback, ...] = ()

    def get_keywords(self) -> list[str]:
        """Return the names of the fields that are set."""
        return [field.name for field in fields(self) if getattr(self, field.name)]

    def get_factory_names(self) -> dict[str, str]:
        """Return the name of each factory that is set, by keyword. Checkpoints store this."""
        factories = {"actor": self.actor, "critic": self.critic, "algorithm": self.algorithm}
        return {keyword: get_factory_name(value) for keyword, value in factories.items() if value}

    def check_resumable(self, stored_names: Mapping[str, str]) -> None:
        """Raise unless these factories can resume a run whose factories had `stored_names`."""
        names = self.get_factory_names()
        if stored_names.keys() - names.keys():
            arguments = ", ".join(f"{keyword}={name}" for keyword, name in stored_names.items())
            raise HoverpilotError(
                "A checkpoint stores no code; resume this run from Python, with "
                f"hoverpilot.train(resume_from=..., {arguments})."
            )
        for keyword in ("actor", "critic"):
            if keyword in names and keyword not in stored_names:
                raise HoverpilotError(
                    f"The resumed run has the built-in {keyword}; remove {keyword}=, or start a "
                    "new run."
                )

    def check_picklable(self) -> None:
        """Raise unless everything can be sent to the learner process of a real-time run."""
        for keyword in self.get_keywords():
            try:
                pickle.dumps(getattr(self, keyword))
            except Exception as error:  # an object's own pickling code may raise any type
                raise HoverpilotError(
                    f"A real-time run sends {keyword}= to a second process, but it cannot be "
                    f"pickled ({format_error(error)}); define it at the top level of a module, "
                    "and open files and connections only once training has started."
                ) from None


def get_factory_name(factory: Any) -> str:
    """Return the name of a class or function, or of the one that a `partial` wraps."""
    while isinstance(factory, partial):
        factory = factory.func
    return getattr(factory, "__name__", type(factory).__name__)
