"""Evaluating a policy on a seeded batch of built-in aircraft."""

from typing import Any

from hoverpilot.envs.core import BuiltinCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import STEP_S
from hoverpilot.pilot.episodes import Flights, fly_episode
from hoverpilot.pilot.policies import convert_to_policy
from hoverpilot.pilot.task_overrides import override_task
from hoverpilot.sim.conditions import Scenario, ScenarioName
from hoverpilot.sim.options import CONDITION_FIELDS, SimOptions

EVALUATION_AIRCRAFT_COUNT = 256
EVALUATION_DURATION_S = 20.0
EVALUATION_SEED = 2**32
"""Larger than any training seed."""


def fly_fleet(
    policy: Any,
    scenario: Scenario | ScenarioName,
    aircraft: int = EVALUATION_AIRCRAFT_COUNT,
    seed: int = EVALUATION_SEED,
    duration_s: float = EVALUATION_DURATION_S,
    **settings: Any,
) -> Flights:
    """Fly one episode on each aircraft. The metrics of the result cover its second half.

    Args:
        policy: A `Policy`, the path of an ONNX file, or a function or `nn.Module` from
            observations to actions, both with a row for each aircraft.
        scenario: A name is flown on the policy's twin, with the wind, `start` and `spreads` of its
            task, which `settings` override. A `Scenario` object is flown unchanged.
        aircraft: The number of aircraft.
        seed: Selects the aircraft and their initial states.
        duration_s: The time limit of the episode.
        settings: Settings of the task, such as `control_mode`, or of the simulator.
    """
    simulator_settings = {
        name: settings.pop(name) for name in ("airframe", *CONDITION_FIELDS) if name in settings
    }
    policy = convert_to_policy(policy, **settings)
    if isinstance(scenario, str):
        options = SimOptions.parse(simulator_settings | {"scenario": scenario}, "fly_fleet()")
        options = options.inherit_conditions(policy.condition_overrides)
        scenario = options.build_scenario("calm", options.load_twin() or policy.twin)
    elif simulator_settings:
        raise HoverpilotError(
            f"fly_fleet(): {min(simulator_settings)} cannot change a Scenario object; pass the "
            'name of a scenario, such as "calm".'
        )
    task = override_task(policy.task, **settings | {"episode_s": duration_s})
    observations = policy.spec.model_copy(update={"task": task}).get_observation_scales()
    if list(observations.items()) != list(policy.spec.get_observation_scales().items()):
        raise HoverpilotError(
            "fly_fleet(): these settings change what the policy observes; remove control_mode, "
            "scales and observe."
        )
    loop = policy.pilot(BuiltinCore(task, scenario, aircraft, seed))
    with policy.limit_threads():
        return fly_episode(loop, settling_steps=round(duration_s / 2 / STEP_S))
