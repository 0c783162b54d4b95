//! JetStream's "no".

/// An HTTP-like code, JetStream's own code, and a description that may end in a number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    code: u16,
    err_code: u32,
    text: &'static str,
    number: Option<u64>,
}

impl Refusal {
    pub const NO_LEADER: Self = Self::new(503, 10008, "JetStream system temporarily unavailable");
    pub const FIXED_MAX_WAITING: Self = Self::new(500, 10012, "max waiting can not be updated");
    pub const NO_CONSUMER: Self = Self::new(404, 10014, "consumer not found");
    pub const NO_MESSAGE: Self = Self::new(404, 10037, "no message found");
    pub const STREAM_EXISTS: Self =
        Self::new(400, 10058, "stream name already in use with a different configuration");
    pub const NO_STREAM: Self = Self::new(404, 10059, "stream not found");
    pub const WRONG_REVISION: Self = Self::new(400, 10071, "wrong last sequence");
    pub const FULL: Self = Self::new(503, 10077, "maximum bytes exceeded");
    pub const LONG_HEADERS: Self =
        Self::new(400, 10097, "header size exceeds maximum allowed of 64k");
    pub const NO_ROLLUP: Self = Self::new(500, 10111, "rollup not permitted");
    pub const CONSUMER_EXISTS: Self = Self::new(400, 10148, "consumer already exists");
    pub const IN_FLIGHT: Self = Self::new(400, 10164, "wrong last sequence");
    pub const NO_BATCHES: Self = Self::new(400, 10174, "atomic publish is disabled");
    pub const BATCH_INCOMPLETE: Self = Self::new(400, 10176, "atomic publish batch is incomplete");
    pub const GUARD_WITHOUT_REVISION: Self =
        Self::new(400, 10193, "missing sequence for expected last sequence per subject");
    pub const BATCH_TOO_LARGE: Self = Self::new(400, 10199, "atomic publish batch is too large");
    pub const TOO_MANY_BATCHES: Self = Self::new(429, 10210, "atomic publish too many inflight");

    const fn new(code: u16, err_code: u32, text: &'static str) -> Self {
        Self { code, err_code, text, number: None }
    }

    pub fn naming(self, number: u64) -> Self {
        Self { number: Some(number), ..self }
    }

    /// The answer to a request under `$JS.API`.
    pub fn of_request(self) -> String {
        format!("{{{}}}", self.field())
    }

    /// The answer to a write.
    pub fn of_write(self, stream: &str) -> String {
        format!(r#"{{{},"stream":"{stream}","seq":0}}"#, self.field())
    }

    fn field(self) -> String {
        let Self { code, err_code, text, number } = self;
        let end = number.map(|number| format!(": {number}")).unwrap_or_default();
        format!(r#""error":{{"code":{code},"err_code":{err_code},"description":"{text}{end}"}}"#)
    }
}
