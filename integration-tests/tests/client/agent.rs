//! Agents in processes of their own, to be killed and frozen. Each is this test binary again.

use std::process::{Command, Stdio};
use std::time::Duration;

use fencepost_client::{Attempt, Client, Failure};
use fencepost_testkit::Process;
use serde::{Deserialize, Serialize};

use crate::support::{Site, ms};

const ROLE: &str = "FENCEPOST_TEST_ROLE";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Role {
    /// Serves `job`, and prints `start <fence>` for each attempt.
    Worker { lease: Duration, habit: Habit },
    /// Submits the numbers below this one to `job`, and prints `accepted <n>` for each.
    Submitter(u32),
    /// Holds the lease `role` with this ttl.
    Holder(Duration),
    /// Serves the subjects of the [crew](crate::runs::crew) with this number.
    Crew(usize),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Habit {
    /// Blocks the only thread of its runtime for this long, then returns its process id.
    Block(Duration),
    /// Never ends.
    Hang,
    /// Notices that it was frozen, and then does what its payload says.
    ActOnWaking,
}

pub async fn spawn(site: &Site, role: Role) -> Process {
    spawn_at(&site.urls(), role).await
}

pub async fn spawn_at(urls: &str, role: Role) -> Process {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "agent::an_agent_serves_from_another_process", "--nocapture"]);
    command.env(ROLE, serde_json::to_string(&(urls, role)).unwrap()).stdin(Stdio::null());
    let mut process = Process::spawn(&mut command);
    process.line_containing("ready").await;
    process
}

/// The fence of the agent's next attempt.
pub async fn started(agent: &mut Process) -> u64 {
    agent.line_containing("start ").await.rsplit(' ').next().unwrap().parse().unwrap()
}

async fn handle(habit: Habit, order: String, attempt: Attempt) -> Result<u32, Failure> {
    println!("start {}", attempt.fence());
    match habit {
        Habit::Block(span) => std::thread::sleep(span),
        Habit::Hang => std::future::pending().await,
        Habit::ActOnWaking => {
            while {
                let before = std::time::Instant::now();
                tokio::time::sleep(ms(5)).await;
                before.elapsed() < ms(900)
            } {}
            if order == "heartbeat" {
                attempt.progress("still here")?;
                println!("stopped {:?}", attempt.cancelled().await);
            }
            println!("sent {order}");
            if order == "failure" {
                return Err(Failure::give_up("from the old owner"));
            }
        }
    }
    Ok(std::process::id())
}

async fn play(urls: String, role: Role) {
    let client = Client::connect(urls).await.unwrap();
    match role {
        Role::Worker { lease, habit } => {
            // With a slot to spare, a blocked worker could get its own task back, not its rival.
            let slots = if matches!(habit, Habit::Block(_)) { 1 } else { 3 };
            let worker = client.worker("job").lease(lease).concurrency(slots);
            let _worker =
                worker.start(move |order, attempt| handle(habit, order, attempt)).await.unwrap();
            println!("ready");
            std::future::pending().await
        }
        Role::Holder(ttl) => {
            let _lease = client.lease("role").ttl(ttl).try_acquire().await.unwrap();
            println!("ready");
            std::future::pending().await
        }
        Role::Crew(number) => {
            let _worker = crate::runs::crew::serve(&client, number, true).await;
            println!("ready");
            std::future::pending().await
        }
        Role::Submitter(count) => {
            println!("ready");
            for n in 0..count {
                client.submit("job", n).await.unwrap();
                println!("accepted {n}");
            }
        }
    }
}

#[tokio::test]
async fn an_agent_serves_from_another_process() {
    if let Ok(order) = std::env::var(ROLE) {
        let (urls, role) = serde_json::from_str(&order).unwrap();
        return play(urls, role).await;
    }
    let site = Site::single().await;
    let agent = spawn(&site, Role::Worker { lease: ms(2000), habit: Habit::Block(ms(0)) }).await;
    assert_eq!(site.client.submit("job", "go").result::<u32>().await.unwrap(), agent.pid());
}
