//! Keeps a cut-off node detecting: has the runner play its spool to copies of the units that it concerns,
//! and holds their results for subscribers.

mod episode;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Record};
use dunlin_cluster::wire::{Answer, Denial};
use dunlin_protocol::{FeedId, Offset, Page, ReadFrom, StreamName, Timestamp};
use episode::Episode;

use super::calls::Purpose;
use super::catalog::Catalog;
use super::effects::{Effect, Effects};
use super::intake::Intake;
use super::placement::Placement;
use super::view::ClusterView;
use crate::runner::{Command, Lane, ShadowCommand, ShadowEvent};

const MAX_RESULT_BYTES: usize = 32 << 20;
const NAMED_SKIPS: usize = 20;

/// The other parts, as far as this one reads them.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a> {
    pub view: &'a ClusterView,
    pub catalog: &'a Catalog,
    pub placement: &'a Placement,
}

#[derive(Default)]
pub(super) struct Tentative {
    episodes: BTreeMap<FeedId, Episode>,
    /// The feeds whose last command the runner has yet to answer.
    playing: BTreeSet<FeedId>,
    /// The newest results, under offsets that count only here.
    results: VecDeque<(Record, usize)>,
    result_bytes: usize,
    end: Offset,
}

impl Tentative {
    pub fn position(&self, from: ReadFrom) -> Offset {
        match from {
            ReadFrom::Start => 0,
            ReadFrom::At(offset) => offset.min(self.end),
            ReadFrom::End => self.end,
        }
    }

    pub fn page(&self, stream: &StreamName, from: Offset) -> Page {
        let first = self.results.partition_point(|(record, _)| record.end() <= from);
        let slices = self
            .results
            .range(first..)
            .flat_map(|(record, _)| dunlin_dispatcher::slices(record, stream, from));
        Page { slices: slices.collect(), next: self.end }
    }

    pub fn warning(&self) -> Option<String> {
        let skipped: BTreeSet<_> = self.episodes.values().flat_map(|episode| &episode.skipped).collect();
        skipped.first()?;
        let names: Vec<_> = skipped.iter().take(NAMED_SKIPS).map(|name| name.as_str()).collect();
        let more = if skipped.len() > names.len() {
            format!(" and {} more", skipped.len() - names.len())
        } else {
            String::new()
        };
        Some(format!(
            "these queries give no tentative results, as their state is out of reach or over budget: {}{more}",
            names.join(", ")
        ))
    }

    pub fn advance(
        &mut self,
        feed: FeedId,
        intake: &mut Intake,
        context: Sources<'_>,
        effects: &mut Effects,
    ) -> io::Result<()> {
        let is_idle = intake.is_idle(feed);
        let command = match intake.spool(feed) {
            _ if self.playing.contains(&feed) => None,
            None if self.episodes.remove(&feed).is_some() => {
                effects.push(Effect::Cancel(feed, Purpose::Tentative));
                Some(ShadowCommand::End)
            }
            Some(spool) if context.view.is_node() && context.view.calls.is_cut_off(feed) => {
                let play =
                    self.episodes.entry(feed).or_default().play(feed, spool, is_idle, context, effects)?;
                play.inspect(|_| _ = self.playing.insert(feed))
            }
            _ => None,
        };
        command
            .into_iter()
            .for_each(|it| effects.push(Effect::Runner(Lane::MAIN, Command::Shadow(feed, it))));
        Ok(())
    }

    pub fn on_states(
        &mut self,
        feed: FeedId,
        answer: Result<Answer, Denial>,
        context: Sources<'_>,
        effects: &mut Effects,
    ) {
        self.episodes.entry(feed).and_modify(|episode| episode.on_states(feed, answer, context, effects));
    }

    pub fn on_played(&mut self, feed: FeedId, event: ShadowEvent, stamp: Timestamp) {
        self.playing.remove(&feed);
        if let Some(episode) = self.episodes.get_mut(&feed) {
            event.skipped.iter().for_each(|unit| episode.skip(unit));
        }
        for results in event.results {
            let bytes = results.events.size_bytes();
            let record = Record { offset: self.end, stamp, body: Body::Results(Arc::new(results)) };
            (self.end, self.result_bytes) = (record.end(), self.result_bytes + bytes);
            self.results.push_back((record, bytes));
        }
        while let Some((_, bytes)) = self.results.pop_front_if(|_| self.result_bytes > MAX_RESULT_BYTES) {
            self.result_bytes -= bytes;
        }
    }
}
