//! Keeps a number of tasks in flight, and times each.

use std::time::Instant;

use anyhow::Result;
use tokio::task::JoinSet;

/// The JSON around a payload's padding.
pub const PAYLOAD_BYTES_MIN: i64 = 28;

#[derive(Clone, Copy)]
pub struct Load {
    pub tasks: u32,
    pub in_flight: u32,
    pub bytes: u32,
}

pub struct Figures {
    pub tasks_per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Load {
    /// Calls `one` for each task, with its lane and a payload that no other has. A lane has one
    /// task at a time.
    pub async fn time<F>(
        self,
        one: impl Fn(usize, String) -> F + Clone + Send + 'static,
    ) -> Result<Figures>
    where
        F: Future<Output = Result<()>> + Send,
    {
        let (started, mut lanes) = (Instant::now(), JoinSet::<Result<_>>::new());
        for lane in 0..self.in_flight.min(self.tasks) {
            let one = one.clone();
            lanes.spawn(async move {
                let padding = "x".repeat((i64::from(self.bytes) - PAYLOAD_BYTES_MIN) as usize);
                let mut micros = Vec::new();
                for number in (lane..self.tasks).step_by(self.in_flight as usize) {
                    let sent = Instant::now();
                    one(lane as usize, format!(r#"{{"n":"{number:010}","text":"{padding}"}}"#))
                        .await?;
                    micros.push(u32::try_from(sent.elapsed().as_micros()).unwrap_or(u32::MAX));
                }
                Ok(micros)
            });
        }
        let mut micros = Vec::new();
        while let Some(lane) = lanes.join_next().await {
            micros.extend(lane??);
        }
        let tasks_per_second = f64::from(self.tasks) / started.elapsed().as_secs_f64();
        micros.sort_unstable();
        let [p50_ms, p99_ms] = [50, 99].map(|percent| percentile_ms(&micros, percent));
        Ok(Figures { tasks_per_second, p50_ms, p99_ms })
    }
}

/// The least time that this share of the sorted times don't exceed.
fn percentile_ms(micros: &[u32], percent: usize) -> f64 {
    let rank = (micros.len() * percent).div_ceil(100);
    micros.get(rank.saturating_sub(1)).map_or(0.0, |time| f64::from(*time) / 1000.0)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::{Arc, Mutex};

    use super::*;

    #[test]
    fn a_percentile_is_one_of_the_times() {
        let times: Vec<_> = (1..=200).map(|n| n * 1000).collect();
        assert_eq!([50, 99].map(|percent| percentile_ms(&times, percent)), [100.0, 198.0]);
        assert_eq!(percentile_ms(&[1500], 99), 1.5);
    }

    #[tokio::test]
    async fn each_task_has_a_payload_of_its_own_and_of_the_given_size() {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        let sink = seen.clone();
        let one = move |_, payload| {
            sink.lock().unwrap().insert(payload);
            async { Ok(()) }
        };
        Load { tasks: 10, in_flight: 3, bytes: 100 }.time(one).await.unwrap();
        assert_eq!(seen.lock().unwrap().iter().map(String::len).collect::<Vec<_>>(), [100; 10]);
    }
}
