import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.lab.skills.arguments import SkillSimulationOptions
from hoverpilot.lab.skills.simulation import create_core
from hoverpilot.learn.checkpoint import Checkpoint
from hoverpilot.learn.settings import serialize_settings
from hoverpilot.learn.setup import plan_training
from hoverpilot.task.rows import Memory
from tests.learn.helpers import create_control_loop, create_untrained_policy

SKILL_COUNT = 4
CHANNEL_COUNT = 4


def create_environment(aircraft_count, skills=SKILL_COUNT, **task_settings):
    policy = create_untrained_policy(control_mode="all", skills=skills, **task_settings)
    return create_control_loop(policy, aircraft_count, "varied").env


def decode_skills(observations):
    """Assert that each row ends with a one-hot skill, and return the skill indices."""
    one_hot_skills = observations[:, -SKILL_COUNT:]
    assert np.array_equal(np.sort(one_hot_skills), np.tile([0, 0, 0, 1], (len(observations), 1)))
    return one_hot_skills.argmax(1)


def get_observations(environment):
    return environment.observe()["policy"]


def step_and_observe(environment):
    """Apply zero actions for one step, and return the next observations."""
    environment.step(np.zeros((environment.aircraft_count, CHANNEL_COUNT), np.float32))
    return get_observations(environment)


def test_skills_are_sampled_uniformly_and_leave_other_observations_unchanged():
    environment = create_environment(4000)
    task_environment = create_environment(4000, skills=0)
    skill_counts = np.bincount(decode_skills(get_observations(environment)))
    assert skill_counts == pytest.approx(1000, abs=100)
    task_observations = step_and_observe(environment)[:, :-SKILL_COUNT]
    assert np.array_equal(task_observations, step_and_observe(task_environment))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.booleans(), min_size=8, max_size=8), min_size=1, max_size=6))
def test_masked_reset_preserves_skills_of_other_aircraft(reset_masks):
    environment = create_environment(8, episode_s=0.04)  # some resets occur at the time limit
    for reset_mask in map(np.array, reset_masks):
        previous_skills = decode_skills(get_observations(environment))
        observations_before_reset = step_and_observe(environment)
        environment.reset(reset_mask)
        # The reset must not modify an observation array that was already returned.
        assert np.array_equal(decode_skills(observations_before_reset), previous_skills)
        current_skills = decode_skills(get_observations(environment))
        assert np.array_equal(current_skills[~reset_mask], previous_skills[~reset_mask])


def test_time_limit_resamples_all_skills_and_resets_half_of_the_aircraft():
    environment = create_environment(2000, episode_s=0.02)
    observations_before = step_and_observe(environment)
    reset_mask = environment.reset(np.ones(2000, bool))
    handover_mask = ~reset_mask
    observations_after = get_observations(environment)
    has_new_skill = decode_skills(observations_after) != decode_skills(observations_before)
    assert reset_mask.mean() == pytest.approx(0.5, abs=0.05)
    assert has_new_skill[reset_mask].mean() == pytest.approx(0.75, abs=0.05)
    assert has_new_skill[handover_mask].mean() == pytest.approx(0.75, abs=0.05)
    assert np.array_equal(
        observations_after[handover_mask, :-SKILL_COUNT],
        observations_before[handover_mask, :-SKILL_COUNT],
    )
    assert not environment.core.features.table[Memory.steps].any()
    step_and_observe(environment)
    assert environment.reset().all()


def test_set_skill_applies_immediately_and_persists_across_resets():
    environment = create_environment(50, episode_s=0.02)
    environment.set_skill(2)
    assert set(decode_skills(get_observations(environment))) == {2}
    assert set(decode_skills(step_and_observe(environment))) == {2}
    assert environment.reset(np.ones(50, bool)).all()
    assert set(decode_skills(get_observations(environment))) == {2}


def test_survival_and_smoothness_terms_replace_hover_reward():
    reward_terms = create_environment(1).core.task.get_reward_terms()
    assert {"alive", "crash", "stick_change"} <= set(reward_terms)
    assert "position_long" not in reward_terms


def test_task_reward_is_zero_without_default_rewards():
    environment = create_environment(8, default_rewards=False)
    rewards, _ = environment.step(np.zeros((8, CHANNEL_COUNT), np.float32))
    assert not rewards.any()


def test_weight_without_expression_overrides_default_term():
    weight, _ = create_environment(1, reward={"Wall": -3}).core.task.get_reward_terms()["wall"]
    assert weight == -3


def test_evaluation_defaults_to_training_conditions():
    setup = plan_training({"skills": SKILL_COUNT, "wind_mps": 5, "start": {"tilt_deg": 9}})
    checkpoint = Checkpoint(
        setup.build_spec(), {}, {"settings": serialize_settings(setup.settings)}
    )

    def get_wind_and_tilt(**overrides):
        options = SkillSimulationOptions(checkpoint="skills.pt", aircraft=1, **overrides)
        scenario = create_core(checkpoint, options).plant.scenario
        return {(conditions.wind_mps, conditions.start.tilt_deg) for conditions in scenario}

    assert get_wind_and_tilt() == {(5, 9)}
    assert get_wind_and_tilt(wind_mps=1) == {(1, 9)}
    assert get_wind_and_tilt(scenario="calm") == {(5, 9)}
