"""A prompt and its repair turns, until the model returns a valid response."""

from collections.abc import Callable
from dataclasses import dataclass

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.reward_design.chat_client import Message
from hoverpilot.lab.reward_design.chat_session import ChatSession
from hoverpilot.lab.reward_design.prompts import build_repair_prompt
from hoverpilot.lab.reward_design.results import Rejection
from hoverpilot.lab.reward_design.schemas import ResponseSchema

MAX_QUOTED_REPLY_LENGTH = 8000
"""How many characters from the end of a rejected reply are included in the repair request."""


@dataclass
class Conversation[Response: ResponseSchema]:
    """Requests one response of the type `schema`, and asks the model to repair invalid ones."""

    session: ChatSession
    step: str
    """The name under which the requests are stored."""
    messages: list[Message]
    """The initial prompt, to which each reply and repair prompt is appended."""
    schema: type[Response]
    validate: Callable[[Response], None] | None
    """Raises `HoverpilotError` for a response that matches the schema but cannot be used."""
    model: str | None
    """The model's name, if it is not `--model`."""
    remaining_attempt_count: int
    on_rejection: Callable[[Rejection], None]

    def request_response(self) -> Response | None:
        """Return the next valid response, or None if no attempts remain."""
        while self.remaining_attempt_count > 0:
            self.remaining_attempt_count -= 1
            reply = self.session.get_reply(self.step, self.messages, self.model)
            quoted_reply = reply.text[-MAX_QUOTED_REPLY_LENGTH:].strip() or "(nothing)"
            self.messages.append({"role": "assistant", "content": quoted_reply})
            try:
                response = self.schema.parse_reply(reply)
                if self.validate:
                    self.validate(response)
                return response
            except HoverpilotError as error:
                self.reject_response(str(error))
        return None

    def reject_response(self, reason: str) -> None:
        """Reject the last response, so that `request_response` asks for a corrected one."""
        self.on_rejection(Rejection(self.step, reason, is_final=self.remaining_attempt_count == 0))
        # A stored repair prompt takes precedence, so that a search still resumes from its stored
        # replies after the error message in `reason` has been reworded.
        request_log = self.session.request_log
        stored_prompt = request_log.find_follow_up_prompt(self.step, self.messages, self.model)
        prompt = stored_prompt or build_repair_prompt(reason)
        self.messages.append({"role": "user", "content": prompt})
