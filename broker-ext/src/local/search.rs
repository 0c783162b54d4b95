//! Where to look for a `nats-server`, and in which order.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::cache;
use super::server::Server;

const INSTALL: &str = "put nats-server 2.12 or newer on PATH, or name it in FENCEPOST_NATS_SERVER";

/// The settings of a search. The default has no places to look in; start from
/// [`from_env`](Self::from_env) for the user's.
#[derive(Clone, Debug)]
pub struct Search {
    /// The only binary to consider: `FENCEPOST_NATS_SERVER`.
    pub server: Option<PathBuf>,
    /// The directories to try first: `PATH`.
    pub path: Vec<PathBuf>,
    /// Where a fetched binary is kept: `FENCEPOST_CACHE_DIR`, or the user's cache.
    pub cache_dir: Option<PathBuf>,
    /// The only place to fetch from: `FENCEPOST_NATS_MIRROR`.
    pub mirror: Option<String>,
    /// Forbids fetching: `FENCEPOST_NO_DOWNLOAD`.
    pub no_download: bool,
    /// The time allowed for each download. The default is 5 minutes.
    pub download_timeout: Duration,
}

impl Default for Search {
    fn default() -> Self {
        Self::from_variables(|_| None)
    }
}

impl Search {
    /// The settings in this process's environment. An empty variable counts as unset.
    pub fn from_env() -> Self {
        Self::from_variables(|name| env::var_os(name))
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Self {
        let get = |name| lookup(name).filter(|value| !value.is_empty());
        let user_cache = get("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|dir| dir.is_absolute())
            .or_else(|| Some(PathBuf::from(get("HOME")?).join(".cache")));
        let is_off = |value: &OsString| {
            let mut words = ["0", "false", "no", "off"].into_iter();
            words.any(|word| value.eq_ignore_ascii_case(word))
        };
        Self {
            server: get("FENCEPOST_NATS_SERVER").map(PathBuf::from),
            path: get("PATH").map_or(Vec::new(), |path| env::split_paths(&path).collect()),
            cache_dir: get("FENCEPOST_CACHE_DIR")
                .map(PathBuf::from)
                .or(user_cache.map(|dir| dir.join("fencepost"))),
            mirror: get("FENCEPOST_NATS_MIRROR").map(|url| url.to_string_lossy().into_owned()),
            no_download: get("FENCEPOST_NO_DOWNLOAD").is_some_and(|value| !is_off(&value)),
            download_timeout: Duration::from_secs(300),
        }
    }

    /// Finds a server of version 2.12 or newer. Failing that it fetches one
    /// into the cache, and says so on stderr.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves no partial binary in use.
    pub async fn find(&self) -> Result<Server> {
        if let Some(path) = &self.server {
            return Server::check(path).await.map_err(|error| {
                anyhow!(
                    "FENCEPOST_NATS_SERVER is unusable: {error}; point it at nats-server 2.12 or \
                     newer, or unset it"
                )
            });
        }

        let mut passed_over = String::new();
        let dirs = self.path.iter().filter(|dir| !dir.as_os_str().is_empty());
        for path in dirs.chain(&self.cache_dir).map(|dir| dir.join(cache::NAME)) {
            if path.is_file() {
                match Server::check(&path).await {
                    Ok(server) => return Ok(server),
                    Err(error) => passed_over += &format!(" ({error})"),
                }
            }
        }

        let missing = format!("found no usable nats-server{passed_over}");
        if self.no_download {
            bail!("{missing}, and FENCEPOST_NO_DOWNLOAD forbids fetching one: unset it, {INSTALL}");
        }
        let Some(dir) = &self.cache_dir else {
            bail!("{missing}, and HOME is not set: set FENCEPOST_CACHE_DIR, {INSTALL}");
        };
        cache::install(dir, self, &missing)
            .await
            .map_err(|error| anyhow!("cannot fetch nats-server: {error}\nInstead, {INSTALL}."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(variables: &[(&str, &str)]) -> Search {
        Search::from_variables(|name| {
            let found = variables.iter().find(|(key, _)| *key == name);
            found.map(|(_, value)| value.into())
        })
    }

    #[test]
    fn the_most_specific_cache_setting_wins() {
        let dir = |variables: &[_]| search(variables).cache_dir.unwrap();
        let (home, xdg) = (("HOME", "/h"), ("XDG_CACHE_HOME", "/x"));
        assert_eq!(dir(&[home]), *"/h/.cache/fencepost");
        assert_eq!(dir(&[home, ("XDG_CACHE_HOME", "x")]), dir(&[home]));
        assert_eq!(dir(&[home, xdg]), *"/x/fencepost");
        assert_eq!(dir(&[home, xdg, ("FENCEPOST_CACHE_DIR", "/c")]), *"/c");
    }

    #[test]
    fn only_a_clear_no_leaves_downloads_on() {
        for (value, forbidden) in [("1", true), ("yes", true), ("0", false), ("", false)] {
            let settings = search(&[("FENCEPOST_NO_DOWNLOAD", value)]);
            assert_eq!(settings.no_download, forbidden, "{value:?}");
        }
    }
}
