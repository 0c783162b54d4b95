//! Writes an export, and checks one.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fencepost::input::decode_text;
use fencepost_client::trust::{PublicKey, VerifiedExport, verify_export};
use serde_json::json;

use crate::cli::output::{self, table};
use crate::cli::task::Target;
use crate::cli::{Global, agent, value};

/// Room for the largest export, in UTF-16.
const FILE_BYTES_MAX: u64 = 1 << 30;

pub async fn write(target: &Target, out: Option<PathBuf>, global: &Global) -> Result<()> {
    let log = target.open(global).await?.log().await?;
    let file = log.export().await?;
    if log.truncated {
        output::note(format!("the run is too large; only {} entries were read", log.entries.len()));
    }
    let Some(path) = out.filter(|path| path != Path::new("-")) else {
        return output::replay(&file);
    };
    let create = || {
        let folder =
            path.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
        let mut draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        draft.write_all(&file)?;
        draft.as_file().sync_all()?;
        io::Result::Ok(draft.persist_noclobber(&path)?)
    };
    match create() {
        // An earlier export may hold records that are no longer retained.
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
            bail!("{} exists, and an export replaces no file; pick another name", path.display())
        }
        created => created.with_context(|| format!("cannot write {}", path.display()))?,
    };
    let (name, entries) = (path.display().to_string(), log.entries.len());
    match global.json {
        true => output::print_json(&json!({ "run": log.run, "entries": entries, "file": name })),
        false => output::print(value::one_line(&format!("wrote {entries} entries to {name}"))),
    }
}

pub fn verify(path: &Path, signer: Option<String>, global: &Global) -> Result<()> {
    let signer: Option<PublicKey> =
        signer.map(|key| key.trim().parse()).transpose().context("--signer")?;
    let (is_stdin, mut bytes) = (path == Path::new("-"), Vec::new());
    let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
    let read = match is_stdin {
        true => io::stdin().take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes),
        false => {
            File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        }
    };
    read.with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, "{name} is over 1 GiB, which no export is");
    let text = decode_text(&bytes);
    let file = match &text {
        Ok(text) => text.as_bytes(),
        // It is damaged, and the check says in which line.
        Err(_) if bytes.starts_with(b"{\"") => &bytes,
        Err(what) => bail!("{name} is {what}"),
    };
    let verified = verify_export(file, signer, global.connection.administrator().as_deref())
        .with_context(|| format!("cannot verify {name}"))?;
    if global.json { output::print_json(&verified) } else { output::print(render(&verified)) }
}

fn render(export: &VerifiedExport) -> String {
    let pinned = |is_pinned| if is_pinned { "pinned" } else { "not pinned" };
    let VerifiedExport { signer, entries, proved, partly_proved, .. } = export;
    let administrator =
        export.administrator.map(|key| format!("{key} ({})", pinned(export.administrator_pinned)));
    let rows = [
        ("run", export.run.to_string()),
        ("namespace", value::one_line(&export.namespace)),
        ("signed by", agent::signer(signer)),
        ("signer's key", format!("{} ({})", signer.key, pinned(export.signer_pinned))),
        ("signed at", value::time(export.signed_at)),
        ("administrator", administrator.unwrap_or_else(|| "none".to_owned())),
        (
            "entries",
            format!(
                "{entries}: {proved} signed by their authors, {} on the signer's word",
                entries - proved
            ),
        ),
    ];
    let gaps = [
        (
            !export.signer_pinned,
            "who exported it. Anyone can drop or change entries and sign the file again; insist on a key with --signer.",
        ),
        (
            export.administrator.is_none(),
            "the agents' names. The namespace required no signatures, so they are the signer's word.",
        ),
        (
            export.administrator.is_some() && !export.administrator_pinned,
            "whose agents these are. The signer may have made them up; insist on a key with --administrator.",
        ),
        (
            *partly_proved > 0,
            "the instructions and inputs that were too large to prove. They are the signer's word.",
        ),
        (export.truncated, "the whole run. It was too large to read whole."),
    ];
    let mut text = table::render(rows.map(|(name, value)| [name.to_owned(), value]));
    text += "\n\nEstablished: the file is whole, and as the holder of that key signed it.";
    for (_, gap) in gaps.into_iter().filter(|(is_open, _)| *is_open) {
        text += &format!("\nNot established: {gap}");
    }
    text
}
