//! A count and a hash of each query's results, in constant memory, so that two runs can be compared.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use anyhow::{Context, bail};
use dunlin_protocol::Events;
use dunlin_query::App;
use serde::Deserialize;

use super::LocalRun;
use crate::format::write_events;
use dunlin_client::{Client, Reading, Subscription};

/// A cluster's line of JSON equals that of a single process up to this key.
const LOGGED_PART: &[u8] = b",\"offset\":";

#[derive(Clone, Default)]
struct Digest {
    results: u64,
    hasher: DefaultHasher,
}

#[derive(Clone, Default)]
pub struct Transcript(BTreeMap<Arc<str>, Digest>);

impl Transcript {
    /// What the app gives for these events in one process.
    pub fn of_run(app: &App, input: impl IntoIterator<Item = Events>) -> anyhow::Result<Self> {
        let (mut run, mut transcript) = (LocalRun::new(app), Self::default());
        input.into_iter().try_for_each(|events| transcript.run(&mut run, &events))?;
        Ok(transcript)
    }

    /// What the app has given on a cluster, once its queries have caught up.
    pub fn of_cluster(app: &App, client: &Client) -> anyhow::Result<Self> {
        let mut transcript = Self::default();
        for schema in app.streams() {
            let reading = Reading::whole(Some(app.name()), &schema.stream.name);
            let mut subscription = Subscription::open(client.clone(), reading)?;
            while let Some(lines) = subscription.next_lines()? {
                transcript.add_logged(app.name(), &lines)?;
            }
        }
        Ok(transcript)
    }

    pub fn run(&mut self, run: &mut LocalRun, events: &Events) -> anyhow::Result<()> {
        let (output, mut lines) = (run.push(events), Vec::new());
        write_events(&mut lines, &output.events, |_| true);
        for (line, &origin) in lines.split(|&byte| byte == b'\n').zip(&output.origins) {
            self.add(run.query_name(origin), &line[..line.len() - 1]);
        }
        run.take_failures().pop().map_or(Ok(()), |failure| bail!(failure))
    }

    /// Takes whole lines as a cluster returns them, and skips those that are not results of `app`.
    pub fn add_logged(&mut self, app: &str, lines: &[u8]) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Source {
            app: Option<String>,
            query: Option<String>,
        }
        for line in lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            let end = memchr::memmem::rfind(line, LOGGED_PART).context("a line has no offset")?;
            let source: Source = serde_json::from_slice(&[b"{", &line[end + 1..]].concat())?;
            if let Some(query) = source.query.filter(|_| source.app.as_deref() == Some(app)) {
                self.add(&query, &line[..end]);
            }
        }
        Ok(())
    }

    fn add(&mut self, query: &str, line: &[u8]) {
        let digest = match self.0.get_mut(query) {
            Some(digest) => digest,
            None => self.0.entry(query.into()).or_default(),
        };
        digest.results += 1;
        digest.hasher.write(line);
    }

    pub fn results(&self) -> u64 {
        self.0.values().map(|digest| digest.results).sum()
    }

    /// Fails unless every query gave the same results in the same order.
    pub fn must_equal(&self, expected: &Self) -> anyhow::Result<()> {
        for query in expected.0.keys().chain(self.0.keys()) {
            let [ours, theirs] = [self, expected].map(|side| side.0.get(query).cloned().unwrap_or_default());
            if ours.results != theirs.results {
                bail!("{query} gave {} results, and {} in a single process", ours.results, theirs.results);
            }
            if ours.hasher.finish() != theirs.hasher.finish() {
                bail!("{query} gave {} results, which differ from those of a single process", ours.results);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transcript(results: &[(&str, u32)]) -> Transcript {
        let line = |(query, n): &(&str, u32)| {
            format!(
                "{{\"event\":{{\"n\":{n}}},\"offset\":{},\"app\":\"a\",\"query\":\"{query}\"}}\n",
                results.len()
            )
        };
        let mut transcript = Transcript::default();
        transcript.add_logged("a", results.iter().map(line).collect::<String>().as_bytes()).unwrap();
        transcript
    }

    #[test]
    fn only_the_order_between_queries_may_differ() {
        let expected = transcript(&[("p", 1), ("p", 2), ("q", 3)]);
        assert!(transcript(&[("q", 3), ("p", 1), ("p", 2)]).must_equal(&expected).is_ok());
        for wrong in [
            &[("p", 2), ("p", 1), ("q", 3)][..],
            &[("p", 1), ("p", 2)],
            &[("p", 1), ("p", 2), ("p", 2), ("q", 3)],
            &[("p", 1), ("p", 2), ("q", 3), ("r", 4)],
        ] {
            assert!(transcript(wrong).must_equal(&expected).is_err(), "{wrong:?}");
        }
    }
}
