"""A simple hover controller and stepping helpers for the link tests."""

import numpy as np

from hoverpilot.flight.channels import HOVER_CONTROLS
from hoverpilot.flight.state import Event, State

RESET_MASK = np.ones(1, bool)


def create_controls(elevator=0.0):
    return np.array([[HOVER_CONTROLS[0]], [elevator], [HOVER_CONTROLS[2]], [0.0]], np.float32)


def compute_hover_controls(state):
    """Return cascaded PD elevator control, for an aircraft whose belly faces north."""
    aircraft = state[:, 0]
    nose_north = 1 - 2 * (aircraft[State.qy] ** 2 + aircraft[State.qz] ** 2)
    target_tilt_deg = np.clip(
        -(2 * aircraft[State.north] + 3 * aircraft[State.velocity_north]), -30, 30
    )
    error = np.degrees(np.arcsin(np.clip(nose_north, -1, 1))) - target_tilt_deg
    return create_controls(np.tanh(-0.55 * error / 15 + 0.45 * np.degrees(aircraft[State.q]) / 30))


def fly_steps(plant, step_count, controller=compute_hover_controls):
    """Return the state after each step as a row, stopping early at the first event."""
    states = []
    while len(states) < step_count and not (states and states[-1][State.event]):
        plant.step(controller(plant.state))
        states.append(plant.state[:, 0].copy())
    return np.array(states)


def get_event(plant):
    return Event(int(plant.state[State.event, 0]))
