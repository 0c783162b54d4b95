//! Fetches Debian's own package, without root and without touching the system's apt state.
//!
//! The stable suites carry a server that is too old, so it comes from `unstable`.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::server::Server;
use super::tool;
use crate::process::Command;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const LOCAL_WAIT: Duration = Duration::from_secs(60);
const MIRRORS_TRIED: usize = 3;

/// Read after the system's configuration, whose proxies and credentials still apply.
const APT_CONF: &str = r#"
#clear APT::Update;
#clear APT::Default-Release;
#clear AptCli::Hooks;
#clear DPkg;
APT::Update::Error-Mode "any";
APT::Get::AllowUnauthenticated "false";
Acquire::AllowInsecureRepositories "false";
Acquire::Languages "none";
Debug::NoLocking "true";
Dir::State::Status "/dev/null";
Dir::Cache::pkgcache "";
Dir::Cache::srcpkgcache "";
"#;

/// A machine that runs Debian itself, not a derivative.
pub(super) struct Host {
    codename: String,
}

impl Host {
    pub(super) fn detect() -> Option<Self> {
        let release = fs::read_to_string("/etc/os-release").ok()?;
        let value = |key| {
            let value = release.lines().find_map(|line| line.strip_prefix(key))?;
            Some(value.trim_matches(['"', '\'']))
        };
        (value("ID=")? == "debian")
            .then(|| Self { codename: value("VERSION_CODENAME=").unwrap_or("sid").to_owned() })
    }

    /// Unpacks the server somewhere under `staging`.
    pub(super) async fn fetch(&self, staging: &Path, wait: Duration) -> Result<Server> {
        let list = Command::new([
            "apt-get",
            "indextargets",
            "--no-release-info",
            "--format",
            "$(REPO_URI) $(RELEASE) $(COMPONENT)",
            "Created-By: Packages",
        ]);
        let targets = tool::run("apt-get indextargets", list, LOCAL_WAIT).await?;
        let mut result = Err(anyhow!("apt's sources name no Debian mirror"));
        for (index, mirror) in self.mirrors(&targets).into_iter().enumerate() {
            result = fetch_from(mirror, &staging.join(format!("apt-{index}")), wait).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }

    /// The sources that look like Debian's main archive, likeliest first. A
    /// wrong guess is harmless, as it fails the check against Debian's keys.
    fn mirrors<'a>(&self, targets: &'a str) -> Vec<&'a str> {
        let sources: Vec<(&str, &str)> = targets
            .lines()
            .filter_map(|line| line.strip_suffix(" main")?.split_once(' '))
            .filter(|(uri, _)| !uri.starts_with("cdrom:"))
            .collect();
        let suites = [&self.codename, "stable", "oldstable", "testing", "unstable", "sid"];
        let mut mirrors = Vec::new();
        for &(uri, suite) in &sources {
            let has_updates = sources.contains(&(uri, &format!("{suite}-updates")));
            let last = uri.trim_end_matches('/').rsplit('/').next();
            // Vendors use the codename too, and sometimes a path ending in "debian".
            let named_debian = matches!(last, Some("debian" | "debian.list"));
            let candidate = (!has_updates, suite != self.codename, uri);
            if suites.contains(&suite)
                && (has_updates || named_debian)
                && !mirrors.iter().any(|&(_, _, known)| known == uri)
            {
                mirrors.push(candidate);
            }
        }
        mirrors.sort_by_key(|&(no_updates, other_suite, _)| (no_updates, other_suite));
        let best = mirrors.into_iter().take(MIRRORS_TRIED);
        best.map(|(_, _, uri)| uri).collect()
    }
}

async fn fetch_from(mirror: &str, dir: &Path, wait: Duration) -> Result<Server> {
    let ask = Command::new(["dpkg", "--print-architecture"]);
    let arch = tool::run("dpkg", ask, LOCAL_WAIT).await?;
    let options = format!("arch={} target=Packages signed-by={KEYRING}", arch.trim());
    for name in ["lists/partial", "cache/archives/partial", "empty"] {
        fs::create_dir_all(dir.join(name))?;
    }
    fs::write(dir.join("apt.conf"), APT_CONF)?;
    fs::write(dir.join("preferences"), "")?;
    let source = format!("deb [{options}] {mirror} unstable main\n");
    fs::write(dir.join("sources.list"), source)?;

    tool::run("apt-get update", apt_get(dir, &["update"]), wait).await?;
    let download = apt_get(dir, &["download", "nats-server"]);
    tool::run("apt-get download", download, wait).await?;

    let package = fs::read_dir(dir)?
        .filter_map(|entry| Some(entry.ok()?.path()))
        .find(|path| path.extension().is_some_and(|extension| extension == "deb"))
        .ok_or_else(|| anyhow!("apt-get download left no package"))?;
    let root = dir.join("root");
    let unpack = Command::new([Path::new("dpkg-deb"), Path::new("-x"), &package, &root]);
    tool::run("dpkg-deb", unpack, LOCAL_WAIT).await?;
    Server::check(&root.join("usr/sbin/nats-server")).await
}

/// An `apt-get` whose sources and state are all in `dir`.
fn apt_get(dir: &Path, args: &[&str]) -> Command {
    let mut argv: Vec<OsString> = vec!["apt-get".into(), "-q".into(), "-c".into()];
    argv.push(dir.join("apt.conf").into());
    for (option, name) in [
        ("Dir::Etc::SourceList=", "sources.list"),
        ("Dir::Etc::SourceParts=", "empty"),
        ("Dir::Etc::Preferences=", "preferences"),
        ("Dir::Etc::PreferencesParts=", "empty"),
        ("Dir::State::Lists=", "lists"),
        ("Dir::Cache=", "cache"),
    ] {
        let mut setting = OsString::from(option);
        setting.push(dir.join(name));
        argv.extend(["-o".into(), setting]);
    }
    argv.extend(args.iter().map(OsString::from));
    Command::new(argv).current_dir(dir)
}

#[cfg(test)]
mod tests {
    use super::Host;

    fn mirrors(targets: &str) -> Vec<&str> {
        let codename = "bookworm".to_owned();
        Host { codename }.mirrors(targets)
    }

    #[test]
    fn security_and_vendor_sources_are_skipped() {
        let targets = "\
http://mirror.example/debian-security/ bookworm-security main
https://vendor.example/linux/debian/ bookworm stable
https://vendor.example/php/ bookworm main
https://vendor.example/debian/ nodistro main
cdrom://disc/debian/ bookworm main
http://mirror.example/debian/ bookworm main
http://mirror.example/debian/ bookworm main
http://mirror.example/debian/ bookworm contrib";
        assert_eq!(mirrors(targets), ["http://mirror.example/debian/"]);
    }

    #[test]
    fn a_source_with_an_updates_suite_comes_first_whatever_its_name() {
        let targets = "\
https://vendor.example/debian/ stable main
https://proxy.example/apt/ bookworm main
https://proxy.example/apt/ bookworm-updates main";
        assert_eq!(mirrors(targets)[0], "https://proxy.example/apt/");
    }

    #[test]
    fn a_cloud_image_s_mirror_list_counts() {
        let list = "mirror+file:/etc/apt/mirrors/debian.list/";
        assert_eq!(mirrors(&format!("{list} bookworm main")), [list]);
    }
}
