//! Makes the first state of a unit from the last states of those that it replaces.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_plan::{Clock, Datum, Operator, Source};
use dunlin_protocol::{NO_TIME, Timestamp};
use hashbrown::{HashMap, HashSet};

use super::fit::{
    HeldFit, Place, RateFit, SourceFit, StoreFit, counterpart, has_source_state, silent_copies, stores_of,
};
use super::foresight::own_queries;
use super::outline::Outline;
use super::term::{Term, hash};
use super::totals::{self, TotalsFit, named_window};
use super::windows::windowed_of;
use crate::eval::{Env, Meter};
use crate::state::{HeldEvent, OperatorState, Reading, State, StateMismatch, UnitState};

/// A unit that has ended, with its last state.
pub(super) struct Donor {
    pub outline: Outline,
    pub state: UnitState,
    /// Its own queries, by name.
    pub queries: HashMap<Arc<str>, u32>,
}

impl Donor {
    pub fn new(outline: Outline, state: UnitState) -> Self {
        let plan = &outline.plan;
        let runs = (0..).zip(&plan.labels).filter(|(query, _)| plan.runs(*query));
        Self { queries: runs.map(|(query, label)| (label.name.clone(), query)).collect(), outline, state }
    }
}

/// The states that have been converted, by the old one's address and the way, so that what was shared stays shared.
pub(super) type Converted = HashMap<(usize, Term), Arc<OperatorState>>;

pub(super) struct Transfer<'a> {
    pub heir: &'a Outline,
    pub predecessors: Vec<&'a Donor>,
    /// By name: the query that each of the heir's follows.
    pub formers: HashMap<&'a str, &'a str>,
    /// A copy of the heir that has read the log. It fills whatever is not carried over.
    pub warmer: Option<&'a Donor>,
    /// Whether its state is exact, and so better than any that is only close.
    pub is_rebuilt: bool,
    /// The time of arrival at the edit.
    pub stamp: Timestamp,
}

/// The new state while it is put together.
struct Draft<'a> {
    state: UnitState,
    env: Env<'a>,
    converted: &'a mut Converted,
    /// By channel: who has given a store's state, and whether that is just as it was.
    stores: HashMap<u32, (&'a Donor, bool)>,
    /// The readers whose waiting events have been taken.
    held: HashSet<(u32, u32)>,
}

