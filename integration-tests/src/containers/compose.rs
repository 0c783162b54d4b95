//! A Compose project under a name of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use super::cleanup::Cleanup;
use super::{DOCKER_WAIT, printed, succeeds, text, try_printed, unique_name};
use crate::eventually_within;

const PROJECT_LABEL: &str = "com.docker.compose.project";

/// The `compose.yaml` of a folder. Its containers, networks and volumes are removed on drop, and a
/// failed test gets their logs.
pub struct Compose {
    name: String,
    folder: PathBuf,
    variables: Vec<(String, String)>,
    _cleanup: Cleanup,
}

impl Compose {
    /// A project that has not been started.
    pub fn new(folder: &Path) -> Self {
        let name = unique_name();
        let cleanup = Cleanup::of(format!("{PROJECT_LABEL}={name}"));
        Self { name, folder: folder.to_owned(), variables: Vec::new(), _cleanup: cleanup }
    }

    /// Sets a variable that the file uses.
    pub fn variable(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.to_owned(), value.to_string()));
        self
    }

    /// Runs a Compose command that must succeed, and returns its stdout.
    pub async fn run(&self, args: &[&str]) -> String {
        printed(self.command(args)).await
    }

    /// Like [`run`](Self::run), but a failure gives all that it printed.
    pub async fn try_run(&self, args: &[&str]) -> Result<String, String> {
        try_printed(self.command(args)).await
    }

    /// What `docker inspect` says of a service's container.
    pub async fn inspect(&self, service: &str) -> Value {
        let mut list = Command::new("docker");
        list.args(["ps", "--all", "--quiet", "--filter"]);
        list.arg(format!("label={PROJECT_LABEL}={}", self.name));
        list.arg("--filter").arg(format!("label=com.docker.compose.service={service}"));
        let ids = printed(list).await;
        let id = ids.lines().next().unwrap_or_else(|| panic!("{service} has no container"));
        inspect(id).await
    }

    /// Waits until a service's health check passes.
    pub async fn await_healthy(&self, service: &str) {
        let container = self.inspect(service).await;
        let id = container["Id"].as_str().expect("a container has an id");
        let healthy = || async {
            let state = inspect(id).await["State"].take();
            assert_eq!(state["Status"], "running", "{service}: {state}");
            assert_ne!(state["Health"]["Status"], "unhealthy", "{service}: {state}");
            state["Health"]["Status"] == "healthy"
        };
        eventually_within(DOCKER_WAIT, &format!("{service} to be healthy"), healthy).await;
    }

    fn command(&self, args: &[&str]) -> Command {
        let program = program().expect("Docker Compose is installed");
        let mut command = Command::new(program[0]);
        command.args(&program[1..]).args(["--project-name", &self.name, "--file", "compose.yaml"]);
        command.args(args).current_dir(&self.folder).envs(self.variables.iter().cloned());
        // The first version gives up on a busy engine after a minute.
        command.env("COMPOSE_HTTP_TIMEOUT", DOCKER_WAIT.as_secs().to_string());
        command
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(logs) = self.command(&["logs", "--no-color", "-t", "--tail=40"]).output()
        {
            eprintln!("{}", text(&logs.stdout));
        }
    }
}

async fn inspect(id: &str) -> Value {
    let mut docker = Command::new("docker");
    docker.args(["inspect", "--format", "{{json .}}", id]);
    serde_json::from_str(&printed(docker).await).expect("docker prints JSON")
}

/// Docker's plugin, or else the program of its own.
pub(super) fn program() -> Option<&'static [&'static str]> {
    static FOUND: OnceLock<Option<&[&str]>> = OnceLock::new();
    let forms: [&'static [&'static str]; 2] = [&["docker", "compose"], &["docker-compose"]];
    *FOUND
        .get_or_init(|| forms.into_iter().find(|form| succeeds(&[form, &["version"][..]].concat())))
}
