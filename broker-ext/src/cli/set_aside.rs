//! `fencepost set-aside`

use std::process::ExitCode;

use anyhow::Result;
use fencepost_client::trust::SetAside;
use futures::TryStreamExt;

use super::output::{self, table::Pages};
use super::{Global, value};

const PAGE_ROWS: usize = 500;
const HEADER: [&str; 4] = ["RECORD", "REFUSED", "BYTES", "REASON"];

pub async fn run(global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    let (mut batches, mut pages) =
        (client.set_aside().map_ok(outline).try_chunks(PAGE_ROWS), Pages::new());
    let mut header = Some(HEADER.map(String::from));
    while !output::stdout_is_closed()
        && let Some(batch) = batches.try_next().await.map_err(|stopped| stopped.1)?
    {
        match global.json {
            true => batch.iter().try_for_each(output::print_json)?,
            false => {
                output::print(pages.render(header.take().into_iter().chain(batch.iter().map(row))))?
            }
        }
    }
    if header.is_some() && !global.json {
        output::note(format!("nothing is set aside in the namespace {}", client.namespace().name));
    }
    Ok(ExitCode::SUCCESS)
}

/// A page of copies could be hundreds of megabytes.
fn outline(mut record: SetAside) -> SetAside {
    record.copy = Default::default();
    record
}

fn row(record: &SetAside) -> [String; 4] {
    let SetAside { key, at, size, reason, .. } = record;
    [value::one_line(key), value::time(*at), size.to_string(), value::one_line(reason)]
}
