"""The persistent log of chat requests, which is also the cache from which a search resumes."""

import hashlib
import json
import threading
from pathlib import Path
from typing import Any, TypedDict, cast

from hoverpilot.lab.reward_design.chat_client import Message, Reply
from hoverpilot.support.files import read_json, write_json

SEARCH_FORMAT = 2
"""The version of a search's JSON files.

Format 1 had different prompts, two images per flight, and no alignment rating or success rate.
"""
_FORMAT_1_REPAIR_PREFIX = "That answer"


class RequestRecord(TypedDict):
    """The contents of one file of the log."""

    step: str
    """The step of the search that sent the request, such as "reward 1.2"."""
    question: str | None
    """The cache key, or None if the reply must not be reused."""
    prompt: str
    """The text of the last message."""
    reply: dict[str, Any] | None
    """The fields of `Reply`, or None if the request failed."""
    seconds: float
    format: int


def hash_values(*values: Any) -> str:
    """Return the hexadecimal SHA-256 digest of JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


class RequestLog:
    """One numbered JSON file per request. Records may be added and looked up concurrently."""

    def __init__(self, directory: Path, cache_namespace: Any) -> None:
        """Load the records in `directory`, creating it if necessary.

        Args:
            directory: Where the files are stored.
            cache_namespace: A JSON-serializable value that is part of every cache key.
        """
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self._cache_namespace = cache_namespace
        self._lock = threading.Lock()
        self._records = {
            path: cast(RequestRecord, read_json(path, SEARCH_FORMAT))
            for path in sorted(directory.glob("[0-9]*.json"))
        }
        self.format_1_replies: dict[str, list[Reply]] = {}
        """For each step, the first reply and then its repairs. See `load_format_1_replies`."""

    def load_format_1_replies(self) -> None:
        """Index the format 1 replies by step, since today's prompts do not match their keys."""
        for record in self._records.values():
            if record["format"] != 1 or not record["question"] or not record["reply"]:
                continue
            step = record["step"]
            if not record["prompt"].startswith(_FORMAT_1_REPAIR_PREFIX):
                # A repeated step means that --force replaced it, and all the steps after it.
                while step in self.format_1_replies:
                    self.format_1_replies.popitem()
            self.format_1_replies.setdefault(step, []).append(Reply(**record["reply"]))

    def compute_cache_key(self, step: str, messages: list[Message], model: str | None) -> str:
        """Return the key under which the reply to exactly this request is stored."""
        return hash_values(self._cache_namespace, step, messages, model)

    def find_reply(self, step: str, messages: list[Message], model: str | None) -> Reply | None:
        """Return the stored reply to this request, or None if there is none."""
        format_1_replies = self.format_1_replies.get(step, [])
        turn_index = sum(message["role"] == "assistant" for message in messages)
        if turn_index < len(format_1_replies):
            return format_1_replies[turn_index]
        cache_key = self.compute_cache_key(step, messages, model)
        for record in self._list_records():
            if record["question"] == cache_key and record["reply"]:
                return Reply(**record["reply"])
        return None

    def find_follow_up_prompt(
        self, step: str, messages: list[Message], model: str | None
    ) -> str | None:
        """Return the text of a user message that followed `messages` and got a reply, if any."""
        for record in self._list_records():
            if record["step"] == step and record["reply"]:
                extended_messages = [*messages, {"role": "user", "content": record["prompt"]}]
                if record["question"] == self.compute_cache_key(step, extended_messages, model):
                    return record["prompt"]
        return None

    def add_record(self, step: str, messages: list[Message]) -> tuple[Path, RequestRecord]:
        """Store a record without a reply. The caller completes it and calls `save_record`."""
        content = messages[-1]["content"]
        record = RequestRecord(
            step=step,
            question=None,
            prompt=content if isinstance(content, str) else content[-1]["text"],
            reply=None,
            seconds=0.0,
            format=SEARCH_FORMAT,
        )
        with self._lock:
            number = max((int(path.stem) for path in self._records), default=0) + 1
            path = self.directory / f"{number:04}.json"
            self._records[path] = record
        self.save_record(path)
        return path, record

    def save_record(self, path: Path) -> None:
        """Write the current contents of the record that belongs to `path`."""
        write_json(path, dict(self._records[path]))

    def invalidate_steps(self, step_prefix: str) -> None:
        """Stop reusing the replies of the steps with this prefix. They still count as usage."""
        for path, record in self._records.items():
            if record["step"].startswith(step_prefix):
                record["question"] = None
                self.save_record(path)

    def compute_usage(self) -> dict[str, float]:
        """Return the total `calls`, `tokens` and `model_s` of all runs of the search."""
        records = self._list_records()
        return {
            "calls": len(records),
            "tokens": sum(record["reply"]["tokens"] for record in records if record["reply"]),
            "model_s": round(sum(record["seconds"] for record in records), 1),
        }

    def _list_records(self) -> list[RequestRecord]:
        with self._lock:
            return list(self._records.values())
