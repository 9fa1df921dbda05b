//! The matches of one [keyed pattern](crate::physical::keyed). The node's [`Matcher`](super::matcher::Matcher) finds them.

use std::sync::Arc;

use dunlin_plan::Datum;
use dunlin_protocol::Timestamp;
use smallvec::SmallVec;

use crate::index::kernel::prefetch;
use crate::operator::pattern::{FILING_BYTES, Partial, expiry};
use crate::physical::keyed::Program;
use crate::rows::NEVER;
use crate::state::{Matches, State, StateMismatch};

/// So many old matches are not worth a sweep.
const FEW_MATCHES: usize = 8;
/// A pattern that gets no more events gives up its old matches no sooner than this.
const LEAST_REST_MS: i64 = 10_000;

pub(crate) struct KeyedPattern {
    pub(super) program: Arc<Program>,
    pub(super) within: Option<i64>,
    /// Unlike a slab, this gives the address of a match without reading it.
    pub(super) matches: Vec<Option<Match>>,
    vacant: Vec<u32>,
    /// By [`Program::waits`], the matcher's keyed input.
    pub(super) keyed_inputs: SmallVec<[u32; 4]>,
    pub(super) constants: SmallVec<[Datum; 2]>,
    /// The task that owns the pattern, and that task's clock.
    pub task: u32,
    pub domain: Option<u32>,
    /// The events that its matches have been offered in this step.
    pub(super) offers: u64,
    /// The latest event, and its offers before that.
    pub(super) counted_from: (u64, u64),
    /// It is swept when it has no vacant place among so many, or else at that time.
    sweep_at_len: usize,
    pub sweep_at: Timestamp,
    /// The bytes that it may store before its state is measured again.
    pub credit_bytes: i64,
    pub(super) has_failed: bool,
    /// The matches that it has found, and by step, those that got past it.
    pub completed: u64,
    pub advanced: SmallVec<[u64; 4]>,
}

pub(super) struct Match {
    pub partial: Partial,
    /// The key of its partition, or null outside any.
    pub key: Datum,
    /// The last event that it was offered, which may reach it in several ways.
    pub offered: u64,
}

impl Match {
    pub fn size_bytes(&self) -> usize {
        FILING_BYTES + self.partial.size_bytes() + self.key.size_bytes()
    }
}

impl KeyedPattern {
    /// `saved` has the matches of each key.
    pub fn new(
        program: Arc<Program>,
        within: Option<i64>,
        constants: &[Datum],
        saved: &[(Datum, State)],
    ) -> Result<Self, StateMismatch> {
        let mut matches = Vec::new();
        for (key, state) in saved {
            let State::Matches(Matches { partials, starters: _ }) = state else { return Err(StateMismatch) };
            for partial in partials {
                let mut partial = Partial::load(&program.pattern, partial)?;
                partial.number = matches.len() as u64;
                matches.push(Some(Match { partial, key: key.clone(), offered: 0 }));
            }
        }
        Ok(Self {
            advanced: SmallVec::from_elem(0, program.pattern.steps.len()),
            program,
            within,
            sweep_at_len: 2 * matches.len() + FEW_MATCHES,
            matches,
            vacant: Vec::new(),
            keyed_inputs: SmallVec::new(),
            constants: constants.iter().cloned().collect(),
            task: 0,
            domain: None,
            offers: 0,
            counted_from: (0, 0),
            sweep_at: NEVER,
            credit_bytes: 0,
            has_failed: false,
            completed: 0,
        })
    }

    fn live(&self, now: Timestamp) -> impl Iterator<Item = &Match> {
        self.matches.iter().flatten().filter(move |it| now < expiry(it.partial.started, self.within))
    }

    pub fn save(&self, now: Timestamp) -> Vec<(Datum, State)> {
        let mut live: Vec<_> = self.live(now).collect();
        live.sort_unstable_by_key(|it| (&it.key, it.partial.number));
        let of_key = |all: &[&Match]| {
            let partials = all.iter().map(|it| it.partial.save()).collect();
            (all[0].key.clone(), State::Matches(Matches { starters: 1, partials }))
        };
        live.chunk_by(|one, next| one.key == next.key).map(of_key).collect()
    }

    /// The step that each match waits at.
    pub fn steps(&self, now: Timestamp) -> impl Iterator<Item = u8> {
        self.live(now).map(|it| it.partial.step)
    }

    /// What only waits to be swept does not count, so the size does not depend on when that happens.
    pub fn size_bytes(&self, now: Timestamp) -> usize {
        self.live(now).map(Match::size_bytes).sum()
    }

    /// Returns the place of a match that starts at `now`.
    #[inline]
    pub(super) fn insert(&mut self, key: Datum, offered: u64, now: Timestamp) -> u32 {
        if self.vacant.is_empty() && self.matches.len() >= self.sweep_at_len {
            self.drop_old(now);
        }
        if self.sweep_at == NEVER {
            self.set_timer(now);
        }
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.matches.push(None);
            self.matches.len() as u32 - 1
        });
        self.matches[place as usize] =
            Some(Match { partial: Partial::new(&self.program.pattern), key, offered });
        place
    }

    /// Has the processor fetch where the next match will go.
    #[inline]
    pub(super) fn prefetch_vacant(&self) {
        self.vacant.last().into_iter().for_each(|&place| prefetch(&self.matches[place as usize]));
    }

    #[inline]
    pub(super) fn remove(&mut self, place: u32) {
        self.matches[place as usize] = None;
        self.vacant.push(place);
    }

    pub(super) fn set_timer(&mut self, now: Timestamp) {
        self.sweep_at = self
            .within
            .map_or(NEVER, |within| now.saturating_add(within.saturating_mul(4).max(LEAST_REST_MS)));
    }

    fn drop_old(&mut self, now: Timestamp) {
        for (place, own) in (0..).zip(&mut self.matches) {
            if own.take_if(|own| expiry(own.partial.started, self.within) <= now).is_some() {
                self.vacant.push(place);
            }
        }
        self.sweep_at_len = (self.matches.len() - self.vacant.len()) * 3 / 2 + FEW_MATCHES;
    }

    /// Follows its timer.
    pub fn sweep(&mut self, now: Timestamp) {
        self.drop_old(now);
        let used = self.matches.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        self.matches.truncate(used);
        self.matches.shrink_to(4 * used);
        // The first places are filled first, so that the last can be given up next time.
        self.vacant =
            (0..used as u32).rev().filter(|&place| self.matches[place as usize].is_none()).collect();
        self.sweep_at = NEVER;
        if used > 0 {
            self.set_timer(now);
        }
    }
}
