//! Posts batches to the collector, one at a time.

use std::io::Write;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fencepost::input::read_text_file;
use flate2::Compression;
use flate2::write::GzEncoder;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::encode;
use super::queue::Queue;
use super::settings::Settings;
use crate::tls::provider;

/// The pauses between the tries of one batch.
const PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];
const RETRY_AFTER_MAX: Duration = Duration::from_secs(30);
const WARN_EVERY: Duration = Duration::from_secs(60);
const ANSWER_BYTES_MAX: u64 = 64 << 10;

pub struct Sender {
    settings: Settings,
    queue: Arc<Queue>,
    agent: ureq::Agent,
}

struct Refusal {
    why: String,
    /// The least pause before another try, if one may help.
    retry_after: Option<Duration>,
}

impl Sender {
    pub fn new(settings: Settings, queue: Arc<Queue>) -> Result<Self> {
        let roots = match &settings.certificate {
            _ if settings.url.scheme_str() == Some("http") => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
            Some(file) => {
                let pem = read_text_file("the collector's certificate", file)?;
                let roots: Vec<_> =
                    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
                ensure!(!roots.is_empty(), "{} has no certificate in PEM form", file.display());
                roots
            }
        };
        let roots = roots.iter().map(|der| Certificate::from_der(der).to_owned());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider())
            .root_certs(RootCerts::Specific(Arc::new(roots.collect())));
        let mut config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("fencepost/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // The headers may hold a key, which is for this collector alone.
            .max_redirects(0)
            .timeout_global(Some(settings.timeout));
        let host = settings.url.host().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            config = config.proxy(None);
        }
        Ok(Self { agent: config.build().new_agent(), settings, queue })
    }

    /// Returns once the queue is closed and empty.
    pub fn run(self) {
        let (mut lost, mut warned_at) = (0_usize, None::<Instant>);
        while let Some((spans, dropped)) = self.queue.take() {
            let sent = self.send(encode::request(&self.settings.resource, &spans));
            let (why, dropped) = match sent {
                Err(why) => (why, dropped.saturating_add(spans.len())),
                Ok(()) if dropped == 0 => continue,
                Ok(()) => ("it did not keep up; see OTEL_BSP_MAX_QUEUE_SIZE".to_owned(), dropped),
            };
            lost = lost.saturating_add(dropped);
            if warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
                // The rest of the URL may hold a secret.
                let host = self.settings.url.host().unwrap_or_default();
                tracing::warn!(
                    "spans for the collector at {host} are dropped, {lost} so far: {why}"
                );
                warned_at = Some(Instant::now());
            }
        }
    }

    fn send(&self, mut body: Vec<u8>) -> Result<(), String> {
        if self.settings.gzip {
            let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
            let written = zipped.write_all(&body).and_then(|()| zipped.finish());
            body = written.map_err(|cause| cause.to_string())?;
        }
        let mut pauses = PAUSES.into_iter();
        while let Err(Refusal { why, retry_after }) = self.post(&body) {
            let (asked, pause) = retry_after.zip(pauses.next()).ok_or(why)?;
            self.queue.pause(asked.clamp(pause, RETRY_AFTER_MAX));
        }
        Ok(())
    }

    fn post(&self, body: &[u8]) -> Result<(), Refusal> {
        let mut request =
            self.agent.post(&self.settings.url).content_type("application/x-protobuf");
        if self.settings.gzip {
            request = request.header("content-encoding", "gzip");
        }
        for (name, value) in &self.settings.headers {
            request = request.header(name, value);
        }
        let unreached = |cause: ureq::Error| Refusal {
            why: cause.to_string(),
            retry_after: Some(Duration::ZERO),
        };
        let (head, answer) = request.send(body).map_err(unreached)?.into_parts();
        // A connection is used again only once its answer has been read.
        _ = answer.into_with_config().limit(ANSWER_BYTES_MAX).read_to_vec();
        if head.status.is_success() {
            return Ok(());
        }
        let asked =
            head.headers.get("retry-after").and_then(|text| text.to_str().ok()?.parse().ok());
        let is_passing = matches!(head.status.as_u16(), 429 | 502..=504);
        Err(Refusal {
            why: format!("it answered {}", head.status),
            retry_after: is_passing.then(|| Duration::from_secs(asked.unwrap_or(0))),
        })
    }
}
