//! `fencepost permissions`

use std::process::ExitCode;

use anyhow::Result;
use fencepost_client::admin::{Needs, Role};

use super::optional::With;
use super::{Global, output};

#[derive(clap::Args)]
pub struct Args {
    /// submitter, worker, observer, keeper or operator; several add up
    #[arg(required = true, value_name = "ROLE")]
    roles: Vec<Role>,
    /// A pattern to submit to, or one to serve, spelled as the worker spells it; repeatable
    #[arg(long, value_name = "PATTERN")]
    subject: Vec<String>,
    /// A pattern of other tasks in the same runs: children, parents, roots, verifiers; repeatable
    #[arg(long, value_name = "PATTERN")]
    related: Vec<String>,
    /// A pattern of topics to publish to; repeatable
    #[arg(long, value_name = "PATTERN")]
    topic: Vec<String>,
    /// A subscriber group for a worker to join, which opens every consumer to it; repeatable
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// Also named leases, semaphores, rate limits, shared calls, shared logs and barriers
    #[arg(long)]
    shared: bool,
    /// How many partitions the namespace has
    #[arg(long, value_name = "N", default_value_t = 1)]
    partitions: u32,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let (domain, inbox_prefix) = global.connection.domain_and_inbox_prefix()?;
    let (shares_inbox, joins) = (inbox_prefix.is_none(), !args.group.is_empty());
    let mut needs = Needs::new(args.roles)
        .namespace(global.connection.namespace())
        .partitions(args.partitions)
        .shared(args.shared)
        .with(domain, Needs::jetstream_domain)
        .with(inbox_prefix, Needs::inbox_prefix);
    needs = args.subject.into_iter().fold(needs, Needs::subject);
    needs = args.related.into_iter().fold(needs, Needs::related);
    needs = args.topic.into_iter().fold(needs, Needs::topic);
    needs = args.group.into_iter().fold(needs, Needs::group);
    let permissions = needs.permissions()?;
    if global.json {
        output::print_json(&permissions)?
    } else {
        output::print(permissions)?
    }
    if shares_inbox {
        output::note(
            "this user can read the replies of all who use _INBOX; give it an --inbox-prefix of its own, here and when it connects",
        );
    }
    if joins {
        output::note(
            "a group's consumers have random names, so this user can use every queue in the namespace",
        );
    }
    Ok(ExitCode::SUCCESS)
}
