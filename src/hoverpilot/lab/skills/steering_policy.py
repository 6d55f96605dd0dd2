"""The high-level policy that reaches a waypoint by selecting among frozen skills, and its file.

The policy outputs one score per skill, and the skill with the highest score is activated.
Exploration adds Gaussian noise to the scores, so PPO treats them as a continuous action.
"""

import json
from pathlib import Path

import numpy as np
import torch

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import STEP_S, Floats
from hoverpilot.lab.skills.control_loop import SkillSelector
from hoverpilot.lab.skills.environment import SkillSelection
from hoverpilot.lab.skills.spec import get_skill_count
from hoverpilot.lab.skills.waypoints import POSITION_ROWS
from hoverpilot.learn.checkpoint import Checkpoint, load_checkpoint
from hoverpilot.learn.policies.actors import MlpActor
from hoverpilot.learn.policies.encoders import Encoder
from hoverpilot.learn.policies.policy import GaussianPolicy
from hoverpilot.support.files import read_json, write_text
from hoverpilot.task.rows import Feature

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1_000_000
DECISION_INTERVAL_S = 0.5
STEPS_PER_DECISION = round(DECISION_INTERVAL_S / STEP_S)
HIDDEN_SIZES = (64, 64)
INITIAL_ACTION_STD = 0.5
FEATURE_SCALES = {
    "position_long_m": 2.0,
    "position_lat_m": 2.0,
    "altitude_error_m": 2.0,
    "velocity_long_mps": 1.0,
    "velocity_lat_mps": 1.0,
    "climb_mps": 1.0,
    "lean_long_deg": 10.0,
    "lean_lat_deg": 10.0,
    "roll_error_deg": 90.0,
    "roll_rate_dps": 45.0,
    "pitch_rate_dps": 20.0,
    "yaw_rate_dps": 20.0,
}
OBSERVATION_NAMES = (
    "waypoint_offset_long_m",
    "waypoint_offset_lat_m",
    "waypoint_offset_up_m",
    *FEATURE_SCALES,
)


def compute_steering_observations(feature_table: Floats, waypoints_m: Floats) -> Floats:
    """Return the values of `OBSERVATION_NAMES`, of shape (aircraft_count, observation_count).

    `feature_table` has shape (rows, aircraft_count), and `waypoints_m` (3, aircraft_count). The
    horizontal offset to the waypoint is rotated by the roll error into the aircraft's frame.
    """
    forward_m, right_m, up_m = waypoints_m - feature_table[POSITION_ROWS]
    rotation = np.exp(1j * np.radians(feature_table[Feature.roll_error_deg]))
    offset_m = (forward_m + 1j * right_m) * rotation
    features = [feature_table[Feature[name]] / scale for name, scale in FEATURE_SCALES.items()]
    return np.stack([offset_m.real, offset_m.imag, up_m, *features], axis=1)


class SteeringPolicy(GaussianPolicy):
    """Maps steering observations to one score for each skill of `skill_checkpoint`."""

    actor: MlpActor

    def __init__(self, skill_checkpoint: Checkpoint) -> None:
        skill_count = get_skill_count(skill_checkpoint.spec)
        actor = MlpActor(len(OBSERVATION_NAMES), HIDDEN_SIZES, [0.0] * skill_count)
        super().__init__(Encoder(OBSERVATION_NAMES), actor, skill_count, INITIAL_ACTION_STD)
        self.skill_checkpoint_id = f"{skill_checkpoint.run['id']} at {skill_checkpoint.steps} steps"
        """Identifies the skills that this policy selects among. Steering files store it."""

    def make_selector(self, waypoints_m: Floats) -> SkillSelector:
        """Return a deterministic selector for `waypoints_m`, of shape (3, aircraft_count)."""

        @torch.no_grad()
        def select_skill(step_index: int, feature_table: Floats) -> SkillSelection | None:
            if step_index % STEPS_PER_DECISION != 0:
                return None
            observations = compute_steering_observations(feature_table, waypoints_m)
            scores = self.actor.compute_mean(torch.from_numpy(observations))
            return scores.numpy().argmax(1)

        return select_skill

    def save(self, path: Path) -> None:
        """Write the actor's weights and `skill_checkpoint_id` to `path`, as JSON."""
        contents = {
            "format": FORMAT_VERSION,
            "skills": self.skill_checkpoint_id,
            "weights": self.actor.network.packed.tolist(),
        }
        write_text(path, json.dumps(contents))


def load_steering_policy(steering_path: Path, checkpoint_path: Path) -> SteeringPolicy:
    """Load the steering file that was trained on the skill checkpoint at `checkpoint_path`.

    Raise `HoverpilotError` if the file is invalid or was trained on another checkpoint.
    """
    policy = SteeringPolicy(load_checkpoint(checkpoint_path))
    hint = "create one with `skills steer`"
    invalid_file_error = HoverpilotError(f"{steering_path} is not a steering policy; {hint}.")
    if steering_path.is_file() and steering_path.stat().st_size > MAX_FILE_BYTES:
        raise invalid_file_error
    try:
        contents = read_json(steering_path, FORMAT_VERSION, hint)
        if contents["skills"] != policy.skill_checkpoint_id:
            raise HoverpilotError(
                f"{steering_path} was trained on a different skill checkpoint; {hint} on "
                f"{checkpoint_path}."
            )
        weights = policy.actor.network.packed.data
        weights.copy_(torch.tensor(contents["weights"]).view_as(weights))
    except ValueError, KeyError, TypeError, RuntimeError:
        raise invalid_file_error from None
    return policy
