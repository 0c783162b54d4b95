//! A run's log as a signed file, and checking one with no broker.

use std::time::SystemTime;

use bytes::Bytes;
use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::entry::RunLogEntry;
use super::log::RunLog;
use crate::error::{Error, ErrorKind, Result};
use crate::json::rfc3339;
use crate::protocol::codec;
use crate::protocol::id::TaskId;
use crate::protocol::time::Time;
use crate::protocol::trust::chain::{self, Chain};
use crate::protocol::trust::charter::{Charter, Pin};
use crate::protocol::trust::judge::Judge;
use crate::protocol::trust::key::PublicKey;
use crate::protocol::trust::seal::Proof;
use crate::protocol::trust::statement::{Said, Statement};
use crate::protocol::trust::{forbidden, untrusted};
use crate::trust::Signer;

const FORMAT: &str = "fencepost.log";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Format {
    format: String,
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Header {
    #[serde(flatten)]
    format: Format,
    namespace: String,
    run: TaskId,
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    charter: Option<String>,
}

/// An entry with its proof, or the trailer with its signature.
#[derive(Serialize, Deserialize)]
struct Line<E> {
    #[serde(skip_serializing_if = "Option::is_none")]
    entry: Option<E>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proof: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
}

/// Whom an entry says it is from.
#[derive(Deserialize)]
struct Attribution {
    agent: Option<String>,
    key: Option<String>,
}

/// What [`verify_export`] has established.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct VerifiedExport {
    /// The namespace that it is from.
    pub namespace: String,
    /// The run's root.
    pub run: TaskId,
    /// Who signed the file.
    pub signer: Signer,
    /// When its signer says that it did.
    #[serde(serialize_with = "rfc3339")]
    pub signed_at: SystemTime,
    /// The key that signed the agents' names and keys. `None` if the namespace required no
    /// signatures, so that the names are only the signer's word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub administrator: Option<PublicKey>,
    /// Whether the signer was insisted on. If not, another may have changed the file and signed it.
    pub signer_pinned: bool,
    /// Whether the administrator was insisted on. If not, the signer may have made up the agents.
    pub administrator_pinned: bool,
    /// How many entries it has.
    pub entries: u64,
    /// How many of them bear their own author's signature. The others are the signer's word.
    pub proved: u64,
    /// How many of those have instructions and inputs that were too large to prove.
    pub partly_proved: u64,
    /// Whether the run was too large to read whole.
    pub truncated: bool,
}

fn place(run: &TaskId) -> String {
    format!("export.{run}")
}

fn trailer(signature: &Proof) -> Line<()> {
    let signature = Some(BASE64.encode(&Bytes::from(signature.clone())));
    Line { entry: None, proof: None, signature }
}

impl RunLog {
    /// The log as a file of JSON lines that [`verify_export`] checks. The client must have an identity.
    pub async fn export(&self) -> Result<Vec<u8>> {
        let (store, mut chain) = (&self.client.store, Chain::default());
        let header = Header {
            format: Format { format: FORMAT.to_owned(), version: VERSION },
            namespace: store.namespace.as_str().to_owned(),
            run: self.run.clone(),
            truncated: self.truncated,
            charter: self.charter.as_ref().map(|value| BASE64.encode(value)),
        };
        let mut file = chain.write(&header)? + "\n";
        for entry in &self.entries {
            let proof = entry.evidence.as_ref().map(|statement| BASE64.encode(statement));
            file += &chain.write(&Line { entry: Some(entry), proof, signature: None })?;
            file.push('\n');
        }
        let signature = store.sign(&place(&self.run), chain.head, &[]).await?.ok_or_else(|| {
            forbidden("an export is signed, and this client has no identity; give it one with --identity FILE or FENCEPOST_IDENTITY")
        })?;
        Ok((file + &chain.write(&trailer(&signature))? + "\n").into_bytes())
    }
}

