//! What a consumer's configuration means, with the server's defaults.

use serde_json::Value;

use crate::Micros;
use crate::refusal::Refusal;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub config: Value,
    pub filter: String,
    /// `None` if it wants no acks.
    pub ack_wait: Option<Micros>,
    pub max_ack_pending: usize,
    pub max_waiting: usize,
    pub headers_only: bool,
    pub idle_limit: Option<Micros>,
}

impl Settings {
    pub fn new(config: Value) -> Self {
        for setting in ["backoff", "filter_subjects", "deliver_subject"] {
            assert!(config[setting].is_null(), "the model has no consumer with {setting}");
        }
        assert!(config["max_deliver"].as_i64() <= Some(0), "the model never stops delivering");
        let start = config["deliver_policy"].as_str().unwrap_or("all");
        let starts = ["all", "by_start_sequence", "last_per_subject"];
        assert!(starts.contains(&start), "the model has no deliver_policy {start}");
        let span = |setting: &str| config[setting].as_u64().map(|nanos| nanos / 1000);
        let limit = |setting: &str, default| {
            config[setting].as_i64().map_or(default, |limit| limit.try_into().unwrap_or(usize::MAX))
        };
        Self {
            filter: config["filter_subject"].as_str().unwrap_or(">").to_owned(),
            ack_wait: (config["ack_policy"] != "none")
                .then(|| span("ack_wait").unwrap_or(30_000_000)),
            max_ack_pending: limit("max_ack_pending", 1000),
            max_waiting: limit("max_waiting", 512),
            headers_only: config["headers_only"] == true,
            idle_limit: span("inactive_threshold"),
            config,
        }
    }

    pub fn update(&mut self, config: Value) -> Result<(), Refusal> {
        for setting in ["filter_subject", "deliver_policy", "opt_start_seq", "ack_policy"] {
            assert!(config[setting] == self.config[setting], "the model updates no {setting}");
        }
        let new = Self::new(config);
        if new.max_waiting != self.max_waiting {
            return Err(Refusal::FIXED_MAX_WAITING);
        }
        *self = new;
        Ok(())
    }
}
