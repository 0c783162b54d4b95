//! OpenTelemetry's standard variables.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderName, HeaderValue, Uri};

use super::queue::Batching;

const MILLIS: RangeInclusive<u64> = 1..=3_600_000;
const SPANS: RangeInclusive<u64> = 1..=1_000_000;

pub struct Settings {
    pub url: Uri,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub certificate: Option<PathBuf>,
    pub gzip: bool,
    pub timeout: Duration,
    pub resource: Vec<(String, String)>,
    pub sampler: Sampler,
    pub batching: Batching,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    follows_parent: bool,
    ratio: f64,
}

impl Sampler {
    /// `parent` says whether that was sampled. Processes with the same ratio choose the same traces.
    pub fn samples(self, trace_id: u128, parent: Option<bool>) -> bool {
        const RANDOM_IDS: u128 = 1 << 56;
        let by_ratio = trace_id % RANDOM_IDS >= ((1.0 - self.ratio) * RANDOM_IDS as f64) as u128;
        parent.filter(|_| self.follows_parent).unwrap_or(by_ratio)
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

/// A variable's name and its value.
type Given = (String, String);

impl Settings {
    /// `None` unless the variables ask for an export.
    pub fn read(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let env = Variables(variable);
        let lower = |name| env.get(name).map(|(_, value)| value.to_ascii_lowercase());
        let is_off = lower("OTEL_SDK_DISABLED").is_some_and(|flag| flag == "true")
            || lower("OTEL_TRACES_EXPORTER")
                .is_some_and(|list| list.split(',').all(|name| name.trim() != "otlp"));
        let Some(endpoint) = env.exporter("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
        if let Some((name, protocol)) = env.exporter("PROTOCOL") {
            // A collector that takes JSON takes protobuf on the same path.
            ensure!(
                ["http/protobuf", "http/json"].contains(&&*protocol.to_ascii_lowercase()),
                "{name} is {protocol:?}, but Fencepost sends http/protobuf, usually to port 4318"
            );
        }
        let gzip = match env.exporter("COMPRESSION") {
            Some((_, way)) if way.eq_ignore_ascii_case("gzip") => true,
            Some((name, way)) if !way.eq_ignore_ascii_case("none") => {
                bail!("{name} must be gzip or none, not {way:?}")
            }
            _ => false,
        };
        let queue_spans = number(env.get("OTEL_BSP_MAX_QUEUE_SIZE"), 2048, SPANS)? as usize;
        let batch_spans = number(env.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE"), 512, SPANS)? as usize;
        let delay =
            Duration::from_millis(number(env.get("OTEL_BSP_SCHEDULE_DELAY"), 5000, MILLIS)?);
        Ok(Some(Self {
            url: url(endpoint)?,
            headers: env.exporter("HEADERS").map(headers).transpose()?.unwrap_or_default(),
            certificate: env.exporter("CERTIFICATE").map(|(_, path)| path.into()),
            gzip,
            timeout: Duration::from_millis(number(env.exporter("TIMEOUT"), 10_000, MILLIS)?),
            resource: env.resource()?,
            sampler: env.sampler()?,
            batching: Batching { queue_spans, batch_spans: batch_spans.min(queue_spans), delay },
        }))
    }
}

impl Variables<'_> {
    /// An empty one counts as unset.
    fn get(&self, name: &str) -> Option<Given> {
        let value = self.0(name)?.trim().to_owned();
        (!value.is_empty()).then(|| (name.to_owned(), value))
    }

    /// The setting for traces, or else that for every signal.
    fn exporter(&self, setting: &str) -> Option<Given> {
        let get = |signal| self.get(&format!("OTEL_EXPORTER_OTLP_{signal}{setting}"));
        get("TRACES_").or_else(|| get(""))
    }

    fn resource(&self) -> Result<Vec<(String, String)>> {
        let mut resource = BTreeMap::from([("service.name".to_owned(), "fencepost".to_owned())]);
        if let Some(given) = self.get("OTEL_RESOURCE_ATTRIBUTES") {
            resource.extend(pairs(&given)?);
        }
        resource.extend(
            self.get("OTEL_SERVICE_NAME").map(|(_, name)| ("service.name".to_owned(), name)),
        );
        Ok(resource.into_iter().collect())
    }

    fn sampler(&self) -> Result<Sampler> {
        let given = self.get("OTEL_TRACES_SAMPLER").map(|(_, name)| name.to_ascii_lowercase());
        let name = given.as_deref().unwrap_or("parentbased_always_on");
        let for_roots = name.strip_prefix("parentbased_");
        let ratio = match (for_roots.unwrap_or(name), self.get("OTEL_TRACES_SAMPLER_ARG")) {
            ("always_on", _) | ("traceidratio", None) => 1.0,
            ("always_off", _) => 0.0,
            ("traceidratio", Some((name, ratio))) => {
                let share = ratio.parse::<f64>().ok().filter(|share| (0.0..=1.0).contains(share));
                share.ok_or_else(|| anyhow!("{name} must be from 0 to 1, not {ratio:?}"))?
            }
            _ => bail!(
                "OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, with or \
                 without parentbased_ before it, not {name:?}"
            ),
        };
        Ok(Sampler { follows_parent: for_roots.is_some(), ratio })
    }
}

fn url((name, mut url): Given) -> Result<Uri> {
    if !name.contains("TRACES") {
        url = format!("{}/v1/traces", url.trim_end_matches('/'));
    }
    let is_http = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
    url.parse()
        .ok()
        .filter(is_http)
        .ok_or_else(|| anyhow!("{name} is not an http:// or https:// URL"))
}

fn number(given: Option<Given>, default: u64, range: RangeInclusive<u64>) -> Result<u64> {
    let Some((name, text)) = given else { return Ok(default) };
    text.parse::<u64>().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        anyhow!("{name} must be a number from {} to {}, not {text:?}", range.start(), range.end())
    })
}

/// Its errors leave the value out, since it may be a secret.
fn pairs((name, list): &Given) -> Result<Vec<(String, String)>> {
    let decode =
        |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
    let pair = |pair: &str| {
        let (key, value) = pair.split_once('=')?;
        decode(key).filter(|key| !key.is_empty()).zip(decode(value))
    };
    let pairs: Option<_> =
        list.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect();
    pairs.ok_or_else(|| anyhow!("{name} must be key=value pairs, separated by commas"))
}

fn headers(given: Given) -> Result<Vec<(HeaderName, HeaderValue)>> {
    let header = |(key, value): (String, String)| key.parse().ok().zip(value.parse().ok());
    let headers: Option<_> = pairs(&given)?.into_iter().map(header).collect();
    headers.ok_or_else(|| anyhow!("{} has a character that no HTTP header can hold", given.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names leave out `OTEL_`. The endpoint is set unless it is given.
    fn read(given: &[(&str, &str)]) -> Result<Option<Settings>> {
        let all = [given, &[("EXPORTER_OTLP_ENDPOINT", "http://collector.invalid/a/")]].concat();
        Settings::read(&|name| {
            let found = all.iter().find(|(short, _)| name.strip_prefix("OTEL_") == Some(*short));
            found.map(|(_, value)| (*value).to_owned())
        })
    }

    #[test]
    fn it_is_off_unless_asked_for() {
        for off in
            [("EXPORTER_OTLP_ENDPOINT", ""), ("SDK_DISABLED", "TRUE"), ("TRACES_EXPORTER", "none")]
        {
            assert!(read(&[off]).unwrap().is_none(), "{off:?}");
        }
    }

    #[test]
    fn the_more_specific_variable_wins() {
        assert_eq!(read(&[]).unwrap().unwrap().url, "http://collector.invalid/a/v1/traces");
        let settings = read(&[
            ("EXPORTER_OTLP_TRACES_ENDPOINT", "https://collector.invalid/b"),
            ("RESOURCE_ATTRIBUTES", "service.name=a, team = x%2Cy"),
            ("SERVICE_NAME", "b"),
        ]);
        let Settings { url, resource, .. } = settings.unwrap().unwrap();
        assert_eq!(url, "https://collector.invalid/b");
        assert_eq!(resource, [("service.name".into(), "b".into()), ("team".into(), "x,y".into())]);
    }

    #[test]
    fn a_bad_setting_is_named_and_no_secret_is_shown() {
        for bad @ (name, _) in [
            ("EXPORTER_OTLP_ENDPOINT", "secret@collector.invalid:4318"),
            ("EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("EXPORTER_OTLP_HEADERS", "Bearer secret"),
            ("EXPORTER_OTLP_TRACES_HEADERS", "key=secret%0A"),
            ("EXPORTER_OTLP_COMPRESSION", "zstd"),
            ("EXPORTER_OTLP_TIMEOUT", "10s"),
            ("BSP_MAX_QUEUE_SIZE", "0"),
            ("TRACES_SAMPLER", "xray"),
        ] {
            let error = read(&[bad]).err().unwrap().to_string();
            assert!(error.contains(name) && !error.contains("secret"), "{error}");
        }
    }

    #[test]
    fn a_sampler_follows_the_parent_or_the_trace_id() {
        let choices = |name| {
            let given = [("TRACES_SAMPLER", name), ("TRACES_SAMPLER_ARG", "0.25")];
            let sampler = read(&given).unwrap().unwrap().sampler;
            let (low, high) = ((3 << 54) - 1, 3 << 54);
            [(low, None), (high, None), (low, Some(true)), (high, Some(false))]
                .map(|(id, parent)| sampler.samples(id, parent))
        };
        assert_eq!(choices(""), [true, true, true, false]);
        assert_eq!(choices("always_on"), [true; 4]);
        assert_eq!(choices("parentbased_always_off"), [false, false, true, false]);
        assert_eq!(choices("traceidratio"), [false, true, false, true]);
        assert_eq!(choices("parentbased_traceidratio"), [false, true, true, false]);
    }
}
