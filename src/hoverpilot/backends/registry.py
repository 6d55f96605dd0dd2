"""The backends by name, and the option that selects one."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import model_validator

from hoverpilot.backends.builtin import BuiltinBackend
from hoverpilot.backends.picasim import PicaSimBackend
from hoverpilot.backends.protocol import Backend
from hoverpilot.backends.realflight import RealFlightBackend
from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.support.options import Options

BackendName = Literal["realflight", "picasim", "builtin"]

BACKENDS: dict[str, Backend] = {
    "realflight": RealFlightBackend(),
    "picasim": PicaSimBackend(),
    "builtin": BuiltinBackend(),
}
DEFAULT_BACKEND_NAME: BackendName = "realflight"
DEFAULT_BACKEND = BACKENDS[DEFAULT_BACKEND_NAME]


def get_backend(name: object) -> Backend:
    """Return the backend called `name`, in any letter case, or raise `HoverpilotError`."""
    normalized_name = str(name).strip().lower()
    if normalized_name not in BACKENDS:
        raise HoverpilotError(
            f"There is no sim {name!r}; {suggest_nearest(normalized_name, BACKENDS)}"
        )
    return BACKENDS[normalized_name]


def find_backend(values: Mapping[str, Any]) -> Backend:
    """Return the backend that unvalidated option `values` select.

    An unknown name gives the default backend, so that validation reports it with its source.
    """
    return BACKENDS.get(str(values.get("sim")).strip().lower(), DEFAULT_BACKEND)


class BackendOptions(Options):
    """A mixin for classes that also derive from `AddressOptions`."""

    sim: BackendName = DEFAULT_BACKEND_NAME
    """The simulator to fly."""

    @model_validator(mode="before")
    @classmethod
    def _add_default_address(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        return {**find_backend(values).default_address, **values}

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.sim]
