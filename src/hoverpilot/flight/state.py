"""The state of a batch of aircraft, and the protocol of the plants that simulate them."""

from enum import IntEnum, auto
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type Doubles = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type FlightState = NDArray[np.float32]
"""One row for each member of `State`, one column for each aircraft."""

STEP_S = 0.02
"""The nominal control period."""
BOUNDARY_RADIUS_M = 6.0
"""The radius of the Hover Trainer's cylinder, which is the default arena."""
START_HEIGHT_M = 2.0
"""The nominal height above the ground at which a hover starts."""
GRAVITY_MPS2 = 9.80665


class State(IntEnum):
    """Row indices of a `FlightState`. World axes are north-east-down, body forward-right-down."""

    north = 0  # position, m from the episode's origin
    east = auto()
    down = auto()
    height = auto()  # m above the ground
    velocity_north = auto()  # velocity over the ground, m/s
    velocity_east = auto()
    velocity_down = auto()
    qw = auto()  # attitude quaternion, body to world; q and -q are the same attitude
    qx = auto()
    qy = auto()
    qz = auto()
    p = auto()  # body rates, rad/s
    q = auto()
    r = auto()
    dt = auto()  # physics time since the previous state, s
    resolution = auto()  # the smallest change of position that the plant can report, m
    event = auto()  # an `Event`


class Event(IntEnum):
    """An event that the plant detected during the step."""

    none = 0
    crashed = 1
    interrupted = 2  # an external cause: a link outage, a simulator restart or a manual reset


def create_empty_state(aircraft_count: int) -> FlightState:
    """Return a `FlightState` of zeros."""
    return np.zeros((len(State), aircraft_count), np.float32)


class Plant(Protocol):
    """The dynamics of a batch of aircraft, independent of any task or reward.

    A real-time plant also has the attributes `origin_preserved` and `trainer_center`. Read them
    with `is_origin_preserved` and `get_trainer_center`, which accept any plant.
    """

    @property
    def state(self) -> FlightState:
        """The state, updated in place. After an interruption, the last valid one with dt 0."""

    @property
    def privileged_state(self) -> Floats:
        """Unobservable simulator state, a row per `privileged_names` entry; empty on a link."""

    privileged_names: tuple[str, ...]

    is_continuous: bool
    """True if a flight continues past the time limit, because a reset takes real time."""

    def step(self, controls: Floats) -> None:
        """Advance by about `STEP_S`. `controls` is (4, aircraft) in [-1, 1], as in `CHANNELS`."""

    def reset(self, mask: Mask) -> None:
        """Restart the aircraft selected by `mask` at a new origin, with dt 0 and no event."""

    def close(self) -> None:
        """Release the plant's connections, processes and files."""


def is_origin_preserved(plant: Plant) -> bool:
    """Return whether the last `reset` kept the previous origin.

    A real-time plant does so after an interruption during which the aircraft was not teleported.
    """
    return getattr(plant, "origin_preserved", False)


def get_trainer_center(plant: Plant) -> tuple[float, float] | None:
    """Return the trainer's centre as (north, east) in metres from the origin; None if unknown."""
    return getattr(plant, "trainer_center", None)


class PlantWrapper:
    """A plant that delegates to `plant`. Subclasses override the methods that they extend."""

    def __init__(self, plant: Plant) -> None:
        self.plant = plant
        self.state = plant.state
        self.is_continuous = plant.is_continuous
        self.privileged_state = plant.privileged_state
        self.privileged_names = plant.privileged_names

    @property
    def origin_preserved(self) -> bool:
        return is_origin_preserved(self.plant)

    @property
    def trainer_center(self) -> tuple[float, float] | None:
        return get_trainer_center(self.plant)

    def step(self, controls: Floats) -> None:
        self.plant.step(controls)

    def reset(self, mask: Mask) -> None:
        self.plant.reset(mask)

    def close(self) -> None:
        self.plant.close()
