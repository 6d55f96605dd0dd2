"""Detect a chat server that silently truncates the prompt, from the token count that it reports.

A server can truncate in two ways. If it drops whole messages, the count is lower than any tokenizer
would give. If it cuts the prompt to the context size, the count does not grow with the prompt.
"""

import re
import uuid
from collections.abc import Callable

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.reward_design.chat_client import CONTEXT_SIZE_HINT, Message

CONTEXT_SIZE_MULTIPLE = 1024
"""Default context sizes, in tokens, are multiples of this."""
MAX_RESERVED_TOKENS = 4
"""How far the length of a truncated prompt may be from such a multiple."""
MAX_PLACEHOLDER_TOKEN_COUNT = 1
"""Servers that do not count tokens report at most this many."""
_WORD_OR_NUMBER = re.compile(r"[A-Za-z]+|[0-9]+")


def estimate_min_token_count(messages: list[Message]) -> int:
    """Return a lower bound on the prompt's token count: one token per word or number.

    Images are excluded because their cost depends on the model, and assistant messages because
    chat templates remove the reasoning from them.
    """
    token_count = 0
    for message in messages:
        if message["role"] == "assistant":
            continue
        content = message["content"]
        if isinstance(content, list):
            content = " ".join(part.get("text", "") for part in content)
        token_count += len(_WORD_OR_NUMBER.findall(content))
    return token_count


def check_prompt_not_truncated(
    messages: list[Message],
    prompt_token_count: int,
    measure_token_count: Callable[[list[Message]], int],
) -> None:
    """Raise `HoverpilotError` if the server processed only part of `messages`.

    A suspicious count can also be a coincidence or exclude a cached prefix, so it is confirmed by
    one more request with a longer prompt.

    Args:
        messages: The prompt that was sent. The content of its first message must be a string.
        prompt_token_count: The `usage.prompt_tokens` of the response, or 0 if it had none.
        measure_token_count: Sends a prompt to the same model and returns its `prompt_tokens`.
    """
    if prompt_token_count <= MAX_PLACEHOLDER_TOKEN_COUNT:
        return
    min_token_count = estimate_min_token_count(messages)
    if prompt_token_count >= min_token_count and not _is_near_context_size(prompt_token_count):
        return
    padded_token_count = measure_token_count(_pad_prompt(messages))
    if padded_token_count > prompt_token_count and padded_token_count >= min_token_count:
        return
    raise HoverpilotError(
        f"The chat server truncated the prompt to {prompt_token_count:,} tokens; "
        f"{CONTEXT_SIZE_HINT} (for Ollama, set OLLAMA_CONTEXT_LENGTH=16384) and run the command "
        "again to resume."
    )


def _is_near_context_size(token_count: int) -> bool:
    nearest_context_size = (
        max(round(token_count / CONTEXT_SIZE_MULTIPLE), 1) * CONTEXT_SIZE_MULTIPLE
    )
    return abs(token_count - nearest_context_size) <= MAX_RESERVED_TOKENS


def _pad_prompt(messages: list[Message]) -> list[Message]:
    """Return `messages` with a unique prefix, which also prevents a prompt cache hit."""
    first_message, *other_messages = messages
    padded_content = f"Request {uuid.uuid4()}\n\n{first_message['content']}"
    return [first_message | {"content": padded_content}, *other_messages]
