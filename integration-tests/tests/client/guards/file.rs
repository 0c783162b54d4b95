//! The file guard.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Barrier;

use fencepost_client::ErrorKind;
use fencepost_client::guard::FileGuard;
use tempfile::TempDir;

use super::owner::{Owner, Part, pause};
use super::{fails, stale};
use crate::support::{Site, ms};

const COPIES: usize = 20_000;

pub fn write_late(path: &Path, fence: u64) -> String {
    let guard = FileGuard::new(path);
    guard.raise(fence).unwrap();
    pause();
    format!("{:?}", guard.write(fence, "old"))
}

/// Takes the lock as the manual tells other programs to.
pub fn hold_lock(path: &Path, fence: u64) -> String {
    FileGuard::new(path).write(fence, "old").unwrap();
    let lock = File::open(ledger(path).join("lock")).unwrap();
    lock.lock().unwrap();
    pause();
    "unlocked".to_owned()
}

pub fn rewrite_for_ever(path: &Path, mut fence: u64) -> String {
    for round in 0_u64.. {
        FileGuard::new(path).write(fence, format!("{fence}\n").repeat(COPIES)).unwrap();
        if round == 0 {
            println!("paused");
        }
        fence += 1;
    }
    unreachable!()
}

fn ledger(path: &Path) -> PathBuf {
    path.with_file_name(".fences").join(path.file_name().unwrap())
}

fn scratch() -> (TempDir, PathBuf, FileGuard) {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("plan");
    (dir, path.clone(), FileGuard::new(path))
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

fn names(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn a_frozen_owner_cannot_overwrite_its_successor() {
    let (site, (_dir, path, guard)) = (Site::single().await, scratch());
    let mut owner = Owner::start(&site, Part::BeforeFileWrite(path.clone())).await;
    let lease = owner.depose(&site).await;
    guard.write(lease.fence(), "new").unwrap();
    owner.wakes_up_stale(&lease).await;
    assert_eq!(text(&path), "new");
    assert_eq!(names(&ledger(&path)), ["fence", "lock"]);
    assert_eq!(text(&ledger(&path).join("fence")), format!("{}\n", lease.fence()));
}

#[tokio::test]
async fn an_owner_frozen_with_the_lock_costs_a_bounded_wait() {
    let (site, (_dir, path, guard)) = (Site::single().await, scratch());
    let mut owner = Owner::start(&site, Part::HoldingFileLock(path.clone())).await;
    let lease = owner.depose(&site).await;
    let outcome = guard.clone().wait(ms(200)).write(lease.fence(), "new");
    fails(outcome, ErrorKind::Held, "stayed locked for 200ms");
    assert_eq!(text(&path), "old");
    owner.process.kill().await;
    guard.write(lease.fence(), "new").unwrap();
    assert_eq!(text(&path), "new");
}

/// What a frozen writer has on disk is what a crash at that instant would leave.
#[tokio::test]
async fn at_every_instant_the_file_is_whole_and_its_fence_is_stored() {
    let (site, (_dir, path, guard)) = (Site::single().await, scratch());
    let mut owner = Owner::start(&site, Part::RewritingFile(path.clone())).await;
    for _ in 0..150 {
        owner.process.freeze().await;
        let content = text(&path);
        let fence: u64 = content.lines().next().unwrap().parse().unwrap();
        assert!(content == format!("{fence}\n").repeat(COPIES), "the file is torn");
        assert!(guard.newest().unwrap() >= Some(fence));
        owner.process.thaw().await;
        tokio::time::sleep(ms(1)).await;
    }
    owner.process.kill().await;
    guard.write(guard.newest().unwrap().unwrap() + 2, "after").unwrap();
    assert_eq!(names(&ledger(&path)), ["fence", "lock"]);
}

#[test]
fn of_racing_writers_the_highest_fence_stays() {
    for _ in 0..10 {
        let ((_dir, path, guard), start) = (scratch(), Barrier::new(8));
        let guard = guard.wait(fencepost_testkit::DEADLINE);
        std::thread::scope(|scope| {
            for fence in 1..=8 {
                let (guard, start) = (&guard, &start);
                scope.spawn(move || {
                    start.wait();
                    if let Err(error) = guard.write(fence, fence.to_string()) {
                        assert_eq!(error.kind(), ErrorKind::Stale, "{error}");
                    }
                });
            }
        });
        assert_eq!((text(&path), guard.newest().unwrap()), ("8".to_owned(), Some(8)));
    }
}

struct Reader<F>(F);

impl<F: FnMut() -> io::Result<usize>> Read for Reader<F> {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0()
    }
}

#[test]
fn a_slow_or_failing_reader_changes_nothing_and_holds_nobody_up() {
    let (_dir, path, guard) = scratch();
    let overtaken = Reader(|| guard.write(6, "new").map(|()| 0).map_err(io::Error::other));
    assert_eq!(stale(guard.write_from(5, b"old".chain(overtaken))), (5, 6));
    let broken = b"half".chain(Reader(|| Err(io::Error::other("the pipe broke"))));
    fails(guard.write_from(7, broken), ErrorKind::Other, "the pipe broke");
    assert_eq!((text(&path), guard.newest().unwrap()), ("new".to_owned(), Some(6)));
    assert_eq!(names(&ledger(&path)), ["fence", "lock"]);
}

#[test]
fn owner_permissions_and_links_are_kept() {
    let (dir, path, guard) = scratch();
    fs::write(&path, "first").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o750)).unwrap();
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&path, Some(1234), Some(5678)).unwrap();
    }
    let facts = || fs::metadata(&path).map(|file| (file.mode(), file.uid(), file.gid())).unwrap();
    let (before, link) = (facts(), dir.path().join("link"));
    symlink(&path, &link).unwrap();
    FileGuard::new(&link).write(2, "second").unwrap();
    assert!(link.is_symlink());
    assert_eq!((text(&path), facts()), ("second".to_owned(), before));
    assert_eq!(stale(guard.raise(1)), (1, 2));
    guard.write(2, "").unwrap();
    assert_eq!(text(&path), "");
    FileGuard::new(dir.path().join("n".repeat(255))).write(0, "the longest name").unwrap();
}

#[test]
fn bad_paths_and_fences_are_refused_by_cause() {
    let (dir, path, guard) = scratch();
    symlink("nothing", dir.path().join("link")).unwrap();
    for (name, cause) in [
        (".", "not a regular file"),
        ("link", "a link to nothing"),
        ("new/", "names no file"),
        ("missing/plan", "folder does not exist"),
        (".fences", "kept for the fences"),
    ] {
        fails(FileGuard::new(dir.path().join(name)).write(1, ""), ErrorKind::InvalidInput, cause);
    }
    fails(guard.write(u64::MAX, ""), ErrorKind::InvalidInput, "from 0 to 9223372036854775807");
    assert_eq!(names(dir.path()), ["link"]);

    guard.write(5, "kept").unwrap();
    fs::write(ledger(&path).join("fence"), "").unwrap();
    fails(guard.write(1, "lost"), ErrorKind::Other, "cannot read the fence");
    assert_eq!(text(&path), "kept");
}
