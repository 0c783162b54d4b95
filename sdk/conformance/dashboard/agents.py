"""Plays the agents, one request at a time, so that a test can stop a task in any state."""

from typing import Any

from harness.servers import Http


class Attempt:
    def __init__(self, http: Http, claim: dict[str, Any]) -> None:
        self.http, self.id, self.fence = http, claim["id"], claim["fence"]

    def post(self, call: str, /, **body: Any) -> Any:
        return self.http.post(f"/v1/tasks/{self.id}/{call}", fence=self.fence, **body)

    def park_on(self, call: str, **body: Any) -> None:
        path, body = f"/v1/tasks/{self.id}/{call}", {"fence": self.fence, **body}
        self.post("park", wait=self.http.request("POST", path, body).body["wait"])

    def step(self, name: str, result: Any) -> None:
        self.post(f"steps/{name}/begin", call_id="only")
        self.post(f"steps/{name}/complete", call_id="only", result=result)

    def ask(self, prompt: str, **terms: Any) -> str:
        """Waits for the answer, and returns the question's id."""
        id = self.post("questions/asked", prompt=prompt, **terms)["id"]
        self.park_on("questions/asked", prompt=prompt, **terms, **{"await": True})
        return id


class Agents(Http):
    def claim(self, subject: str, **terms: Any) -> Attempt:
        claim = self.post("/v1/claims", subject=subject, wait="30s", lease="5m", **terms)
        return Attempt(self, claim)

    def start(self, subject: str, payload: Any = None, **options: Any) -> Attempt:
        self.submit(subject, payload, **options)
        return self.claim(subject)

    def failed(self, subject: str, error: str, payload: Any = None) -> str:
        attempt = self.start(subject, payload)
        attempt.post("fail", error=error, retry=False)
        return attempt.id

    def question(self, id: str) -> Any:
        return self.get(f"/v1/questions/{id}")
