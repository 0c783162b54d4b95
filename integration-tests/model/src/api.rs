//! The requests under `$JS.API`.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use serde_json::{Value, json};

use crate::broker::{Broker, Event, Fault};
use crate::consumer::Consumer;
use crate::refusal::Refusal;
use crate::stream::{PRESENT, Record, Stream};
use crate::{Micros, rfc3339};

impl Broker {
    pub(crate) fn api(&mut self, endpoint: &str, body: &[u8], fault: Fault) -> String {
        let body = serde_json::from_slice(body).unwrap_or_default();
        let tokens: Vec<_> = endpoint.split('.').collect();
        self.call(&tokens, body, fault)
            .map_or_else(Refusal::of_request, |answer| answer.to_string())
    }

    fn call(&mut self, endpoint: &[&str], body: Value, fault: Fault) -> Result<Value, Refusal> {
        let (now, clock) = (self.now, self.clock());
        let name = match *endpoint {
            _ if fault == Fault::NoLeader => return Err(Refusal::NO_LEADER),
            ["INFO"] => return Ok(json!({ "limits": { "max_storage": -1, "max_consumers": -1 } })),
            ["STREAM", "CREATE", name] => {
                self.streams.entry(name.to_owned()).or_insert_with(|| Stream::new(body.clone()));
                name
            }
            ["STREAM", "MSG", "GET", name] | [_, _, name, ..] => name,
            _ => panic!("the model has no endpoint {endpoint:?}"),
        };
        let stream = self.streams.get_mut(name).ok_or(Refusal::NO_STREAM)?;
        let time = match fault {
            Fault::ExLeader(time) if stream.is_replicated() => time,
            _ => PRESENT,
        };
        match *endpoint {
            ["STREAM", "CREATE", _] if stream.config != body => Err(Refusal::STREAM_EXISTS),
            ["STREAM", "CREATE" | "INFO", _] => Ok(info(stream, &body, time, clock)),
            ["STREAM", "UPDATE", _] => {
                stream.configure(body);
                Ok(info(stream, &Value::Null, PRESENT, clock))
            }
            ["STREAM", "MSG", "GET", _] => get(stream, &body, time),
            ["STREAM", "DELETE", _] => {
                self.delete_stream(name);
                Ok(json!({ "success": true }))
            }
            ["STREAM", "PURGE", _] => {
                let found = stream.purge(body["filter"].as_str().unwrap_or(">"), now);
                let purged = found.len();
                self.journal.extend(found.into_iter().map(Event::Removed));
                Ok(json!({ "success": true, "purged": purged }))
            }
            ["CONSUMER", "CREATE", _, consumer] => {
                let (config, log) = (&body["config"], &stream.log);
                let new = || Consumer::new(name, consumer, config.clone(), log, now);
                let found = stream.consumers.entry(consumer.to_owned()).or_insert_with(new);
                if found.settings.config != *config {
                    if body["action"] == "create" {
                        return Err(Refusal::CONSUMER_EXISTS);
                    }
                    found.settings.update(config.clone())?;
                }
                Ok(found.info(log))
            }
            ["CONSUMER", "INFO", _, consumer] => {
                Ok(stream.consumers.get(consumer).ok_or(Refusal::NO_CONSUMER)?.info(&stream.log))
            }
            ["CONSUMER", "DELETE", _, consumer] => {
                let mut gone = stream.consumers.remove(consumer).ok_or(Refusal::NO_CONSUMER)?;
                gone.drop_pulls(Some("Consumer Deleted"), &mut self.unrouted);
                Ok(json!({ "success": true }))
            }
            _ => panic!("the model has no endpoint {endpoint:?}"),
        }
    }
}

fn info(stream: &Stream, query: &Value, time: Micros, clock: Micros) -> Value {
    let (records, last) = (|| stream.log.after(0, ">", time), stream.log.last_revision(time));
    let first_if_empty = if last == 0 { 0 } else { last + 1 };
    let mut info = json!({
        "config": stream.config,
        "ts": rfc3339(clock),
        "state": {
            "first_seq": records().next().map_or(first_if_empty, |record| record.revision),
            "last_seq": last,
            "messages": records().count(),
            "bytes": records().map(|record| record.message.stored_size()).sum::<u64>(),
            "consumer_count": stream.consumers.len(),
        },
    });
    if let Some(filter) = query["subjects_filter"].as_str() {
        let mut counts = BTreeMap::<&str, u64>::new();
        for record in stream.log.after(0, filter, time) {
            *counts.entry(&record.message.subject).or_default() += 1;
        }
        info["total"] = counts.len().into();
        let offset = query["offset"].as_u64().unwrap_or(0) as usize;
        if offset < counts.len() {
            info["state"]["subjects"] = counts.into_iter().skip(offset).collect();
        }
    }
    info
}

fn get(stream: &Stream, query: &Value, time: Micros) -> Result<Value, Refusal> {
    let from = query["seq"].as_u64().unwrap_or(0).saturating_sub(1);
    let found = match (query["last_by_subj"].as_str(), query["next_by_subj"].as_str()) {
        (Some(subject), _) => stream.log.last(subject, time),
        (None, Some(filter)) => stream.log.after(from, filter, time).next(),
        (None, None) => {
            assert!(query["seq"].is_u64(), "the model has no read like {query}");
            stream.log.after(from, ">", time).next().filter(|record| record.revision == from + 1)
        }
    };
    let Record { message, revision, stamp, .. } = found.ok_or(Refusal::NO_MESSAGE)?;
    let mut answer = json!({ "message": { "subject": message.subject, "seq": revision, "time": rfc3339(*stamp) } });
    for (field, bytes) in
        [("hdrs", message.header_block().as_bytes()), ("data", &message.payload[..])]
    {
        if !bytes.is_empty() {
            answer["message"][field] = BASE64.encode(bytes).into();
        }
    }
    Ok(answer)
}
