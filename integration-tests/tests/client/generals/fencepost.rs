//! The order is a task. The sender and the workers each reach the broker over a lossy link.
//!
//! The sender calls some orders off while they run, so that there are two outcomes to confuse.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fencepost_client::{Attempt, Client, Error, ErrorKind, State, Task, Worker};
use fencepost_testkit::{DEADLINE, LossyProxy, eventually_within};
use futures::future::join_all;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;

use super::{CASES, assert_share, percent, trials};
use crate::support::{HOUR, Site, result};

/// A worker that loses a pull takes no task for some seconds, so one alone would set the pace.
const WORKERS: usize = 8;
const PATIENCE: Duration = DEADLINE.saturating_mul(3);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    /// As the attempt under this fence reported.
    Attack(u64),
    CalledOff,
}

impl Outcome {
    fn of(task: &Task) -> Self {
        match task.state {
            State::Succeeded => Self::Attack(result(task)),
            State::Cancelled => Self::CalledOff,
            _ => panic!("neither side asked for this: {task:#?}"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Plot {
    Unopposed,
    /// The sender cancels as the handler starts, and the handler returns a little later.
    Race,
    /// The sender cancels, and the handler returns a result after it is told to stop.
    TooLate,
}

/// An outcome that one side holds, and since when.
type Belief = (Outcome, Instant);

#[derive(Debug, Default)]
struct Beliefs {
    sender: Option<Belief>,
    /// One for each attempt that is over.
    receiver: Vec<Belief>,
    attempts: usize,
    /// The fences of the attempts that were told that their result doesn't count.
    refused: Vec<u64>,
}

impl Beliefs {
    fn sides_that_know(&self, at: Instant) -> usize {
        let knows = |(_, since): &Belief| *since <= at;
        usize::from(self.sender.iter().any(knows)) + usize::from(self.receiver.iter().any(knows))
    }

    fn is_settled(&self) -> bool {
        self.sender.is_some() && self.attempts > 0 && self.receiver.len() == self.attempts
    }
}

struct Trial {
    plot: Plot,
    started: SetOnce<()>,
    beliefs: Mutex<Beliefs>,
}

/// Repeats a call for as long as the link defeats it, as a user would.
async fn insist<T, F: Future<Output = Result<T, Error>>>(call: impl Fn() -> F) -> Result<T, Error> {
    loop {
        match call().await {
            Err(cause) if cause.kind() == ErrorKind::Unavailable => {}
            ended => return ended,
        }
    }
}

async fn send(client: Client, trials: Arc<[Trial]>, number: usize) {
    let (trial, order) = (&trials[number], client.submit("attack", number));
    let order = order.attempts(1000).deadline(HOUR);
    let task = if trial.plot == Plot::Unopposed {
        insist(|| order.clone().wait()).await
    } else {
        let task = insist(|| order.clone().into_future()).await.unwrap();
        trial.started.wait().await;
        match insist(|| task.cancel()).await {
            Err(cause) if cause.kind() == ErrorKind::WrongState => insist(|| task.wait()).await,
            cancelled => cancelled,
        }
    };
    trial.beliefs.lock().unwrap().sender = Some((Outcome::of(&task.unwrap()), Instant::now()));
}

/// The receiver goes by what its worker tells it, and reads the task only if that is a refusal.
async fn learn(client: Client, trials: Arc<[Trial]>, number: usize, attempt: Attempt) {
    let beliefs = &trials[number].beliefs;
    let outcome = if attempt.counted().await {
        Outcome::Attack(attempt.fence())
    } else {
        beliefs.lock().unwrap().refused.push(attempt.fence());
        let task = client.task(attempt.id()).unwrap();
        Outcome::of(&insist(|| task.wait()).await.unwrap())
    };
    beliefs.lock().unwrap().receiver.push((outcome, Instant::now()));
}

async fn receive(client: &Client, trials: &Arc<[Trial]>) -> Worker {
    let worker = client.worker("attack").concurrency(trials.len()).lease(Duration::from_secs(6));
    let (client, trials) = (client.clone(), trials.clone());
    let worker = worker.start(move |number: usize, attempt: Attempt| {
        let trial = &trials[number];
        trial.beliefs.lock().unwrap().attempts += 1;
        _ = trial.started.set(());
        tokio::spawn(learn(client.clone(), trials.clone(), number, attempt.clone()));
        let work = match trial.plot {
            Plot::Unopposed => Duration::ZERO,
            Plot::Race => Duration::from_secs(number as u64 % 7),
            Plot::TooLate => HOUR,
        };
        async move {
            _ = tokio::time::timeout(work, attempt.cancelled()).await;
            Ok(attempt.fence())
        }
    });
    worker.await.unwrap()
}

fn count(trials: &[Trial], test: impl Fn(&Beliefs) -> bool) -> usize {
    trials.iter().filter(|trial| test(&trial.beliefs.lock().unwrap())).count()
}

async fn experiment(seed: u64, loss: f64, rounds: &[u32]) {
    let plots = [Plot::Unopposed, Plot::Race, Plot::Unopposed, Plot::TooLate].into_iter().cycle();
    let trial = |plot| Trial { plot, started: SetOnce::new(), beliefs: Mutex::default() };
    let trials: Arc<[Trial]> = plots.take(trials(200)).map(trial).collect();
    let (site, total) = (Site::single().await, trials.len());
    let link = LossyProxy::start(site.cluster.url(0), seed).await;
    let sender = Client::connect(link.url()).await.unwrap();
    let receiver = Client::connect(link.url()).await.unwrap();
    let _workers = join_all((0..WORKERS).map(|_| receive(&receiver, &trials))).await;

    link.lose(loss);
    let began = Instant::now();
    let senders: JoinSet<_> =
        (0..total).map(|number| send(sender.clone(), trials.clone(), number)).collect();
    // A request is sent again each second, so that is Fencepost's round.
    let mut times: Vec<_> = rounds.iter().map(|it| Duration::from_secs((*it).into())).collect();
    eventually_within(
        PATIENCE,
        "both sides of half the trials to know, despite the loss",
        || async {
            let now = Instant::now();
            times.iter().all(|time| began + *time < now)
                && 2 * count(&trials, |beliefs| beliefs.sides_that_know(now) == 2) >= total
        },
    )
    .await;
    times.push(began.elapsed());
    link.lose(0.0);
    let (dropped, at_risk) = link.dropped();
    assert_share("dropped messages", dropped, at_risk, loss);

    tokio::time::timeout(PATIENCE, senders.join_all()).await.expect("every sender to know");
    eventually_within(PATIENCE, "every receiver to know", || async {
        count(&trials, Beliefs::is_settled) == total
    })
    .await;
    times.push(began.elapsed());

    // No side ever changes its belief, so those that agree now have never differed.
    for (number, trial) in trials.iter().enumerate() {
        let task = site.client.submit("attack", number).wait().await.unwrap();
        let (stored, beliefs) = (Outcome::of(&task), trial.beliefs.lock().unwrap());
        let mut held = beliefs.sender.iter().chain(&beliefs.receiver);
        assert!(
            held.all(|(outcome, _)| *outcome == stored)
                && beliefs.refused.iter().all(|fence| Outcome::Attack(*fence) != stored),
            "trial {number} ended as {stored:?}, but: {beliefs:?}"
        );
        match trial.plot {
            Plot::Unopposed => assert_ne!(stored, Outcome::CalledOff),
            Plot::Race => {}
            Plot::TooLate => assert_eq!(stored, Outcome::CalledOff),
        }
    }

    let called_off = count(&trials, |it| matches!(it.sender, Some((Outcome::CalledOff, _))));
    let repeated = count(&trials, |beliefs| beliefs.attempts > 1);
    println!(
        "Fencepost, loss {loss}: {total} trials agree, {called_off} were called off and \
         {repeated} ran more than once; {dropped} of {at_risk} messages were dropped"
    );
    for time in times {
        let [neither, one, both] = [0, 1, 2].map(|sides| {
            percent(count(&trials, |it| it.sides_that_know(began + time) == sides), total)
        });
        println!("  after {time:.0?}: both know in {both}, one in {one}, neither in {neither}");
    }
}

#[tokio::test]
async fn the_two_sides_never_hold_different_outcomes() {
    join_all((1..).zip(CASES).map(|(seed, (loss, rounds))| experiment(seed, loss, rounds))).await;
}
