"""The autopilot's tuned constants, grouped by the module that uses them.

They were tuned on the hangar airplanes, most of them by `python -m benchmarks.autopilot`, which
rewrites the defaults in this file. A name ends in its unit. Without one, the value is
dimensionless or in units of control, unless its docstring gives the unit.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class MotionParameters:
    """Parameters of `motion`."""

    prop_wash_mps: float = 11.7
    """The axial airspeed that doubles the dynamic pressure on the surfaces, relative to a hover."""


@dataclass(frozen=True)
class EstimatorParameters:
    """Parameters of `effectiveness_estimator`."""

    low_pass_s: float = 0.0119
    """Time constant of the low-pass stage of the regression's band-pass filter."""
    high_pass_s: float = 0.03
    """Time constant of its high-pass stage."""
    forgetting_s: float = 2.14
    """Time constant with which old samples are forgotten."""
    min_acceleration_energy: float = 9.71
    """Forgetting stops below this sum of squared accelerations caused by the control."""
    max_input_energy: float = 0.549
    """Upper limit of that threshold, as a sum of squared controls."""
    min_input_energy: float = 0.00131
    """Sum of squared controls that is added to that threshold."""
    max_degrees_of_freedom: float = 36.6
    """Upper limit of the number of independent samples in the standard error."""
    residual_floor: float = 0.000853
    """Fraction of the signal energy added to each model's residual, so that none dominates."""
    weathervane_prior_s_per_m: float = 0.145
    """Prior standard deviation of the weathervane coefficient, divided by the effectiveness."""
    damping_prior_per_s: float = 5.68
    """Prior standard deviation of the damping coefficient."""
    lateral_acceleration_prior_mps2: float = 2.19
    """Prior lateral acceleration from a full deflection, which gives the centre of percussion."""
    max_percussion_prior_m: float = 0.18
    """Upper limit of that prior distance to the centre of percussion."""
    throttle_prior_mps2: float = 11.6
    """Prior mean of the throttle's effectiveness."""
    throttle_prior_deviation_mps2: float = 1.39
    """Prior standard deviation of the throttle's effectiveness."""
    standard_error_margin: float = 1.14
    """Standard errors added to a surface's effectiveness; an overestimate lowers the loop gain."""
    limit_release_t_statistic: float = 3.685
    """Above this t statistic, a surface's effectiveness may exceed its initial value."""
    surface_significance: float = 2.37
    """The t statistic above which the fitted sign of a surface is accepted."""
    throttle_significance: float = 1.86
    """The t statistic above which the fitted sign of the throttle is accepted."""
    surface_min_observation_s: float = 0.235
    """With less data than this, a surface's significance threshold rises steeply."""
    throttle_min_observation_s: float = 0.24
    """With less data than this, the throttle's significance threshold rises steeply."""
    recovery_significance_margin: float = 6.01
    """Added to the significance thresholds while samples have a reduced weight."""
    recovery_sample_weight: float = 0.0392
    """Weight of a sample during an upset recovery; in a hover it is 1."""
    ground_roll_decay_s: float = 0.489
    """Time constant with which a surface's effectiveness limit decays during the ground roll."""
    trim_filter_lags: float = 0.271
    """Part of the time constant of a surface's trim filter, as a multiple of the estimated lag."""
    surface_trim_filter_s: float = 0.0231
    """Constant part of that time constant."""
    throttle_trim_filter_s: float = 0.0162
    """Time constant of the throttle's trim filter."""
    noise_trim_filter_s: float = 0.0949
    """Added to either time constant per 0.1 of control that the acceleration noise equals."""
    transient_compensation: float = 1.04
    """Fraction of the motor's initial transient that is removed from the throttle trim."""


@dataclass(frozen=True)
class GainAdaptationParameters:
    """Parameters of `gain_adaptation`."""

    chatter_threshold: float = 0.012
    """The size of alternating control increments at which chatter starts to count."""
    adaptation_s: float = 5.33
    """Time in which the gain reduction falls by 1 without chatter."""
    velocity_error_threshold_mps: float = 0.1
    """Above this horizontal velocity error, the gains are restored quickly."""


@dataclass(frozen=True)
class DisturbanceParameters:
    """Parameters of `disturbance_observer`."""

    bandwidth_ratio: float = 1.25
    """The observer's bandwidth divided by the attitude bandwidth."""


@dataclass(frozen=True)
class HeightParameters:
    """Parameters of `height_control`."""

    gain_lag_product: float = 3.15
    """The climb rate gain multiplied by the loop's total lag."""
    height_gain_ratio: float = 0.57
    """The height gain divided by the climb rate gain."""
    braking_mps2: float = 4.33
    """`braking` of `compute_approach_rate`."""
    min_thrust_g: float = 0.13
    """Lower limit of the thrust, which keeps prop wash on the surfaces."""
    max_dive_thrust_g: float = 2.11
    """Upper limit of the thrust while the nose points down."""
    zoom_gain: float = 2.6
    """Climb rate added per unit of horizontal speed while a tilt channel is near saturation."""
    zoom_trim_threshold: float = 0.605
    """The trim at which that zoom climb starts."""
    zoom_min_speed_mps: float = 0.621
    """The horizontal speed at which it starts."""
    recovery_zoom_gain: float = 6.92
    """Replaces `zoom_gain` during an upset recovery."""
    recovery_zoom_trim_threshold: float = 0.408
    """Replaces `zoom_trim_threshold` during an upset recovery."""


