import numpy as np
import pytest

from hoverpilot.lab.skills.description import describe_manoeuvre
from hoverpilot.task.rows import ROW_COUNT, Feature


@pytest.mark.parametrize(
    ("feature_values", "expected_description"),
    [
        ({"roll_rate_dps": 2, "radial_m": 0.2, "altitude_error_m": 0.1}, "hover at the start"),
        ({"roll_rate_dps": -61}, "torque roll left at 61 deg/s"),
        (
            {"roll_rate_dps": 30, "altitude_error_m": -0.7},
            "torque roll right at 30 deg/s, sink 0.7 m",
        ),
        ({"right_m": 2, "radial_m": 2}, "slide to a station 2.0 m right"),
        ({"forward_m": -1, "right_m": -1, "radial_m": 1.4}, "slide to a station 1.4 m back left"),
        ({"radial_m": 2, "speed_mps": 0.7}, "slide around 2.0 m out at 0.7 m/s"),
        ({"altitude_error_m": 3, "climb_mps": 0.3}, "climb at 0.3 m/s"),
    ],
)
def test_description_matches_feature_medians(feature_values, expected_description):
    feature_table = np.zeros((ROW_COUNT, 5, 3), np.float32)
    for name, value in feature_values.items():
        feature_table[Feature[name]] = value
    feature_table[:, :, 0] = 50  # one outlier among the three flights leaves the medians unchanged
    assert describe_manoeuvre(feature_table)["description"] == expected_description
