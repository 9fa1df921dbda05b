//! Connects keyed patterns to the streams' indexes, and runs the engine's matcher.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dunlin_protocol::{NO_TIME, Timestamp};
use slab::Slab;
use smallvec::SmallVec;

use super::Runtime;
use super::agenda::Inputs;
use super::task::{Inlet, PatternJob, Target, Task};
use crate::clock::Clocks;
use crate::config::reason_of;
use crate::eval::Scope;
use crate::index::{Index, View};
use crate::operator::select::Readers as _;
use crate::rows::{Kind, NEVER};
use crate::shared::mail::{Firing, Post};
use crate::shared::matcher::Host;
use crate::timeline::Timeline;

impl Runtime {
    /// Hands the pattern of a job to the matcher, and returns the tap that starts its matches.
    pub(super) fn connect_pattern(
        &mut self,
        task: u32,
        job: &mut PatternJob,
        now: Timestamp,
    ) -> SmallVec<[Inlet; 1]> {
        let Some(mut pattern) = job.detached.take() else { return SmallVec::new() };
        let mut feeds = SmallVec::new();
        for feed in &job.feeds {
            let (stream, filter) =
                (self.streams.acquire(&feed.rows.stream, Index::default), feed.rows.filter.as_ref());
            self.matcher.count_columns(stream, &feed.columns, 1);
            let Some(key) = feed.key.clone() else { continue };
            let id = self.matcher.feeds.acquire(&(stream, filter.cloned(), key), || 0);
            if self.matcher.feeds.users(id) == 1 {
                self.matcher.feeds[id] = self.streams[stream].insert(filter, (Target::Feed(id), None), false);
            }
            feeds.push(id);
        }
        (pattern.task, pattern.domain) = (task, None);
        job.pattern = self.matcher.insert(*pattern, feeds, now);
        let rows = &job.feeds[0].rows;
        let stream = self.streams.acquire(&rows.stream, Index::default);
        let index = &mut self.streams[stream];
        let tap = index.insert(rows.filter.as_ref(), (Target::Start(job.pattern), None), false);
        [Inlet::of_tap((stream, tap), rows.filter.is_none(), index.rows)].into()
    }

    /// Takes the pattern of a job back from the matcher.
    pub(super) fn disconnect_pattern(&mut self, job: &mut PatternJob) {
        let (pattern, feeds) = self.matcher.remove(job.pattern);
        for feed in feeds {
            if self.matcher.feeds.users(feed) == 1 {
                self.streams[self.matcher.feeds.key(feed).0].remove(self.matcher.feeds[feed]);
            }
            self.matcher.feeds.release(feed);
        }
        for feed in &job.feeds {
            let Some(stream) = self.streams.find(&feed.rows.stream) else { continue };
            self.matcher.count_columns(stream, &feed.columns, -1);
            self.streams.release(stream);
        }
        job.detached = Some(Box::new(pattern));
    }
}

pub(super) struct MatcherHost<'a, 'v> {
    pub inputs: &'a Inputs<'a, 'v>,
    pub clocks: &'a Clocks,
    pub tasks: &'a mut Slab<Task>,
    pub post: Post<'a>,
    pub first_event: u64,
}

impl<'v> Host<'v> for MatcherHost<'_, 'v> {
    #[inline]
    fn view(&self, stream: u32) -> Option<&View<'v>> {
        self.inputs.get(stream).map(|input| &input.view)
    }

    #[inline]
    fn time(&self, domain: Option<u32>, position: usize) -> Timestamp {
        domain.map_or(NO_TIME, |domain| self.clocks.domains[domain as usize].times[position])
    }

    fn give(&mut self, task: u32, firing: Firing, outcome: Result<&Scope<'_>, &str>) {
        let Some(readers) = self.tasks[task as usize].job.readers_mut() else { return };
        let cause = Timeline::at_rest(self.first_event).cause(firing.position, NEVER, 0);
        readers.begin(firing, cause);
        let give = |scope: &Scope<'_>| {
            let mut fanout = readers.fanout(&mut self.post, scope.env.meter);
            fanout.row(Kind::Current, scope);
            fanout.end();
        };
        let outcome = outcome.map_err(str::to_owned);
        if let Err(reason) =
            outcome.and_then(|scope| catch_unwind(AssertUnwindSafe(|| { give }(scope))).map_err(reason_of))
        {
            readers.fail(&reason, &mut self.post);
        }
    }
}
