"""One step of the autopilot: the kernels that connect the estimators and the controllers.

A `kernel_stage` is inlined into its kernel before compilation, which shortens the compile time.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from hoverpilot.control.attitude_control import (
    AttitudeControlState,
    compute_rate_correction,
    update_angle_of_attack_limit,
    update_attitude_errors,
)
from hoverpilot.control.control_allocation import (
    AllocationState,
    add_residual_acceleration,
    compute_feedback_control,
    scale_effectiveness,
)
from hoverpilot.control.control_inputs import ControlInputs
from hoverpilot.control.conventions import (
    AILERON,
    CHANNEL_COUNT,
    ELEVATOR,
    RUDDER,
    SURFACE_CHANNELS,
    THROTTLE,
    BodyAxes,
    Controls,
    SetpointColumn,
    Setpoints,
    StateColumn,
)
from hoverpilot.control.disturbance_observer import (
    DisturbanceState,
    reset_disturbance,
    update_disturbance,
)
from hoverpilot.control.effectiveness_estimator import (
    EstimatorState,
    alternate_unobserved_sign,
    compute_measurement,
    decay_effectiveness_limit,
    discount_samples,
    reset_estimator,
    update_estimator,
    update_hover_trim,
)
from hoverpilot.control.excitation import (
    ExcitationState,
    add_square_wave,
    is_excitation_required,
    record_deflection,
    start_excitation,
    update_excitation_flag,
)
from hoverpilot.control.flight_phase import (
    RECOVERY_TARGET_HEIGHT_M,
    SAFE_HEIGHT_M,
    FlightPhase,
    FlightPhaseState,
    PhaseEvent,
    apply_event,
    has_diverged,
    has_lifted_off,
    is_recovering,
    is_steady_hover,
    move_setpoint_to_aircraft,
    start_flight_phase,
)
from hoverpilot.control.gain_adaptation import GainAdaptationState, update_gain_reduction
from hoverpilot.control.geometry import clip, compute_norm
from hoverpilot.control.height_control import HeightControlState, compute_thrust
from hoverpilot.control.hold_detection import HoldDetectionState, detect_hold, reset_hold_detection
from hoverpilot.control.motion import MotionState, reset_motion, update_motion
from hoverpilot.control.parameters import AutopilotParameters
from hoverpilot.control.position_control import (
    PositionControlState,
    compute_tilt_setpoint,
    reset_position_control,
)
from hoverpilot.control.rate_control import (
    RateControlState,
    compute_angular_acceleration,
    predict_rate_error,
    schedule_rate_gain,
)
from hoverpilot.control.records import Array
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import GRAVITY_MPS2, Doubles, FlightState, Floats, Mask, State
from hoverpilot.support.kernels import compute_body_axes, kernel, kernel_stage


class AutopilotState:
    """The complete state for one aircraft. Arrays are indexed by channel."""

    active_channels: Annotated[Array[bool], CHANNEL_COUNT]
    flight: FlightPhaseState
    hold: HoldDetectionState
    motion: MotionState
    estimators: Annotated[Array[EstimatorState], CHANNEL_COUNT]
    gain_adaptations: Annotated[Array[GainAdaptationState], CHANNEL_COUNT]
    disturbance: DisturbanceState
    height: HeightControlState
    position: PositionControlState
    attitude: AttitudeControlState
    rates: Annotated[Array[RateControlState], CHANNEL_COUNT]
    allocations: Annotated[Array[AllocationState], CHANNEL_COUNT]
    excitation: ExcitationState


@kernel_stage
def _reset_estimates(
    autopilot: AutopilotState, state: StateColumn, axes: BodyAxes, parameters: AutopilotParameters
) -> None:
    """Start the estimation and the excitation of a flight at `state`."""
    reset_motion(autopilot.motion, state, axes)
    for channel in range(CHANNEL_COUNT):
        reset_estimator(autopilot.estimators[channel], channel)
    reset_disturbance(autopilot.disturbance)
    reset_position_control(autopilot.position)
    start_excitation(autopilot.excitation, 0.0, parameters.excitation)


@kernel_stage
def _update_channel_estimates(
    autopilot: AutopilotState,
    channel: int,
    control: float,
    dt: float,
    parameters: AutopilotParameters,
) -> None:
    """Update the estimator and the gain reduction of `channel` with the applied `control`.

    The excitation's mean square deflection is updated too. A sample is excluded from the fit while
    floor or ground contact hides the response; the throttle's sign is then searched by trial, and
    a surface's assumed effectiveness decays.
    """
    motion = autopilot.motion
    estimator = autopilot.estimators[channel]
    in_recovery = is_recovering(autopilot.flight)

    # Contact with the floor or the ground hides the response to a control.
    sample_weight = parameters.estimator.recovery_sample_weight if in_recovery else 1.0
    if channel == THROTTLE and motion.is_on_floor:
        sample_weight = 0.0
        alternate_unobserved_sign(estimator, dt, motion.elapsed_s)
    elif channel != THROTTLE and autopilot.flight.phase == FlightPhase.GROUND_ROLL:
        sample_weight = 0.0
        decay_effectiveness_limit(estimator, dt, parameters.estimator)
    update_estimator(
        estimator,
        channel,
        control,
        compute_measurement(motion, channel),
        sample_weight,
        autopilot.excitation.is_excited[channel],
        dt,
        motion.elapsed_s,
        parameters.estimator,
    )

    # Chatter and oscillation are measured in the autopilot's own part of the control.
    own_control = control - autopilot.allocations[channel].residual_control
    is_adaptation_enabled = motion.elapsed_s > autopilot.excitation.end_s and not in_recovery
    update_gain_reduction(
        autopilot.gain_adaptations[channel],
        own_control,
        compute_norm(autopilot.position.velocity_error_mps),
        is_adaptation_enabled,
        dt,
        parameters.gain_adaptation,
    )
    deflection = 0.0 if in_recovery else own_control - estimator.hover_trim
    record_deflection(autopilot.excitation, channel, deflection, dt, parameters.excitation)


@kernel_stage
def _update_estimates(
    autopilot: AutopilotState,
    state: StateColumn,
    axes: BodyAxes,
    applied_controls: Floats,
    parameters: AutopilotParameters,
) -> None:
    """Update all estimates with the step that led to `state` under `applied_controls`."""
    dt = state[State.dt]
    update_motion(autopilot.motion, state, axes, parameters.motion)
    for channel in range(CHANNEL_COUNT):
        _update_channel_estimates(autopilot, channel, applied_controls[channel], dt, parameters)
    update_disturbance(
        autopilot.disturbance,
        axes,
        autopilot.motion,
        autopilot.estimators,
        parameters.position.percussion_scale,
        autopilot.position.attitude_bandwidth_rps,
        dt,
        parameters.disturbance,
    )


@kernel_stage
def _update_flight_phase(
    autopilot: AutopilotState,
    state: StateColumn,
    axes: BodyAxes,
    setpoint: SetpointColumn,
    parameters: AutopilotParameters,
) -> None:
    """Apply the phase events of this step: lift-off, divergence and the end of a recovery.

    Lift-off and the end of a recovery restart the excitation; the latter also discounts the
    estimators' samples. During a recovery `setpoint` follows the aircraft, at a safe height, so it
    remains where the recovery ends. In a steady hover the hover trims are updated.
    """
    flight = autopilot.flight
    motion = autopilot.motion
    if flight.phase == FlightPhase.GROUND_ROLL and has_lifted_off(flight, state, axes):
        apply_event(flight, PhaseEvent.LIFTED_OFF)
        start_excitation(autopilot.excitation, motion.elapsed_s, parameters.excitation)
    if has_diverged(state, setpoint, motion):
        apply_event(flight, PhaseEvent.DIVERGED)

    is_steady = is_steady_hover(axes, motion)
    if is_recovering(flight):
        move_setpoint_to_aircraft(setpoint, state, axes, motion)
        must_climb = autopilot.active_channels[THROTTLE] and state[State.height] <= SAFE_HEIGHT_M
        if is_steady and not must_climb:
            apply_event(flight, PhaseEvent.STABILIZED)
            start_excitation(autopilot.excitation, motion.elapsed_s, parameters.excitation)
            for channel in range(CHANNEL_COUNT):
                discount_samples(autopilot.estimators[channel])
        else:
            setpoint[Setpoint.up] += max(RECOVERY_TARGET_HEIGHT_M - state[State.height], 0.0)
    elif is_steady:
        for channel in range(CHANNEL_COUNT):
            update_hover_trim(autopilot.estimators[channel], state[State.dt])


@kernel_stage
def _run_controllers(
    autopilot: AutopilotState,
    state: StateColumn,
    axes: BodyAxes,
    setpoint: SetpointColumn,
    parameters: AutopilotParameters,
) -> None:
    """Run the cascade from the outer loops inward, and set each channel's desired acceleration."""
    active_channels = autopilot.active_channels
    inputs = ControlInputs(
        state=state,
        axes=axes,
        setpoint=setpoint,
        motion=autopilot.motion,
        estimators=autopilot.estimators,
        active_channels=active_channels,
        pitch_channel=ELEVATOR if active_channels[ELEVATOR] else RUDDER,
        yaw_channel=RUDDER if active_channels[RUDDER] else ELEVATOR,
        is_recovering=is_recovering(autopilot.flight),
    )
    attitude = autopilot.attitude
    rates = autopilot.rates

    # The outer loops depend on the gains and the limits of the inner loops.
    for channel in SURFACE_CHANNELS:
        gain_reduction = autopilot.gain_adaptations[channel].gain_reduction
        estimator = autopilot.estimators[channel]
        schedule_rate_gain(rates[channel], estimator, channel, gain_reduction, parameters.rate)
        predict_rate_error(rates[channel], inputs, channel)
    rate_gain = min(rates[inputs.pitch_channel].gain_per_s, rates[inputs.yaw_channel].gain_per_s)
    attitude_gain = parameters.attitude.attitude_gain_ratio * rate_gain
    update_angle_of_attack_limit(attitude, inputs, parameters.attitude)

    thrust = compute_thrust(
        autopilot.height,
        inputs,
        autopilot.gain_adaptations[THROTTLE].gain_reduction,
        attitude.max_angle_of_attack_rad,
        parameters.height,
    )
    autopilot.allocations[THROTTLE].desired_acceleration = thrust - GRAVITY_MPS2

    disturbance = autopilot.disturbance.filtered_mps2
    tilt_setpoint = compute_tilt_setpoint(
        autopilot.position, inputs, attitude_gain, thrust, disturbance, parameters.position
    )
    update_attitude_errors(attitude, inputs, tilt_setpoint, parameters.attitude)
    for channel in SURFACE_CHANNELS:
        rate = rates[channel]
        correction = compute_rate_correction(attitude, inputs, channel, rate, parameters.attitude)
        autopilot.allocations[channel].desired_acceleration = compute_angular_acceleration(
            rate, inputs, channel, correction, parameters.rate
        )


