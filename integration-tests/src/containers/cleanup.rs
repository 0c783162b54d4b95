//! Removes what a test has made in Docker, even if the test's process is killed.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::DOCKER_WAIT;

/// Waits for the end of stdin, and then removes all that has the label `$1`. It looks again until
/// nothing is left, since an image cannot go while another clean-up is removing its containers.
const SCRIPT: &str = r#"
trap '' HUP INT TERM
read -r _
for round in 1 2 3 4 5 6 7 8 9 10; do
    found=
    for kind in 'container ls --all' 'network ls' 'volume ls' 'image ls'; do
        ids=$(docker $kind --quiet --filter "label=$1")
        [ -n "$ids" ] || continue
        found=yes
        case $kind in
            container*) docker rm --force --volumes $ids ;;
            *) docker ${kind%% *} rm $ids || sleep 2 ;;
        esac
    done
    [ -n "$found" ] || exit 0
done
exit 1
"#;

pub(super) struct Cleanup {
    shell: Child,
    label: String,
}

impl Cleanup {
    /// `label` is `NAME=VALUE`, and must be this test's alone.
    pub(super) fn of(label: String) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "fencepost-cleanup", &label]).current_dir("/").process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { shell: shell.spawn().expect("a shell starts"), label }
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        drop(self.shell.stdin.take());
        let start = Instant::now();
        while matches!(self.shell.try_wait(), Ok(None)) && start.elapsed() < DOCKER_WAIT {
            std::thread::sleep(Duration::from_millis(20));
        }
        let is_clean = matches!(self.shell.try_wait(), Ok(Some(status)) if status.success());
        let label = &self.label;
        assert!(is_clean || std::thread::panicking(), "Docker still has things labelled {label}");
    }
}
