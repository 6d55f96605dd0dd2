"""The window's transmitter: a mapped joystick, or else the keyboard."""

import numpy as np
import pygame

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, IDLE_CONTROLS
from hoverpilot.serve.joystick import Joystick
from hoverpilot.serve.mapping_wizard import MappingWizard

KEY_BINDINGS = (
    (pygame.K_LEFT, pygame.K_RIGHT),
    (pygame.K_DOWN, pygame.K_UP),
    (pygame.K_s, pygame.K_w),
    (pygame.K_a, pygame.K_d),
)
"""The decrease and increase keys of each of `CHANNELS`, laid out as a mode 2 transmitter."""
KEY_DEFLECTION_RATE_PER_S = np.array([2.5, 2.5, 0.8, 2.5])
KEY_CENTRING_RATE_PER_S = np.array([6.0, 6.0, 0.0, 6.0])

_MAX_NAME_LENGTH = 30
_KEYBOARD_HINT = "arrows    A, D: rudder    W, S: throttle    space: reset"


class Transmitter:
    """Call `handle_event` with every pygame event, and `read_controls` once per frame.

    Attributes:
        controls: Shape (4,), on [-1, 1], in the order of `CHANNELS`.
    """

    def __init__(self) -> None:
        self.controls = np.array(IDLE_CONTROLS)
        self._joysticks: dict[int, Joystick] = {}  # by SDL instance ID
        self._active_joystick: Joystick | None = None
        self._wizard: MappingWizard | None = None
        self._save_failed = False

    @property
    def prompt(self) -> str:
        """The user's next action while a joystick is being mapped; otherwise empty."""
        return self._wizard.prompt if self._wizard else ""

    @property
    def hint(self) -> str:
        """One line that names the active input device and its keys."""
        if self._active_joystick is None:
            return "M: restart the mapping" if self._wizard else _KEYBOARD_HINT
        if self._save_failed:
            return "The mapping is active, but could not be saved"
        return f"{self._active_joystick.name[:_MAX_NAME_LENGTH]}    M: map    space: reset"

    def handle_event(self, event: pygame.Event) -> None:
        """Handle device connections and the mapping keys; ignore other events."""
        if event.type == pygame.JOYDEVICEADDED:
            self._open_new_joysticks()
        elif event.type == pygame.JOYDEVICEREMOVED:
            self._remove_joystick(event.instance_id)
        elif event.type == pygame.KEYDOWN:
            if event.key == pygame.K_m and self._joysticks:
                self._activate_joystick(None)
                self._wizard = MappingWizard()
            elif event.key in (pygame.K_RETURN, pygame.K_KP_ENTER) and self._wizard:
                self._wizard.confirm_throttle_closed()

    def read_controls(self, dt: float) -> list[float]:
        """Advance by `dt` seconds, and return the controls in the order of `CHANNELS`."""
        for joystick in self._joysticks.values():
            joystick.poll_axes()
        if self._wizard:
            self._advance_wizard(self._wizard, dt)
        if self._active_joystick:
            self.controls[:] = self._active_joystick.compute_controls()
        else:
            self._apply_keyboard(dt)
        return self.controls.tolist()

    def _apply_keyboard(self, dt: float) -> None:
        """Deflect the controls whose keys are pressed, and move the others toward the centre."""
        pressed = pygame.key.get_pressed()
        direction = np.array([pressed[up] - pressed[down] for down, up in KEY_BINDINGS])
        max_centring = KEY_CENTRING_RATE_PER_S * dt
        centring = np.clip(self.controls, -max_centring, max_centring)
        centring[direction * self.controls > 0] = 0.0
        self.controls += direction * KEY_DEFLECTION_RATE_PER_S * dt - centring
        self.controls.clip(-1, 1, out=self.controls)

    def _open_new_joysticks(self) -> None:
        """Open the new devices with enough axes, and activate the most recently mapped of them.

        If none is mapped, start the wizard, unless it is running or a joystick is active.
        """
        new_joysticks = []
        for device_index in range(pygame.joystick.get_count()):
            try:
                device = pygame.joystick.Joystick(device_index)
            except pygame.error:  # disconnected again, or held by another program
                continue
            instance_id = device.get_instance_id()
            if instance_id not in self._joysticks and device.get_numaxes() >= len(CHANNELS):
                self._joysticks[instance_id] = Joystick(device)
                new_joysticks.append(self._joysticks[instance_id])
        mapped_joysticks = [joystick for joystick in new_joysticks if joystick.mapping]
        if mapped_joysticks:
            newest = max(mapped_joysticks, key=lambda joystick: joystick.mapping_timestamp)
            self._activate_joystick(newest)
        elif new_joysticks and not (self._active_joystick or self._wizard):
            self._wizard = MappingWizard()

    def _remove_joystick(self, instance_id: int) -> None:
        """Fall back to the keyboard if the disconnected joystick was in use."""
        joystick = self._joysticks.pop(instance_id, None)
        if joystick is None:
            return
        was_being_mapped = self._wizard is not None and self._wizard.joystick is joystick
        if joystick is self._active_joystick or was_being_mapped:
            self._activate_joystick(None)
        elif not self._joysticks:
            self._wizard = None

    def _activate_joystick(self, joystick: Joystick | None) -> None:
        """Switch to `joystick`, or to the keyboard if None, starting with the throttle closed."""
        self._active_joystick = joystick
        self._wizard = None
        self._save_failed = False
        self.controls[:] = IDLE_CONTROLS

    def _advance_wizard(self, wizard: MappingWizard, dt: float) -> None:
        """Run one frame of `wizard`, then activate and save its mapping if that is complete."""
        wizard.process_axes(self._joysticks.values(), dt)
        if wizard.joystick is None or not wizard.is_complete:
            return
        wizard.joystick.mapping = wizard.mapping
        self._activate_joystick(wizard.joystick)
        try:
            wizard.joystick.save_mapping()
        except HoverpilotError:
            self._save_failed = True
