//! The part of `/metrics` that is about the namespace's tasks, by subject.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Mutex, PoisonError};

use fencepost_client::Result;
use fencepost_client::admin::{Monitor, Status, SubjectStatus, Totals};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::access::Caller;

const LABELS_MAX: usize = 100;
/// Stands for all further subjects. No subject has parentheses.
const OTHER: &str = "(other)";
const ALARMS: [&str; 5] = ["no_worker", "paused", "stalled", "long_wait", "failing"];

/// The subjects that have a label of their own. Each keeps it for as long as the monitor knows it.
#[derive(Default)]
pub struct Labels(Mutex<BTreeSet<String>>);

#[derive(Debug, Default)]
struct Series {
    subjects: Vec<SubjectStatus>,
    totals: Vec<Totals>,
    alarms: Vec<&'static str>,
}

#[derive(Debug)]
pub struct TaskMetrics {
    namespace: String,
    series: BTreeMap<String, Series>,
}

impl TaskMetrics {
    pub async fn read(
        monitor: &Monitor,
        namespace: String,
        labels: &Labels,
        caller: &Caller,
    ) -> Result<Self> {
        let (Status { subjects, alarms, .. }, totals) =
            futures::try_join!(monitor.status(), monitor.totals())?;
        let mut labelled = labels.0.lock().unwrap_or_else(PoisonError::into_inner);
        labelled.retain(|label| totals.binary_search_by(|it| it.subject.cmp(label)).is_ok());
        for it in &totals {
            if labelled.len() < LABELS_MAX || it.subject == "_run.question" {
                labelled.insert(it.subject.clone());
            }
        }
        let mut series = BTreeMap::<String, Series>::new();
        let mut add = |subject: &str, add: &dyn Fn(&mut Series)| {
            if caller.sees(subject) {
                add(series
                    .entry(labelled.get(subject).map_or(OTHER, |it| it).to_owned())
                    .or_default());
            }
        };
        subjects.iter().for_each(|it| add(&it.subject, &|series| series.subjects.push(it.clone())));
        totals.iter().for_each(|it| add(&it.subject, &|series| series.totals.push(it.clone())));
        alarms.iter().for_each(|it| add(&it.subject, &|series| series.alarms.push(it.kind)));
        Ok(Self { namespace, series })
    }

    /// One metric. `values` gives a subject's, each with the value of the further label `by`, if any.
    fn family(
        &self,
        encoder: &mut DescriptorEncoder,
        (name, help, kind, by): (&str, &str, MetricType, Option<&str>),
        values: impl Fn(&Series) -> Vec<(&'static str, f64)>,
    ) -> fmt::Result {
        let mut family = encoder.encode_descriptor(name, help, None, kind)?;
        for (subject, series) in &self.series {
            for (label, value) in values(series) {
                let labels: Vec<_> =
                    self.labels(subject).into_iter().chain(by.map(|by| (by, label))).collect();
                let mut metric = family.encode_family(&labels)?;
                match kind {
                    MetricType::Counter => {
                        metric.encode_counter::<NoLabelSet, _, u64>(&value, None)?
                    }
                    _ => metric.encode_gauge(&value)?,
                }
            }
        }
        Ok(())
    }

    /// Not `namespace`, which Kubernetes' service discovery takes for its own.
    fn labels<'a>(&'a self, subject: &'a str) -> [(&'a str, &'a str); 2] {
        [("fencepost_namespace", &self.namespace), ("subject", subject)]
    }
}

impl Series {
    fn now(&self, count: fn(&SubjectStatus) -> u64) -> f64 {
        self.subjects.iter().map(count).sum::<u64>() as f64
    }

    fn so_far(&self, count: fn(&Totals) -> u64) -> f64 {
        self.totals.iter().map(count).sum::<u64>() as f64
    }

    /// Every other bound of the monitor's, and a last bucket for the rest.
    fn durations(&self) -> Vec<(f64, u64)> {
        let mut buckets = Vec::new();
        for totals in &self.totals {
            for (index, pair) in totals.durations.chunks(2).enumerate() {
                if index == buckets.len() {
                    buckets.push((pair[pair.len() - 1].0, 0));
                }
                buckets[index].1 += pair.iter().map(|(_, count)| count).sum::<u64>();
            }
        }
        if let Some((bound, _)) = buckets.last_mut() {
            *bound = f64::MAX;
        }
        buckets
    }
}

impl Collector for TaskMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        use MetricType::{Counter, Gauge, Histogram};
        let encoder = &mut encoder;
        self.family(encoder, ("tasks", "Retained tasks.", Gauge, Some("state")), |it| {
            vec![
                ("backlog", it.now(|it| it.backlog)),
                ("delayed", it.now(|it| it.delayed)),
                ("running", it.now(|it| it.running)),
                ("waiting", it.now(|it| it.waiting)),
                ("succeeded", it.now(|it| it.succeeded)),
                ("failed", it.now(|it| it.failed)),
                ("cancelled", it.now(|it| it.cancelled)),
                ("expired", it.now(|it| it.expired)),
            ]
        })?;
        self.family(
            encoder,
            ("oldest_wait_seconds", "The longest wait in the backlog.", Gauge, None),
            |it| {
                vec![(
                    "",
                    it.subjects.iter().filter_map(|it| it.oldest_wait_seconds).fold(0.0, f64::max),
                )]
            },
        )?;
        self.family(
            encoder,
            ("workers", "Live workers that serve the subject.", Gauge, None),
            |it| vec![("", it.subjects.iter().map(|it| it.workers).max().unwrap_or(0) as f64)],
        )?;
        self.family(encoder, ("alarms", "Alarms that are raised.", Gauge, Some("kind")), |it| {
            ALARMS
                .map(|kind| (kind, it.alarms.iter().filter(|it| **it == kind).count() as f64))
                .into()
        })?;
        self.family(
            encoder,
            ("tasks_submitted", "New tasks, and retries.", Counter, None),
            |it| vec![("", it.so_far(|it| it.submitted))],
        )?;
        self.family(
            encoder,
            ("tasks_ended", "Tasks that have ended.", Counter, Some("state")),
            |it| {
                vec![
                    ("succeeded", it.so_far(|it| it.succeeded)),
                    ("failed", it.so_far(|it| it.failed)),
                    ("cancelled", it.so_far(|it| it.cancelled)),
                    ("expired", it.so_far(|it| it.expired)),
                ]
            },
        )?;
        let mut family = encoder.encode_descriptor(
            "task_seconds",
            "From being queued to success.",
            None,
            Histogram,
        )?;
        for (subject, series) in &self.series {
            let (sum, buckets) =
                (series.totals.iter().map(|it| it.duration_seconds).sum(), series.durations());
            let (count, labels) =
                (buckets.iter().map(|(_, count)| count).sum(), self.labels(subject));
            family
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }
}
