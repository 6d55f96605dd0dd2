"""Time a whole search at the default size, against a scripted model that responds immediately.

python -m tests.lab.reward_design.timed_search --output runs/timed-search

Flags are passed to `design-reward`. The output directory must be new, or stored results are reused.
"""

import math
import os
import sys
import time
from itertools import cycle

from hoverpilot.cli.main import main
from tests.lab.reward_design.mock_server import (
    get_initial_content,
    get_response_key,
    get_text,
    parse_last_log_row,
    run_mock_server,
)

INSTRUCTION = "torque-roll slowly to the left while holding position"
PROPOSED_ROLL_RATES_DPS = cycle([0, -10, -120, 10, -20, -25, -90, -70, -45, -40, -60, -30])
TARGET_ROLL_RATE_DPS = -45
ROLL_RATE_TOLERANCE_DPS = 12
POSITION_TOLERANCE_M = 0.3
FIXED_RESPONSES = {
    "subtasks": {"subtasks": ["Roll slowly to the left.", "Stay near home.", "Keep the height."]},
    "colour": {"colour": "yellow"},
    "ever": {"always": ["radial_m < 1.5"], "at_end": ["abs(roll_rate_dps + 45) < 15"]},
    "diagnosis": {
        "diagnosis": "The roll rate is incorrect.",
        "subtask": 1,
        "wording": "Roll steadily to the left, a turn in about eight seconds.",
    },
}


def build_proposal(roll_rate_dps):
    rows = [
        (1, "roll_rate", -0.25, f"soft((roll_rate_dps {-roll_rate_dps:+}) / 20)"),
        (2, "position", -0.4, "soft(radial_m / 0.7) + radial_m / 20"),
        (2, "tipping", -0.02, "(pitch_rate_dps / 30) ** 2 + (yaw_rate_dps / 30) ** 2"),
        (3, "altitude", -0.15, "soft(altitude_error_m / 0.2) + abs(altitude_error_m) / 6"),
        (3, "alive", 1, "2 - 25 * failed"),
    ]
    keys = ("subtask", "name", "weight", "expression")
    terms = [dict(zip(keys, row, strict=True)) for row in rows]
    return {"idea": f"Aim for a roll rate of {roll_rate_dps} deg/s.", "terms": terms}


def score_error(error, tolerance):
    """Return 1 within the tolerance, 0.5 within three times the tolerance, and otherwise 0."""
    if abs(error) < tolerance:
        return 1.0
    return 0.5 if abs(error) < 3 * tolerance else 0.0


def assess_flight(prompt):
    final_row = {name: float(value) for name, value in parse_last_log_row(prompt).items()}
    roll_rate_dps = final_row["roll_total_deg"] / final_row["time_s"]
    distance_m = math.hypot(final_row["forward_m"], final_row["right_m"])
    altitude_m = final_row["altitude_error_m"]
    reasons = [
        f"It averages {roll_rate_dps:.0f} deg/s.",
        f"It ends {distance_m:.2f} m from home.",
        f"It ends {altitude_m:g} m above home.",
    ]
    scores = [
        score_error(roll_rate_dps - TARGET_ROLL_RATE_DPS, ROLL_RATE_TOLERANCE_DPS),
        score_error(distance_m, POSITION_TOLERANCE_M),
        score_error(altitude_m, POSITION_TOLERANCE_M),
    ]
    subtask_scores = [
        {"subtask": number, "reason": reason, "score": score}
        for number, (reason, score) in enumerate(zip(reasons, scores, strict=True), 1)
    ]
    behaviour = f"It rolls {final_row['roll_total_deg']:g} degrees in all."
    return {"behaviour": behaviour, "marks": subtask_scores}


def rate_alignment(prompt):
    subtask_scores = assess_flight(prompt)["marks"]
    min_score = min(item["score"] for item in subtask_scores)
    return {"reason": subtask_scores[0]["reason"], "rating": round(1 + 4 * min_score)}


def build_response(request):
    prompt = get_text(get_initial_content(request))
    match get_response_key(request):
        case "idea":
            return build_proposal(next(PROPOSED_ROLL_RATES_DPS))
        case "behaviour":
            return assess_flight(prompt)
        case "reason":
            return rate_alignment(prompt)
        case response_key:
            return FIXED_RESPONSES[response_key]


if __name__ == "__main__":
    with run_mock_server(build_response) as server:
        flags = ["--endpoint", server.url, "--model", "a-script", *sys.argv[1:]]
        start_s = time.perf_counter()
        exit_code = main(["design-reward", INSTRUCTION, *flags])
        cpu_time_s = sum(os.times()[:4])  # user and system time, of this process and its children
        print(f"{time.perf_counter() - start_s:.0f} s; {cpu_time_s:.0f} CPU seconds")
    sys.exit(exit_code)
