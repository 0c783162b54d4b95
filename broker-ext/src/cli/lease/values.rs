//! `fencepost lease get`, `put` and `delete`

use std::collections::BTreeMap;
use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result};
use data_encoding::BASE64;
use fencepost_client::Payload;
use fencepost_client::lease::FencedLease;
use serde_json::json;
use serde_json::value::RawValue;

use crate::cli::{Global, WRONG_USAGE, output, value};

#[derive(clap::Args)]
pub struct Args {
    /// The lease's name [env: FENCEPOST_LEASE], the key, and for put JSON text, @FILE or -
    #[arg(value_name = "WORD", required = true, allow_negative_numbers = true)]
    words: Vec<String>,
    /// The fence that the lease was acquired with [env: FENCEPOST_FENCE]
    #[arg(long, value_name = "N")]
    fence: Option<u64>,
}

struct Target {
    name: String,
    fence: Option<u64>,
}

impl Args {
    /// The lease, and the `N` words after its name; or what is wrong with the usage.
    fn split<const N: usize>(mut self, usage: &str) -> Result<(Target, [String; N]), String> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let inherited = variable("FENCEPOST_LEASE");
        let named = (self.words.len() > N).then(|| self.words.remove(0));
        let wrong = || format!("give NAME {usage}; only inside `lease run` may NAME be left out");
        let words = self.words.try_into().map_err(|_| wrong())?;
        let name = named.or(inherited.clone()).ok_or_else(wrong)?;
        // The variable may hold the fence of another lease, or of a task.
        let applies = match inherited {
            Some(inherited) => inherited == name,
            None => variable("FENCEPOST_TASK_ID").is_none(),
        };
        let parse = |text: String| {
            text.parse().map_err(|_| format!("FENCEPOST_FENCE is {text:?}, which is not a fence"))
        };
        let fence = match self.fence {
            Some(fence) => Some(fence),
            None => variable("FENCEPOST_FENCE").filter(|_| applies).map(parse).transpose()?,
        };
        Ok((Target { name, fence }, words))
    }

    fn split_for_write<const N: usize>(self, usage: &str) -> Result<(Writer, [String; N]), String> {
        let (Target { name, fence }, words) = self.split(usage)?;
        let fence = fence.ok_or_else(|| {
            format!("a write needs the fence of {name:?}: give --fence, or use `lease run`")
        })?;
        Ok((Writer { name, fence }, words))
    }
}

struct Writer {
    name: String,
    fence: u64,
}

impl Writer {
    async fn open(&self, global: &Global) -> Result<FencedLease> {
        Ok(global.connection.connect().await?.lease(&self.name).under(self.fence))
    }

    fn report(&self, key: &str, global: &Global) -> Result<ExitCode> {
        if global.json {
            output::print_json(&json!({ "name": self.name, "key": key, "fence": self.fence }))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn wrong_usage(why: &str) -> Result<ExitCode> {
    output::note(format!("error: {why}"));
    Ok(ExitCode::from(WRONG_USAGE))
}

pub async fn get(args: Args, default: Option<Payload>, global: &Global) -> Result<ExitCode> {
    let (Target { name, fence }, [key]) = match args.split("KEY") {
        Ok(split) => split,
        Err(why) => return wrong_usage(&why),
    };
    let lease = global.connection.connect().await?.lease(&name);
    let found: Option<Payload> = match fence {
        Some(fence) => lease.under(fence).get(&key).await?,
        None => lease.value(&key).await?,
    };
    let found =
        found.or(default).with_context(|| format!("the lease {name:?} has no value {key:?}"))?;
    match found.as_json() {
        _ if !global.json => output::print(value::show(&found))?,
        Some(text) => {
            let value: &RawValue = serde_json::from_str(text)?;
            output::print_json(&BTreeMap::from([("value", value)]))?;
        }
        None => output::print_json(&json!({ "value_base64": BASE64.encode(found.as_bytes()) }))?,
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn put(args: Args, raw: bool, global: &Global) -> Result<ExitCode> {
    let (writer, [key, value]) = match args.split_for_write("KEY VALUE") {
        Ok(split) => split,
        Err(why) => return wrong_usage(&why),
    };
    let value = value::read(&value, raw).await?;
    writer.open(global).await?.put(&key, value).await?;
    writer.report(&key, global)
}

pub async fn delete(args: Args, global: &Global) -> Result<ExitCode> {
    let (writer, [key]) = match args.split_for_write("KEY") {
        Ok(split) => split,
        Err(why) => return wrong_usage(&why),
    };
    writer.open(global).await?.delete(&key).await?;
    writer.report(&key, global)
}
