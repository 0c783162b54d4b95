//! Fencepost client.
