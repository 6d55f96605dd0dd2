"""A mock OpenAI-compatible chat server on an ephemeral loopback port."""

import csv
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKENS_PER_COMPLETION = 10


class ChatRequest(BaseHTTPRequestHandler):
    """One request, with its parsed JSON in `body`."""

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(self)
        response = self.server.responder(self)
        with suppress(OSError):  # the client may have disconnected
            if callable(response):
                response(self)
            elif isinstance(response, tuple):
                self.send_http_response(*response)
            else:
                self.send_completion(
                    response if isinstance(response, str) else json.dumps(response)
                )

    def send_completion(self, content, finish_reason="stop", **message_fields):
        choice = {"message": {"content": content, **message_fields}, "finish_reason": finish_reason}
        usage = {"total_tokens": TOKENS_PER_COMPLETION}
        self.send_http_response(200, json.dumps({"choices": [choice], "usage": usage}))

    def send_http_response(self, status, body="", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body.encode()), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        """Disable the access log."""


@contextmanager
def run_mock_server(responder):
    """Yield a running server that has a `url` and a list of the `requests` that it received.

    `responder(request)` returns the completion's text, a value to send as its JSON text,
    `(status, body, headers)`, or a function that takes the request and writes the response.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatRequest) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests = []
        server.responder = responder
        threading.Thread(
            target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True
        ).start()
        try:
            yield server
        finally:
            server.shutdown()


def get_text(content):
    """Return the text of a message's content, without any image."""
    return content if isinstance(content, str) else content[-1]["text"]


def get_initial_content(request):
    """Return the content of the first user message, which follows the system prompt."""
    return request.body["messages"][1]["content"]


def get_response_key(request):
    """Return the first key of the example that ends the prompt, which identifies the schema."""
    example = get_text(get_initial_content(request)).splitlines()[-1]
    return re.match(r'\{"(\w+)"', example)[1]


def parse_last_log_row(prompt):
    """Return the last row of the CSV flight log in `prompt`, as strings by column name."""
    csv_log = re.search(r"^time_s,.*?\n\n", prompt, re.DOTALL | re.MULTILINE)[0]
    return list(csv.DictReader(csv_log.splitlines()))[-1]
