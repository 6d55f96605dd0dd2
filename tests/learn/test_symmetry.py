import numpy as np
import pytest
import tomlkit
import torch

from hoverpilot.envs.core import BuiltinCore
from hoverpilot.learn.config_format import format_config_template
from hoverpilot.learn.policies.symmetry import build_symmetry
from hoverpilot.learn.rollout import collect_rollout
from hoverpilot.learn.settings import Settings, serialize_settings
from hoverpilot.learn.setup import plan_training
from hoverpilot.sim.airframe import Airframe
from hoverpilot.sim.conditions import START_AT_REST, Conditions
from hoverpilot.sim.plant import SimPlant
from tests.learn.helpers import create_control_loop, create_learner

MLP_SETTINGS = {"sim": "builtin", "policy_preset": "mlp", "control_mode": "all"}
HISTORY_SETTINGS = MLP_SETTINGS | {"policy_preset": "history"}
CONTROL_MODES = ["all", "elevator", "rudder-throttle"]


def apply_symmetry(values, column_names, mode):
    """Return the image of `values`, (row_count, len(column_names)), under the mode's symmetry."""
    symmetry = build_symmetry(mode)
    image = np.empty_like(values)
    for column, name in enumerate(column_names):
        image_name, sign = symmetry.get_image(name)
        image[:, list(column_names).index(image_name)] = sign * values[:, column]
    return image


@pytest.mark.parametrize("control_mode", CONTROL_MODES)
def test_simulator_is_equivariant_and_reward_is_invariant(control_mode):
    task = plan_training(MLP_SETTINGS | {"control_mode": control_mode}).settings.task
    scenario = (Conditions(Airframe(elevator_trim=0, rudder_trim=0), start=START_AT_REST),)
    core = BuiltinCore(task, scenario, 4, 0)
    transformed_core = BuiltinCore(task, scenario, 4, 0)
    core.reset()
    transformed_core.reset()
    rng = np.random.default_rng(0)
    actions = rng.uniform(-0.4, 0.4, (4, len(task.mode.axes))).astype(np.float32)
    transformed_actions = apply_symmetry(actions, task.mode.channels, task.mode)
    for _ in range(30):
        result = core.step(actions)
        transformed_result = transformed_core.step(transformed_actions)
    expected_observation = apply_symmetry(result.observation, task.observations(), task.mode)
    np.testing.assert_allclose(transformed_result.observation, expected_observation, atol=2e-3)
    np.testing.assert_allclose(transformed_result.reward, result.reward, atol=2e-3)


@pytest.mark.parametrize("is_tied", [True, False])
@pytest.mark.parametrize("control_mode", CONTROL_MODES)
def test_only_tied_policy_is_equivariant_after_training(control_mode, is_tied):
    learner = create_learner(**MLP_SETTINGS | {"control_mode": control_mode, "symmetry": is_tied})
    policy = learner.policy
    task = policy.task
    for _ in range(3):
        rollout = collect_rollout(create_control_loop(policy), 16, learner.rng)
        learner.learn(rollout)
    observations = rollout.inputs[-1]
    actions = policy.act(apply_symmetry(observations, task.observations(), task.mode))
    expected_actions = apply_symmetry(policy.act(observations), task.mode.channels, task.mode)
    assert (abs(actions - expected_actions).max() < 1e-5) == is_tied


@pytest.mark.parametrize(
    "overrides",
    [
        {"reward": {"ahead": {"weight": 1, "expression": "forward_m"}}},
        {"scales": {"position_long_m": 3}},
        {"hidden_sizes": ["30", "32"]},
        {"scenario": "hangar"},
        {"policy_preset": "history", "control_mode": "rudder"},
        {"sim": "realflight"},
    ],
)
def test_settings_that_may_break_symmetry_disable_weight_tying(overrides):
    settings = MLP_SETTINGS | {"symmetry": True}
    default_options = plan_training(settings).settings.ppo
    changed_options = plan_training(settings | overrides).settings.ppo
    assert default_options.symmetry
    assert not changed_options.symmetry
    assert changed_options.timesteps != default_options.timesteps


