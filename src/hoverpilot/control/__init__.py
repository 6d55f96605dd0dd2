"""The autopilot: an adaptive controller that hovers an airplane without a model of it.

`autopilot` is the public class. On each step, `pipeline` runs the other modules in this order:

    hold_detection           restarts the estimation while the simulator holds the aircraft
    motion                   differentiates the flight state
    effectiveness_estimator  fits each channel's effectiveness, lag and trim
    gain_adaptation          reduces a channel's gains while its control chatters
    disturbance_observer     estimates the horizontal aerodynamic force
    flight_phase             selects hover, upset recovery or ground roll
    height_control           height error         -> thrust
    position_control         position error       -> direction of the nose
    attitude_control         attitude error       -> body rates
    rate_control             rate error           -> angular accelerations
    control_allocation       accelerations        -> controls
    excitation               adds the test signal that the estimator needs

`controller` is the interface, `parameters` holds the tuned constants, and `conventions` defines
the axes, signs and units. Each module defines its own state as a record class (see `records`), and
its functions are compiled by Numba and process one aircraft.
"""