@kernel
def update_autopilots(
    autopilots: Array[AutopilotState],
    parameter_table: Array[AutopilotParameters],
    aircraft_indices: NDArray[np.intp],
    active_channels: Mask,
    states: FlightState,
    setpoints: Setpoints,
    applied_controls: Controls,
) -> None:
    """Update the estimates, the phase and the desired accelerations of `aircraft_indices`.

    The estimates restart instead at the start of a flight, and while the simulator holds the
    aircraft. The column of `setpoints` is overwritten for an aircraft that is recovering.
    """
    for index in aircraft_indices:
        autopilot = autopilots[index]
        parameters = parameter_table[index]
        state = states[:, index]
        setpoint = setpoints[:, index]
        axes = compute_body_axes(state[State.qw], state[State.qx], state[State.qy], state[State.qz])
        for channel in range(CHANNEL_COUNT):
            autopilot.active_channels[channel] = active_channels[channel]
        is_new_flight = state[State.dt] <= 0 or autopilot.flight.phase == FlightPhase.UNINITIALIZED
        if is_new_flight:
            start_flight_phase(autopilot.flight, state, axes)
            reset_hold_detection(autopilot.hold, state)
        if is_new_flight or detect_hold(autopilot.hold, state):
            _reset_estimates(autopilot, state, axes, parameters)
        else:
            _update_estimates(autopilot, state, axes, applied_controls[:, index], parameters)
        _update_flight_phase(autopilot, state, axes, setpoint, parameters)
        _run_controllers(autopilot, state, axes, setpoint, parameters)


