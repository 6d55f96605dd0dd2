"""The prompts. Each ends with an example of the JSON response that it requests.

Their text is part of search format 2: a stored reply is found by a hash of its messages, so any
change in wording makes existing searches request and train again. It needs a new format version.
"""

import json
from collections.abc import Sequence

from hoverpilot.flight.state import BOUNDARY_RADIUS_M, START_HEIGHT_M, STEP_S
from hoverpilot.lab.reward_design.options import DesignRewardArguments
from hoverpilot.lab.reward_design.results import RolloutRecord, ScoredCandidate
from hoverpilot.lab.reward_design.schemas import MAX_REWARD_TERMS, MAX_SUBTASKS
from hoverpilot.task.expressions import FUNCTIONS, MAX_EXPONENT, MAX_LENGTH
from hoverpilot.task.modes import CONTROL_MODES
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import MAX_STAGES

MAX_LISTED_INFERIOR_CANDIDATES = 8
IMAGE_PROBE_PROMPT = 'What colour is the disc in this picture?\n\n{"colour": "..."}'
FEATURE_DESCRIPTIONS = {
    "lean_long_deg, lean_lat_deg": "how far the nose leans from the vertical, long and lat",
    "tilt_deg": "the whole lean, never negative",
    "target_long_deg, target_lat_deg": "the lean that would bring the aircraft home",
    "tracking_long_deg, tracking_lat_deg": "lean less that target",
    "roll_error_deg": "roll since the start, wrapped to -180..180; positive is right",
    "roll_rate_dps": "about the fuselage; positive rolls right, negative left",
    "pitch_rate_dps": "positive tips the nose toward the canopy",
    "yaw_rate_dps": "positive tips the nose toward the right wing",
    "position_long_m, position_lat_m": "offset from home, in the axes that roll",
    "velocity_long_mps, velocity_lat_mps": "velocity over the ground, in the axes that roll",
    "forward_m, right_m": "offset from home, in the axes that stay put",
    "velocity_forward_mps, velocity_right_mps": "velocity, in the axes that stay put",
    "radial_m": "horizontal distance from home",
    "speed_mps": "horizontal speed",
    "altitude_error_m": "height above home",
    "height_m": "height above the ground",
    "climb_mps": "vertical speed, positive up",
    "integral_long_ms, integral_lat_ms, integral_altitude_ms": "leaky integrals of the offsets",
    "integral_roll_degs": "likewise of the roll",
    "aileron, elevator, throttle, rudder": "the sticks, from -1 to 1",
    "aileron_change, elevator_change, throttle_change, rudder_change": "since the last step",
    "aileron_recent, elevator_recent, throttle_recent, rudder_recent": "short averages of sticks",
    "distance_m": "horizontal distance from the middle of the arena",
    "up_nose, up_wing, up_belly": "the upward direction in the body; up_nose is 1 in a hover",
    "velocity_nose_mps, velocity_wing_mps, velocity_belly_mps": "velocity, in the body",
    "roll_total_deg": "roll since the start, not wrapped: -360 after one whole roll to the left",
    "airborne": "1 once it has been a metre above the ground",
    "time_s": "since the flight began",
    "failed": "1 on the step that ends the flight in a failure, otherwise 0",
}


def build_system_prompt(options: DesignRewardArguments, aircraft_description: str) -> str:
    """Return the first message of every request: the environment and the instruction."""
    channel_names = ", ".join(CONTROL_MODES[options.control_mode].channels)
    return f"""\
You help to teach a manoeuvre to a radio-controlled airplane that hovers nose up, hanging on its \
propeller. A neural network learns it by reinforcement, moving these sticks every {STEP_S:g} s: \
{channel_names}. It cannot act on the other axes.

A flight lasts {options.episode_s:g} s and starts near "home", {START_HEIGHT_M:g} m above the \
ground. It ends early, as a failure, if the aircraft strays {BOUNDARY_RADIUS_M:g} m from home or \
sinks to the ground. Aircraft, wind and starts may differ from flight to flight. To move \
sideways the aircraft must lean first. The motor's torque rolls it to the left, so it rolls left \
easily and right only slowly.

"long" is horizontal and toward the belly, and "lat" is toward the right wing; both turn as the \
aircraft rolls. "forward" and "right" are those directions at the start, and stay put. Seen from \
above, lat is 90 degrees clockwise from long.

Measured on these aircraft, from the 5th to the 95th percentile:
{aircraft_description}

The pilot's instruction is: {json.dumps(options.instruction, ensure_ascii=False)}

Answer each request with one JSON object, in the form that it shows."""


