//! `fencepost answer`

use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use fencepost_client::Payload;

use crate::cli::{Global, inside, output, value};

#[derive(clap::Args)]
pub struct Args {
    /// The question's id, or the start of the part after the last dot
    id: String,
    /// One of its options, yes or no, a word, JSON text, @FILE, or -
    #[arg(allow_negative_numbers = true)]
    answer: String,
    /// Who answers [default: the agent of --identity, or else your login name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    let by = args.by.or(client.trust().agent).or_else(login_name);
    let by = by.context("cannot tell who you are; give --by NAME")?;
    let question = super::find(&client, &args.id).await?;
    let answer = choose(&args.answer, &question.options).await?;
    let answered = client.question(&question.id)?.answer(answer.clone(), &by).await?;
    if global.json {
        output::print_json(&answered)?;
    } else {
        let (answer, by) = (value::show(&answer), value::one_line(&by));
        output::print(format!("{}  answered {answer} by {by}", answered.id))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The option that the text names, or else the text as an answer of its own.
pub async fn choose(text: &str, options: &[Payload]) -> Result<Payload> {
    if let Some(option) = named(text, options) {
        return Ok(option.clone());
    }
    if text == "-" || text.starts_with('@') {
        return value::read(text, false).await;
    }
    value::word_or_json(text)
}

fn named<'a>(text: &str, options: &'a [Payload]) -> Option<&'a Payload> {
    let loose = |word: &str| word.trim().to_lowercase().replace(['-', ' '], "_");
    let word = |option: &Payload| option.decode::<String>().ok();
    let truth = match loose(text).as_str() {
        "yes" | "y" | "true" | "approve" => Some(true),
        "no" | "n" | "false" | "deny" | "reject" => Some(false),
        _ => None,
    };
    let only = |fits: &dyn Fn(&Payload) -> bool| {
        let mut fitting = options.iter().filter(|option| fits(option));
        fitting.next().filter(|_| fitting.next().is_none())
    };
    only(&|option| option.as_json() == Some(text))
        .or_else(|| only(&|option| word(option).is_some_and(|word| word == text)))
        .or_else(|| only(&|option| word(option).is_some_and(|word| loose(&word) == loose(text))))
        .or_else(|| only(&|option| truth.is_some() && option.decode().ok() == truth))
}

fn login_name() -> Option<String> {
    inside::variable("USER").or_else(|_| inside::variable("LOGNAME")).ok().or_else(|| {
        let id = Command::new("id").arg("-un").output().ok()?;
        Some(String::from_utf8(id.stdout).ok()?.trim().to_owned()).filter(|name| !name.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_names_one_option_or_none() {
        let options = ["true", "false", "\"not_done\"", "7", "\"7\"", "\"8\"", "\"Ab\"", "\"aB\""];
        let options = options.map(|option| Payload::from_json(option).unwrap());
        for (text, option) in [
            ("Yes", Some("true")),
            ("n", Some("false")),
            ("not-done", Some("\"not_done\"")),
            ("7", Some("7")),
            ("8", Some("\"8\"")),
            ("aB", Some("\"aB\"")),
            ("ab", None),
            ("maybe", None),
        ] {
            assert_eq!(named(text, &options).and_then(Payload::as_json), option, "{text}");
        }
    }
}
