"""Random 3D airplanes for the `hangar` scenarios, and the wind that an airplane can hover in.

Parameters are derived from sampled dimensions, so that they are physically consistent: the area
and moment arm of a surface determine its control power, force, damping and weathervaning. Forces
are per unit mass, and inertias are squared radii of gyration.
"""

from collections.abc import Mapping

import numpy as np

from hoverpilot.flight.state import GRAVITY_MPS2, Doubles

AIR_DENSITY_KG_M3 = 1.225
FULL_THROW_DEG = 55.0
MIN_CONTROL_POWER_DPS2 = 40.0
"""A low rate does not reduce a surface's control power below this."""
MAX_AILERON_TRIM = 0.8
"""The largest motor torque, as a fraction of the aileron's maximum moment."""
WIND_AUTHORITY_FRACTION = 0.75
"""The fraction of the control margin that the wind may use."""
MIN_CONTROL_MARGIN = 0.01
MAX_TILT_TANGENT = 0.5


def sample_airframes(count: int, rng: np.random.Generator) -> dict[str, Doubles]:
    """Return an array of shape (`count`,) for every field of `Airframe`."""

    def sample_uniform(low: float, high: float) -> Doubles:
        return rng.uniform(low, high, count)

    def sample_log_uniform(low: float, high: float) -> Doubles:
        return np.exp(sample_uniform(np.log(low), np.log(high)))

    def sample_zero_or_uniform(high: float) -> Doubles:
        """Return 0 with probability 1/2, and otherwise a uniform value up to `high`."""
        return sample_uniform(-high, high).clip(0)

    def sample_trim_error(throw_rad: Doubles) -> Doubles:
        """Return the sum of the linkage's and the transmitter's offsets, in control units."""
        linkage_offset = np.radians(sample_uniform(-1, 1)) / throw_rad
        return (linkage_offset + sample_uniform(-0.03, 0.03)).clip(-0.15, 0.15)

    # Dimensions, in kilograms and metres.
    mass = sample_log_uniform(0.2, 15.0)
    span = 1.1 * mass**0.36 * sample_uniform(0.8, 1.2)
    length = span * sample_uniform(0.85, 1.15)
    wing_area = span**2 / sample_uniform(3.5, 5.5)
    tail_arm = length * sample_uniform(0.45, 0.65)
    propeller_diameter = span * sample_uniform(0.22, 0.32)
    roll_inertia = (span * sample_uniform(0.07, 0.15)) ** 2
    pitch_inertia = (length * sample_uniform(0.15, 0.27)) ** 2
    yaw_inertia = roll_inertia + pitch_inertia

    # Momentum theory gives the dynamic pressure of the wash, of which a fraction reaches the
    # surfaces. A surface's force at a lift coefficient of 1 is proportional to its wetted area
    # over the disc area.
    disc_area = np.pi / 4 * propeller_diameter**2
    wash_fraction = sample_uniform(0.4, 1.0)
    wash_mps = np.sqrt(2 * wash_fraction * mass * GRAVITY_MPS2 / (disc_area * AIR_DENSITY_KG_M3))
    disc_force = GRAVITY_MPS2 * wash_fraction
    tail_force = disc_force * sample_log_uniform(0.15, 0.9)
    fin_force = disc_force * sample_log_uniform(0.12, 0.8)
    aileron_force = disc_force * sample_log_uniform(0.2, 1.3)
    wing_root_force = disc_force * sample_log_uniform(0.15, 1.2)
    lift_per_rad = sample_uniform(1.0, 2.2)  # of deflection
    lift_per_mps = sample_uniform(1.5, 3.0) / wash_mps  # of cross flow
    aileron_arm = propeller_diameter * sample_uniform(0.25, 0.45)
    fin_height = propeller_diameter * sample_uniform(-0.05, 0.25)

    # Shape (3, count): aileron, elevator and rudder. About 40% of the airplanes use full rates.
    forces_per_rad = np.array([aileron_force, tail_force, fin_force]) * lift_per_rad
    moments_per_force = np.degrees(
        [aileron_arm / roll_inertia, tail_arm / pitch_inertia, tail_arm / yaw_inertia]
    )
    full_throws = np.radians(FULL_THROW_DEG) * rng.uniform(0.6, 1.0, (3, count))
    min_rates = MIN_CONTROL_POWER_DPS2 / (forces_per_rad * full_throws * moments_per_force)
    rates = np.maximum(sample_log_uniform(0.12, 4.0), min_rates)
    throws = full_throws * np.minimum(rates, 1.0)
    control_forces = forces_per_rad * throws
    powers = control_forces * moments_per_force
    saturation = 0.28 * (throws.mean(0) / np.radians(FULL_THROW_DEG)) ** 2

    # The area ahead of the centre of gravity cancels part or all of the tail's weathervaning.
    stability = sample_uniform(-0.05, 1.1)
    pitch_weathervane = np.degrees(stability * tail_force * lift_per_mps * tail_arm / pitch_inertia)
    yaw_weathervane = np.degrees(
        stability * sample_uniform(0.7, 1.3) * fin_force * lift_per_mps * tail_arm / yaw_inertia
    )
    side_drag = (tail_force + wing_root_force) * lift_per_mps
    fuselage_drag = (fin_force + wing_root_force * sample_uniform(0.2, 0.8)) * lift_per_mps
    flat_plate_drag = AIR_DENSITY_KG_M3 / 2 * wing_area / mass  # at a drag coefficient of 1
    lift = flat_plate_drag * sample_uniform(2.0, 4.0)
    static_margin_m = wing_area / span * sample_uniform(0.0, 0.06)

    # The swirl of the wash on the wing and the tail cancels much of the motor's torque.
    torque = (
        GRAVITY_MPS2
        * propeller_diameter
        * sample_uniform(0.03, 0.08)
        * sample_log_uniform(0.03, 0.8)
    )
    aileron_trim = np.minimum(
        torque / (control_forces[0] * aileron_arm), MAX_AILERON_TRIM * (1 - saturation)
    )

    # Solve thrust = 1 for the throttle, given the thrust-to-weight ratio at full throttle.
    max_thrust = sample_log_uniform(1.2, 3.0)
    thrust_curve = sample_uniform(0.0, 1.0)
    discriminant = (1 - thrust_curve) ** 2 + 4 * thrust_curve * max_thrust
    hover_throttle = (1 - thrust_curve + np.sqrt(discriminant)) / 2 / max_thrust

    axial_drag = GRAVITY_MPS2 * sample_uniform(0.3, 0.9) / wash_mps
    wash_roll_damping = (
        (aileron_force + wing_root_force + tail_force)
        * lift_per_mps
        * aileron_arm**2
        / roll_inertia
    )
    outer_wing_roll_damping = sample_uniform(0.0, 1.5)
    return {
        "aileron_power_dps2": powers[0],
        "elevator_power_dps2": powers[1],
        "rudder_power_dps2": powers[2],
        "roll_damping_per_s": wash_roll_damping + outer_wing_roll_damping,
        "pitch_damping_per_s": tail_force * lift_per_mps * tail_arm**2 / pitch_inertia,
        "yaw_damping_per_s": fin_force * lift_per_mps * tail_arm**2 / yaw_inertia,
        "aileron_trim": aileron_trim,
        "elevator_trim": sample_trim_error(throws[1]),
        "rudder_trim": sample_trim_error(throws[2]),
        "hover_throttle": hover_throttle,
        "servo_lag_s": sample_uniform(0.02, 0.06) * mass**0.1,
        "motor_lag_s": sample_log_uniform(0.06, 0.22) * mass**0.12,
        "delay_s": sample_uniform(0.0, 0.06),
        "jitter_s": sample_uniform(0.0, 0.005),
        "side_drag_per_s": side_drag,
        "axial_drag_per_s": axial_drag,
        "weathervane_dps2_per_mps": pitch_weathervane,
        "thrust_curve": thrust_curve,
        "expo": sample_zero_or_uniform(0.6),
        "dead_band": sample_zero_or_uniform(0.02),
        "servo_rate_per_s": np.radians(sample_uniform(300, 900)) / throws.mean(0),
        "cross_coupling": sample_uniform(-0.08, 0.08),
        "fuselage_drag_ratio": fuselage_drag / side_drag,
        "fin_weathervane_dps2_per_mps": yaw_weathervane - pitch_weathervane,
        "dihedral_dps2_per_mps": np.degrees(fin_force * lift_per_mps * fin_height / roll_inertia),
        "elevator_push_mps2": control_forces[1],
        "rudder_push_mps2": control_forces[2],
        "rudder_roll_dps2": np.degrees(control_forces[2] * fin_height / roll_inertia),
        "saturation": saturation,
        "propeller_gyro_per_s": sample_log_uniform(0.05, 1.0) / length,
        "wash_mps": wash_mps * sample_uniform(0.6, 1.0),
        "fuselage_wash_mps": wash_mps * sample_uniform(0.25, 0.8),
        "axial_wash_mps": wash_mps * sample_uniform(1.2, 2.5),
        "tail_slide": sample_uniform(0.0, 1.0),
        "lift_per_m": lift,
        "stall_deg": sample_uniform(15.0, 45.0),
        "pitch_stability_deg_per_m2": np.degrees(lift * static_margin_m / pitch_inertia),
        "safe_sink_mps": sample_uniform(1.5, 3.0),
    }


