//! Checkpoint files, and the files that they list.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use data_encoding::HEXLOWER;
use fencepost::input::{Source, read_payload};
use fencepost_client::checkpoint::{Checkpoint, Output};
use sha2::{Digest, Sha256};

/// Leaves room for indentation.
const FILE_BYTES_MAX: usize = 8 * Checkpoint::BYTES_MAX;

fn folder(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub async fn read(path: &Path) -> Result<Checkpoint> {
    let name = path.display().to_string();
    let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
    let metadata = file.metadata().with_context(|| format!("cannot read {name}"))?;
    ensure!(metadata.is_file(), "{name} is not a regular file, so it has no folder of outputs");
    let size = metadata.len();
    ensure!(size > 0, "{name} is empty");
    ensure!(size <= FILE_BYTES_MAX as u64, "{name} is too large for a checkpoint: {size} bytes");
    let text = read_payload(Source::from_reader(&name, file, Some(size))?, FILE_BYTES_MAX).await?;
    let fenced = text.trim_start().starts_with("```");
    ensure!(!fenced, "{name} is not JSON: remove the Markdown code fence around it");
    Checkpoint::from_json(&text).context(name)
}

/// A reader finds the old file or the new one, never a part, even after a crash.
pub fn write(path: &Path, checkpoint: &Checkpoint) -> Result<()> {
    ensure!(
        path != Path::new("-"),
        "give a file's name; `checkpoint show --json` prints to stdout"
    );
    let target = path.canonicalize().ok();
    for (name, output) in &checkpoint.outputs {
        let Output::File { path: listed, .. } = output else { continue };
        let same = target.is_some() && folder(path).join(listed).canonicalize().ok() == target;
        ensure!(!same, "{} is the checkpoint's output {name:?}; pick another file", path.display());
    }
    let text = serde_json::to_string_pretty(checkpoint)? + "\n";
    let replace = || {
        let mode = path.metadata().map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let mut draft = tempfile::Builder::new().permissions(mode).tempfile_in(folder(path))?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder(path))?.sync_all()
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Checks that each file which the checkpoint at `file` lists is in its folder, unchanged.
pub fn verify(file: &Path, checkpoint: &Checkpoint) -> Result<()> {
    for (name, output) in &checkpoint.outputs {
        let Output::File { path, sha256, .. } = output else { continue };
        let found = digest(folder(file), path).with_context(|| format!("the output {name:?}"))?;
        ensure!(
            found == *sha256,
            "the output {name:?}: {path} has the SHA-256 {found}, but its sha256 field says {sha256}"
        );
    }
    Ok(())
}

/// The SHA-256 of a regular file that is inside `folder`, once links are followed.
pub fn digest(folder: &Path, path: &str) -> Result<String> {
    let folder = folder.canonicalize().context("cannot find the checkpoint's folder")?;
    let unreadable = || format!("cannot read {path} in {}", folder.display());
    let real = folder.join(path).canonicalize().with_context(unreadable)?;
    ensure!(real.starts_with(&folder), "{path} leads out of {}", folder.display());
    ensure!(real.is_file(), "{path} is not a regular file");
    let mut hash = Sha256::new();
    File::open(&real)
        .and_then(|mut file| io::copy(&mut file, &mut hash))
        .with_context(unreadable)?;
    Ok(HEXLOWER.encode(&hash.finalize()))
}
