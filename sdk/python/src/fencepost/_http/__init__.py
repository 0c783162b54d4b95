"""Requests to the sidecar. Its coroutines run on the SDK's own loop."""