def compute_max_wind_mps(airframes: Mapping[str, Doubles]) -> Doubles:
    """Return the wind speed, from any direction, in which each airplane can hold its position.

    At that speed, a surface or the tilt uses `WIND_AUTHORITY_FRACTION` of its margin.
    `airframes` maps each field of `Airframe` to an array with one value for each airplane.
    """
    margins = {
        name: np.maximum(
            1 - airframes["saturation"] - abs(airframes[f"{name}_trim"]), MIN_CONTROL_MARGIN
        )
        for name in ("aileron", "elevator", "rudder")
    }
    pitch_weathervane = airframes["weathervane_dps2_per_mps"]
    yaw_weathervane = pitch_weathervane + airframes["fin_weathervane_dps2_per_mps"]
    rudder_per_mps = yaw_weathervane / airframes["rudder_power_dps2"]
    roll_per_mps = (
        airframes["dihedral_dps2_per_mps"] - airframes["rudder_roll_dps2"] * rudder_per_mps
    )
    max_motor_speed = 1 / airframes["hover_throttle"]
    max_thrust = max_motor_speed * (1 + airframes["thrust_curve"] * (max_motor_speed - 1))
    max_tilt_tangent = np.minimum(np.sqrt(max_thrust**2 - 1), MAX_TILT_TANGENT)
    max_drag_per_s = airframes["side_drag_per_s"] * np.maximum(airframes["fuselage_drag_ratio"], 1)
    margin_fractions_per_mps = [
        abs(pitch_weathervane) / airframes["elevator_power_dps2"] / margins["elevator"],
        abs(rudder_per_mps) / margins["rudder"],
        abs(roll_per_mps) / airframes["aileron_power_dps2"] / margins["aileron"],
        max_drag_per_s / GRAVITY_MPS2 / max_tilt_tangent,
    ]
    linear_limit_mps = WIND_AUTHORITY_FRACTION / np.max(margin_fractions_per_mps, 0)
    # The wind adds to the flow, so solve speed * sqrt(1 + (speed / wash)^2) = linear limit.
    wash_mps = airframes["fuselage_wash_mps"]
    return wash_mps * np.sqrt((np.sqrt(1 + 4 * (linear_limit_mps / wash_mps) ** 2) - 1) / 2)
