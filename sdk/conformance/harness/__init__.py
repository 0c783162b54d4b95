"""What the conformance tests share: real processes, and ways to steer and break them."""
