"""Run each benchmark against its baseline. Print ratios to stdout, and raw results to stderr.

uv run --group bench python -m benchmarks [--json] [ROW ...]
"""

import argparse
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pkgutil import resolve_name

BENCHMARKS = {
    "whole_command": "training_wall_time:whole_command",
    "time_to_hover": "training:time_to_hover",
    "ppo_throughput": "training:ppo_throughput",
    "vector_env": "environments:measure_vector_env",
    "single_env": "environments:measure_single_env",
    "link_exchange": "link:measure",
}
"""The "module:function" of each row. It returns a dictionary that includes "ratio"."""

STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2


def run_benchmark(name):
    """Return the result of the benchmark `name`.

    It runs in a new process, which isolates it from the threads of other benchmarks. That
    process's stdout is redirected to stderr, because the baseline libraries print to it.
    """
    with ProcessPoolExecutor(
        max_workers=1,
        mp_context=get_context("spawn"),
        initializer=os.dup2,
        initargs=(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR),
    ) as executor:
        return executor.submit(resolve_name(f"benchmarks.{BENCHMARKS[name]}")).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows", nargs="*", choices=BENCHMARKS, metavar="ROW", help=f"from {', '.join(BENCHMARKS)}"
    )
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    ratios = {}
    for name in arguments.rows or BENCHMARKS:
        result = run_benchmark(name)
        ratios[name] = round(result["ratio"], 3)
        print(name, json.dumps(result), file=sys.stderr, flush=True)
    if arguments.json:
        print(json.dumps(ratios))
    else:
        print("\n".join(f"{name:<16}{ratio:8.2f}" for name, ratio in ratios.items()))


if __name__ == "__main__":
    main()
