"""The search loop: decompose the instruction, then revise, propose, train and score repeatedly.

A search resumes by running again from the start. Replies come from the request log and policies
from their run directories, until it reaches a step that has no stored result. Step names, such as
"reward 1.2", are part of the cache keys and cannot change.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.reward_design import prompts
from hoverpilot.lab.reward_design.chat_client import NO_VISION_HINT
from hoverpilot.lab.reward_design.chat_session import ChatSession
from hoverpilot.lab.reward_design.conversation import Conversation
from hoverpilot.lab.reward_design.flight_images import PROBE_COLOUR, save_probe_image
from hoverpilot.lab.reward_design.options import DesignRewardArguments
from hoverpilot.lab.reward_design.output import SearchOutput
from hoverpilot.lab.reward_design.proposals import (
    NonFiniteRewardError,
    build_reward_settings,
    validate_proposal,
)
from hoverpilot.lab.reward_design.results import Candidate, Iteration, Rejection, ScoredCandidate
from hoverpilot.lab.reward_design.schemas import (
    AlignmentRating,
    FlightAssessment,
    ImageProbeResponse,
    ResponseSchema,
    RewardProposal,
    SubtaskList,
    SubtaskRevision,
    SuccessCriteria,
)
from hoverpilot.lab.reward_design.training import CandidateTrainer, TrainingResult
from hoverpilot.learn.settings import Settings
from hoverpilot.sim.conditions import Scenario
from hoverpilot.view.page import encode_data_url

INHERITED_SETTINGS = ("scales", "stages")
"""Settings that define a policy's observations, which a policy initialized from it also needs."""


