"""The throughput of the Gymnasium environments, against Crazyflow and Pendulum.

python -m benchmarks.environments     # nanoseconds per aircraft and step, by batch size
"""

import os
import tempfile
import time
from contextlib import chdir
from statistics import median

import gymnasium
import numpy as np
import psutil

import hoverpilot.envs  # noqa: F401
from hoverpilot.flight.state import STEP_S
from hoverpilot.sim.rows import SUBSTEP_S

ENV_ID = "HoverPilot/Hover-v0"
AIRCRAFT_COUNTS = (64, 256, 1024, 4096, 16_384, 65_536)
COMPARISON_SAMPLE_COUNT = 15
SCALING_SAMPLE_COUNT = 9

AIRCRAFT_STEPS_PER_SAMPLE = 400_000
MIN_CALLS_PER_SAMPLE = 10
CRAZYFLOW_CALLS_PER_SAMPLE = 50
SINGLE_ENV_CALLS_PER_SAMPLE = 3000

MEAN_ACTION = (0.55, 0, 0.25, 0)
ACTION_OFFSET_RANGE = 0.1


def measure_call_rate(function, call_count):
    """Call `function` `call_count` times, and return the calls per second."""
    start_time = time.perf_counter()
    for _ in range(call_count):
        function()
    return call_count / (time.perf_counter() - start_time)


def compare_rates(sample_hoverpilot, sample_baseline):
    """Call two functions that return a rate alternately. Return their medians and the ratio."""
    pairs = [(sample_hoverpilot(), sample_baseline()) for _ in range(COMPARISON_SAMPLE_COUNT + 1)]
    hoverpilot_rates, baseline_rates = zip(*pairs[1:], strict=True)  # The first is a warm-up.
    hoverpilot_rate = median(hoverpilot_rates)
    baseline_rate = median(baseline_rates)
    return {
        "ratio": hoverpilot_rate / baseline_rate,
        "ours_per_s": hoverpilot_rate,
        "peer_per_s": baseline_rate,
    }


def create_vector_env_sampler(aircraft_count):
    """Return a function that measures the vector environment's aircraft steps per second.

    The actions are constant and random, so the measurement includes crashes and resets.
    """
    env = gymnasium.make_vec(ENV_ID, aircraft_count, control_mode="all", scenario="gusty")
    env.reset(seed=0)
    offsets = np.random.default_rng(0).uniform(-1, 1, (aircraft_count, len(MEAN_ACTION)))
    actions = np.array(MEAN_ACTION, np.float32) + ACTION_OFFSET_RANGE * offsets.astype(np.float32)
    call_count = max(MIN_CALLS_PER_SAMPLE, AIRCRAFT_STEPS_PER_SAMPLE // aircraft_count)
    return lambda: aircraft_count * measure_call_rate(lambda: env.step(actions), call_count)


def create_single_env_sampler(env):
    """Return a function that measures the steps per second of `env`, including its resets."""
    env.reset(seed=0)
    action = np.zeros(env.action_space.shape, np.float32)

    def step():
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()

    return lambda: measure_call_rate(step, SINGLE_ENV_CALLS_PER_SAMPLE)


def measure_vector_env(aircraft_count=4096):
    """Compare with Crazyflow's cheapest dynamics, on one core and at the same substep count."""
    if hasattr(psutil.Process, "cpu_affinity"):  # This must precede the start of JAX's threads.
        process = psutil.Process()
        process.cpu_affinity(process.cpu_affinity()[:1])
    os.environ["SCIPY_ARRAY_API"] = "1"  # Crazyflow requires it.
    import jax
    from crazyflow.envs import ReachPosEnv

    with chdir(tempfile.gettempdir()):  # MuJoCo writes a log to the working directory.
        env = ReachPosEnv(num_envs=aircraft_count, freq=round(1 / STEP_S))
    env.n_substeps = round(STEP_S / SUBSTEP_S)
    env.reset(seed=0)
    actions = jax.numpy.asarray(env.action_space.sample())

    def sample_crazyflow():
        return aircraft_count * measure_call_rate(
            lambda: jax.block_until_ready(env.step(actions)), CRAZYFLOW_CALLS_PER_SAMPLE
        )

    return compare_rates(create_vector_env_sampler(aircraft_count), sample_crazyflow)


def measure_single_env():
    """Compare the single-aircraft environment with Pendulum."""
    return compare_rates(
        create_single_env_sampler(gymnasium.make(ENV_ID, control_mode="all")),
        create_single_env_sampler(gymnasium.make("Pendulum-v1")),
    )


def main():
    for aircraft_count in AIRCRAFT_COUNTS:
        sample_rate = create_vector_env_sampler(aircraft_count)
        steps_per_s = median(sample_rate() for _ in range(SCALING_SAMPLE_COUNT))
        print(f"{aircraft_count:6} {1e9 / steps_per_s:5.0f}")


if __name__ == "__main__":
    main()