/// Checks an [export](RunLog::export), with no broker: that it is whole and as its signer wrote it,
/// and that each entry which names an agent was signed by that agent. An error names the line.
///
/// Anyone can change a file and sign it again, so insist on the `signer`. Insist on the
/// `administrator`, as `KEY` or `KEY:SERIAL`, to know that the agents are that namespace's.
pub fn verify_export(
    file: &[u8],
    signer: Option<PublicKey>,
    administrator: Option<&str>,
) -> Result<VerifiedExport> {
    let pin = administrator.map(str::parse::<Pin>).transpose()?;
    if matches!(file, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, b'"', 0, ..] | [0, b'{', ..])
    {
        return Err(Error::invalid("it is UTF-16 text: save it as UTF-8"));
    }
    let at = |line: usize| move |cause: Error| cause.reworded(format!("line {line}: {cause}"));
    let (mut lines, mut chain) = (chain::lines(file), Chain::default());
    let (mut last, first) = lines.next().ok_or_else(|| Error::invalid("it is empty"))?;
    let (header, charter) = read_header(&mut chain, first, pin).map_err(at(last))?;
    let judge = Judge { namespace: &header.namespace, charter: &charter, now: Time::default() };
    let (mut proved, mut partly_proved) = (0, 0);
    while let Some((number, line)) = lines.next() {
        let before = chain;
        let read =
            chain.read(line).and_then(chain::parse::<Line<&RawValue>>).map_err(at(number))?;
        last = number;
        let Some(signature) = &read.signature else {
            let statement = check_entry(&judge, &read).map_err(at(number))?;
            proved += u64::from(statement.is_some());
            let said = statement.map(|statement| statement.said);
            partly_proved +=
                u64::from(matches!(said, Some(Said::Submission { brief: Some(_), .. })));
            continue;
        };
        let proof = check_trailer(&judge, &header.run, before, line, signature, signer)
            .map_err(at(number))?;
        if let Some((number, _)) = lines.next() {
            return Err(at(number)(untrusted("it was added after the signature")));
        }
        return Ok(VerifiedExport {
            namespace: header.namespace.clone(),
            run: header.run,
            signer: Signer::holding(&charter, proof.key()),
            signed_at: proof.at().into(),
            administrator: charter.administrator(),
            signer_pinned: signer.is_some(),
            administrator_pinned: pin.is_some(),
            entries: before.next - 1,
            proved,
            partly_proved,
            truncated: header.truncated,
        });
    }
    Err(at(last)(untrusted("the file ends here, with no signature: it is cut short")))
}

fn decode(what: &str, text: &str) -> Result<Bytes> {
    let bytes = BASE64.decode(text.as_bytes());
    bytes.map(Bytes::from).map_err(|_| untrusted(format!("its {what} is not base64")))
}

/// Says which part of a line is at fault. What cannot be read in a signed file is not to be trusted.
fn blame(part: &'static str) -> impl Fn(Error) -> Error {
    move |cause| {
        let kind =
            if cause.kind() == ErrorKind::Corrupt { ErrorKind::Untrusted } else { cause.kind() };
        Error::new(kind, format!("{part}: {cause}"))
    }
}

fn read_header(chain: &mut Chain, line: &[u8], pin: Option<Pin>) -> Result<(Header, Charter)> {
    if !line.starts_with(format!(r#"{{"n":0,"format":"{FORMAT}","#).as_bytes()) {
        return Err(Error::invalid(
            "it is not an export's header: this is another kind of file, or the header was changed, moved or dropped",
        ));
    }
    let text = chain.read(line)?;
    let Format { version, .. } = chain::parse(text)?;
    if version != VERSION {
        let message = format!("it is in version {version} of the format; upgrade Fencepost");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let header: Header = chain::parse(text)?;
    let value = header.charter.as_deref().map(|text| decode("charter", text)).transpose()?;
    let charter = Charter::open(&header.namespace, value.as_ref(), None)
        .and_then(|charter| charter.meets(pin).map(|()| charter))
        .map_err(blame("its record of agents cannot be trusted"))?;
    Ok((header, charter))
}

/// The signed statement that bears the entry out, if it has one.
fn check_entry(judge: &Judge<'_>, line: &Line<&RawValue>) -> Result<Option<Statement>> {
    let entry =
        line.entry.ok_or_else(|| untrusted("it has neither an entry nor a signature"))?.get();
    let Some(proof) = &line.proof else {
        return match chain::parse(entry)? {
            Attribution { agent: None, key: None } => Ok(None),
            _ => Err(untrusted("its entry names a signer, but has no proof")),
        };
    };
    let unproved = blame("its proof does not hold");
    let statement: Statement = codec::decode_part(&decode("proof", proof)?).map_err(&unproved)?;
    let shown = RunLogEntry::of(judge, &statement).map_err(&unproved)?;
    if statement.proof.is_none() || !serde_json::to_string(&shown).is_ok_and(|shown| shown == entry)
    {
        return Err(untrusted("its entry is not what its author signed"));
    }
    Ok(Some(statement))
}

/// `chain` is as it stood before this line.
fn check_trailer(
    judge: &Judge<'_>,
    run: &TaskId,
    mut chain: Chain,
    line: &[u8],
    signature: &str,
    pinned: Option<PublicKey>,
) -> Result<Proof> {
    let unsigned = blame("the file's signature does not hold");
    let proof = Proof::try_from(decode("signature", signature)?).map_err(&unsigned)?;
    if proof.said() != chain.head {
        return Err(untrusted("the signature is for other lines: those before it were changed"));
    }
    judge.author(Some(&proof), &place(run), &chain.head).map_err(&unsigned)?;
    if chain.write(&trailer(&proof))?.as_bytes() != line {
        return Err(untrusted("it holds more than the signature"));
    }
    match pinned.filter(|pinned| *pinned != proof.key()) {
        Some(pinned) => Err(untrusted(format!(
            "the file is signed by {}, not the pinned {pinned}",
            proof.key()
        ))),
        None => Ok(proof),
    }
}
