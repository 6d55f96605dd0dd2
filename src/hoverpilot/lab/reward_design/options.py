"""The options of a reward search."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.jobs import WorkerOptions
from hoverpilot.sim.conditions import ScenarioName
from hoverpilot.sim.options import SimOptions
from hoverpilot.support.options import JsonOption, Options, Positional, Seed
from hoverpilot.task.modes import ControlModeName

API_KEY_VARIABLE = "HOVERPILOT_API_KEY"


def sanitize_line(text: str) -> str:
    """Replace each run of whitespace and control characters with one space.

    The result is safe to write in a TOML comment or to a terminal.
    """
    printable_text = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(printable_text.split())


SingleLine = Annotated[str, AfterValidator(sanitize_line)]


class ChatOptions(Options):
    """How to reach the chat server."""

    endpoint: str
    """The base URL of an OpenAI-compatible API, such as http://localhost:11434/v1. The API key is
    read from the environment variable HOVERPILOT_API_KEY."""
    model: Annotated[str, Field(min_length=1, max_length=200)]
    """The model's name at that endpoint."""
    timeout_s: Annotated[float, Field(gt=0, le=3600)] = 300.0
    """The timeout for one request."""
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    """The maximum length of a reply (default: the server's limit)."""
    requests: Annotated[int, Field(ge=1, le=32)] = 4
    """The maximum number of concurrent requests. It drops to 1 after a transient server error."""

    @field_validator("endpoint")
    @classmethod
    def _validate_endpoint(cls, url: str) -> str:
        """Return the normalized URL. Errors never quote it, since it may contain a credential."""
        url = url.strip().rstrip("/")
        if re.search(r"[@?#]", url):
            raise HoverpilotError(
                f"--endpoint takes no password or query; put the key in {API_KEY_VARIABLE}."
            )
        with suppress(ValueError):
            parts = urlsplit(url)
            is_http_url = parts.scheme in ("http", "https") and not re.search(r"\s", url)
            if is_http_url and parts.hostname and parts.port != 0:
                return url
        raise HoverpilotError("--endpoint must be a URL such as http://localhost:11434/v1.")


class SearchOptions(SimOptions):
    """The options that, with the model, determine each iteration's result. All are stored."""

    instruction: Annotated[SingleLine, Field(min_length=1, max_length=1000), Positional]
    """The manoeuvre, in a sentence or two, in quotes."""
    judge: Literal["vision", "numbers"] = "vision"
    """The model's input for scoring a flight: an image and a log, or only the log."""
    alignment_model: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """Another model at the endpoint, to rate flights against the instruction (default: --model)."""
    success_ever: str | None = None
    """A condition that a successful flight meets at some step, such as "height_m > 3.8". Without
    any --success flag, the model writes the conditions."""
    success_always: str | None = None
    """A condition that a successful flight meets at every step."""
    success_at_end: str | None = None
    """A condition that a successful flight meets at its last step."""
    candidates: Annotated[int, Field(ge=1, le=32)] = 4
    """The number of rewards to propose and train in each iteration."""
    rollouts: Annotated[int, Field(ge=1, le=10)] = 3
    """The number of flights of each candidate that the model scores."""
    repairs: Annotated[int, Field(ge=0, le=5)] = 2
    """The maximum number of times that the model is asked to correct an invalid response."""
    survival_floor: Annotated[float, Field(ge=0, le=1)] = 0.9
    """The minimum survival rate, over 256 aircraft, at which a candidate is eligible to win."""
    control_mode: ControlModeName = "all"
    """The channels that the policy controls."""
    scenario: ScenarioName = "varied"
    """The aircraft, wind and initial states, in training and evaluation."""
    timesteps: Annotated[int, Field(ge=1, le=10**10)] = 4_000_000
    """The number of training steps for each candidate."""
    episode_s: Annotated[float, Field(ge=1, le=60)] = 20.0
    """The duration of an episode, in training and evaluation."""
    seed: Seed = 0
    """The training seed. Stored replies of the model are reused only with the same seed."""


class DesignRewardArguments(JsonOption, WorkerOptions, SearchOptions, ChatOptions):
    iterations: Annotated[int, Field(ge=1, le=20)] = 3
    """The number of rounds of proposal, training and scoring."""
    max_calls: Annotated[int, Field(ge=0)] | None = None
    """The maximum number of requests to send, retries and repairs included (default: twice the
    number that the search needs without either)."""
    output: Path | None = None
    """The output directory (default: under runs/, named after the instruction)."""
    force: bool = False
    """Replace the results of a different search in the output directory."""

    def count_planned_requests(self) -> int:
        """Return the maximum number of requests that the search needs without retry or repair."""
        setup_count = 3  # subtasks, success criteria and the image probe
        # A candidate needs one proposal, and an assessment and an alignment rating per rollout.
        count_per_iteration = self.candidates * (1 + 2 * self.rollouts)
        # A later iteration revises one subtask, and assesses the leader's rollouts again.
        count_per_revision = 1 + self.rollouts
        return (
            setup_count
            + self.iterations * count_per_iteration
            + (self.iterations - 1) * count_per_revision
        )

    def build_training_settings(self) -> dict[str, Any]:
        """Return the training settings that all candidates have in common."""
        field_names = {"control_mode", "timesteps", "episode_s", "seed", *SimOptions.model_fields}
        overrides = self.model_dump(mode="json", include=field_names, exclude_none=True)
        overrides = {name: value for name, value in overrides.items() if value != {}}
        return {"sim": "builtin", "policy_preset": "mlp", "evaluations": 1} | overrides
