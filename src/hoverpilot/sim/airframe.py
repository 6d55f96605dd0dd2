"""The parameters of the built-in simulator's aircraft model."""

from typing import Annotated

from pydantic import Field

from hoverpilot.support.options import Options

MAX_DELAY_S = 0.1

Power = Annotated[float, Field(ge=1, le=50_000)]
Damping = Annotated[float, Field(ge=0, le=50)]
Trim = Annotated[float, Field(ge=-1, le=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Moment = Annotated[float, Field(ge=-20_000, le=20_000)]
Acceleration = Annotated[float, Field(ge=0, le=50)]
Speed = Annotated[float, Field(ge=1, le=100)]


class Airframe(Options):
    """The parameters of one aircraft, with forces per unit mass and moments per unit inertia.

    The defaults reproduce the aircraft of RealFlight's Airplane Hover Trainer. `sim.dynamics`
    states the equations in which the fields appear.
    """

    aileron_power_dps2: Power = 154.0
    """Roll acceleration from a full stick, in the hover."""
    elevator_power_dps2: Power = 70.0
    """Pitch acceleration from a full stick."""
    rudder_power_dps2: Power = 70.0
    """Yaw acceleration from a full stick."""
    roll_damping_per_s: Damping = 2.0
    """Decay rate of the roll rate, in the hover."""
    pitch_damping_per_s: Damping = 0.9
    """Decay rate of the pitch rate, in the hover."""
    yaw_damping_per_s: Damping = 0.9
    """Decay rate of the yaw rate, in the hover."""
    aileron_trim: Trim = 0.78
    """The aileron that cancels the motor's torque."""
    elevator_trim: Trim = 0.036
    """The elevator that gives no pitching moment."""
    rudder_trim: Trim = 0.0
    """The rudder that gives no yawing moment."""
    hover_throttle: Annotated[float, Field(ge=0.1, le=1)] = 0.65
    """The throttle, from 0 to 1, at which thrust equals weight."""
    servo_lag_s: Annotated[float, Field(ge=0.005, le=1)] = 0.04
    """Time constant of the servos."""
    motor_lag_s: Annotated[float, Field(ge=0.005, le=2)] = 0.15
    """Time constant of the motor."""
    delay_s: Annotated[float, Field(ge=0, le=MAX_DELAY_S)] = 0.0
    """Transport delay of the controls."""
    jitter_s: Annotated[float, Field(ge=0, le=MAX_DELAY_S)] = 0.0
    """Maximum random deviation of the delay, drawn at each step."""
    side_drag_per_s: Damping = 0.35
    """Deceleration for each m/s of airspeed across the wing, near the hover."""
    axial_drag_per_s: Damping = 0.3
    """Deceleration for each m/s of airspeed along the fuselage, including thrust loss."""
    weathervane_dps2_per_mps: Moment = 1.0
    """Pitch acceleration into the relative wind for each m/s of airspeed across the wing."""
    thrust_curve: Fraction = 0.5
    """0 if thrust is proportional to throttle, 1 if to its square."""
    expo: Fraction = 0.0
    """Stick expo on the three surfaces: 0 is linear, 1 is cubic."""
    dead_band: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Half-width of the dead band about the centre, as a fraction of a full stick."""
    servo_rate_per_s: Annotated[float, Field(ge=0.1, le=1000)] = 1000.0
    """Rate limit of the surfaces, in full deflections per second."""
    cross_coupling: Trim = 0.0
    """The fraction of the elevator's moment that yaws, and of the rudder's that pitches."""
    fuselage_drag_ratio: Annotated[float, Field(ge=0.05, le=20)] = 1.0
    """The drag across the fuselage, over that across the wing."""
    fin_weathervane_dps2_per_mps: Moment = 0.0
    """Weathervane acceleration in yaw minus that in pitch."""
    dihedral_dps2_per_mps: Moment = 0.0
    """Left roll acceleration for each m/s of airspeed toward the right wing."""
    elevator_push_mps2: Acceleration = 0.0
    """Linear acceleration from a full elevator, opposite to the tilt that it commands."""
    rudder_push_mps2: Acceleration = 0.0
    """Linear acceleration from a full rudder, opposite to the tilt that it commands."""
    rudder_roll_dps2: Moment = 0.0
    """Left roll acceleration from a full right rudder."""
    saturation: Annotated[float, Field(ge=0, le=0.33)] = 0.0
    """The fraction of control effectiveness that the surfaces lose at full deflection."""
    propeller_gyro_per_s: Annotated[float, Field(ge=-50, le=50)] = 0.0
    """The propeller's angular momentum over the pitch inertia, in the hover."""
    wash_mps: Speed = 5.0
    """The airspeed equivalent to the hover's prop wash, at the wing and the surfaces."""
    fuselage_wash_mps: Speed = 5.0
    """The airspeed equivalent to the hover's prop wash, at the fuselage and the fin."""
    axial_wash_mps: Speed = 5.0
    """The airspeed equivalent to the hover's prop wash, for thrust loss and axial drag."""
    tail_slide: Fraction = 0.0
    """Weight of airspeed from the tail, which cancels the wash and then reverses the surfaces."""
    lift_per_m: Annotated[float, Field(ge=0, le=10)] = 0.0
    """The wing's lift before the stall, over airspeed along the fuselage times that across it."""
    stall_deg: Annotated[float, Field(ge=5, le=60)] = 20.0
    """The angle of attack at which the stall halves that lift."""
    pitch_stability_deg_per_m2: Moment = 0.0
    """Pitch acceleration into the relative wind, over the same product of airspeeds."""
    safe_sink_mps: Annotated[float, Field(ge=0, le=10)] = 0.0
    """The maximum sink rate of a safe touchdown; 0 makes any ground contact a crash."""


NAMED_AIRFRAMES = {
    "trainer": Airframe(),
    # Fitted to Khan and Nahon's component model of McFoamy, a foam airplane of 0.66 kg.
    "foamy": Airframe(
        aileron_power_dps2=2150,
        elevator_power_dps2=2900,
        rudder_power_dps2=2000,
        roll_damping_per_s=2.4,
        pitch_damping_per_s=5.9,
        yaw_damping_per_s=5.4,
        aileron_trim=0.05,
        elevator_trim=0,
        hover_throttle=0.84,
        thrust_curve=0.36,
        side_drag_per_s=2.7,
        axial_drag_per_s=0.72,
        weathervane_dps2_per_mps=715,
        fuselage_drag_ratio=0.57,
        fin_weathervane_dps2_per_mps=-70,
        dihedral_dps2_per_mps=325,
        elevator_push_mps2=3.3,
        rudder_push_mps2=2.45,
        rudder_roll_dps2=840,
        saturation=0.2,
        wash_mps=9.2,
        fuselage_wash_mps=3.1,
        axial_wash_mps=31,
        lift_per_m=0.36,
        stall_deg=45,
        pitch_stability_deg_per_m2=9,
        safe_sink_mps=2.5,
    ),
}


def get_field_limits(name: str) -> tuple[float, float]:
    """Return the minimum and the maximum of the `Airframe` field `name`."""
    lower_bound, upper_bound = Airframe.model_fields[name].metadata
    return lower_bound.ge, upper_bound.le
