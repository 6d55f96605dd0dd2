"""Conversion of the contents of older checkpoint files to the current format."""

from pathlib import Path
from typing import Any

from hoverpilot.learn.settings import Settings, serialize_settings
from hoverpilot.learn.spec_builder import build_policy_spec
from hoverpilot.sim.options import SimOptions
from hoverpilot.sim.twin import Twin

_FORMAT_1_PRIVILEGED_NAMES = (
    *("air_u", "air_v", "air_w", "aileron", "elevator", "motor", "rudder"),
    *("aileron_power_dps2", "elevator_power_dps2", "rudder_power_dps2"),
    *("roll_damping_per_s", "pitch_damping_per_s", "yaw_damping_per_s"),
    *("aileron_trim", "elevator_trim", "rudder_trim", "hover_throttle"),
    *("servo_lag_s", "motor_lag_s", "delay_s"),
)
_FORMAT_1_PATH_OPTIONS = {
    "save_path",
    "tensorboard_log_dir",
    "init_from",
    "resume_from",
    "airframe",
}


def migrate_checkpoint(contents: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return `contents` with the current "policy" and "run" entries. Errors name `path`."""
    if contents["format"] == 1:
        return _migrate_format_1(contents, path)
    if contents["format"] == 2:
        return _migrate_format_2(contents, path)
    return contents


def _migrate_format_2(contents: dict[str, Any], path: Path) -> dict[str, Any]:
    """Copy the wind, `start` and `spreads` from the run's settings into the policy's spec."""
    options = SimOptions.parse_known_fields(contents["run"].get("settings", {}), path)
    policy = contents["policy"]
    spec = policy["spec"] | {"condition_overrides": options.get_condition_overrides()}
    return contents | {"policy": policy | {"spec": spec}}


def _migrate_format_1(contents: dict[str, Any], path: Path) -> dict[str, Any]:
    """Rebuild the policy and the run from format 1's flat options."""
    option_names = Settings.get_fields().keys() - _FORMAT_1_PATH_OPTIONS
    options = {name: value for name, value in contents["options"].items() if name in option_names}
    settings = Settings.parse(options | {"symmetry": False}, path)
    return {
        "policy": _migrate_format_1_policy(contents, settings, path),
        "run": _migrate_format_1_run(contents, settings),
    }


def _migrate_format_1_policy(
    contents: dict[str, Any], settings: Settings, path: Path
) -> dict[str, Any]:
    """Return the "policy" entry. Format 1 stored no spec, and named the encoder `senses`."""
    twin = Twin.parse(contents["twin"], path) if contents["twin"] else None
    spec = build_policy_spec(settings, twin)
    stored_scales = contents["observations"]
    if list(spec.get_observation_scales()) != list(stored_scales):
        # Format 1 put the controls first. Explicit scales reproduce that order.
        task_observations = spec.task.observations()
        scales = {name: scale for name, scale in stored_scales.items() if name in task_observations}
        spec = spec.model_copy(update={"task": spec.task.model_copy(update={"scales": scales})})

    weights = {}
    for key, weight in contents["weights"].items():
        if key.startswith("senses."):
            key = "encoder." + key.removeprefix("senses.")
        weights[key] = weight
    return {
        "spec": spec.to_dict() | {"privileged": _FORMAT_1_PRIVILEGED_NAMES},
        "observations": list(stored_scales),
        "weights": weights,
    }


def _migrate_format_1_run(contents: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Return the "run" entry.

    The environment's state is omitted, because its tables had other rows. A resumed run therefore
    starts new episodes.
    """
    stored_learner = dict(contents["training"]["learner"])
    steps = stored_learner.pop("steps")
    rng_state = stored_learner.pop("rng")
    modules = {}
    optimizers = {}
    for name, state in stored_learner.items():
        if name.endswith("_optimiser"):
            optimizers[name.removesuffix("_optimiser")] = _migrate_format_1_optimizer(state)
        else:
            modules[name] = state

    record = dict(contents["training"]["record"])
    record["best"] = {"judge": None, "rank": [record.pop("best_error")]}
    record["finished"] = steps if steps >= settings.ppo.timesteps else 0
    return {
        "id": contents["run"]["id"],
        "settings": serialize_settings(settings),
        "learner": {"modules": modules, "optimisers": optimizers, "steps": steps, "rng": rng_state},
        "record": record,
    }


def _migrate_format_1_optimizer(stored: dict[str, Any]) -> dict[str, Any]:
    """Return an optimizer's class name and per-parameter state.

    Format 1 nested the Adam state of PPO's optimizers under "adam". Its "axes" listed SOAP's bases
    and then its covariances, all for one network: the last parameter of group 0.
    """
    name = stored.get("kind", "adam")
    state = stored.get("adam", stored)["state"]
    if name == "soap" and state:
        state = {
            index: values | {"step": int(values["step"]), "axes": [], "moments": []}
            for index, values in state.items()
        }
        matrices = stored["axes"]
        layer_count = len(matrices) // 2
        if layer_count:
            network_index = stored["adam"]["param_groups"][0]["params"][-1]
            state[network_index]["axes"] = matrices[:layer_count]
            state[network_index]["moments"] = matrices[layer_count:]
    return {"kind": name.title(), "state": state}