@kernel
def apply_residuals(autopilots: Array[AutopilotState], residuals: Doubles) -> None:
    """Add `residuals`, of shape (CHANNEL_COUNT, aircraft_count), to the desired accelerations."""
    for index in range(len(autopilots)):
        autopilot = autopilots[index]
        for channel in range(CHANNEL_COUNT):
            estimator = autopilot.estimators[channel]
            effectiveness = scale_effectiveness(estimator, channel, autopilot.motion.pressure_ratio)
            allocation = autopilot.allocations[channel]
            residual = residuals[channel, index]
            add_residual_acceleration(allocation, estimator.trim, effectiveness, residual)


@kernel
def write_controls(
    autopilots: Array[AutopilotState],
    parameter_table: Array[AutopilotParameters],
    controls: Controls,
) -> None:
    """Convert the desired accelerations to `controls`, and add the excitation.

    `controls` has shape (CHANNEL_COUNT, aircraft_count), and is limited to [-1, 1]. An inactive
    channel receives its hover trim, as do the aileron and the rudder during a ground roll. Each
    channel's `is_excited` flag is updated for the next step's estimation.
    """
    for index in range(len(autopilots)):
        autopilot = autopilots[index]
        parameters = parameter_table[index]
        excitation = autopilot.excitation
        elapsed_s = autopilot.motion.elapsed_s
        in_recovery = is_recovering(autopilot.flight)
        is_on_ground = autopilot.flight.phase == FlightPhase.GROUND_ROLL
        for channel in range(CHANNEL_COUNT):
            estimator = autopilot.estimators[channel]
            update_excitation_flag(excitation, channel, elapsed_s, parameters.excitation)
            is_ground_locked = is_on_ground and channel in (AILERON, RUDDER)
            if is_ground_locked or not autopilot.active_channels[channel]:
                controls[channel, index] = estimator.hover_trim
                continue

            effectiveness = scale_effectiveness(estimator, channel, autopilot.motion.pressure_ratio)
            allocation = autopilot.allocations[channel]
            control = compute_feedback_control(
                allocation, estimator, effectiveness, in_recovery, parameters.allocation
            )
            is_observable = channel == THROTTLE or not is_on_ground
            if is_observable and is_excitation_required(
                excitation, estimator.t_statistic, elapsed_s, parameters.excitation
            ):
                control = add_square_wave(
                    control, channel, effectiveness, elapsed_s, in_recovery, parameters.excitation
                )
            controls[channel, index] = clip(control, -1.0, 1.0)
