//! `fencepost run spawn`, `join` and `reject`

use anyhow::{Context, Result, bail};
use fencepost_client::run::{Child, ChildEnd, Children, Joined, Need, Question};
use fencepost_client::{Client, FencedTask, Payload};
use serde::Serialize;
use serde_json::json;

use crate::cli::parent::parking;
use crate::cli::{Global, brief, checker, output, payloads, submit};

/// A spawn is made whole, so all of it is in memory.
const SPAWN_BYTES_MAX: usize = 1 << 30;
/// More than a spawn may have. The client applies the exact limit.
const LINES_MAX: usize = 100_000;

#[derive(clap::Args)]
pub struct Spawn {
    /// Any name that no other spawn or sleep of this task has
    name: String,
    #[command(flatten)]
    payloads: payloads::Args,
    #[command(flatten)]
    options: submit::Options,
    #[command(flatten)]
    brief: brief::Args,
    #[command(flatten)]
    voting: brief::Voting,
}

#[derive(clap::Args)]
pub struct Join {
    /// The name that they were spawned under
    name: String,
    /// How many must succeed: all, any or a number; or ended, to wait for all however they end
    #[arg(long, value_parser = parse_need, default_value = "all", conflicts_with = "check")]
    need: Need,
    /// Take a question from below as a result too, instead of passing it up; implies --json
    #[arg(long, conflicts_with = "check")]
    questions: bool,
    #[command(flatten)]
    checker: checker::Args,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Children(Vec<ChildEnd>),
    Question(Box<Question>),
}

pub async fn spawn(args: &Spawn, client: &Client, me: &FencedTask, global: &Global) -> Result<()> {
    args.brief.check(&args.payloads.payload)?;
    let brief = args.brief.read(&args.voting, Some(client)).await?;
    let payloads =
        read(&args.payloads, client.namespace().max_payload_bytes, brief.bytes()).await?;
    let child = |payload| brief.child(args.options.child(&args.payloads, payload));
    let wanted: Vec<Child> = payloads.into_iter().map(child).collect();
    let children = parking(me, || me.spawn(&args.name, wanted.iter().cloned())).await?;
    if global.json { print_ids(&children) } else { Ok(()) }
}

async fn read(
    args: &payloads::Args,
    limit_bytes: usize,
    brief_bytes: usize,
) -> Result<Vec<Payload>> {
    let source = args.open().await?;
    if !args.lines {
        return Ok(vec![args.read_one(source, limit_bytes).await?.payload]);
    }
    let (mut lines, mut payloads, mut bytes) = (args.read_lines(source, limit_bytes), vec![], 0);
    while payloads.len() < LINES_MAX
        && let Some((number, checked)) = lines.next().await?
    {
        let payload = checked.with_context(|| format!("spawned nothing: line {number}"))?.payload;
        bytes += payload.as_bytes().len() + brief_bytes;
        if bytes > SPAWN_BYTES_MAX {
            bail!("spawned nothing: the children are over 1 GiB together; split them");
        }
        payloads.push(payload);
    }
    Ok(payloads)
}

pub async fn join(args: &Join, me: &FencedTask, global: &Global) -> Result<()> {
    let checker = args.checker.prepare(global)?;
    let joined = parking(me, async || {
        let children = me.children(&args.name).await?;
        match args.questions {
            true => children.next(args.need).await,
            false => children.join(args.need).await.map(Joined::Done),
        }
    });
    let joined = match checker {
        Some(checker) => Joined::Done(merge(&args.name, me, &checker).await?),
        None => joined.await?,
    };
    match joined {
        Joined::Asked(question) => output::print_json(&Reply::Question(question)),
        Joined::Done(ends) if global.json || args.questions => {
            output::print_json(&Reply::Children(ends))
        }
        Joined::Done(ends) => ends.iter().try_for_each(|end| match &end.result {
            None => output::print("null"),
            Some(result) => output::print(result.as_json().with_context(|| {
                format!("the result of {} is raw bytes; --json prints them in base64", end.id)
            })?),
        }),
        _ => bail!("the join brought something that this command cannot print"),
    }
}

/// Every child's result, once each has passed the check.
async fn merge(name: &str, me: &FencedTask, checker: &checker::Checker) -> Result<Vec<ChildEnd>> {
    let children = parking(me, || me.children(name)).await?;
    loop {
        let ends = parking(me, || children.standing()).await?;
        if checker.sift(me, &children, &ends).await? {
            return Ok(ends);
        }
    }
}

pub async fn reject(child: &str, reason: &str, me: &FencedTask, global: &Global) -> Result<()> {
    let children = parking(me, || me.reject_child(child.trim(), reason)).await?;
    if global.json { print_ids(&children) } else { output::print(children.name()) }
}

fn print_ids(children: &Children) -> Result<()> {
    output::print_json(&json!({"name": children.name(), "ids": children.ids()}))
}

fn parse_need(text: &str) -> Result<Need, &'static str> {
    match text {
        "all" => Ok(Need::All),
        "any" => Ok(Need::Some(1)),
        "ended" => Ok(Need::Ended),
        count => count.parse().map(Need::Some).map_err(|_| "write all, any, ended or a number"),
    }
}
