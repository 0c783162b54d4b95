"""The idempotency checker of `fencepost.testing`."""
