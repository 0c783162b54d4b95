//! Lists and counts a bucket's keys by the broker's index of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::bucket::Bucket;
use crate::error::{Error, Result};

/// The most that one key takes up in the broker's list.
const ENTRY_BYTES_MAX: usize = 1024;
const WALKS_MAX: usize = 8;

#[derive(Deserialize)]
struct Page {
    state: Counts,
    #[serde(default)]
    total: usize,
}

#[derive(Deserialize)]
struct Counts {
    #[serde(default)]
    subjects: BTreeMap<String, IgnoredAny>,
}

impl Bucket {
    /// The broker sends up to 100,000 keys at a time, and takes no smaller limit.
    async fn page_of_keys(&self, keys: &str, offset: usize) -> Result<Page> {
        let query =
            json!({ "subjects_filter": format!("{}{keys}", self.key_prefix), "offset": offset });
        let page = self.api.call(&format!("STREAM.INFO.{}", self.stream), &query).await?;
        page.map_err(|refusal| refusal.into_error(&format!("list {}", self.stream)))
    }

    /// The broker walks its keys for this, so ask seldom.
    pub(super) async fn count_keys(&self, keys: &str) -> Result<usize> {
        // An offset past the end gives the count and no keys.
        Ok(self.page_of_keys(keys, i32::MAX as usize).await?.total)
    }

    /// The one-token names after `prefix`, sorted. Unlike a scan, this does not miss a key that is
    /// being rewritten.
    pub fn keys(self: &Arc<Self>, prefix: &str) -> BoxStream<'static, Result<String>> {
        let start = (self.clone(), prefix.to_owned(), Some(0));
        let pages = stream::try_unfold(start, async |(bucket, prefix, offset)| {
            let Some(offset) = offset else { return Ok::<_, Error>(None) };
            let (names, next) = bucket.names(&prefix, offset).await?;
            Ok(Some((stream::iter(names).map(Ok), (bucket, prefix, next))))
        });
        pages.try_flatten().boxed()
    }

    /// Those from `offset` on, and the offset of the next page if there is one.
    async fn names(
        self: &Arc<Self>,
        prefix: &str,
        offset: usize,
    ) -> Result<(Vec<String>, Option<usize>)> {
        let keys = format!("{prefix}*");
        if self.api.is_remote {
            let total = self.count_keys(&keys).await?;
            if total > self.api.link.nats.max_payload() / ENTRY_BYTES_MAX {
                return Ok((self.walk_names(prefix, total).await?, None));
            }
        }
        let page = self.page_of_keys(&keys, offset).await?;
        let (end, prefix) =
            (offset + page.state.subjects.len(), [&self.key_prefix, prefix].concat());
        let names = page.state.subjects.keys().filter_map(|key| key.strip_prefix(&prefix));
        Ok((names.map(str::to_owned).collect(), (offset < end && end < page.total).then_some(end)))
    }

    /// Scans until it has met as many keys as there are.
    async fn walk_names(self: &Arc<Self>, prefix: &str, total: usize) -> Result<Vec<String>> {
        let mut names = BTreeSet::new();
        for _ in 0..WALKS_MAX {
            let mut walk = self.scan::<String>(prefix, "*");
            while let Some(found) = walk.try_next().await? {
                names.insert(found.id);
            }
            if names.len() >= total {
                break;
            }
        }
        Ok(names.into_iter().collect())
    }
}
