"""Options of the RealFlight Link server: its aircraft, its timing and its injected faults."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.rflink.options import DEFAULT_PORT
from hoverpilot.sim.airframe import MAX_DELAY_S
from hoverpilot.sim.options import SimOptions
from hoverpilot.support.options import Options
from hoverpilot.task.modes import CONTROL_MODES, ControlModeName

Fraction = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0, le=60)]
Coordinate = Annotated[float, Field(ge=-100_000, le=100_000)]
MalformedResponseKind = Literal["fault", "missing", "nan", "html", "huge", "entities"]


class FaultOptions(Options):
    """The options that `Server.change` can set while the server runs."""

    transmitter: Annotated[tuple[Fraction, ...], Field(max_length=12)] = ()
    """The transmitter's channels, from 0 to 1 (default: centred, with the throttle closed). They
    apply to each channel that no client controls, and every response reports them."""
    reset_delay_s: Seconds = 0.5
    """The delay between a crash and the automatic reset."""
    reset_works: bool = True
    """Whether ResetAircraft resets the aircraft."""
    hold_s: Seconds = 0.0
    """How long the aircraft is frozen after a reset."""
    flags: bool = True
    """Whether the ground-contact and reset flags are reported; otherwise they are always false."""
    controller_flag: bool = True
    """Whether the controller-active flag is reported; otherwise it is always false."""
    frame_locked: bool = False
    """Delay each response to an exchange until the next physics frame."""
    stall_s: Seconds = 0.0
    """The duration of each link stall, during which the physics continues."""
    stall_every_s: Annotated[float, Field(ge=0.1, le=3600)] = 4.0
    """The interval between link stalls."""
    cut_share: Fraction = 0.0
    """The fraction of responses that are truncated."""
    split_share: Fraction = 0.0
    """The fraction of responses that are sent in two TCP segments."""
    late_share: Fraction = 0.0
    """The fraction of responses that are delayed."""
    late_s: Seconds = 0.06
    """The delay of those responses."""
    garbage_share: Fraction = 0.0
    """The fraction of exchanges that get a malformed response."""
    garbage: MalformedResponseKind = "nan"
    """The kind of malformed response."""
    odd_replies: bool = False
    """Respond with eight channels, three-digit exponents, an unknown status, an extra field, and a
    quaternion whose sign flips every second."""
    injection_lost_at_reset: bool = False
    """Drop the injected controller at every aircraft reset."""


class JsbsimOptions(Options):
    """A JSBSim aircraft, and the actuator model that is added to it."""

    jsbsim: Path | None = None
    """A JSBSim aircraft's XML file, to simulate instead of the built-in aircraft."""
    throws: Annotated[float, Field(gt=0, le=1)] = 1.0
    """With --jsbsim: the fraction of the control surfaces' travel at full stick."""
    servo_lag_s: Annotated[float, Field(ge=0, le=1)] = 0.04
    """With --jsbsim: the servos' time constant; 0 if the aircraft file models it."""
    motor_lag_s: Annotated[float, Field(ge=0, le=2)] = 0.15
    """With --jsbsim: the motor's time constant; 0 if the aircraft file models it."""
    delay_s: Annotated[float, Field(ge=0, le=MAX_DELAY_S)] = 0.0
    """With --jsbsim: the transport delay of the controls."""


class ServeOptions(FaultOptions, JsbsimOptions, SimOptions):
    """All options of a `Server`."""

    port: Annotated[int, Field(ge=0, le=65535)] = DEFAULT_PORT
    """The loopback port to listen on; 0 selects a free one."""
    field: Literal["trainer", "open"] = "trainer"
    """The Hover Trainer; or an open field, with no boundary and the aircraft on its wheels."""
    control_mode: ControlModeName = "elevator"
    """The active channels in the trainer, which locks the others."""
    floor_m: Annotated[float, Field(ge=0, le=2)] | None = None
    """The aircraft's minimum height (default: 1.31 in the throttle and aileron-throttle modes, as
    in the trainer; otherwise 0)."""
    seed: Annotated[int, Field(ge=0)] | None = None
    """The random seed of the aircraft, its heading, the weather and the faults."""
    speed: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """Seconds of physics time per second of real time."""
    frame_rate_hz: Annotated[float, Field(ge=5, le=1000)] = 200.0
    """Physics frames per second of physics time."""
    unevenness: Annotated[float, Field(ge=0, le=0.9)] = 0.3
    """The maximum deviation of a frame's duration from the mean, as a fraction of the mean."""
    origin_north_m: Coordinate = 1716.0
    """The north coordinate of the initial position; float32 positions are coarser far from 0."""
    origin_east_m: Coordinate = 5576.0
    """The east coordinate of the initial position."""
    ground_altitude_m: Coordinate = 1127.0
    """The ground's altitude above sea level."""
    heading_deg: Annotated[float, Field(ge=-360, le=360)] | None = None
    """The heading of the belly, or on wheels the nose, clockwise from north (default: random)."""
    channel_order: tuple[Channel, ...] = CHANNELS
    """What radio channels 1 to 4 control on the served aircraft."""
    reversed_channels: tuple[Channel, ...] = ()
    """Controls that are reversed on the served aircraft."""

    @model_validator(mode="after")
    def _reject_incompatible_options(self) -> Self:
        if self.scenario == "upset":
            raise HoverpilotError(
                "--scenario upset cannot be served, because the trainer starts in a stationary "
                "hover; choose another --scenario."
            )
        if self.jsbsim and (self.airframe or self.floor_m):
            raise HoverpilotError(
                "--airframe and --floor-m do not apply with --jsbsim; remove them."
            )
        if not self.jsbsim:
            actuator_options = JsbsimOptions.model_fields.keys() - {"jsbsim"}
            self.reject_flags(actuator_options, "applies only to a JSBSim aircraft; add --jsbsim")
        return self

    def get_active_channels(self, can_lock_channels: bool) -> tuple[Channel, ...]:
        """Return the channels of `control_mode`, or all of them if none can be locked.

        `can_lock_channels` is false on an open field and for a user's plant. A JSBSim aircraft's
        channels are never locked.
        """
        if can_lock_channels and not self.jsbsim:
            return CONTROL_MODES[self.control_mode].channels
        if "control_mode" in self.model_fields_set and self.control_mode != "all":
            raise HoverpilotError(
                f"--control-mode {self.control_mode} locks channels, which is possible only for "
                "the built-in aircraft in the trainer; remove --control-mode."
            )
        return CHANNELS