SUBTASKS_PROMPT = f"""\
Split the instruction into 2 to {MAX_SUBTASKS} subtasks. Each is one sentence about something \
that an onlooker could check in a single flight. Together they cover the whole instruction, \
including its manner (how fast, which way, how smoothly), and add nothing but staying in the air. \
Subtasks may hold at the same time or follow one another.

{{"subtasks": ["...", "..."]}}"""

_FEATURE_LIST = "\n".join(
    f"- {names}: {description}" for names, description in FEATURE_DESCRIPTIONS.items()
)
_EXPRESSION_REFERENCE = f"""\
An expression is arithmetic, not Python. It has at most {MAX_LENGTH} characters of numbers, pi, \
features, + - * /, ** with a plain number up to {MAX_EXPONENT}, the comparisons < <= > >= (worth \
1 or 0, as are and, or, not), and {", ".join(FUNCTIONS.values())}. soft(x) is |x| / (1 + |x|). \
An expression must be finite in every state, also where features are zero or negative.

Features:
{_FEATURE_LIST}"""

SUCCESS_CRITERIA_PROMPT = f"""\
{_EXPRESSION_REFERENCE}

Write the test by which a program will tell whether a flight achieved the instruction's goal: \
expressions that must hold at some time ("ever"), at every step from the first ("always"), and \
at the last step ("at_end"). Allow what a pilot would allow. Any list may be empty.

{{"ever": ["altitude_error_m > 0.8"], "always": [], "at_end": ["abs(climb_mps) < 0.2"]}}"""


def _format_subtasks(subtasks: Sequence[str]) -> str:
    numbered_lines = (f"{number}. {subtask}" for number, subtask in enumerate(subtasks, 1))
    return "Subtasks:\n" + "\n".join(numbered_lines)


def _describe_reward_language(task: TaskOptions) -> str:
    """Describe expressions, stages and observations, with the task's reward as an example."""
    example_terms = "\n".join(
        f"- {name}: {weight:g} * ({expression})"
        for name, (weight, expression) in task.get_reward_terms().items()
    )
    return f"""\
The reward of a step is the sum of weight * expression over at most {MAX_REWARD_TERMS} terms. \
{_EXPRESSION_REFERENCE}

For steps that follow one another, prefer stages to a timetable on time_s. A stage is a new \
feature that is 0 until its condition first holds, and 1 from then on; NAME_s is the time since. \
With "stages": {{"up": "altitude_error_m > 1", "back": "up * (altitude_error_m < 0.1)"}}, \
(1 - up) * climb_mps pays only for the first climb. Reaching a stage must pay more than lingering \
before it. There may be {MAX_STAGES} with those that it has ({", ".join(task.stages) or "none"}), \
and the policy sees each.

For comparison, these terms teach a motionless hover. None is included unless you write it:
{example_terms}

Keep the total positive in ordinary flight, or the policy learns to end the flight early. Prefer \
smooth, bounded terms to thresholds.

The policy sees only: {", ".join(task.observations())}. If the reward depends on anything else, \
such as time_s or forward_m, add it under "observe" with a scale; the policy sees the feature \
over that scale, clipped at 5. For example, "observe": {{"roll_total_deg": 180, "up_s": 3}}."""


def _describe_leader(leader: ScoredCandidate) -> str:
    """Describe the leader's reward, metrics, assessments and reward term statistics."""
    lines = [
        "This is the leading attempt so far. The reward was:",
        leader.candidate.proposal.model_dump_json(exclude={"idea"}),
        f"\nOver many flights of its policy: {leader.format_summary()}.",
    ]
    for alignment in leader.alignment_ratings:
        if alignment:
            lines.append(f"Rated {alignment.rating} of 5: {alignment.reason}")
    for number, assessment in enumerate(leader.valid_assessments, 1):
        lines.append(f"Flight {number}: {assessment.behaviour}")
        for item in assessment.marks:
            lines.append(f"  subtask {item.subtask} scored {item.score:g}: {item.reason}")
    lines.append("Weighted terms for each step, over all flights:")
    lines.append(leader.candidate.evaluation.terms)
    return "\n".join(lines)


def _describe_inferior_candidates(inferior_candidates: Sequence[ScoredCandidate]) -> str:
    lines = ["These did worse, so do not repeat them:"]
    for scored in inferior_candidates[-MAX_LISTED_INFERIOR_CANDIDATES:]:
        behaviour = scored.valid_assessments[0].behaviour if scored.valid_assessments else ""
        lines.append(f"- {scored.candidate.proposal.idea} ({scored.format_summary()}) {behaviour}")
    return "\n".join(lines)


