//! How much the sidecar takes on, and which requests it never turns away for the sake of others.

use axum::http::Method;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The broker's connection, push targets, and the runtime's own.
const OTHER_FILES: usize = 128;
const SPARE_CONNECTIONS_MAX: usize = 1024;
/// How the paths of an attempt's calls in its run go on after the task's id.
const RUN_CALLS: &[&str] = &[
    "children",
    "reject-child",
    "sleeps",
    "questions",
    "pass-up",
    "charges",
    "advance",
    "handoff",
    "park",
];

#[derive(Clone, Copy)]
pub struct Capacity {
    /// Ordinary requests and their streams.
    pub requests: usize,
    pub connections: usize,
    /// Connections beyond those. Each gets one request, and no ordinary one.
    pub spare: usize,
}

impl Capacity {
    /// Raises the limit on open files to what this many requests need, or else takes on fewer.
    pub fn claim(wanted: usize) -> Self {
        let needed = 2 * wanted + SPARE_CONNECTIONS_MAX + OTHER_FILES;
        let files = raise_file_limit(needed as u64) as usize;
        let sockets = files.saturating_sub(OTHER_FILES).max(8);
        let spare = if files < needed { sockets / 8 } else { sockets }.min(SPARE_CONNECTIONS_MAX);
        let connections = (2 * wanted).min(sockets - spare);
        let requests = wanted.min(connections - connections / 8);
        if requests < wanted {
            tracing::warn!(
                "only {files} files may be open, which allows {requests} requests at once; raise \
                 `ulimit -n` for more"
            );
        }
        Self { requests, connections, spare }
    }
}

/// Returns how many of the `needed` files may be open.
fn raise_file_limit(needed: u64) -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.unwrap_or(u64::MAX);
    // macOS reports no maximum, but may refuse more than 10,240.
    let tries = [maximum.unwrap_or(needed), 10_240].into_iter().filter(|count| *count > current);
    let raise = |count: &u64| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(*count), maximum }).is_ok()
    };
    tries.into_iter().find(raise).unwrap_or(current).min(needed)
}

/// Marks a request that came on a spare connection.
#[derive(Clone, Copy)]
pub struct Crowded;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Health checks and the like, which need no token, body or broker.
    Open,
    /// Lets running work go on or end, so waiting requests must not crowd it out.
    Finishing,
    Ordinary,
}

impl Lane {
    /// `route` is the route's pattern, so no name in the path can pass for one of these words.
    pub fn of(method: &Method, route: &str) -> Self {
        if matches!(route, "/healthz" | "/readyz" | "/metrics" | "/openapi.json")
            || super::dashboard::is_file(route)
        {
            return Self::Open;
        }
        let of_a_task =
            route.strip_prefix("/v1/tasks/{id}/").and_then(|rest| rest.split('/').next());
        if of_a_task.is_some_and(|word| RUN_CALLS.contains(&word)) {
            return Self::Finishing;
        }
        match route.rsplit('/').next().unwrap_or_default() {
            "heartbeat" | "complete" | "fail" | "postpone" | "reports" | "take" | "drain"
            | "begin" | "renew" | "release" | "answer" | "accept" | "reject" => Self::Finishing,
            "checkpoint" if method == Method::PUT => Self::Finishing,
            _ => Self::Ordinary,
        }
    }
}
