//! `fencepost doctor`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use fencepost_client::admin::{Doctor, Finding, Level};

use super::optional::With;
use super::{Global, exit_code, output};

#[derive(clap::Args)]
pub struct Args {
    /// The subject on which to try this user's rights to submit and to serve [default: doctor]
    #[arg(long)]
    subject: Option<String>,
    /// Credentials file of the NATS system account, which alone sees the fsync setting
    #[arg(long, value_name = "FILE")]
    system_creds: Option<PathBuf>,
    /// A user of the system account, whose password is in NATS_SYSTEM_PASSWORD
    #[arg(long, value_name = "USER", conflicts_with = "system_creds")]
    system_user: Option<String>,
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let wants_system = args.system_creds.is_some() || args.system_user.is_some();
    let system =
        wants_system.then(|| global.connection.as_system(args.system_user, args.system_creds));
    let doctor = global.connection.builder()?.doctor().with(args.subject, Doctor::subject);
    let findings = doctor.with(system.transpose()?, Doctor::system).run().await?;
    if global.json {
        findings.iter().try_for_each(output::print_json)?;
    } else {
        output::print(output::table::render(findings.iter().map(row)))?;
    }
    let [problems, warnings, unknown] = [Level::Problem, Level::Warning, Level::Unknown]
        .map(|level| findings.iter().filter(|finding| finding.level == level).count());
    output::note(format!("{problems} problem(s), {warnings} warning(s), {unknown} unknown"));
    Ok(exit_code(problems == 0))
}

fn row(finding: &Finding) -> [String; 3] {
    let level = match finding.level {
        Level::Ok => "ok",
        Level::Warning => "warning",
        Level::Problem => "PROBLEM",
        _ => "unknown",
    };
    let lines = [Some(&finding.message), finding.advice.as_ref()].into_iter().flatten();
    let text: Vec<_> = lines.map(|line| output::escape::line(line)).collect();
    [level.to_owned(), finding.check.to_owned(), text.join("\n-> ")]
}
