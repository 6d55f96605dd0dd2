"""An encoder with which proportional gains hold position against wind and trim errors."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from hoverpilot.flight.state import GRAVITY_MPS2, STEP_S, Floats
from hoverpilot.learn.policies.encoders import Encoder
from hoverpilot.task.features import TARGET_DEG_PER_M, TARGET_DEG_PER_MPS, TARGET_LIMIT_DEG

OBSERVER_TIME_CONSTANT_S = 1.0
INTEGRAL_TIME_S = 4.0
MAX_INITIAL_TILT_DEG = 6.0
"""Limits the equilibrium's initial value, an episode's first tilt; a larger tilt is an upset."""
MAX_CORRECTION_DEG = 20.0
"""Limits both the equilibrium tilt and the integral, to prevent windup."""

_TILT_DEG_PER_MPS2 = math.degrees(1 / GRAVITY_MPS2)


class DisturbanceObserver(Encoder):
    """Corrects the tilt tracking error of each horizontal axis, and passes on the other inputs.

    The tracking error is the tilt minus a target tilt of 2 degrees for each metre of position
    error. An aircraft that must tilt 4 degrees into the wind therefore settles 2 m off centre at
    any gain, and an untrimmed surface adds a further offset. Two terms remove both:

        equilibrium = lowpass(tilt - acceleration / g)
        error = tracking - equilibrium
        corrected tracking = error + integral(error) / INTEGRAL_TIME_S

    The hidden state holds each axis's equilibrium tilt, integral term and previous velocity.

    Args:
        scales: The name and scale of each observation, in order. An axis is corrected if its
            tracking error, position and velocity are all observed.
        tracking_weight: The reward's weight of the squared, scaled `tracking_long_deg`.
    """

    selection: Tensor
    correction: Tensor

    def __init__(self, scales: Mapping[str, float], tracking_weight: float) -> None:
        super().__init__(list(scales))
        self._tracking_weight = tracking_weight
        axes = []
        for direction in ("long", "lat"):
            names = (
                f"tracking_{direction}_deg",
                f"position_{direction}_m",
                f"velocity_{direction}_mps",
            )
            if all(name in scales for name in names):
                axes.append(names)
        self.axis_count = len(axes)
        self.memory_size = 3 * len(axes)
        selection = torch.zeros(len(scales), 3, len(axes))  # to unscaled values
        correction = torch.zeros(len(axes), len(scales))  # from degrees to scaled tracking errors
        for axis_index, names in enumerate(axes):
            for quantity_index, name in enumerate(names):
                selection[self.output_names.index(name), quantity_index, axis_index] = scales[name]
            correction[axis_index, self.output_names.index(names[0])] = 1 / scales[names[0]]
        self.register_buffer("selection", selection.flatten(1), persistent=False)
        self.register_buffer("correction", correction, persistent=False)

    def forward(
        self, observation: Tensor, hidden_state: Tensor, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not self.axis_count:
            return observation, hidden_state
        tracking, position, velocity = (observation @ self.selection).split(self.axis_count, 1)
        equilibrium, integral, previous_velocity = hidden_state.split(self.axis_count, 1)
        target = -float(TARGET_DEG_PER_M) * position - float(TARGET_DEG_PER_MPS) * velocity
        tilt = tracking + _clamp_magnitude(target, float(TARGET_LIMIT_DEG))

        residual = tilt - _TILT_DEG_PER_MPS2 * (velocity - previous_velocity) / STEP_S - equilibrium
        equilibrium = equilibrium + residual * (STEP_S / OBSERVER_TIME_CONSTANT_S)
        equilibrium = torch.where(
            episode_starts[:, None],
            _clamp_magnitude(tilt, MAX_INITIAL_TILT_DEG),
            _clamp_magnitude(equilibrium, MAX_CORRECTION_DEG),
        )
        integral = integral + (tracking - equilibrium) * (STEP_S / INTEGRAL_TIME_S)
        integral = torch.where(
            episode_starts[:, None], 0.0, _clamp_magnitude(integral, MAX_CORRECTION_DEG)
        )

        inputs = observation + (integral - equilibrium) @ self.correction
        return inputs, torch.cat([equilibrium, integral, velocity], 1)

    def compute_reward_correction(
        self, observations: Floats, inputs: Floats, next_observations: Floats
    ) -> Floats | float:
        """Replace the cost of the tracking error by that of the corrected one.

        In wind the uncorrected error is smallest off centre, so its cost would lower the gains.
        """
        if not self._tracking_weight:
            return 0.0
        index = self.output_names.index("tracking_long_deg")
        error = next_observations[..., index]
        corrected_error = error + inputs[..., index] - observations[..., index]
        return self._tracking_weight * (corrected_error**2 - error**2)


def _clamp_magnitude(values: Tensor, limit: float) -> Tensor:
    return values.clamp(-limit, limit)
