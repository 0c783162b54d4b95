//! A label for what a test makes in Docker by other means than Compose.

use std::process::Command;

use super::cleanup::Cleanup;
use super::{printed, unique_name};

/// Each container, network and volume with its label is removed on drop, or if the test is killed.
pub struct Scope {
    name: String,
    _cleanup: Cleanup,
}

impl Scope {
    /// The label's key. Its value is the scope's [name](Self::name).
    pub const LABEL: &str = "fencepost-test";

    /// A scope with nothing in it.
    pub fn unique() -> Self {
        let name = unique_name();
        Self { _cleanup: Cleanup::of(format!("{}={name}", Self::LABEL)), name }
    }

    /// A name that no other test has.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Creates a `network` or a `volume` in the scope.
    pub async fn create(&self, kind: &str, name: &str, options: &[&str]) {
        let label = format!("--label={}={}", Self::LABEL, self.name);
        self.docker(&[&[kind, "create", &label], options, &[name]].concat()).await;
    }

    /// Runs a Docker command that must succeed, and returns its stdout.
    pub async fn docker(&self, args: &[&str]) -> String {
        let mut docker = Command::new("docker");
        docker.args(args);
        printed(docker).await
    }
}
