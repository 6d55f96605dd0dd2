"""The policy presets, and the training defaults for each preset and each kind of simulator."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from hoverpilot.flight.channels import CHANNELS
from hoverpilot.learn.plugins import load_plugins

LIVE_DEFAULTS: dict[str, Any] = {
    "timesteps": 30_000,
    "aircraft": 1,
    "rollout_steps": 512,
    "epochs": 4,
    "batch_size": 128,
    "optimiser": "adam",
    "learning_rate": 3e-4,
    "noise_learning_rate": 3e-4,
    "gain_learning_rate": 0.06,
    "critic_learning_rate": 1e-3,
    "initial_std": 0.1,
    "clip_range": 0.2,
    "smoothing": 0.0,
    "episode_s": 6.0,
}
"""For one aircraft in a real-time simulator, with any preset."""
GAIN_DEFAULTS = LIVE_DEFAULTS | {
    "scenario": "varied",  # gains cannot cancel wind, so it would only add gradient noise
    "timesteps": 2_000_000,
    "aircraft": 256,
    "rollout_steps": 128,
    "epochs": 2,
    "batch_size": 4096,
    "learning_rate": 1e-3,
    "noise_learning_rate": 1e-3,
    "gain_learning_rate": 0.1,
    "critic_learning_rate": 3e-3,
    "initial_std": 0.2,
    "episode_s": 12.0,
}
NETWORK_DEFAULTS: dict[str, Any] = GAIN_DEFAULTS | {
    "scenario": "wide",
    "timesteps": 20_000_000,
    "rollout_steps": 64,
    "epochs": 1,
    "batch_size": 2048,
    "optimiser": "soap",
    "learning_rate": 0.01,
    "noise_learning_rate": 2e-3,  # if the noise decays faster, upset recovery degrades
    "critic_learning_rate": 0.02,
    "initial_std": 1.1,
    "clip_range": 0.3,
    "smoothing": 1.0,
}
SYMMETRIC_MLP_DEFAULTS = {
    "symmetry": True,
    "timesteps": 4_500_000,
    "noise_learning_rate": 4e-3,
    "smoothing": 0.4,
    "effort_weight": 0.08,
}
"""Over `NETWORK_DEFAULTS`, for `mlp` on the default task, where its weights can be tied."""
LIVE_FINE_TUNING_DEFAULTS = {
    "learning_rate": 3e-5,
    "noise_learning_rate": 3e-5,
    "gain_learning_rate": 0.005,
    "initial_std": 0.05,
}
"""Over `LIVE_DEFAULTS`, for a trained policy."""
TWIN_DEFAULTS = {"scenario": "varied", "timesteps": 3_000_000}
"""Over a network's defaults, for an airframe file. Training in gusts would reduce precision."""
TWIN_SCALES = dict.fromkeys(
    ("position_long_m", "position_lat_m", "integral_long_ms", "integral_lat_ms"), 0.15
)
ADAPTIVE_DEFAULTS = NETWORK_DEFAULTS | {
    "asymmetric_critic": True,
    "smoothing": 0.2,  # the inputs of adaptive policies are noisier
}
_GUST_POSITION_REWARDS = {
    f"position_{direction}": {
        "weight": -1.0,
        "expression": f"soft(position_{direction}_m / 0.6) + abs(position_{direction}_m) / 50",
    }
    for direction in ("long", "lat")
}
_GUST_SCALES = {
    "position_long_m": 0.25,
    "velocity_long_mps": 0.4,
    "integral_long_ms": 0.4,
    "position_lat_m": 0.25,
    "velocity_lat_mps": 0.4,
    "integral_lat_ms": 0.4,
}
SYMMETRIC_ADAPTIVE_DEFAULTS = {
    "symmetry": True,
    "scenario": "wide-gusty",
    # A resumed run keeps its weights tied only if its stored tables equal these two.
    "reward": _GUST_POSITION_REWARDS | {"alive": {"weight": 1.7, "expression": "1"}},
    "scales": _GUST_SCALES,
    "timesteps": 6_000_000,
    "history_s": 0.06,
    "learning_rate": 0.014,
    "noise_learning_rate": 3e-3,
    "initial_std": 1.0,
    "gae_lambda": 0.985,
    "effort_weight": 0.01,
}
"""Over `ADAPTIVE_DEFAULTS`, for the default task of mode `all`, where weights can be tied."""
_SQUARED_CONTROL_CHANGES = " + ".join(f"{channel}_change ** 2" for channel in CHANNELS)
_UNIVERSAL_REWARD = {
    "alive": (2.0, "1"),
    "position": (-2.0, "soft(radial_m / 0.6)"),
    "altitude": (-0.5, "soft(altitude_error_m / 0.3)"),
    "roll": (-0.1, "soft(roll_error_deg / 20) + soft(roll_rate_dps / 30)"),
    "sticks": (-0.05, _SQUARED_CONTROL_CHANGES),
}
UNIVERSAL_DEFAULTS = NETWORK_DEFAULTS | {
    "control_mode": "all",
    "scenario": "hangar-mix",
    "command_scale": 0.2,
    "default_rewards": False,
    "reward": {
        name: {"weight": weight, "expression": expression}
        for name, (weight, expression) in _UNIVERSAL_REWARD.items()
    },
    "timesteps": 60_000_000,
    "aircraft": 1024,
    "batch_size": 4096,
    "hidden_sizes": (64, 64),
    "symmetry": True,
    "overlap": True,
    "learning_rate": 0.005,
    "gamma": 0.98,
    "gae_lambda": 0.9,
    "initial_std": 0.3,
    "smoothing": 0.1,
    "evaluations": 1,
}
UNIVERSAL_FINE_TUNING_DEFAULTS = {
    "timesteps": 3_000_000,
    "aircraft": 256,
    "learning_rate": 5e-4,
    "initial_std": 0.15,
}