impl<'a> Transfer<'a> {
    fn donors(&self) -> impl Iterator<Item = &'a Donor> {
        self.predecessors.iter().copied().chain(self.warmer)
    }

    /// What the heir's clock shows at the edit.
    pub fn reading(&self) -> Option<Reading> {
        match self.heir.plan.clock {
            Clock::Unused => None,
            Clock::Arrival => Some(Reading::at(self.stamp)),
            Clock::Playback(_) => {
                let alike = self.donors().filter(|donor| donor.outline.clock == self.heir.clock);
                let readings = alike.filter_map(|donor| donor.state.head.clock);
                Some(readings.max_by_key(|reading| reading.now).unwrap_or(Reading::at(NO_TIME)))
            }
        }
    }

    /// Puts what is carried over into the state of an heir that has just started.
    pub fn apply(&self, mut state: UnitState, converted: &mut Converted) -> Result<UnitState, StateMismatch> {
        let (meter, plan) = (Meter::unlimited(), &self.heir.plan);
        state.head.clock = self.reading().or(state.head.clock);
        state.head.timers_set =
            self.donors().map(|it| it.state.head.timers_set).fold(state.head.timers_set, u64::max);
        let env = Env::bare(self.reading().map_or(0, |it| it.now), &meter).with_constants(&plan.constants);
        let mut draft = Draft { state, env, converted, stores: HashMap::new(), held: HashSet::new() };
        let stores: Vec<_> = own_queries(plan).flat_map(|query| stores_of((self.heir, query))).collect();
        for channel in stores {
            if !draft.stores.contains_key(&channel) {
                self.carry_store(channel, &mut draft);
            }
        }
        own_queries(plan).try_for_each(|query| self.carry_query(query, &mut draft))?;
        for copy in silent_copies(self.heir).map(|copy| (self.heir, copy)) {
            let mut donors = self.warmer.filter(|_| self.is_rebuilt).into_iter().chain(self.donors());
            let held = |donor: &'a Donor| {
                Some((donor, HeldFit::all((&donor.outline, counterpart(&donor.outline, copy)?), copy)?))
            };
            if let Some((donor, fits)) = donors.find_map(held) {
                fits.iter().for_each(|fit| draft.take_held(fit, &donor.state.head.held));
            }
        }
        (0..plan.partitions.len() as u32).for_each(|partition| self.carry_keys(partition, &mut draft));
        if plan.cut.is_some() {
            renumber_timers(&mut draft.state);
        }
        Ok(draft.state)
    }

    fn carry_store<'d>(&self, channel: u32, draft: &mut Draft<'d>)
    where
        'a: 'd,
    {
        let name = &self.heir.plan.channels[channel as usize].relation.schema.stream;
        for donor in self.donors() {
            let plan = &donor.outline.plan;
            let is_named = |&at: &u32| {
                let own = &plan.channels[at as usize];
                !own.is_inside && own.relation.schema.stream == *name
            };
            // Each part has all channels, and keeps only those of its own queries.
            let is_own =
                |at: &u32| donor.queries.values().any(|&it| stores_of((&donor.outline, it)).contains(at));
            let Some(from) = (0..plan.channels.len() as u32).find(is_named).filter(is_own) else { continue };
            let Some(fit) = StoreFit::of((&donor.outline, from), (self.heir, channel)) else { continue };
            let saved = donor.state.operators.get(&Operator::Relation(from));
            let (state, is_same) = match &fit {
                StoreFit::Same => (saved.cloned(), true),
                StoreFit::Window(fit) => {
                    (saved.map(|it| Arc::new(fit.apply(it, &draft.env))), !fit.is_shorter())
                }
            };
            if donor.state.head.has_started || saved.is_some() {
                draft.set(Operator::Relation(channel), state);
            }
            draft.stores.insert(channel, (donor, is_same));
            return;
        }
    }

    fn carry_keys(&self, partition: u32, draft: &mut Draft<'_>) {
        let own = &self.heir.plan.partitions[partition as usize];
        if !own.counts_keys || !self.heir.plan.runs(own.queries.start) {
            return;
        }
        let keys = self.heir.keys_of(partition);
        for Donor { outline, state, .. } in self.donors() {
            let counting = (0..)
                .zip(&outline.plan.partitions)
                .filter(|(_, it)| it.counts_keys && outline.plan.runs(it.queries.start));
            if let Some((from, _)) = counting.into_iter().find(|&(from, _)| outline.keys_of(from) == keys) {
                if state.head.has_started {
                    draft.set(Operator::Keys(partition), state.operators.get(&Operator::Keys(from)).cloned());
                }
                return;
            }
        }
    }

    fn carry_query(&self, query: u32, draft: &mut Draft<'_>) -> Result<(), StateMismatch> {
        let (own, name) = ((self.heir, query), &self.heir.plan.labels[query as usize].name);
        let find = |donor: &'a Donor, name: &str| Some((donor, *donor.queries.get(name)?));
        let former = self.formers.get(&**name).and_then(|name| {
            let is_own =
                |&(donor, query): &(&Donor, u32)| !donor.outline.plan.queries[query as usize].is_silent;
            self.predecessors.iter().filter_map(|donor| find(donor, name)).find(is_own)
        });
        let warmed = self.warmer.and_then(|donor| find(donor, name));
        let place = |(donor, query): (&'a Donor, u32)| -> Place<'a> { (&donor.outline, query) };

        let fit = former.map(|it| (it, SourceFit::of(place(it), own)));
        let is_whole =
            fit.as_ref().is_some_and(|(_, fit)| fit.is_whole() && (fit.is_exact() || !self.is_rebuilt));
        let fit = warmed.filter(|_| !is_whole).map(|it| (it, SourceFit::of(place(it), own))).or(fit);
        let source = fit.as_ref().map(|(from, fit)| (*from, fit));
        source.into_iter().try_for_each(|(from, fit)| self.carry_source(from, query, fit, draft))?;
        self.count_named_window(query, source, draft)?;
        self.carry_rate(query, former, warmed, draft);

        let held = |from| Some((from, HeldFit::all(place(from), own)?));
        let first = if self.is_rebuilt { [warmed, former] } else { [former, warmed] };
        if let Some(((donor, _), fits)) = first.into_iter().flatten().find_map(held) {
            fits.iter().for_each(|fit| draft.take_held(fit, &donor.state.head.held));
        }
        Ok(())
    }

    fn carry_rate(
        &self,
        query: u32,
        former: Option<(&Donor, u32)>,
        warmed: Option<(&Donor, u32)>,
        draft: &mut Draft<'_>,
    ) {
        let own = (self.heir, query);
        let keeps_own = |fit| matches!(fit, RateFit::Exact) || !self.is_rebuilt && fit != RateFit::Lost;
        let is_reset = |&(donor, from): &(&Donor, u32)| {
            has_source_state(donor.outline.query(from).0)
                && !SourceFit::of((&donor.outline, from), own).is_whole()
        };
        let rate = former.filter(|it| !is_reset(it));
        let rate = rate.map(|(donor, from)| ((donor, from), RateFit::of((&donor.outline, from), own)));
        if let Some(((donor, from), fit)) =
            rate.filter(|(_, fit)| keeps_own(*fit)).or(warmed.map(|it| (it, RateFit::Exact)))
            && self.heir.query(query).0.rate.is_some()
            && matches!(fit, RateFit::Exact | RateFit::Carried | RateFit::Released { keeps_period: true })
            && (donor.state.head.has_started || donor.state.operators.contains_key(&Operator::Rate(from)))
        {
            let mut state = donor.state.operators.get(&Operator::Rate(from)).cloned();
            for (_, rate) in state
                .iter_mut()
                .filter(|_| fit != RateFit::Exact && fit != RateFit::Carried)
                .flat_map(|it| &mut Arc::make_mut(it).instances)
            {
                if let State::Rate(rate) = rate {
                    (rate.rows, rate.latest, rate.is_waiting) = Default::default();
                }
            }
            draft.set(Operator::Rate(query), state);
        }
    }

    fn carry_source(
        &self,
        (donor, from): (&Donor, u32),
        query: u32,
        fit: &SourceFit,
        draft: &mut Draft<'_>,
    ) -> Result<(), StateMismatch> {
        let (plan, saved) = (self.heir.query(query).0, &donor.state);
        if !saved.head.has_started
            && !saved.operators.contains_key(&Operator::Source { query: from, side: 0 })
        {
            return Ok(());
        }
        let timers =
            saved.operators.get(&Operator::Source { query: from, side: 0 }).map(|it| it.timers.clone());
        for (side, fit) in (0..).zip(&fit.windows).filter_map(|(side, fit)| Some((side, fit.as_ref()?))) {
            let way = hash((fit, fit.has_constants().then_some(&self.heir.plan.constants), draft.env.now));
            let state = saved.operators.get(&Operator::Source { query: from, side });
            let state = state.map(|state| draft.convert(state, way, |env| fit.apply(state, env)));
            draft.set(Operator::Source { query, side }, state);
        }
        if let Some(fit) = &fit.pattern {
            let convert = |saved: &Arc<OperatorState>| {
                draft.convert(saved, hash(fit), |_| {
                    let mut state = OperatorState::clone(saved);
                    state.instances.iter_mut().for_each(|(_, state)| fit.apply(state));
                    state
                })
            };
            let state = saved.operators.get(&Operator::Source { query: from, side: 0 }).map(convert);
            draft.set(Operator::Source { query, side: 0 }, state);
        } else if matches!(plan.source, Source::Join(_))
            && windowed_of(plan, 0).is_none()
            && fit.windows[1].is_some()
        {
            // A query's timers are stored with its first side, though that has no window.
            let state = OperatorState { timers: timers.unwrap_or_default(), ..OperatorState::default() };
            draft.set(Operator::Source { query, side: 0 }, Some(Arc::new(state)));
        }
        if let Some(totals) = fit.totals.as_ref().filter(|_| !plan.select.aggregates.is_empty()) {
            let counted = match totals.is_counted && plan.window().is_some() {
                true => totals::of_own_rows(
                    plan,
                    draft.state.instances(Operator::Source { query, side: 0 }),
                    &draft.env,
                )?,
                false => BTreeMap::new(),
            };
            let state = totals.apply(&plan.select, saved.instances(Operator::Totals(from)), counted);
            draft.set(Operator::Totals(query), Some(Arc::new(state)));
        }
        if let Some(selection) = &fit.selection {
            let old = (saved.only(Operator::Selection(from)), draft.state.only(Operator::Totals(query)));
            let now = self.reading().map(|it| it.now).filter(|&now| now != NO_TIME).unwrap_or(self.stamp);
            let state = selection.apply(&plan.select, old, (&draft.env, now))?;
            draft.set(Operator::Selection(query), Some(Arc::new(state)));
        }
        Ok(())
    }

    /// The rows of a named window will leave the aggregates of its readers, so they must be in those.
    fn count_named_window(
        &self,
        query: u32,
        source: Option<((&Donor, u32), &SourceFit)>,
        draft: &mut Draft<'_>,
    ) -> Result<(), StateMismatch> {
        let Some(channel) = named_window(self.heir, query) else { return Ok(()) };
        let Some(&(keeper, is_same)) = draft.stores.get(&channel) else {
            draft.set(Operator::Totals(query), None);
            return Ok(());
        };
        let fit = source.and_then(|(from, fit)| Some((from, fit.totals.as_ref()?)));
        let is_copied = |&((donor, _), fit): &((&Donor, u32), &TotalsFit)| {
            !fit.is_counted && (self.is_rebuilt || is_same && std::ptr::eq(donor, keeper))
        };
        if fit.as_ref().is_some_and(is_copied) {
            return Ok(());
        }
        let counted = totals::of_named_rows(
            (self.heir, query),
            draft.state.only(Operator::Relation(channel)),
            &draft.env,
        )?;
        let (blank, select) = (TotalsFit::default(), &self.heir.query(query).0.select);
        let state = match fit.filter(|(_, fit)| fit.is_counted) {
            Some(((donor, from), fit)) => {
                fit.apply(select, donor.state.instances(Operator::Totals(from)), counted)
            }
            None => blank.apply(select, &[], counted),
        };
        draft.set(Operator::Totals(query), Some(Arc::new(state)));
        Ok(())
    }
}

