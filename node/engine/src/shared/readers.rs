//! The queries that share one piece of work, and which of them want a row.

use slab::Slab;
use smallvec::SmallVec;

use super::fanout::Fanout;
use super::lanes::Lanes;
use super::mailbox::{Destinations, Firing};
use super::reader::Reader;
use super::thresholds::Thresholds;
use crate::eval::{Meter, Scope};
use crate::output::Cause;
use crate::rows::{Kind, NEVER};

/// Up to so many conditions are tested one by one.
const FEW_CONDITIONS: usize = 3;

#[derive(Default)]
pub(crate) struct Readers {
    pub all: Slab<Reader>,
    /// The readers without `having`, and then those with it.
    pub(super) unconditional: SmallVec<[u32; 4]>,
    conditional: SmallVec<[u32; 4]>,
    thresholds: Option<Box<Thresholds>>,
    /// The readers that may have rows in the open chunk.
    pub(super) open: SmallVec<[u32; 4]>,
    /// The readers that want the present row.
    pub(super) passing: SmallVec<[u32; 4]>,
    pub(super) firing: Firing,
    pub(super) cause: Cause,
    /// Counts the events and timers.
    pub(super) causes: u64,
}

impl Readers {
    pub fn insert(&mut self, mut reader: Reader) -> u32 {
        // Most have one, for which a slab would take room for four.
        self.all.reserve_exact(usize::from(self.all.capacity() == 0));
        let (id, is_conditional) = (self.all.vacant_key() as u32, reader.select().having.is_some());
        let list = if is_conditional { &mut self.conditional } else { &mut self.unconditional };
        reader.place = list.len() as u32;
        list.push(id);
        self.open.extend(reader.has_open_rows().then_some(id));
        self.all.insert(reader);
        if is_conditional && (self.thresholds.is_some() || self.conditional.len() > FEW_CONDITIONS) {
            let first = if self.thresholds.is_some() { self.conditional.len() - 1 } else { 0 };
            let thresholds = self.thresholds.get_or_insert_default();
            for &id in &self.conditional[first..] {
                let reader = &mut self.all[id as usize];
                let having = reader.select().having.as_ref().map(|having| having.bound(&reader.constants));
                reader.listener = having.map(|having| thresholds.insert(&having, id));
            }
        }
        id
    }

    pub fn remove(&mut self, id: u32) -> Reader {
        let mut reader = self.all.remove(id as usize);
        let list =
            if reader.select().having.is_some() { &mut self.conditional } else { &mut self.unconditional };
        list.swap_remove(reader.place as usize);
        if let Some(&moved) = list.get(reader.place as usize) {
            self.all[moved as usize].place = reader.place;
        }
        self.thresholds
            .as_mut()
            .zip(reader.listener.take())
            .into_iter()
            .for_each(|(all, listener)| all.remove(listener));
        self.thresholds.take_if(|_| self.conditional.is_empty());
        reader.counted_from = (0, reader.results);
        reader
    }

    pub fn has_conditions(&self) -> bool {
        !self.conditional.is_empty()
    }

    /// Says what causes the rows that come next.
    #[inline]
    pub fn begin(&mut self, firing: Firing, cause: Cause) {
        let is_same = (cause.event, cause.deadline) == (self.cause.event, self.cause.deadline)
            && cause.deadline == NEVER;
        self.causes += u64::from(!is_same);
        (self.firing, self.cause) = (firing, cause);
    }

    #[inline]
    pub fn fanout<'a, 'p>(
        &'a mut self,
        destinations: &'a mut Destinations<'p>,
        meter: &'a Meter,
    ) -> Fanout<'a, 'p> {
        Fanout { readers: self, destinations, meter }
    }

    /// Fails every reader's unit at the present event or timer.
    pub fn fail(&mut self, reason: &str, destinations: &mut Destinations<'_>) {
        self.all.iter_mut().for_each(|(_, reader)| reader.fail(reason, &self.firing, destinations));
    }

    /// Adds a row to the open chunk of each reader without `having`.
    pub fn add_for_unconditional(&mut self, scope: &Scope<'_>) {
        for at in 0..self.unconditional.len() {
            self.add(self.unconditional[at], Kind::Current, scope);
        }
    }

    pub(super) fn add(&mut self, id: u32, kind: Kind, scope: &Scope<'_>) {
        let reader = &mut self.all[id as usize];
        let (select, env) = (&reader.selector.select, scope.env.with_constants(&reader.constants));
        let (results, scope) = (Reader::open(&mut reader.open, select), Scope { env: &env, ..*scope });
        self.open.extend((results.chunks.len() == 0).then_some(id));
        results.add(select, (kind, scope.key(&select.group_by)), &scope, None, false);
    }

    /// Flags at least the rows for which some `having` holds.
    pub(super) fn candidates(&self, lanes: &Lanes<'_, '_>) -> Vec<bool> {
        let mut flags = vec![self.thresholds.is_some(); lanes.rows.len()];
        let mut readers = self.conditional.iter().map(|&id| &self.all[id as usize]);
        if let Some(thresholds) = &self.thresholds {
            let aggregates = readers.next().map_or(&[][..], |reader| &reader.select().aggregates);
            thresholds
                .hull
                .iter()
                .flatten()
                .for_each(|bound| lanes.narrow(&bound.condition(), (&[], aggregates), &mut flags));
            return flags;
        }
        for Reader { selector, constants, .. } in readers {
            let select = &selector.select;
            select
                .having
                .iter()
                .for_each(|having| lanes.widen(having, (constants, &select.aggregates), &mut flags));
        }
        flags
    }

    /// Lists those whose `having` holds. `with_scope` lends a scope in which these columns are ready.
    #[inline(always)]
    pub(super) fn find(&mut self, mut with_scope: impl FnMut(&[u16], &mut dyn FnMut(&Scope<'_>))) {
        self.passing.clear();
        match &mut self.thresholds {
            Some(thresholds) => {
                let columns = std::mem::take(&mut thresholds.columns);
                with_scope(&columns, &mut |scope| thresholds.find(scope, |id| self.passing.push(id)));
                thresholds.columns = columns;
            }
            None => {
                for &id in &self.conditional {
                    let reader = &self.all[id as usize];
                    let mut test = |scope: &Scope<'_>| self.passing.extend(reader.holds(scope).then_some(id));
                    with_scope(&reader.selector.having_columns, &mut test);
                }
            }
        }
    }
}