def test_privileged_values_transform_as_the_symmetry_declares():
    task = Settings.parse(MLP_SETTINGS).task
    airframes = (
        Airframe(
            elevator_trim=0.05, rudder_trim=-0.02, elevator_power_dps2=90, yaw_damping_per_s=2
        ),
        Airframe(elevator_trim=0.02, rudder_trim=0.05, rudder_power_dps2=90, pitch_damping_per_s=2),
    )
    actions = np.array([[0.6, 0.3, 0.3, -0.1]], np.float32)
    transformed_actions = apply_symmetry(actions, task.mode.channels, task.mode)
    states = []
    for airframe, controls in zip(airframes, (actions, transformed_actions), strict=True):
        plant = SimPlant(1, (Conditions(airframe, start=START_AT_REST),), seed=0)
        for _ in range(30):
            plant.step(controls.T.copy())
        states.append(plant.privileged_state.T)
    expected_state = apply_symmetry(states[0], SimPlant.privileged_names, task.mode)
    np.testing.assert_allclose(states[1], expected_state, atol=2e-3)


@pytest.mark.parametrize("preset", ["history", "gru", "cenet", "oracle"])
def test_adaptive_actor_is_equivariant_and_its_critic_invariant_after_training(preset):
    learner = create_learner(**MLP_SETTINGS | {"policy_preset": preset})
    policy = learner.policy
    mode = policy.task.mode
    for _ in range(2):
        control_loop = create_control_loop(policy)
        learner.learn(collect_rollout(control_loop, 16, learner.rng))
    rng = np.random.default_rng(0)
    step_count = 6

    def compute_means(inputs):
        hidden_state = torch.zeros(1, policy.actor.memory_size)
        episode_starts = torch.zeros(step_count, 1, dtype=torch.bool)
        means, _ = policy.actor(torch.from_numpy(inputs)[:, None], hidden_state, episode_starts)
        return means[:, 0].numpy(force=True)

    input_names = policy.encoder.output_names
    inputs = rng.standard_normal((step_count, len(input_names)), np.float32)
    np.testing.assert_allclose(
        compute_means(apply_symmetry(inputs, input_names, mode)),
        apply_symmetry(compute_means(inputs), mode.channels, mode),
        atol=1e-5,
    )

    critic_names = [
        *policy.task.observations(),
        *(f"true {name}" for name in policy.spec.privileged),
    ]
    inputs = rng.standard_normal((step_count, len(critic_names)), np.float32)
    network = learner.algorithm.critic.network
    np.testing.assert_allclose(
        network.compute_outputs(apply_symmetry(inputs, critic_names, mode)),
        network.compute_outputs(inputs),
        atol=1e-5,
    )


@pytest.mark.parametrize(
    "overrides",
    [
        {"reward": {"position_long": -0.3}},
        {"scales": {"position_long_m": 3}},
        {"noise": {"attitude_deg": 0.3}},
        {"control_mode": "rudder-throttle"},
        {"symmetry": False},
    ],
)
def test_custom_task_of_an_adaptive_policy_gets_no_default_tables(overrides):
    task = Settings.parse(HISTORY_SETTINGS | overrides).task
    assert task == Settings.parse(MLP_SETTINGS | overrides).task
    assert task != Settings.parse(HISTORY_SETTINGS).task


def test_default_tables_survive_a_checkpoint_and_a_config_template():
    settings = Settings.parse(HISTORY_SETTINGS)
    assert settings.ppo.symmetry
    assert settings.task.scales
    assert Settings.parse(serialize_settings(settings)) == settings

    config = tomlkit.loads(format_config_template(settings, HISTORY_SETTINGS)).unwrap()
    del config["format"]
    assert config["reward"] == {}
    assert Settings.parse(config) == settings
