//! Reaches the broker, and tells an outage from a blip.

use std::time::Duration;

use fencepost_client::{Client, ClientBuilder, Error, ErrorKind};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use super::problem::{Code, Problem, Result};
use super::{App, Serves};

const CHECK_LIMIT: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// Short, because holders must be heard again soon after an outage.
const RETRY_EVERY: Duration = Duration::from_millis(200);
/// How long requests ride out a lost connection.
const DISCONNECTED_MAX: Duration = Duration::from_secs(3);
/// How long they ride out a broker that is connected but silent, as in a leader election.
const SILENT_MAX: Duration = Duration::from_secs(10);
/// How long a request that arrives in an outage waits, in case the broker has just come back.
const RETURN_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
enum State {
    #[default]
    Starting,
    Up,
    /// Failing since this time, but not for long yet.
    Doubtful(Instant),
    Down(Error),
}

impl State {
    fn outage(&self) -> Option<Problem> {
        let detail = match self {
            Self::Up | Self::Doubtful(_) => return None,
            Self::Starting => "the broker has not been reached yet".to_owned(),
            Self::Down(cause) => cause.to_string(),
        };
        Some(Problem::new(Code::Unavailable, detail))
    }
}

#[derive(Default)]
pub struct Health {
    state: watch::Sender<State>,
    /// When the last check ended, and how.
    checked: Mutex<Option<(Instant, Result<(), Error>)>>,
}

impl Health {
    pub fn is_up(&self) -> bool {
        matches!(*self.state.borrow(), State::Up)
    }

    /// Resolves once the first try to connect has ended, either way.
    pub async fn tried(&self) {
        self.until(|state| !matches!(state, State::Starting)).await;
    }

    /// Refuses during an outage.
    pub async fn admit(&self) -> Result<()> {
        if self.is_up() {
            return Ok(());
        }
        _ = Box::pin(timeout(RETURN_WAIT, self.until(|state| state.outage().is_none()))).await;
        self.state.borrow().outage().map_or(Ok(()), Err)
    }

    /// Resolves when there is an outage.
    pub async fn outage(&self) -> Problem {
        let mut changes = self.state.subscribe();
        loop {
            if let Some(problem) = changes.borrow_and_update().outage() {
                return problem;
            }
            _ = changes.changed().await;
        }
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        _ = self.state.subscribe().wait_for(condition).await;
    }

    /// Asks the broker now. Those who ask at the same time share one check.
    pub async fn check(&self, client: Option<&Client>) -> Result<()> {
        let Some(client) = client else { return self.state.borrow().outage().map_or(Ok(()), Err) };
        let asked = Instant::now();
        let mut checked = self.checked.lock().await;
        let verdict = match &*checked {
            Some((ended, verdict)) if *ended > asked => verdict.clone(),
            _ => {
                let verdict = client.check(CHECK_LIMIT).await;
                self.note(asked, &verdict);
                checked.insert((Instant::now(), verdict)).1.clone()
            }
        };
        verdict.map_err(|cause| Problem::new(Code::Unavailable, cause.to_string()))
    }

    fn note(&self, asked: Instant, verdict: &Result<(), Error>) {
        let patience = |cause: &Error| match cause.kind() {
            ErrorKind::Timeout => SILENT_MAX,
            _ => DISCONNECTED_MAX,
        };
        // Every waiting request listens, so only the start and the end of an outage are told.
        self.state.send_if_modified(|state| {
            let was_out = state.outage().is_some();
            *state = match (&*state, verdict) {
                (_, Ok(())) => State::Up,
                (State::Up, Err(_)) => State::Doubtful(asked),
                (State::Doubtful(since), Err(cause)) if since.elapsed() < patience(cause) => {
                    State::Doubtful(*since)
                }
                (_, Err(cause)) => State::Down(cause.clone()),
            };
            was_out != state.outage().is_some()
        });
    }
}

/// Has a keeper from when the broker is first reached until the sidecar closes.
pub async fn run_keeper(app: App) {
    let reached = app.health.until(|state| matches!(state, State::Up));
    let client = app.closing.run_until_cancelled(reached).await.and_then(|()| app.client.get());
    let swap = |keeper| std::mem::replace(&mut *app.keeper.lock().ok()?, keeper);
    swap(client.map(Client::keeper));
    app.closing.cancelled().await;
    if let Some(keeper) = swap(None) {
        keeper.stop().await;
    }
}

/// Connects as soon as it can, and then keeps checking. Ends only with what waiting cannot mend.
pub async fn keep(app: App, builder: ClientBuilder, serves: Serves) -> Error {
    let mut last = None;
    let client = loop {
        let cause = match builder.clone().connect().await {
            Ok(client) => break app.client.get_or_init(|| client),
            Err(cause) => cause,
        };
        let kind = cause.kind();
        if !matches!(kind, ErrorKind::Unavailable | ErrorKind::NamespaceMissing) {
            return cause;
        }
        if last.replace(kind) != Some(kind) {
            tracing::warn!("{cause}; answering 503 until then");
        }
        app.health.state.send_replace(State::Down(cause));
        sleep(RETRY_EVERY).await;
    };
    if serves != Serves::Agents {
        app.monitor.get_or_init(|| client.monitor());
    }
    let mut could_sign = note_identity(client, true);
    app.health.state.send_replace(State::Up);
    loop {
        sleep(if app.health.is_up() { CHECK_EVERY } else { RETRY_EVERY }).await;
        _ = app.health.check(Some(client)).await;
        could_sign = note_identity(client, could_sign);
    }
}

/// Whether the namespace takes this sidecar's writes. Warns when that ends.
fn note_identity(client: &Client, could_sign: bool) -> bool {
    let trust = client.trust();
    let can_sign = !trust.signatures_required || trust.agent.is_some();
    if could_sign && !can_sign {
        let lack = match trust.key {
            Some(key) => format!("this sidecar's key {key} is not that of an active agent"),
            None => "this sidecar has no identity (--identity or FENCEPOST_IDENTITY)".to_owned(),
        };
        tracing::warn!(
            "the namespace requires signatures, and {lack}; answering 403 to what must be signed"
        );
    }
    can_sign
}