@dataclass(frozen=True)
class PositionParameters:
    """Parameters of `position_control`."""

    velocity_gain_ratio: float = 0.354
    """The velocity gain divided by the attitude bandwidth, for small errors."""
    position_gain_ratio: float = 0.607
    """The position gain divided by the velocity gain."""
    position_snap_fraction: float = 0.879
    """Fraction of the available snap that a position error may demand."""
    velocity_snap_fraction: float = 0.708
    """Fraction of the available snap that a velocity error may demand."""
    percussion_bandwidth_weight: float = 0.852
    """How strongly the distance to the centre of percussion reduces the attitude bandwidth."""
    min_attitude_response_s: float = 0.0624
    """The reciprocal of the upper limit of the attitude bandwidth."""
    percussion_scale: float = 1.07
    """Factor on the estimated distance to the centre of percussion."""
    correction_speed_fraction: float = 0.386
    """Speed limit for correcting a position error, as a fraction of the saturation speed."""
    tracking_speed_fraction: float = 0.755
    """Limit of the whole velocity setpoint, as a fraction of the saturation speed."""
    relief_trim_threshold: float = 0.896
    """Above this trim, the aircraft accelerates downwind to unload the surface."""
    relief_gain_mps2: float = 4.17
    """That acceleration per unit of trim above the threshold."""
    wing_lift_speed_mps: float = 5.03
    """The axial airspeed at which a tilt gives as much lateral force by lift as by hover thrust."""
    max_tilt_tangent: float = 1.23
    """Tangent of the largest tilt setpoint."""
    recovery_max_tilt_tangent: float = 0.191
    """Replaces `max_tilt_tangent` during an upset recovery."""
    recovery_gain_scale: float = 2.45
    """Factor on the velocity gain during an upset recovery."""


@dataclass(frozen=True)
class AttitudeParameters:
    """Parameters of `attitude_control`."""

    attitude_gain_ratio: float = 0.545
    """The attitude gain divided by the rate gain."""
    braking_ratio: float = 1.75
    """`braking` of `compute_approach_rate`, divided by the available angular acceleration."""
    bank_threshold_rad: float = 0.3
    """Above this tilt error, a recovery banks so that the elevator can correct the error."""
    bank_gain: float = 1.96
    """Roll error per unit of angle between the pitch plane and the tilt error."""
    bank_fade_rate_rps: float = 2.94
    """The tilt rate at which banking is halved."""
    knife_edge_trim_threshold: float = 0.457
    """The rudder trim from which a recovery banks, however small the tilt error is."""
    knife_edge_airspeed_mps: float = 5.53
    """The axial airspeed from which it does so."""
    saturation_trim_threshold: float = 0.775
    """The elevator trim above which the elevator counts as saturated."""
    max_saturation_s: float = 0.284
    """After this much elevator saturation, a recovery becomes wing-borne."""
    wing_borne_min_tilt_rad: float = 0.776
    """A recovery becomes wing-borne only above this tilt."""
    stall_angle_rad: float = 0.352
    """The angle of attack limit of a wing-borne recovery at high speed."""
    stall_limit_speed_mps: float = 3.53
    """The speed at which that limit is relaxed by 1 rad."""
    sideslip_limit_ratio: float = 0.816
    """The sideslip limit divided by the angle of attack limit."""


@dataclass(frozen=True)
class RateParameters:
    """Parameters of `rate_control`."""

    gain_lag_product: float = 2.32
    """Upper limit of the rate gain multiplied by the loop's total lag."""
    gain_effectiveness_ratio: float = 11.6
    """Upper limit of the rate gain divided by the square root of the effectiveness."""
    roll_gain_scale: float = 0.661
    """Factor on the aileron's rate gain."""
    weathervane_feedforward: float = 1.54
    """Half of the feedforward gain on the change of the weathervane moment."""
    damping_feedforward: float = 2.12
    """Feedforward gain on the change of the damping moment."""


@dataclass(frozen=True)
class AllocationParameters:
    """Parameters of `control_allocation`."""

    half_feedback_reversal_score: float = 0.403
    """The sign reversal score at which a channel's feedback is halved."""


@dataclass(frozen=True)
class ExcitationParameters:
    """Parameters of `excitation`."""

    surface_amplitude_rps2: float = 2.52
    """The angular acceleration that the square wave should cause."""
    throttle_amplitude_mps2: float = 0.849
    """The axial acceleration that the square wave should cause."""
    min_amplitude: float = 0.105
    """Lower limit of the amplitude, so that it exceeds a servo's dead band."""
    min_duration_s: float = 0.262
    """Every channel is excited for this long."""
    target_t_statistic: float = 7.37
    """The excitation of a channel continues while its t statistic is below this."""
    oscillation_threshold: float = 0.25
    """The RMS deflection from the hover trim above which feedback counts as excitation."""
    oscillation_filter_s: float = 1.5
    """Time constant of that RMS."""


@dataclass(frozen=True)
class AutopilotParameters:
    """All parameters of one autopilot."""

    motion: MotionParameters = MotionParameters()
    estimator: EstimatorParameters = EstimatorParameters()
    gain_adaptation: GainAdaptationParameters = GainAdaptationParameters()
    disturbance: DisturbanceParameters = DisturbanceParameters()
    height: HeightParameters = HeightParameters()
    position: PositionParameters = PositionParameters()
    attitude: AttitudeParameters = AttitudeParameters()
    rate: RateParameters = RateParameters()
    allocation: AllocationParameters = AllocationParameters()
    excitation: ExcitationParameters = ExcitationParameters()


DEFAULT_PARAMETERS = AutopilotParameters()