@dataclass(frozen=True)
class Preset:
    """A kind of policy: its architecture, its environment and its training defaults."""

    build: str
    """A function, as "module:name", from a `PolicySpec` to an encoder and an actor."""
    defaults: dict[str, Any]
    """The settings for the built-in simulator. A real-time one uses `LIVE_DEFAULTS`."""
    observes_controls: bool = False
    """Whether it observes its own controls, even in a mode that omits them by default."""
    needs_simulator: bool = False
    """Whether it needs the built-in simulator's privileged state."""
    environment: str = "task"
    """The key in `ENVIRONMENTS` of the wrapper that defines its observations and actions."""
    fine_tuning: dict[str, Any] = field(default_factory=dict)
    """The settings that override `defaults` in a run with `init_from`."""
    symmetric_defaults: dict[str, Any] = field(default_factory=dict)
    """The settings that override `defaults` where the weights can be tied; empty if they never
    can, or if `defaults` already ties them."""


def create_adaptive_preset(build: str, needs_simulator: bool = False) -> Preset:
    """Return the preset of a policy with memory. The arguments are those of `Preset`."""
    return Preset(
        build,
        ADAPTIVE_DEFAULTS,
        observes_controls=True,
        needs_simulator=needs_simulator,
        symmetric_defaults=SYMMETRIC_ADAPTIVE_DEFAULTS,
    )


_BUILDER_MODULE = "hoverpilot.learn.policies.builders"
_PRESETS = {
    "none": Preset(f"{_BUILDER_MODULE}:build_gain_policy", GAIN_DEFAULTS),
    "elevator-pd": Preset(f"{_BUILDER_MODULE}:build_residual_policy", GAIN_DEFAULTS),
    "mlp": Preset(
        f"{_BUILDER_MODULE}:build_mlp_policy",
        NETWORK_DEFAULTS,
        symmetric_defaults=SYMMETRIC_MLP_DEFAULTS,
    ),
    "history": create_adaptive_preset(f"{_BUILDER_MODULE}:build_history_policy"),
    "gru": create_adaptive_preset(f"{_BUILDER_MODULE}:build_gru_policy"),
    "universal": Preset(
        f"{_BUILDER_MODULE}:build_mlp_policy",
        UNIVERSAL_DEFAULTS,
        environment="universal",
        fine_tuning=UNIVERSAL_FINE_TUNING_DEFAULTS,
    ),
    "oracle": create_adaptive_preset(
        f"{_BUILDER_MODULE}:build_oracle_policy", needs_simulator=True
    ),
}


@cache
def get_presets() -> dict[str, Preset]:
    """Return the built-in presets and those of plugins, by name."""
    presets = dict(_PRESETS)
    for plugin in load_plugins().values():
        presets |= plugin.presets
    return presets
