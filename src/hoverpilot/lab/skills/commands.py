"""The entry points of `skills train`, `show`, `match` and `steer`."""

import json

from hoverpilot.lab.skills.arguments import (
    SkillSimulationOptions,
    SkillsMatchArguments,
    SkillsShowArguments,
    SkillsSteerArguments,
    SkillsTrainArguments,
)
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.support.files import check_output_path

# Exported because `cli.main` looks up each command's arguments class in this module.
__all__ = ["SkillsTrainArguments"]


def run_skills_train(setup: TrainingPlan) -> None:
    """Train the skills, then evaluate them and print the results."""
    skill_count = setup.settings.plugin_options["skills"].skills
    total_steps = setup.settings.ppo.timesteps
    # Print before the imports, which take seconds.
    print(f"Discovering {skill_count} skills, to {total_steps:,} steps.", flush=True)
    from hoverpilot.lab.skills.checkpoints import load_skill_checkpoint
    from hoverpilot.lab.skills.evaluation import evaluate_skills, format_evaluation
    from hoverpilot.learn.trainer import run_training

    result = run_training(setup)
    options = SkillSimulationOptions(checkpoint=result.checkpoint)
    report, _ = evaluate_skills(load_skill_checkpoint(result.checkpoint), options)
    print(format_evaluation(report))
    print(f"Run directory: {result.folder}\nCheckpoint: {result.checkpoint}")
    print(f'Plot the skills with: hoverpilot-ppo skills show --checkpoint "{result.checkpoint}"')


def run_skills_show(arguments: SkillsShowArguments) -> None:
    """Evaluate the skills, write the gallery and print the results."""
    from hoverpilot.lab.skills.checkpoints import load_skill_checkpoint
    from hoverpilot.lab.skills.evaluation import evaluate_skills, format_evaluation
    from hoverpilot.lab.skills.gallery import write_gallery

    checkpoint = load_skill_checkpoint(arguments.checkpoint)
    output_path = arguments.output or arguments.get_default_output_path("gallery.png")
    allow_overwrite = arguments.force or not arguments.output
    check_output_path(output_path, allow_overwrite, ".png", ".svg", ".pdf")
    report, trajectories = evaluate_skills(checkpoint, arguments)
    write_gallery(report, trajectories, output_path)
    if arguments.json_:
        print(json.dumps(report | {"gallery": str(output_path)}, indent=2))
    else:
        print(f"{format_evaluation(report)}\nGallery: {output_path}")


def run_skills_match(arguments: SkillsMatchArguments) -> None:
    """Print the most likely skill for each flight of a flight log."""
    from hoverpilot.flight.log import read_flight_log
    from hoverpilot.lab.skills.checkpoints import load_skill_checkpoint
    from hoverpilot.lab.skills.matching import format_matches, match_flights

    flight_log = read_flight_log(arguments.log)
    report = match_flights(load_skill_checkpoint(arguments.checkpoint), flight_log)
    print(json.dumps(report, indent=2) if arguments.json_ else format_matches(report))


def run_skills_steer(arguments: SkillsSteerArguments) -> None:
    """Train and save a steering policy, then print its comparison with the baselines."""
    from hoverpilot.lab.skills.checkpoints import load_skill_checkpoint
    from hoverpilot.lab.skills.steering_evaluation import compare_with_baselines, format_comparison
    from hoverpilot.lab.skills.steering_policy import FORMAT_VERSION
    from hoverpilot.lab.skills.steering_training import train_steering_policy
    from hoverpilot.learn.policies.mlp import single_threaded_maths

    checkpoint = load_skill_checkpoint(arguments.checkpoint)
    output_path = arguments.output or arguments.get_default_output_path("steering.json")
    check_output_path(output_path, arguments.force)
    with single_threaded_maths():
        steering_policy = train_steering_policy(checkpoint, arguments)
        steering_policy.save(output_path)
        comparison = compare_with_baselines(checkpoint, steering_policy, arguments)
    if arguments.json_:
        report = {"format": FORMAT_VERSION, "steering": str(output_path), **comparison}
        print(json.dumps(report, indent=2))
    else:
        print(f"On {arguments.aircraft} unseen aircraft, each with its own waypoint:")
        print(f"{format_comparison(comparison)}\nSteering: {output_path}")
