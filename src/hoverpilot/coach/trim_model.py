"""A slow regression of a tail surface's trim on the cross flow and the angular rate:

    trim = hover_trim + (damping * rate - weathervane * cross_flow) / effectiveness

The autopilot's own estimator fits high-pass filtered signals, which contain little of the slow
weathervane moment.
"""

from typing import NamedTuple

from hoverpilot.control.effectiveness_estimator import EstimatorState
from hoverpilot.control.geometry import clip
from hoverpilot.control.records import Array
from hoverpilot.support.kernels import inline_function

REGRESSOR_COUNT = 3
MOMENTS_SHAPE = (REGRESSOR_COUNT, REGRESSOR_COUNT + 1)
"""Sums of the products of (1, cross flow, rate) with (1, cross flow, rate, trim)."""
FORGETTING_STEPS = 3000
MAX_DAMPING_PER_S = 10.0


class TrimModel(NamedTuple):
    hover_trim: float
    weathervane: float
    """Angular acceleration per unit of cross flow, in rad/s^2 per m/s."""
    damping_per_s: float


@inline_function
def update_trim_model(
    moments: Array[float], estimator: EstimatorState, sample_weight: float
) -> TrimModel:
    """Add the current sample to `moments`, and return the ridge regression's solution."""
    sample = (1.0, estimator.mean_cross_flow, estimator.mean_rate, estimator.trim)
    for row in range(REGRESSOR_COUNT):
        for column in range(REGRESSOR_COUNT + 1):
            moments[row, column] += sample_weight * (
                sample[row] * sample[column] - moments[row, column] / FORGETTING_STEPS
            )
    count = moments[0, 0] + 1e-9
    mean_flow = moments[0, 1] / count
    mean_rate = moments[0, 2] / count
    mean_trim = moments[0, 3] / count
    # Centred sums of products, with ridge terms on the diagonal.
    flow_flow = moments[1, 1] - count * mean_flow**2 + 1e-3
    rate_rate = moments[2, 2] - count * mean_rate**2 + 1e-2
    flow_rate = moments[1, 2] - count * mean_flow * mean_rate
    flow_trim = moments[1, 3] - count * mean_flow * mean_trim
    rate_trim = moments[2, 3] - count * mean_rate * mean_trim
    flow_slope = (rate_rate * flow_trim - flow_rate * rate_trim) / (
        flow_flow * rate_rate - flow_rate**2
    )
    rate_slope = (rate_trim - flow_rate * flow_slope) / rate_rate
    return TrimModel(
        mean_trim - flow_slope * mean_flow - rate_slope * mean_rate,
        max(-flow_slope * estimator.effectiveness, estimator.weathervane, 0.0),
        clip(rate_slope * estimator.effectiveness, 0.0, MAX_DAMPING_PER_S),
    )
