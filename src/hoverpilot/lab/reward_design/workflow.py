"""A complete reward design: validate the input, run the search and summarize its result."""

from collections.abc import Callable
from typing import Any

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.reward_design.aircraft_description import describe_aircraft
from hoverpilot.lab.reward_design.chat_client import ChatClient
from hoverpilot.lab.reward_design.chat_session import ChatSession
from hoverpilot.lab.reward_design.options import DesignRewardArguments
from hoverpilot.lab.reward_design.output import SearchOutput
from hoverpilot.lab.reward_design.prompts import build_system_prompt
from hoverpilot.lab.reward_design.request_log import RequestLog
from hoverpilot.lab.reward_design.results import ScoredCandidate
from hoverpilot.lab.reward_design.schemas import SuccessCriteria
from hoverpilot.lab.reward_design.search import RewardSearch
from hoverpilot.learn.settings import Settings
from hoverpilot.support.run_directory import RunDirectory

SUMMARY_TEMPLATE = """\
Candidate {winner} wins: {scores}.
Model usage: {calls} calls, {tokens:,} tokens and {model_s:.0f} s.
Report: {report}
Config: {config}
Checkpoint: {checkpoint}
Fly the whole manoeuvre with: {command}"""


def design_reward(
    options: DesignRewardArguments, log_message: Callable[[str], None] = print
) -> dict[str, Any]:
    """Run or resume a search, and return the summary that `--json` prints.

    Args:
        options: The command's arguments.
        log_message: Receives each progress message.

    Raises:
        HoverpilotError: The input is invalid, a request failed, or no candidate is eligible.
    """
    # All input is validated before any file is created.
    output = SearchOutput(options)
    client = ChatClient(options)
    user_criteria = _parse_success_flags(options)
    task = Settings.parse(options.build_training_settings()).task
    scenario = options.build_scenario("varied")
    system_prompt = build_system_prompt(options, describe_aircraft(task, scenario))
    output.check_directory()

    planned_count = options.count_planned_requests()
    max_request_count = 2 * planned_count if options.max_calls is None else options.max_calls
    with RunDirectory(output.directory).acquire_lock():
        output.store_options()
        log_message(f"Searching in {output.directory}. Run the same command to resume.")
        log_message(
            f"The search needs up to {planned_count} calls; the limit is {max_request_count}."
        )
        request_log = RequestLog(output.requests_directory, (options.model, options.seed))
        if output.read_format_version() == 1:
            request_log.load_format_1_replies()
        session = ChatSession(client, request_log, max_request_count, log_message)
        search = RewardSearch(
            options, scenario, system_prompt, user_criteria, session, output, log_message
        )
        leader = search.run_iterations()
    if not leader.is_eligible:
        raise HoverpilotError(
            f"No candidate is eligible: for the best one, {leader.ineligibility_reason}. See "
            f"{output.result_paths['report']}, and increase --iterations or --timesteps."
        )
    summary = _build_summary(leader, output, request_log)
    scores = ", ".join(f"{label} {value}" for label, value in leader.format_scores().items())
    log_message(SUMMARY_TEMPLATE.format(scores=scores, **summary))
    return summary


def _parse_success_flags(options: DesignRewardArguments) -> SuccessCriteria | None:
    """Return the validated criteria of the `--success-*` flags, or None if none is set."""
    conditions = {}
    for quantifier in SuccessCriteria.model_fields:
        expression = getattr(options, f"success_{quantifier}")
        conditions[quantifier] = [expression] if expression else []
    if not any(conditions.values()):
        return None
    criteria = SuccessCriteria(**conditions)
    criteria.check_conditions()
    return criteria


def _build_summary(
    winner: ScoredCandidate, output: SearchOutput, request_log: RequestLog
) -> dict[str, Any]:
    return {
        "winner": winner.candidate.name,
        "command": output.format_play_command(),
        "score": winner.score,
        "alignment": winner.alignment,
        "merit": winner.merit,
        "measures": winner.candidate.evaluation.measures,
        "success_rate": winner.candidate.evaluation.success_rate,
        **request_log.compute_usage(),
        **{kind: str(path) for kind, path in output.result_paths.items()},
    }