/// A part's results carry the numbers of its timers, while the copies of a whole unit agree only on their order.
fn renumber_timers(state: &mut UnitState) {
    let timers = state.operators.values().flat_map(|it| &it.timers).map(|timer| timer.number);
    let mut numbers: Vec<_> = timers.chain(state.head.held.iter().map(|event| event.number)).collect();
    numbers.sort_unstable();
    numbers.dedup();
    let timed = state.operators.values_mut().filter(|it| !it.timers.is_empty());
    let timers = timed.flat_map(|it| &mut Arc::make_mut(it).timers).map(|timer| &mut timer.number);
    for number in timers.chain(state.head.held.iter_mut().map(|event| &mut event.number)) {
        *number = numbers.partition_point(|other| other < number) as u64;
    }
    state.head.timers_set = numbers.len() as u64;
}

impl Draft<'_> {
    fn set(&mut self, operator: Operator, state: Option<Arc<OperatorState>>) {
        match state.filter(|it| !it.instances.is_empty() || !it.timers.is_empty()) {
            Some(state) => self.state.operators.insert(operator, state),
            None => self.state.operators.remove(&operator),
        };
    }

    fn convert(
        &mut self,
        saved: &Arc<OperatorState>,
        way: Term,
        convert: impl FnOnce(&Env<'_>) -> OperatorState,
    ) -> Arc<OperatorState> {
        self.converted
            .entry((Arc::as_ptr(saved).addr(), way))
            .or_insert_with(|| Arc::new(convert(&self.env)))
            .clone()
    }

    fn take_held(&mut self, HeldFit { from, to, cells }: &HeldFit, held: &[HeldEvent]) {
        if !self.held.insert(*to) {
            return;
        }
        for event in held.iter().filter(|it| (it.channel, it.reader) == *from) {
            let row = cells.iter().map(|from| from.map_or(Datum::Null, |from| event.row[from].clone()));
            let row = row.chain(event.row.last().cloned()).collect();
            self.state.head.held.push(HeldEvent { channel: to.0, reader: to.1, row, ..*event });
        }
    }
}
