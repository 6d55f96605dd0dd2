"""The pygame event loop of the window's child process."""

import os
from collections import deque
from contextlib import suppress

import numpy as np
import pygame
from PIL import Image

from hoverpilot.flight.channels import CHANNELS, HOVER_CONTROLS
from hoverpilot.flight.state import FlightState
from hoverpilot.scene.render import PilotViewRenderer, compute_belly_heading
from hoverpilot.serve.transmitter import Transmitter
from hoverpilot.serve.window_messages import FrameData, UserInput
from hoverpilot.support.processes import PipeConnection

WINDOW_WIDTH = 800
WINDOW_HEIGHT = 600
MAX_FRAME_RATE_HZ = 60
TRAIL_FRAME_COUNT = 200

_MAX_INPUT_DT_S = 0.1
_THROTTLE_INDEX = CHANNELS.index("throttle")


def run_display(frame_pipe: PipeConnection, input_pipe: PipeConnection) -> None:
    """Open the window, and run it until the user or the parent process closes it.

    The first message on `input_pipe` is the startup error, or an empty string on success.
    """
    try:
        screen = _open_screen()
    except pygame.error as error:
        input_pipe.send(str(error))
        return
    with suppress(EOFError, OSError):
        input_pipe.send("")
        _run_event_loop(screen, frame_pipe, input_pipe)


def _open_screen() -> pygame.Surface:
    pygame.display.init()
    pygame.joystick.init()
    if pygame.display.get_driver() == "offscreen" and "SDL_VIDEODRIVER" not in os.environ:
        raise pygame.error("there is no display")
    pygame.display.set_caption("hoverpilot")
    return pygame.display.set_mode((WINDOW_WIDTH, WINDOW_HEIGHT), pygame.RESIZABLE)


def _run_event_loop(
    screen: pygame.Surface, frame_pipe: PipeConnection, input_pipe: PipeConnection
) -> None:
    """Send the user's input and draw the received frame, until Escape or the window is closed."""
    transmitter = Transmitter()
    clock = pygame.time.Clock()
    flight_start: FrameData | None = None
    trail: deque[FlightState] = deque(maxlen=TRAIL_FRAME_COUNT)
    while True:
        dt = min(clock.tick(MAX_FRAME_RATE_HZ) / 1000, _MAX_INPUT_DT_S)
        events = pygame.event.get()
        pressed_keys = {event.key for event in events if event.type == pygame.KEYDOWN}
        if pygame.K_ESCAPE in pressed_keys or any(event.type == pygame.QUIT for event in events):
            return
        for event in events:
            transmitter.handle_event(event)
        input_pipe.send(UserInput(transmitter.read_controls(dt), pygame.K_SPACE in pressed_keys))

        frame_data: FrameData = frame_pipe.recv()
        if flight_start is None and frame_data.arena_radius_m:
            # The trainer starts in the air, so the keyboard starts at the hover throttle.
            transmitter.controls[_THROTTLE_INDEX] = HOVER_CONTROLS[_THROTTLE_INDEX]
        if flight_start is None or frame_data.flight_index != flight_start.flight_index:
            flight_start = frame_data
            trail.clear()
        trail.append(frame_data.state)
        _show_image(screen, _render_image(frame_data, flight_start, np.hstack(trail), transmitter))


def _render_image(
    frame_data: FrameData, flight_start: FrameData, trail: FlightState, transmitter: Transmitter
) -> Image.Image:
    """Render the last column of `trail`, which holds the current flight's recent states."""
    initial_heading_rad = compute_belly_heading(flight_start.state[:, 0])
    renderer = PilotViewRenderer(trail, initial_heading_rad, frame_data.arena_radius_m)
    renderer.caption = transmitter.prompt or frame_data.caption
    renderer.hint = transmitter.hint
    renderer.transmitter_controls = transmitter.controls
    elapsed_s = frame_data.time_s - flight_start.time_s
    return renderer.render_frame(
        trail.shape[1] - 1, frame_data.applied_controls, elapsed_s, WINDOW_WIDTH
    )


def _show_image(screen: pygame.Surface, image: Image.Image) -> None:
    """Scale `image` to fit `screen`, preserving its aspect ratio."""
    # Scaling is seven times as fast at 32 bits per pixel as at 24.
    surface = pygame.image.frombuffer(image.tobytes(), image.size, "RGB").convert(32)
    destination = surface.get_rect().fit(screen.get_rect())
    screen.fill("black")
    screen.blit(pygame.transform.smoothscale(surface, destination.size), destination)
    pygame.display.flip()
