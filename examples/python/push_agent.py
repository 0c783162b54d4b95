"""An agent that is an HTTP server: the sidecar posts it tasks, and its answers are their results.

Needs `pip install standardwebhooks`, and the target's secret in PUSH_SECRET. See docs/push.md.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

BODY_BYTES_MAX = 100 * 1024 * 1024
webhook = Webhook(os.environ["PUSH_SECRET"])


class Agent(BaseHTTPRequestHandler):
    timeout = 30

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > BODY_BYTES_MAX:
            return self.answer(413, "the body is too large, or its length is not given")
        try:
            task = webhook.verify(self.rfile.read(int(length)), dict(self.headers))
        except WebhookVerificationError as refusal:
            return self.answer(401, str(refusal))
        text = task.get("payload")
        if not isinstance(text, str):
            return self.answer(422, "the payload must be a string")  # fails the task for good
        self.answer(200, {"words": len(text.split())})

    def answer(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8000
    with ThreadingHTTPServer(("127.0.0.1", port), Agent) as server:
        print(f"http://127.0.0.1:{server.server_port}/tasks", flush=True)
        server.serve_forever()
