//! Images made of this machine's files, and Compose projects that run them. Nothing is pulled.

mod cleanup;
mod compose;
mod image;
mod python;
mod scope;

use std::env;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

pub use compose::Compose;
pub use image::{Image, ImageBuilder};
pub use python::Python;
pub use scope::Scope;

/// How long one Docker command may take.
const DOCKER_WAIT: Duration = Duration::from_secs(5 * 60);

/// Whether a test that needs containers can run. If not, this says so on the terminal, and panics
/// where `CI` is set.
pub fn are_available() -> bool {
    let needs = [
        ("Linux", cfg!(target_os = "linux")),
        ("a Docker engine", succeeds(&["docker", "info"])),
        ("Docker Compose", compose::program().is_some()),
        ("wget", succeeds(&["wget", "--help"])),
        ("Python with pip", succeeds(&["python3", "-m", "pip", "--version"])),
    ];
    let Some((missing, _)) = needs.into_iter().find(|(_, is_there)| !is_there) else { return true };
    let in_ci = env::var("CI").is_ok_and(|value| !matches!(&*value, "" | "0" | "false"));
    assert!(!in_ci, "CI may not leave out the container tests, which need {missing}");
    // The test harness captures `eprintln!`, but not this.
    _ = writeln!(std::io::stderr(), "\nLEFT OUT: the container tests, for want of {missing}");
    false
}

/// Whether a Docker engine runs as root on this very machine. The containers of any other have
/// addresses that can't be reached from here.
pub fn has_engine() -> bool {
    let mut info = Command::new("docker");
    info.args(["info", "--format", "{{.Name}} {{.SecurityOptions}}"]).stdin(Stdio::null());
    let Some(said) = info.output().ok().filter(|said| said.status.success()) else { return false };
    let said = String::from_utf8_lossy(&said.stdout);
    let is_remote =
        env::var("DOCKER_HOST").is_ok_and(|it| !it.is_empty() && !it.starts_with("unix:"));
    let is_apart = said.starts_with("docker-desktop ") || said.contains("rootless");
    cfg!(target_os = "linux") && !is_remote && !is_apart
}

fn succeeds(argv: &[&str]) -> bool {
    let output = Command::new(argv[0]).args(&argv[1..]).stdin(Stdio::null()).output();
    output.is_ok_and(|output| output.status.success())
}

fn unique_name() -> String {
    format!("fencepost-test-{:016x}", RandomState::new().hash_one(std::process::id()))
}

/// The stdout of a command that must succeed.
async fn printed(command: Command) -> String {
    try_printed(command).await.unwrap_or_else(|why| panic!("{why}"))
}

async fn try_printed(command: Command) -> Result<String, String> {
    let shown = format!("{:?} {:?}", command.get_program(), Vec::from_iter(command.get_args()));
    let mut command = tokio::process::Command::from(command);
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(DOCKER_WAIT, output).await;
    let output = output.unwrap_or_else(|_| panic!("{shown} ran out of time"));
    let output = output.unwrap_or_else(|error| panic!("cannot run {shown}: {error}"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| text(&bytes));
    if !output.status.success() {
        return Err(format!("{shown} ended with {}:\n{stdout}{stderr}", output.status));
    }
    Ok(stdout)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
