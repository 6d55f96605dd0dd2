"""The `sweep` and `compare` commands. Slow imports are deferred so that `--help` is fast."""

import json
from functools import partial

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.experiments.options import CompareArguments, SweepArguments
from hoverpilot.lab.experiments.sweep import read_sweep
from hoverpilot.lab.experiments.sweep_runner import train_sweep
from hoverpilot.support.files import check_output_path
from hoverpilot.support.run_directory import RUNS_DIRECTORY


def run_sweep(arguments: SweepArguments) -> None:
    """Train the runs of a sweep file, and raise `HoverpilotError` at the end if any failed."""
    output_directory = arguments.output or RUNS_DIRECTORY / arguments.file.stem
    results = train_sweep(
        read_sweep(arguments.file),
        output_directory,
        log_message=partial(print, flush=True),
        workers=arguments.workers,
        scheduler=arguments.scheduler,
        force=arguments.force,
    )
    print(f'Compare the runs with: hoverpilot-ppo compare "{output_directory}"')
    if failed_results := [result for result in results if result.failure]:
        raise HoverpilotError(
            f"{len(failed_results)} of {len(results)} runs failed, as listed above; "
            "fix the cause and run the sweep again, which reuses the others."
        )


def run_compare(arguments: CompareArguments) -> None:
    """Print the comparison of the runs as tables or JSON, and plot it if --output is set."""
    if arguments.output:
        check_output_path(arguments.output, arguments.force, ".png", ".svg", ".pdf")
    from hoverpilot.lab.experiments.comparison import compare_runs
    from hoverpilot.lab.experiments.serialization import serialize_comparison
    from hoverpilot.lab.experiments.tables import format_comparison

    comparison = compare_runs(arguments)
    if arguments.json_:
        print(json.dumps(serialize_comparison(comparison), indent=2))
    else:
        print(format_comparison(comparison))
    if arguments.output:
        from hoverpilot.lab.experiments.plot import plot_comparison

        plot_comparison(comparison, arguments.output)
