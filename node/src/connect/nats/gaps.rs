//! Tells the gaps that deleted messages leave in a source's sequence numbers from those that other subjects leave.

use std::ops::Range;

use async_nats::jetstream;
use async_nats::jetstream::stream::{Info, RetentionPolicy};

/// A stream with more deleted messages among its own is not asked which they are.
const MAX_LISTED: u64 = 100_000;

pub(super) struct Gaps<'a> {
    jetstream: &'a jetstream::Context,
    stream: &'a str,
    /// The source reads all that the stream stores, so every gap is a deletion.
    reads_all: bool,
    /// Other consumers delete the messages of their subjects all the time.
    is_consumed: bool,
    /// The stream's first sequence number, and the deleted ones after it, as last listed.
    listed: Option<(u64, Vec<u64>)>,
}

/// Whether every subject that matches `stored` also matches `filter`.
fn covers(filter: &str, stored: &str) -> bool {
    let mut stored = stored.split('.');
    for token in filter.split('.') {
        match (token, stored.next()) {
            (">", Some(_)) => return true,
            (_, None | Some(">")) => return false,
            (token, Some(other)) if token != "*" && token != other => return false,
            _ => {}
        }
    }
    stored.next().is_none()
}

impl<'a> Gaps<'a> {
    pub fn new(jetstream: &'a jetstream::Context, Info { config, .. }: &'a Info, filter: &str) -> Self {
        let reads_all =
            !config.subjects.is_empty() && config.subjects.iter().all(|stored| covers(filter, stored));
        let is_consumed = config.retention != RetentionPolicy::Limits;
        Self { jetstream, stream: &config.name, reads_all, is_consumed, listed: None }
    }

    /// For each of the gaps, what to report of it.
    pub async fn explain(&mut self, gaps: &[Range<u64>]) -> anyhow::Result<Vec<Option<String>>> {
        let certain = |gap: &Range<u64>| match gap.end - gap.start {
            1 => format!("the server deleted message {} while it was unread", gap.start),
            _ => format!(
                "the server deleted the messages {} to {} while they were unread",
                gap.start,
                gap.end - 1
            ),
        };
        if self.reads_all || self.is_consumed || gaps.is_empty() {
            return Ok(gaps.iter().map(|gap| self.reads_all.then(|| certain(gap))).collect());
        }
        let state = self.ask(false).await?;
        let (first, count) = (state.first_sequence, state.deleted_count.unwrap_or(0));
        let known =
            self.listed.take().filter(|(since, deleted)| *since == first && deleted.len() as u64 == count);
        let mut deleted = match known {
            Some((_, deleted)) => deleted,
            None if (1..=MAX_LISTED).contains(&count) => self.ask(true).await?.deleted.unwrap_or_default(),
            None => Vec::new(),
        };
        deleted.sort_unstable();
        let (_, deleted) = self.listed.insert((first, deleted));
        let possible = |gap: &Range<u64>| {
            let inside =
                deleted.partition_point(|&it| it < gap.end) - deleted.partition_point(|&it| it < gap.start);
            let count = inside as u64 + first.min(gap.end).saturating_sub(gap.start);
            let (from, to) = (gap.start, gap.end - 1);
            (count > 0).then(|| {
                format!(
                    "the server deleted {count} of the messages {from} to {to}, and some may have been unread"
                )
            })
        };
        Ok(gaps.iter().map(possible).collect())
    }

    async fn ask(&self, deleted_details: bool) -> anyhow::Result<jetstream::stream::State> {
        let question = serde_json::json!({ "deleted_details": deleted_details });
        Ok(self
            .jetstream
            .request::<_, _, Info>(format!("STREAM.INFO.{}", self.stream), &question)
            .await?
            .state)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_filter_covers_the_subjects_that_are_no_wider() {
        for (filter, stored) in [("a.>", "a.>"), ("a.>", "a.*.b"), ("a.*", "a.b"), ("a", "a"), (">", "*")] {
            assert!(super::covers(filter, stored), "{filter} {stored}");
        }
        for (filter, stored) in [("a.*", "a.>"), ("a.b", "a.*"), ("a.>", "a"), ("a", "a.b"), ("a.b", "a")] {
            assert!(!super::covers(filter, stored), "{filter} {stored}");
        }
    }
}
