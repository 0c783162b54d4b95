//! A command's input, output and ending.

use std::future::{pending, ready};
use std::process::Stdio;

use fencepost::process::{Command, Ending, Output};
use futures::StreamExt;
use tokio::time::sleep;

use crate::support::{DEADLINE, assert_fails, rerun, rerun_dir, sh};

const MIB: usize = 1024 * 1024;

fn script(text: &str) -> Command {
    Command::new(["sh", "-c", text])
}

async fn run(command: Command, limit: usize) -> Output {
    command.capture(limit, sleep(DEADLINE)).await.unwrap()
}

fn code(ending: Ending) -> Option<i32> {
    match ending {
        Ending::Exited(status) => status.code(),
        _ => None,
    }
}

#[tokio::test]
async fn arguments_environment_and_status_pass_through_untouched() {
    let command = Command::new(["sh", "-c", r#"echo "$A|$1"; cat; exit 7"#, "sh", "* $A"]);
    let output = run(command.env("A", "a b"), MIB).await;
    assert_eq!(output.stdout, b"a b|* $A\n");
    assert_eq!(code(output.ending), Some(7));
}

#[tokio::test]
async fn stdin_may_be_ignored_or_read_late() {
    let input = vec![b'x'; 2 * MIB];
    let ignored = run(script("true").stdin(input.clone()), MIB).await;
    assert_eq!(code(ignored.ending), Some(0));

    let late = script("head -c 1048576 /dev/zero; head -c 1048576 /dev/zero >&2; cat");
    let output = run(late.stdin(input).quiet(), 3 * MIB).await;
    assert_eq!(code(output.ending), Some(0));
    assert_eq!(output.stdout.len(), 3 * MIB);
}

#[tokio::test]
async fn the_stdout_limit_is_exact_and_ends_the_command() {
    assert_eq!(code(run(script("printf 1234"), 4).await.ending), Some(0));
    for text in ["printf 12345", "yes", "printf 12345; sleep 300"] {
        let output = run(script(text), 4).await;
        assert_eq!(output.ending, Ending::OverLimit, "{text}");
        assert_eq!(output.stdout.len(), 4);
    }
}

#[tokio::test]
async fn stderr_passes_through_and_its_tail_is_kept() {
    let noise = "€".repeat(50_000) + "ok";
    if rerun_dir().is_some() {
        let output = run(script("cat >&2").stdin(noise), 0).await;
        return assert_eq!(output.stderr_tail, "€".repeat(1364) + "ok");
    }
    let name = "process::stderr_passes_through_and_its_tail_is_kept";
    let output = rerun(name, "/".as_ref()).output().await.unwrap();
    assert!(output.status.success());
    assert_eq!(output.stderr, noise.as_bytes());
}

#[tokio::test]
async fn inherited_stdio_is_ours() {
    if rerun_dir().is_some() {
        let command = script("read line; echo $line >&2; exit 4");
        return assert_eq!(code(command.inherit(sleep(DEADLINE)).await.unwrap()), Some(4));
    }
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("in"), "hello\n").unwrap();
    let mut parent = rerun("process::inherited_stdio_is_ours", dir.path());
    parent.stdin(Stdio::from(std::fs::File::open(dir.path().join("in")).unwrap()));
    let output = parent.output().await.unwrap();
    assert!(output.status.success());
    assert_eq!(output.stderr, b"hello\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_inheriting_command_can_read_the_terminal() {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

    if rerun_dir().is_some() {
        rustix::process::setsid().unwrap();
        rustix::process::ioctl_tiocsctty(std::io::stdin()).unwrap();
        let ending = script("read code; exit $code").inherit(sleep(DEADLINE)).await;
        return assert_eq!(code(ending.unwrap()), Some(9));
    }
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = openpt(flags).unwrap();
    unlockpt(&keyboard).unwrap();
    let name = "process::an_inheriting_command_can_read_the_terminal";
    let mut parent = rerun(name, "/".as_ref());
    parent.stdin(ioctl_tiocgptpeer(&keyboard, flags).unwrap());
    rustix::io::write(&keyboard, b"9\n").unwrap();
    assert!(parent.status().await.unwrap().success());
}

#[tokio::test]
async fn a_command_that_cannot_start_is_named() {
    let start = |argv: &[&str]| Command::new(argv.to_vec()).capture(0, pending());
    let missing = start(&["no-such-program"]).await;
    assert_fails(missing, &["no-such-program", "No such file", "PATH"]);
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    assert_fails(start(&[path]).await, &[path, "Permission denied"]);
    assert_fails(start(&[]).await, &["empty"]);
}

#[tokio::test]
async fn nothing_starts_after_stop() {
    let dir = tempfile::tempdir().unwrap();
    let output = sh(dir.path(), "touch ran").capture(0, ready(())).await;
    assert_eq!(output.unwrap().ending, Ending::Stopped);
    assert!(!dir.path().join("ran").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn many_commands_at_once_leave_each_other_alone() {
    let echo = |number: usize| async move {
        let command = Command::new(["cat"]).stdin(number.to_string());
        let output = tokio::spawn(run(command, 16)).await.unwrap();
        assert_eq!(code(output.ending), Some(0));
        assert_eq!(output.stdout, number.to_string().as_bytes());
    };
    let numbers = futures::stream::iter(0..1000);
    numbers.for_each_concurrent(32, echo).await;
}
