//! A throwaway PostgreSQL server, from the binaries on this system.

use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Once;
use std::time::{Duration, Instant};
use std::{env, fs};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{DEADLINE, Port, Process, eventually};

const MISSING: &str = "no PostgreSQL server was found on PATH, in /usr/lib/postgresql or through \
                       pg_config; on Debian, install the package postgresql";

/// A server on loopback with a random password. It stops, and its data goes, on drop.
pub struct Postgres {
    server: Process,
    config: String,
    _port: Port,
    _dir: TempDir,
}

impl Postgres {
    /// Whether a test that needs a server can run. If not, this says so on the terminal, and
    /// panics where `CI` is set.
    pub fn is_available() -> bool {
        static NOTICE: Once = Once::new();
        if binaries().is_some() {
            return true;
        }
        let in_ci = env::var("CI").is_ok_and(|value| !matches!(&*value, "" | "0" | "false"));
        assert!(!in_ci, "{MISSING}");
        // The test harness captures `eprintln!`, but not this.
        NOTICE.call_once(|| {
            _ = writeln!(std::io::stderr(), "\nLEFT OUT: the PostgreSQL tests, since {MISSING}");
        });
        false
    }

    /// Starts a server, and waits until it takes connections.
    pub async fn start() -> Self {
        let binaries = binaries().expect(MISSING);
        let dir = TempDir::with_prefix("fencepost-postgres-").expect("a temporary folder");
        let password = format!("{:016x}", RandomState::new().hash_one(0));
        let mut private = fs::metadata(&dir).expect("the folder exists").permissions();
        std::os::unix::fs::PermissionsExt::set_mode(&mut private, 0o700);
        fs::set_permissions(&dir, private).expect("the folder is ours");
        let (secret, log) = (dir.path().join("password"), dir.path().join("log"));
        fs::write(&secret, &password).expect("the folder is writable");
        // The server refuses to run as root.
        let user = rustix::process::geteuid().is_root().then(|| (nobody("-u"), nobody("-g")));
        if let Some((uid, gid)) = user {
            for path in [dir.path(), &secret] {
                std::os::unix::fs::chown(path, Some(uid), Some(gid)).expect("root may chown");
            }
        }
        let command = |program: &str| {
            let mut command = Command::new(binaries.join(program));
            command.env_clear().env("LC_ALL", "C").current_dir(&dir).stdin(Stdio::null());
            let log = fs::OpenOptions::new().append(true).create(true).open(&log);
            command.args(["-D", "data"]).stderr(log.expect("the folder is writable"));
            if let Some((uid, gid)) = user {
                command.uid(uid).gid(gid);
            }
            command
        };
        let said = || fs::read_to_string(&log).unwrap_or_default();

        let mut init = command("initdb");
        init.args(["--no-sync", "--encoding=UTF8", "--username=fencepost", "--auth=password"]);
        let mut init = Process::spawn(init.arg("--pwfile").arg(&secret));
        assert!(init.wait().await.success(), "initdb failed: {}", said());

        let port = Port::reserve();
        let (host, number) = (port.address().ip(), port.address().port());
        let mut server = command("postgres");
        server.args(["-F", "-k", "", "-h", &host.to_string(), "-p", &number.to_string()]);
        let mut server = Process::spawn(&mut server);
        eventually("PostgreSQL to start", || {
            assert!(server.status().is_none(), "PostgreSQL exited: {}", said());
            std::future::ready(said().contains("ready to accept connections"))
        })
        .await;
        let config =
            format!("host={host} port={number} user=fencepost password={password} dbname=postgres");
        Self { server, config, _port: port, _dir: dir }
    }

    /// The connection string.
    pub fn config(&self) -> &str {
        &self.config
    }
}

impl Drop for Postgres {
    /// On SIGQUIT the server ends its children and frees its shared memory, as SIGKILL would not.
    fn drop(&mut self) {
        if self.server.status().is_none() {
            self.server.signal(Signal::QUIT);
        }
        let start = Instant::now();
        while self.server.status().is_none() && start.elapsed() < DEADLINE {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn binaries() -> Option<PathBuf> {
    let on_path = env::var_os("PATH").unwrap_or_default();
    let debian = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let configured = std::iter::once_with(|| printed("pg_config", &["--bindir"])).flatten();
    env::split_paths(&on_path)
        .chain(debian.map(|version| version.path().join("bin")))
        .chain(configured.map(PathBuf::from))
        .find(|folder| ["initdb", "postgres"].iter().all(|name| folder.join(name).is_file()))
}

fn nobody(flag: &str) -> u32 {
    let id = printed("id", &[flag, "nobody"]).and_then(|id| id.parse().ok());
    id.expect("there is a user called nobody")
}

fn printed(program: &str, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
