//! The command line: one module per command, over the client's public API.

mod agent;
mod backup;
mod barrier;
mod bench;
mod brief;
mod check;
mod checker;
mod checkpoint;
mod completions;
mod confirm;
mod connection;
mod context;
mod dashboard;
mod demo;
mod dev;
mod doctor;
mod guard;
mod holding;
mod inbox;
mod init;
mod inside;
mod keeper;
mod key;
mod lease;
mod mcp;
mod namespace;
mod output;
mod parent;
mod pause;
mod payloads;
mod permissions;
mod policy;
mod probe;
mod queue;
mod rate_limit;
mod record;
mod run;
mod schedule;
mod semaphore;
mod set_aside;
mod shared_call;
mod shared_log;
mod sidecar;
mod signals;
mod status;
mod step;
mod submit;
mod task;
mod topic;
mod trace_context;
mod value;
mod work;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use self::connection::Connection;
use crate::{duration, optional};

const WRONG_USAGE: u8 = 2;

/// Durable tasks for AI agents, on NATS JetStream.
#[derive(Parser)]
#[command(name = "fencepost", version, max_term_width = 100)]
#[command(after_help = "New here? Run `fencepost demo`, then `fencepost dev`.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

/// The flags that every command takes.
#[derive(clap::Args)]
struct Global {
    /// Print results as JSON, one value a line
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// How messages on stderr are written [env: FENCEPOST_LOG_FORMAT] [default: text]
    #[arg(long, global = true, display_order = 101, value_name = "FORMAT")]
    log_format: Option<output::LogFormat>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show five failures, on a bare JetStream queue and on Fencepost
    Demo,
    /// Run a local broker with a namespace, a sidecar and the dashboard; the data outlives it
    Dev(dev::Args),
    /// Serve agents in any language over HTTP
    Sidecar(crate::sidecar::Flags),
    /// Serve the web pages on which operators watch, search, answer, retry and cancel
    Dashboard(dashboard::Args),
    /// Give a model tasks, leases and shared logs as MCP tools, over stdio
    Mcp(mcp::Args),
    /// Create the namespace, or apply the flags given to it; safe to repeat
    Init(init::Args),
    /// Show what is queued, running and stuck on each subject, and what to do
    Status(status::Args),
    /// Check the brokers and the namespace, and say what to do about each fault
    Doctor(doctor::Args),
    /// Time no-op tasks on the broker, in a scratch namespace
    Bench(bench::Args),
    /// Ask a sidecar's or a dashboard's health check, and exit 0 if it passes
    Probe(probe::Args),
    /// List or delete namespaces
    #[command(subcommand)]
    Namespace(namespace::Command),
    /// List the queues, or remove unused ones
    #[command(subcommand)]
    Queue(queue::Command),
    /// Copy the namespace, while it runs, to a file
    Backup(backup::BackupArgs),
    /// Check a backup, and make a namespace from it
    Restore(backup::RestoreArgs),
    /// Make, list, rotate, retire or revoke the identities that agents sign with
    #[command(subcommand)]
    Agent(agent::Command),
    /// Say who may submit to or serve a subject, and what its payloads and results must pass
    #[command(subcommand)]
    Policy(policy::Command),
    /// Print the NATS permissions that a role needs, with no broker
    Permissions(permissions::Args),
    /// List the unsigned, forged and unauthorised records that were not acted on
    SetAside,
    /// List who said what in a run; export that as a signed file, or verify one
    Log(record::LogArgs),
    /// Show where a task's result came from, and everything that relied on it
    Trace(task::Target),
    /// Take a result back, flag all that relied on it, and tell their owners
    Retract(record::RetractArgs),
    /// Print the id that a submission would get, with no broker
    Key(key::Args),
    /// Write a file that refuses an old owner, with no broker
    #[command(subcommand)]
    Guard(guard::Command),
    /// Check that a handler can safely run more than once, with no broker
    #[command(subcommand)]
    Check(check::Command),
    /// Submit a task, or join the one that has the same content
    Submit(Box<submit::Args>),
    /// Run a command for each task on a subject
    Work(work::Work),
    /// Show, explain, await, list, watch, cancel or retry tasks; decide on results, or show votes
    #[command(subcommand)]
    Task(task::Command),
    /// Stop every worker from starting a subject's tasks; their deadlines go on
    Pause(pause::Args),
    /// Lift a pause
    Resume(pause::Target),
    /// List the paused subjects
    Paused,
    /// Submit a task at each tick of a cron expression
    #[command(subcommand)]
    Schedule(schedule::Command),
    /// Show a run's tree; inside `work`, spawn, join, sleep, ask, charge or hand off
    #[command(subcommand)]
    Run(run::Command),
    /// List the questions, approvals and escalations that wait for a person, or show one
    Inbox(inbox::Args),
    /// Answer a question, an approval or an escalation
    Answer(inbox::AnswerArgs),
    /// Enforce deadlines and run sagas, where no sidecar does
    Keeper,
    /// Run a command under a named lease; show or break leases; use their fenced values
    #[command(subcommand)]
    Lease(lease::Command),
    /// Run a command under a fleet-wide limit on how many run at once
    #[command(subcommand)]
    Semaphore(semaphore::Command),
    /// Take turns under a fleet-wide rate limit
    #[command(subcommand)]
    RateLimit(rate_limit::Command),
    /// Run a command once for all who ask, and replay its output for a time
    SharedCall(shared_call::Args),
    /// Append to, read or follow a shared log
    #[command(subcommand)]
    SharedLog(shared_log::Command),
    /// Arrive at, show or await a barrier with a deadline
    #[command(subcommand)]
    Barrier(barrier::Command),
    /// Publish events, and handle them in subscriber groups
    #[command(subcommand)]
    Topic(topic::Command),
    /// Run a task's effects once, list them, or settle one whose outcome is unknown
    #[command(subcommand)]
    Step(step::Command),
    /// Save, show, export or import a task's checkpoint
    #[command(subcommand)]
    Checkpoint(checkpoint::Command),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
    #[command(name = demo::ACTOR_COMMAND, hide = true)]
    DemoActor(demo::Part),
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) if usage.use_stderr() => {
            output::note_lines(usage.render().to_string().trim_end());
            return ExitCode::from(WRONG_USAGE);
        }
        Err(help) => {
            _ = help.print();
            return ExitCode::SUCCESS;
        }
    };
    if let Err(usage) = output::set_log_format(cli.global.log_format) {
        output::note(format!("error: {usage}"));
        return ExitCode::from(WRONG_USAGE);
    }
    output::install_log();
    run(cli).unwrap_or_else(|error| {
        output::note_lines(&format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

fn run(Cli { command, global }: Cli) -> Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    // A command that ends soon only passes a context on, since its exit would wait for the collector.
    let lasts = matches!(
        command,
        Command::Dev(_)
            | Command::Sidecar(_)
            | Command::Work(_)
            | Command::Topic(topic::Command::Subscribe(_))
    );
    let _export = lasts.then(crate::otlp::Export::from_env);
    let ended = runtime.block_on(async {
        match command {
            Command::Demo => demo::run(&global).await,
            Command::Dev(args) => dev::run(args, &global).await,
            Command::Sidecar(args) => sidecar::run(args, &global).await,
            Command::Dashboard(args) => dashboard::run(args, &global).await,
            Command::Mcp(args) => mcp::run(args, &global).await,
            Command::Init(args) => init::run(args, &global).await,
            Command::Status(args) => status::run(args, &global).await,
            Command::Doctor(args) => doctor::run(args, &global).await,
            Command::Bench(args) => bench::run(args, &global).await,
            Command::Probe(args) => probe::run(args, &global).await,
            Command::Namespace(command) => namespace::run(command, &global).await,
            Command::Queue(command) => queue::run(command, &global).await,
            Command::Backup(args) => backup::backup(args, &global).await,
            Command::Restore(args) => backup::restore(args, &global).await,
            Command::Agent(command) => agent::run(command, &global).await,
            Command::Policy(command) => policy::run(command, &global).await,
            Command::Permissions(args) => permissions::run(args, &global),
            Command::SetAside => set_aside::run(&global).await,
            Command::Log(args) => record::log(args, &global).await,
            Command::Trace(target) => record::trace(target, &global).await,
            Command::Retract(args) => record::retract(args, &global).await,
            Command::Key(args) => key::run(args, &global).await,
            Command::Guard(command) => guard::run(command, &global).await,
            Command::Check(command) => check::run(command, &global).await,
            Command::Submit(args) => submit::run(*args, &global).await,
            Command::Work(args) => work::run(args, &global).await,
            Command::Task(command) => task::run(command, &global).await,
            Command::Pause(args) => pause::pause(args, &global).await,
            Command::Resume(target) => pause::resume(target, &global).await,
            Command::Paused => pause::list(&global).await,
            Command::Schedule(command) => schedule::run(command, &global).await,
            Command::Run(command) => run::run(command, &global).await,
            Command::Inbox(args) => inbox::run(args, &global).await,
            Command::Answer(args) => inbox::answer(args, &global).await,
            Command::Keeper => keeper::run(&global).await,
            Command::Lease(command) => lease::run(command, &global).await,
            Command::Semaphore(command) => semaphore::run(command, &global).await,
            Command::RateLimit(command) => rate_limit::run(command, &global).await,
            Command::SharedCall(args) => shared_call::run(args, &global).await,
            Command::SharedLog(command) => shared_log::run(command, &global).await,
            Command::Barrier(command) => barrier::run(command, &global).await,
            Command::Topic(command) => topic::run(command, &global).await,
            Command::Step(command) => step::run(command, &global).await,
            Command::Checkpoint(command) => checkpoint::run(command, &global).await,
            Command::Completions(args) => completions::run(args),
            Command::DemoActor(part) => demo::act(part).await,
        }
    });
    // A blocked read or write of a standard stream must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(500));
    ended
}

fn exit_code(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
