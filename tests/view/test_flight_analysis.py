"""The assessment and the plots of synthetic flights."""

import numpy as np
import pytest
import scipy.ndimage

from hoverpilot.task.rows import Feature
from hoverpilot.view.flight_assessment import assess_flights
from hoverpilot.view.flight_plots import plot_timeline, plot_trajectories
from hoverpilot.view.page import encode_data_url
from tests.view.synthetic_flight import STEP_COUNT, analyze_synthetic_flight


def test_recovery_time_is_reported():
    analysis = analyze_synthetic_flight(lambda t: np.where(t < 6, 3 * np.sin(np.pi * t / 6), 0))
    findings = assess_flights(analysis).findings
    assert list(findings) == ["recovered", "hovering"]
    assert "after 5.7 s" in findings["recovered"]


def test_drift_is_not_reported_as_a_recovery():
    assert list(assess_flights(analyze_synthetic_flight(lambda t: t / 4)).findings) == ["drifting"]


@pytest.mark.parametrize(("filter_steps", "expected"), [(12, "hovering"), (1, "oscillating")])
def test_only_high_frequency_control_activity_is_a_fault(filter_steps, expected):
    noise = np.random.default_rng(0).normal(size=(4, STEP_COUNT))
    controls = scipy.ndimage.gaussian_filter1d(noise, filter_steps)
    analysis = analyze_synthetic_flight(np.zeros_like, controls=0.3 * controls / controls.std())
    assert analysis.metrics["stick_swing"] > 0.15
    assert list(assess_flights(analysis).findings) == [expected]


def test_flight_is_assessed_and_plotted_against_its_setpoint():
    analysis = analyze_synthetic_flight(
        lambda t: t + 0.05 * np.sign(t), setpoint_speed_mps=1.0, arena_radius_m=0
    )
    assert list(assess_flights(analysis).findings) == ["tracking"]
    assert analysis.metrics["radial_p95_m"] == pytest.approx(0.05, abs=1e-3)
    position_line, setpoint_line, *_ = plot_trajectories(analysis).axes[0].lines
    assert position_line.get_ydata()[-1] == pytest.approx(10.03, abs=1e-3)
    assert setpoint_line.get_ydata()[-1] == pytest.approx(9.98, abs=1e-3)


def test_negligible_motion_is_plotted_with_the_minimum_span_and_no_offset():
    analysis = analyze_synthetic_flight(lambda t: 1e-4 * np.sin(t))
    analysis.table[Feature.height_m] += 4e-4 * np.sin(analysis.log.time_s)
    figure = plot_timeline(analysis)
    encode_data_url(figure)  # This normalizes the axes.
    panels = {axes.get_title("left"): axes for axes in figure.axes}
    assert panels["Height (m)"].get_ylim() == pytest.approx((1.99, 2.01), abs=1e-3)
    assert panels["Off centre (m)"].get_ylim() == (0, 0.02)
    assert not any(axes.yaxis.get_offset_text().get_text() for axes in figure.axes)
