//! The submitter's side: submitting, inspecting, awaiting, cancelling and retrying tasks.

pub(crate) mod admit;
pub(crate) mod handle;
pub(crate) mod list;
pub(crate) mod status;
pub(crate) mod submit;
pub(crate) mod watch;
