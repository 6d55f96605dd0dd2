"""Unsupervised skill discovery (DIAYN), and evaluation, playback and reuse of the skills."""

TOOLS = {"skills": "hoverpilot.lab.skills.plugin:SkillsPlugin"}
ENVIRONMENTS = {"skills": "hoverpilot.lab.skills.environment:SkillEnvironment"}
COMMANDS = {
    "skills train": ("lab.skills.commands", "Discover manoeuvres without a task reward."),
    "skills show": ("lab.skills.commands", "Evaluate and plot the discovered skills."),
    "skills match": ("lab.skills.commands", "Find the most likely skill for a recorded flight."),
    "skills steer": (
        "lab.skills.commands",
        "Train a policy that selects skills to reach waypoints.",
    ),
}