class RewardSearch:
    """One run of a search, from its first step."""

    def __init__(
        self,
        options: DesignRewardArguments,
        scenario: Scenario,
        system_prompt: str,
        user_criteria: SuccessCriteria | None,
        session: ChatSession,
        output: SearchOutput,
        log_message: Callable[[str], None],
    ) -> None:
        """Create a search that has not started.

        Args:
            options: The command's arguments.
            scenario: The aircraft on which rewards are validated and policies evaluated.
            system_prompt: The first message of every request.
            user_criteria: The user's success criteria, or None to request them from the model.
            session: Sends the requests.
            output: Receives the results after each iteration.
            log_message: Receives each progress message.
        """
        self._options = options
        self._scenario = scenario
        self._system_prompt = system_prompt
        self._user_criteria = user_criteria
        self._session = session
        self._request_log = session.request_log
        self._output = output
        self._log_message = log_message
        self._uses_images = options.judge == "vision"
        self._trainer = CandidateTrainer(options, scenario, output.runs_directory, log_message)
        self._iterations = [Iteration(number=1, subtasks=[])]

    @property
    def _iteration(self) -> Iteration:
        """The current iteration."""
        return self._iterations[-1]

    @property
    def _assessment_step_prefix(self) -> str:
        return f"iteration {self._iteration.number} verdict"

    @property
    def _is_format_1_iteration(self) -> bool:
        """Whether the current iteration was scored in format 1, without alignment or success."""
        steps = self._request_log.format_1_replies
        return any(step.startswith(self._assessment_step_prefix) for step in steps)

    def run_iterations(self) -> ScoredCandidate:
        """Run all the iterations and return the final leader, which may be ineligible."""
        conversation = self._start_conversation("subtasks", prompts.SUBTASKS_PROMPT, SubtaskList)
        response = conversation.request_response()
        if response is None:
            self._raise_no_valid_response("subtasks", "subtasks")
        self._iteration.subtasks = response.subtasks
        leader = self._run_iteration(None)
        for number in range(2, self._options.iterations + 1):
            self._iterations.append(Iteration(number, list(self._iteration.subtasks)))
            self._revise_subtask(leader)
            leader = self._run_iteration(leader)
        return leader

    def _run_iteration(self, previous_leader: ScoredCandidate | None) -> ScoredCandidate:
        """Propose, train and score new candidates, write the results, and return the new leader."""
        iteration = self._iteration
        self._log_message(f"Iteration {iteration.number} of {self._options.iterations}")
        for number, subtask in enumerate(iteration.subtasks, 1):
            self._log_message(f"  subtask {number}: {subtask}")
        is_format_1 = self._is_format_1_iteration
        criteria = None if is_format_1 else self._success_criteria
        unscored_candidates = self._create_candidates(previous_leader, criteria)
        if previous_leader and self._has_comparable_scores(previous_leader):
            iteration.scored_candidates.append(previous_leader)
        elif previous_leader:
            candidate = previous_leader.candidate
            self._log_message(f"  {candidate.name} is scored again, on this iteration's criteria")
            evaluation = self._trainer.get_evaluation(
                candidate.run_directory, criteria, is_format_1
            )
            unscored_candidates.insert(0, replace(candidate, evaluation=evaluation))
        self._score_candidates(unscored_candidates)
        if not iteration.scored_candidates:
            self._raise_no_valid_response(f"reward {iteration.number}.", "reward")
        if not any(scored.valid_assessments for scored in iteration.scored_candidates):
            self._raise_no_valid_response(self._assessment_step_prefix, "assessment")
        self._log_message(f"  {iteration.leader.candidate.name} leads")
        self._output.write_results(self._iterations, criteria, self._request_log.compute_usage())
        return iteration.leader

    def _has_comparable_scores(self, scored: ScoredCandidate) -> bool:
        """Return whether `scored` has the current iteration's subtasks and merit components."""
        has_same_components = bool(scored.alignment_ratings) or self._is_format_1_iteration
        return scored.subtasks == self._iteration.subtasks and has_same_components

    @cached_property
    def _success_criteria(self) -> SuccessCriteria | None:
        """The user's or the model's criteria, or None if the model returned no valid ones.

        The first access precedes any training, so it also checks that the models accept images.
        """
        if self._uses_images:
            self._check_image_support(None)
            if self._options.alignment_model:
                self._check_image_support(self._options.alignment_model)
        criteria = self._user_criteria
        if criteria is None:
            criteria = self._start_conversation(
                "success",
                prompts.SUCCESS_CRITERIA_PROMPT,
                SuccessCriteria,
                validate=SuccessCriteria.check_conditions,
            ).request_response()
        self._log_message(
            f"  success criteria: {criteria}" if criteria else "  success is not measured"
        )
        return criteria

    def _check_image_support(self, model: str | None) -> None:
        """Require `model` to describe a probe image, since some servers silently drop images."""
        image_path = self._request_log.directory / "trial.jpg"
        save_probe_image(image_path)
        step = "picture"
        response = self._start_conversation(
            step, prompts.IMAGE_PROBE_PROMPT, ImageProbeResponse, image_path=image_path, model=model
        ).request_response()
        if response is None or PROBE_COLOUR not in response.colour.lower():
            self._request_log.invalidate_steps(step)
            raise HoverpilotError(
                f"{model or self._options.model} did not identify the colour of a test image; "
                f"{NO_VISION_HINT}."
            )

    def _create_candidates(
        self, leader: ScoredCandidate | None, criteria: SuccessCriteria | None
    ) -> list[Candidate]:
        """Propose, train and evaluate rewards, requesting a repair of any that is non-finite."""
        parent = leader.candidate if leader and leader.is_eligible else None
        base_settings = self._options.build_training_settings()
        for key in INHERITED_SETTINGS:
            if parent and key in parent.settings:
                base_settings[key] = parent.settings[key]
        conversations, pending_proposals = self._request_proposals(base_settings, leader)
        format_1_names = {
            name
            for name, conversation in conversations.items()
            if conversation.step in self._request_log.format_1_replies
        }
        candidates = {}
        while pending_proposals:
            settings_by_name = {
                name: build_reward_settings(proposal, base_settings)
                for name, proposal in pending_proposals.items()
            }
            results = self._trainer.train_policies(settings_by_name, parent, format_1_names)
            for name, result in results.items():
                proposal = pending_proposals.pop(name)
                try:
                    _check_training_succeeded(name, result)
                    evaluation = self._trainer.get_evaluation(
                        result.run_directory, criteria, self._is_format_1_iteration
                    )
                except NonFiniteRewardError as error:
                    conversations[name].reject_response(str(error))
                    if repaired_proposal := conversations[name].request_response():
                        pending_proposals[name] = repaired_proposal
                    continue
                candidates[name] = Candidate(
                    name, proposal, settings_by_name[name], parent, result.run_directory, evaluation
                )
        return [candidates[name] for name in conversations if name in candidates]

    def _request_proposals(
        self, base_settings: dict[str, Any], leader: ScoredCandidate | None
    ) -> tuple[dict[str, Conversation[RewardProposal]], dict[str, RewardProposal]]:
        """Return every conversation and each valid proposal, by candidate name.

        The requests are sequential, because each prompt lists the ideas proposed before it.
        """
        iteration = self._iteration
        task = Settings.parse(base_settings).task
        validate = partial(
            validate_proposal, len(iteration.subtasks), base_settings, self._scenario
        )
        diagnosis = iteration.revision.diagnosis if iteration.revision else ""
        inferior_candidates = self._list_inferior_candidates(leader) if leader else []
        ideas: list[str] = []
        conversations = {}
        proposals = {}
        for number in range(1, self._options.candidates + 1):
            name = f"{iteration.number}.{number}"
            prompt = prompts.build_proposal_prompt(
                task, iteration.subtasks, leader, diagnosis, inferior_candidates, ideas
            )
            conversations[name] = self._start_conversation(
                f"reward {name}", prompt, RewardProposal, validate=validate
            )
            if proposal := conversations[name].request_response():
                self._log_message(f"  reward {name}: {proposal.idea}")
                proposals[name] = proposal
                if proposal.idea:
                    ideas.append(proposal.idea)
        return conversations, proposals

    def _list_inferior_candidates(self, leader: ScoredCandidate) -> list[ScoredCandidate]:
        """Return all candidates but `leader`, oldest first, each with its most recent scores."""
        scored_by_name = {
            scored.candidate.name: scored
            for iteration in self._iterations
            for scored in iteration.scored_candidates
        }
        return [scored for name, scored in scored_by_name.items() if name != leader.candidate.name]

    def _score_candidates(self, candidates: list[Candidate]) -> None:
        """Have every rollout assessed and rated, and add the candidates to the iteration."""
        conversations = [
            conversation
            for candidate in candidates
            for conversation in self._start_scoring_conversations(candidate)
        ]
        responses = self._session.run_concurrently(
            [conversation.request_response for conversation in conversations],
            self._options.requests,
        )
        responses_by_schema: dict[type, list[Any]] = {FlightAssessment: [], AlignmentRating: []}
        for conversation, response in zip(conversations, responses, strict=True):
            responses_by_schema[conversation.schema].append(response)
        rollout_count = self._options.rollouts
        for index, candidate in enumerate(candidates):
            rollout_slice = slice(index * rollout_count, (index + 1) * rollout_count)
            scored = ScoredCandidate(
                candidate=candidate,
                subtasks=self._iteration.subtasks,
                assessments=responses_by_schema[FlightAssessment][rollout_slice],
                alignment_ratings=responses_by_schema[AlignmentRating][rollout_slice],
                min_survival_rate=self._options.survival_floor,
            )
            self._iteration.scored_candidates.append(scored)
            heading = f"  {candidate.name} scores {scored.score:.2f}"
            if not scored.is_eligible:
                heading += f" (ineligible: {scored.ineligibility_reason})"
            self._log_message(f"{heading}\n    {scored.format_summary()}")

    def _start_scoring_conversations(self, candidate: Candidate) -> list[Conversation[Any]]:
        """Return an assessment and, except in format 1, an alignment rating for each rollout."""
        subtasks = self._iteration.subtasks
        conversations: list[Conversation[Any]] = []
        for number, rollout in enumerate(candidate.evaluation.rollouts, 1):
            flight_name = f"{candidate.name}, flight {number}"
            conversations.append(
                self._start_conversation(
                    f"{self._assessment_step_prefix} on {flight_name}",
                    prompts.build_assessment_prompt(subtasks, rollout, self._uses_images),
                    FlightAssessment,
                    validate=partial(_validate_assessment, len(subtasks)),
                    image_path=candidate.run_directory / rollout.pictures[-1],
                )
            )
            if self._is_format_1_iteration:
                continue
            # The step has no iteration number: the rating does not depend on the subtasks.
            conversations.append(
                self._start_conversation(
                    f"alignment of {flight_name}",
                    prompts.build_alignment_prompt(rollout, self._uses_images),
                    AlignmentRating,
                    image_path=candidate.run_directory / rollout.motion_picture,
                    model=self._options.alignment_model,
                )
            )
        return conversations

    def _revise_subtask(self, leader: ScoredCandidate) -> None:
        """Have the model reword one subtask. Without a valid response, all are left unchanged."""
        iteration = self._iteration
        iteration.revision = self._start_conversation(
            f"revision {iteration.number}",
            prompts.build_revision_prompt(iteration.subtasks, leader),
            SubtaskRevision,
            validate=partial(_validate_revision, len(iteration.subtasks)),
        ).request_response()
        if iteration.revision:
            iteration.subtasks[iteration.revision.subtask - 1] = iteration.revision.wording

    def _start_conversation[Response: ResponseSchema](
        self,
        step: str,
        prompt: str,
        schema: type[Response],
        *,
        validate: Callable[[Response], None] | None = None,
        image_path: Path | None = None,
        model: str | None = None,
    ) -> Conversation[Response]:
        """Return a conversation that has sent nothing yet. `--judge numbers` omits the image."""
        content: str | list[dict[str, Any]] = prompt
        if image_path and self._uses_images:
            content = [
                {"type": "image_url", "image_url": {"url": encode_data_url(image_path)}},
                {"type": "text", "text": prompt},
            ]
        return Conversation(
            session=self._session,
            step=step,
            messages=[
                {"role": "system", "content": self._system_prompt},
                {"role": "user", "content": content},
            ],
            schema=schema,
            validate=validate,
            model=model,
            remaining_attempt_count=1 + self._options.repairs,
            on_rejection=self._record_rejection,
        )

    def _record_rejection(self, rejection: Rejection) -> None:
        self._iteration.rejections.append(rejection)
        self._log_message(f"  {rejection}")

    def _raise_no_valid_response(self, step_prefix: str, response_name: str) -> NoReturn:
        """Stop the search, and invalidate the steps' replies so that a rerun requests new ones."""
        self._request_log.invalidate_steps(step_prefix)
        reasons = [
            rejection.reason
            for rejection in self._iteration.rejections
            if rejection.step.startswith(step_prefix)
        ]
        raise HoverpilotError(
            f"The model returned no valid {response_name} ({reasons[-1]}); use a more capable "
            "model, increase --max-tokens if replies are cut off, or run the command again to "
            "retry."
        )


def _check_training_succeeded(candidate_name: str, result: TrainingResult) -> None:
    """Raise `NonFiniteRewardError` if the loss diverged, or `HoverpilotError` for other errors."""
    if not result.error_message:
        return
    if "not finite" in result.error_message:
        raise NonFiniteRewardError("a term of the reward")
    raise HoverpilotError(f"Training of candidate {candidate_name} failed: {result.error_message}")


def _validate_assessment(subtask_count: int, assessment: FlightAssessment) -> None:
    subtask_numbers = sorted(subtask_score.subtask for subtask_score in assessment.marks)
    if subtask_numbers != list(range(1, subtask_count + 1)):
        raise HoverpilotError(f"marks needs one entry for each subtask from 1 to {subtask_count}")


def _validate_revision(subtask_count: int, revision: SubtaskRevision) -> None:
    if not 1 <= revision.subtask <= subtask_count:
        raise HoverpilotError(f"subtask must be a number from 1 to {subtask_count}")
