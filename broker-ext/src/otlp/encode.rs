//! An `ExportTraceServiceRequest` in protobuf. The numbers are those of OTLP's fields.

use std::time::SystemTime;

use fencepost_client::telemetry::{Span, SpanKind, Value};

const PRODUCER: u64 = 4;
const CONSUMER: u64 = 5;
const STATUS_ERROR: u64 = 2;

pub fn request(resource: &[(String, String)], spans: &[Span]) -> Vec<u8> {
    let resource = resource.iter().fold(Message::default(), |all, (name, text)| {
        all.bytes(1, attribute(name, &text.as_str().into()).0)
    });
    let scope = Message::default().bytes(1, "fencepost").bytes(2, env!("CARGO_PKG_VERSION"));
    let scope_spans = Message::default().bytes(1, scope.0);
    let scope_spans = spans.iter().fold(scope_spans, |all, one| all.bytes(2, span(one).0));
    let resource_spans = Message::default().bytes(1, resource.0).bytes(2, scope_spans.0);
    Message::default().bytes(1, resource_spans.0).0
}

fn span(span: &Span) -> Message {
    let mut message = Message::default()
        .bytes(1, span.context.trace_id().to_be_bytes())
        .bytes(2, span.context.span_id().to_be_bytes())
        .bytes(3, span.context.tracestate().unwrap_or_default());
    if let Some(parent) = span.parent {
        message = message.bytes(4, parent.to_be_bytes());
    }
    message = message
        .bytes(5, &span.name)
        .number(6, if span.kind == SpanKind::Producer { PRODUCER } else { CONSUMER })
        .time(7, span.start)
        .time(8, span.end);
    for (name, value) in &span.attributes {
        message = message.bytes(9, attribute(name, value).0);
    }
    match &span.error {
        Some(error) => {
            message.bytes(15, Message::default().bytes(2, error).number(3, STATUS_ERROR).0)
        }
        None => message,
    }
}

fn attribute(name: &str, value: &Value) -> Message {
    let any = match value {
        Value::Text(text) => Message::default().bytes(1, text),
        Value::Flag(flag) => Message::default().number(2, (*flag).into()),
        Value::Integer(number) => Message::default().number(3, number.cast_unsigned()),
        _ => Message::default(),
    };
    Message::default().bytes(1, name).bytes(2, any.0)
}

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    /// Nanoseconds since 1970, as a `fixed64`.
    fn time(self, field: u64, time: SystemTime) -> Self {
        let nanos = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        self.varint(field << 3 | 1).raw(&u64::try_from(nanos).unwrap_or(u64::MAX).to_le_bytes())
    }

    /// Also for a string, and for a nested message.
    fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Self {
        let value = value.as_ref();
        self.varint(field << 3 | 2).varint(value.len() as u64).raw(value)
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}
