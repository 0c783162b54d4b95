//! Writes a new key file and registers its key, so that neither is left without the other.

use std::fs::{self, File};
use std::path::{self, Path};

use anyhow::{Result, bail};
use fencepost_client::trust::{Agent, Identity};
use fencepost_client::{Client, ErrorKind};

/// The file comes first, and is removed only when the key is known not to be registered.
pub async fn enrol(
    client: &Client,
    file: &Path,
    register: impl AsyncFnOnce(&Identity) -> fencepost_client::Result<Agent>,
) -> Result<Agent> {
    if file == "-" {
        bail!("a secret is never printed; give --out a file's name");
    }
    let identity = Identity::generate();
    identity.save(file)?;
    // Its name must survive a power cut too. Not every file system can sync a folder.
    _ = path::absolute(file).and_then(|file| File::open(file.with_file_name(""))?.sync_all());
    let cause = match register(&identity).await {
        Ok(agent) => return Ok(agent),
        Err(cause) => cause,
    };
    // A write whose answer was lost can be refused when it is repeated, as the administrator's own
    // rotation is.
    let key = identity.public_key();
    let has_key = |agent: &Agent| agent.keys.iter().any(|its| its.key == key);
    match client.agents().await.map(|agents| agents.into_iter().find(has_key)) {
        Ok(Some(agent)) => Ok(agent),
        Ok(None) if is_refusal(cause.kind()) => match fs::remove_file(file) {
            Ok(()) => Err(cause.into()),
            Err(stuck) => bail!("{cause}; {file:?} is of no use, but cannot be removed: {stuck}"),
        },
        _ => bail!(
            "{cause}; the change may have been made, so {file:?} is kept. If `fencepost agent \
             list` does not show the key {key}, remove the file and try again"
        ),
    }
}

fn is_refusal(kind: ErrorKind) -> bool {
    use ErrorKind::{
        Conflict, Forbidden, InvalidInput, NotFound, TooLarge, Unsupported, Untrusted, WrongState,
    };
    [Conflict, Forbidden, InvalidInput, NotFound, TooLarge, Unsupported, Untrusted, WrongState]
        .contains(&kind)
}