def build_proposal_prompt(
    task: TaskOptions,
    subtasks: Sequence[str],
    leader: ScoredCandidate | None,
    diagnosis: str,
    inferior_candidates: Sequence[ScoredCandidate],
    existing_ideas: Sequence[str],
) -> str:
    """Return the prompt for a `RewardProposal`.

    Args:
        task: The task before the new reward is applied, with any inherited stages and scales.
        subtasks: The current subtasks.
        leader: The best candidate so far, or None in the first iteration.
        diagnosis: The model's analysis of the leader, or an empty string.
        inferior_candidates: The other candidates of earlier iterations, oldest first.
        existing_ideas: The summaries of the rewards already proposed in this iteration.
    """
    sections = [_describe_reward_language(task), _format_subtasks(subtasks)]
    if leader is None:
        sections.append("Write a reward, with at least one term for each subtask.")
    else:
        leader_description = _describe_leader(leader)
        if diagnosis:
            leader_description += f"\nDiagnosis: {diagnosis}"
        sections.append(leader_description)
        initialization = (
            "Training carries on from that policy, so keep what works."
            if leader.is_eligible
            else "Training starts afresh, because that policy failed too often: put that right "
            "first."
        )
        sections.append(
            "Write the whole reward again, with one change aimed at the worst fault and at least "
            f"one term for each subtask. If nothing worked, take a new approach. {initialization}"
        )
    if inferior_candidates:
        sections.append(_describe_inferior_candidates(inferior_candidates))
    if existing_ideas:
        heading = "These ideas are being tried already, so try another:"
        sections.append("\n- ".join([heading, *existing_ideas]))
    sections.append(
        '{"idea": "one sentence", "stages": {}, "observe": {}, "terms": '
        '[{"subtask": 1, "name": "a_short_name", "weight": -0.5, "expression": "..."}]}'
    )
    return "\n\n".join(sections)


def _describe_flight(outcome: str, csv_log: str, has_image: bool) -> str:
    image_description = ""
    if has_image:
        image_description = (
            "The picture holds frames of it in order, each with its time, its height above home "
            "and its total roll; the yellow line is the recent path. Plots follow below them. "
        )
    return f"""\
Judge one flight. {image_description}It {outcome}.

Its log. The columns after roll_total_deg are means since the row before:
{csv_log}"""


def build_alignment_prompt(rollout: RolloutRecord, has_image: bool) -> str:
    """Return the prompt for an `AlignmentRating`.

    It omits the subtasks and the reward, so that an error in them cannot bias the rating.
    """
    return f"""\
{_describe_flight(rollout.outcome, rollout.motion_log, has_image)}

How well does the whole flight match the pilot's instruction? Give your reason, and then a rating:
5: the goal is reached, in just the manner that was asked for
4: the goal is reached, with small flaws
3: some of it is right, but something important is wrong or missing
2: there is an attempt, but most of it is missing
1: it does something else, or fails
A flight that looks as if it were trying, but does not reach the goal, gets 3 at most.

{{"reason": "...", "rating": 1}}"""


def build_assessment_prompt(
    subtasks: Sequence[str], rollout: RolloutRecord, has_image: bool
) -> str:
    """Return the prompt for a `FlightAssessment` of `rollout` against `subtasks`."""
    return f"""\
{_describe_flight(rollout.outcome, rollout.log, has_image)}

{_format_subtasks(subtasks)}

First describe what the aircraft really does, citing times and values. Then, for each subtask, \
give a reason and a score: 1 if it is done as the instruction means it, 0.5 if only in part or by \
a trick, 0 if it is not done or there is no evidence. An attempt is not a success. The reward may \
be wrong, so a high reward proves nothing.

{{"behaviour": "...", "marks": [{{"subtask": 1, "reason": "...", "score": 0}}]}}"""


def build_revision_prompt(subtasks: Sequence[str], leader: ScoredCandidate) -> str:
    """Return the prompt for a `SubtaskRevision` based on the results of `leader`."""
    return f"""\
{_format_subtasks(subtasks)}

{_describe_leader(leader)}

Say what most keeps these flights from what the pilot asked for, and which part of the reward \
causes it. Then reword the one subtask that let the fault through, so that it rules the fault \
out. Stay true to the instruction, and never make a subtask easier so that it can be passed. If \
every subtask is sound, repeat one as it is.

{{"diagnosis": "...", "subtask": 1, "wording": "..."}}"""


def build_repair_prompt(reason: str) -> str:
    """Return the prompt that asks for the last response to be corrected."""
    return f"That answer cannot be used: {reason}\nSend the whole JSON object again, corrected."
