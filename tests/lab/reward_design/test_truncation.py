"""Detection of silent prompt truncation, against a mock server that reports token counts."""

import json
from pathlib import Path

import pytest

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.reward_design.chat_client import ChatClient
from hoverpilot.lab.reward_design.chat_session import ChatSession
from hoverpilot.lab.reward_design.options import ChatOptions
from hoverpilot.lab.reward_design.request_log import RequestLog

CONTEXT_SIZE = 4096


def build_messages(word_count):
    return [{"role": "user", "content": " ".join(["word"] * word_count)}]


def build_response(count_tokens, text="response"):
    """Return a response that reports `count_tokens(words in the prompt)` prompt tokens."""

    def send_completion(request):
        word_count = sum(len(message["content"].split()) for message in request.body["messages"])
        token_count = count_tokens(word_count)
        usage = {"prompt_tokens": token_count, "total_tokens": token_count}
        request.send_http_response(
            200, json.dumps({"choices": [{"message": {"content": text}}], "usage": usage})
        )

    return send_completion


def open_session(server):
    client = ChatClient(ChatOptions(endpoint=server.url, model="tiny"))
    return ChatSession(client, RequestLog(Path("calls"), "tiny"), 10, print)


@pytest.mark.parametrize(
    ("word_count", "count_tokens", "reported_count"),
    [
        pytest.param(6000, lambda words: min(words, CONTEXT_SIZE), "4,096", id="far too long"),
        pytest.param(2100, lambda words: min(2 * words, CONTEXT_SIZE), "4,096", id="just too long"),
        pytest.param(2100, lambda words: min(2 * words, 4095), "4,095", id="token reserved"),
        pytest.param(6000, lambda words: min(words, 3500), "3,500", id="custom context size"),
        pytest.param(6000, lambda words: words - 5300, "700", id="message dropped"),
    ],
)
def test_truncated_prompt_raises_error(start_server, word_count, count_tokens, reported_count):
    session = open_session(start_server(build_response(count_tokens)))
    expected_message = f"truncated the prompt to {reported_count} tokens.*OLLAMA_CONTEXT_LENGTH"
    with pytest.raises(HoverpilotError, match=expected_message):
        session.get_reply("step", build_messages(word_count))


def test_reply_to_truncated_prompt_is_counted_but_not_reused(start_server):
    messages = build_messages(6000)
    truncating_server = start_server(
        build_response(lambda words: CONTEXT_SIZE, "from truncated prompt")
    )
    with pytest.raises(HoverpilotError, match="truncated"):
        open_session(truncating_server).get_reply("step", messages)

    session = open_session(start_server(build_response(lambda words: words, "from full prompt")))
    assert session.get_reply("step", messages).text == "from full prompt"
    assert session.request_log.compute_usage()["calls"] == 3
    assert session.request_log.compute_usage()["tokens"] == 2 * CONTEXT_SIZE + 6000


@pytest.mark.parametrize(
    ("word_count", "count_tokens", "expected_request_count"),
    [
        pytest.param(6000, lambda words: words, 1, id="complete"),
        pytest.param(6000, lambda words: 0, 1, id="usage not counted"),
        pytest.param(CONTEXT_SIZE, lambda words: words, 2, id="coincidence"),
        pytest.param(6000, lambda words: 50 if words == 6000 else words, 2, id="prefix cached"),
    ],
)
def test_complete_prompt_is_accepted(
    start_server, word_count, count_tokens, expected_request_count
):
    server = start_server(build_response(count_tokens))
    assert open_session(server).get_reply("step", build_messages(word_count)).text == "response"
    assert open_session(server).get_reply("step", build_messages(word_count)).text == "response"
    assert len(server.requests) == expected_request_count


def test_reasoning_removed_by_chat_template_is_not_truncation(start_server):
    reasoning = {"role": "assistant", "content": "<think>" + "word " * 2000 + "</think>"}
    server = start_server(build_response(lambda words: words - 2000))
    messages = [*build_messages(100), reasoning, *build_messages(100)]
    assert open_session(server).get_reply("step", messages).text == "response"
