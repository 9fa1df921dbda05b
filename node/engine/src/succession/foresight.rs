//! Pairs the queries that an edit starts with those that it stops, and says what becomes of their state.

use std::collections::VecDeque;
use std::sync::Arc;

use dunlin_protocol::{FeedId, Shard, StreamName};
use dunlin_query::UnitPlan;
use hashbrown::{HashMap, HashSet};

use super::fit::{
    HeldFit, Place, RateFit, SourceFit, StoreFit, counterpart, has_source_state, has_state, releases,
    silent_copies, stores_of,
};
use super::outline::{Outline, Outlines};
use super::reach::reach;
use super::term::{Term, hash};
use super::totals::{TotalsFit, named_window};

/// A query without a partner tries no more than so many of those that read the same rows.
const MAX_TRIALS: usize = 8;

/// A unit that an edit stops or starts.
pub struct Party {
    pub plan: Arc<UnitPlan>,
    /// State stays within its feed and its shard.
    pub scope: (FeedId, Option<Shard>),
    /// A unit that has failed hands nothing over, since it cannot reach the edit.
    pub has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It goes on as if it had always had its new text.
    Kept,
    /// The same, but for one period of its output rate, or for the batch that is open.
    Adjusted,
    /// It has no state, or only such as it never had.
    Fresh,
    Reset,
}

pub struct QueryFate {
    pub name: Arc<str>,
    pub fate: Fate,
    /// The stopped unit, by its position, and the query in it that this one follows.
    pub former: Option<(usize, Arc<str>)>,
    /// Whether that query must give the results that its output rate holds.
    pub releases: bool,
    /// How many milliseconds of the log it takes to fill its state. `None` if only the whole log is sure to.
    pub reach: Option<i64>,
}

/// What one started unit takes over.
#[derive(Default)]
pub struct Inheritance {
    /// The stopped units whose state it needs, by their positions.
    pub predecessors: Vec<usize>,
    pub queries: Vec<QueryFate>,
    /// Whether any of its state starts empty, or is not exact.
    pub has_gaps: bool,
}

/// A unit's position, and a query or a channel in it.
type Member = (usize, u32);

/// What two queries must have in common to be paired, from the strictest on.
#[derive(Clone, Copy)]
enum Round {
    MeaningAndName,
    Meaning,
    Name,
    Totals,
    Input,
    /// A name such as `query2`, which says only where a query stands.
    Position,
}

struct Side<'a> {
    parties: &'a [Party],
    outlines: Vec<Outline>,
}

impl<'a> Side<'a> {
    fn new(parties: &'a [Party], outlines: &mut Outlines) -> Self {
        Self { parties, outlines: parties.iter().map(|party| outlines.of(&party.plan)).collect() }
    }

    fn queries(&self) -> impl Iterator<Item = Member> {
        let of = |(unit, party): (usize, &'a Party)| own_queries(&party.plan).map(move |query| (unit, query));
        self.parties.iter().enumerate().flat_map(of)
    }

    fn place(&self, (unit, index): Member) -> Place<'_> {
        (&self.outlines[unit], index)
    }

    fn name(&self, (unit, query): Member) -> &'a Arc<str> {
        &self.parties[unit].plan.labels[query as usize].name
    }

    fn store_name(&self, (unit, channel): Member) -> &'a StreamName {
        &self.parties[unit].plan.channels[channel as usize].relation.schema.stream
    }

    fn likeness(&self, member @ (unit, query): Member, round: Round) -> Term {
        let (plan, own) = self.outlines[unit].query(query);
        let meaning = (own.results, &own.columns[..], &plan.target.schema.stream);
        let likeness = match round {
            Round::MeaningAndName => hash((meaning, self.name(member))),
            Round::Meaning => hash(meaning),
            Round::Name | Round::Position => hash(self.name(member)),
            Round::Totals => own.totals,
            Round::Input => own.inputs[0].rows,
        };
        hash((self.parties[unit].scope, likeness))
    }

    fn has_state(&self, member @ (unit, query): Member) -> bool {
        let outline = &self.outlines[unit];
        let holds_events =
            || HeldFit::all(self.place(member), self.place(member)).is_some_and(|it| !it.is_empty());
        has_state(outline.query(query).0) || holds_events() || silent_copies(outline).next().is_some()
    }
}

/// Those that it runs, and whose results it gives.
pub(super) fn own_queries(plan: &UnitPlan) -> impl Iterator<Item = u32> {
    (0..plan.queries.len() as u32)
        .filter(|&query| plan.runs(query) && !plan.queries[query as usize].is_silent)
}

/// For each started unit, what it takes over from the stopped ones.
///
/// With `is_rebuilt`, whatever could not be carried over exactly will come from the log, so no rate has to be released.
pub fn foresee(stopped: &[Party], started: &[Party], is_rebuilt: bool) -> Vec<Inheritance> {
    let mut outlines = Outlines::default();
    let (old, new) = (Side::new(stopped, &mut outlines), Side::new(started, &mut outlines));
    let (pairs, mut stores, mut lost_stores) = (pair(&old, &new), HashMap::new(), HashSet::new());
    for member @ (unit, _) in old.queries() {
        for channel in stores_of(old.place(member)) {
            lost_stores.insert(old.store_name((unit, channel)));
            if !stopped[unit].has_failed {
                stores.insert((stopped[unit].scope, old.store_name((unit, channel))), (unit, channel));
            }
        }
    }
    let followed: HashSet<_> = pairs.values().copied().collect();
    let unfollowed = old.queries().filter(|it| !followed.contains(it) && old.has_state(*it));
    let lost: HashSet<_> = unfollowed.map(|member| old.name(member)).collect();
    let names: HashSet<_> = old.queries().map(|member| old.name(member)).collect();

    let (mut all, mut donors): (Vec<_>, HashMap<_, _>) =
        (started.iter().map(|_| Inheritance::default()).collect(), HashMap::new());
    for member @ (unit, query) in new.queries() {
        let (former, name, inheritance) = (pairs.get(&member).copied(), new.name(member), &mut all[unit]);
        let own = match former {
            Some(former) => fate_of((&old, former), (&new, member)),
            None if lost.contains(name) => Some((Fate::Reset, false)),
            None => new.has_state(member).then_some((Fate::Fresh, false)),
        };
        let (mut fate, releases) = (own.map(|it| it.0), own.is_some_and(|it| it.1));
        inheritance.predecessors.extend(former.filter(|&it| old.has_state(it)).map(|(unit, _)| unit));
        for channel in stores_of(new.place(member)) {
            let store = new.store_name((unit, channel));
            let donor = *donors.entry((unit, channel)).or_insert_with(|| {
                let former = stores.get(&(started[unit].scope, store)).copied();
                former
                    .filter(|&it| StoreFit::of(old.place(it), new.place((unit, channel))).is_some())
                    .map(|it| it.0)
            });
            inheritance.predecessors.extend(donor);
            let is_trigger = !started[unit].plan.channels[channel as usize].relation.is_stored();
            let existed = former.is_some() || names.contains(name);
            fate = fate.max(Some(match donor {
                None if existed && !is_trigger && lost_stores.contains(store) => Fate::Reset,
                Some(_) if existed => Fate::Kept,
                _ => Fate::Fresh,
            }));
            inheritance.has_gaps |= donor.is_none();
        }
        inheritance.has_gaps |= new.has_state(member) && own.is_some_and(|(fate, _)| fate != Fate::Kept);
        let fate = fate.unwrap_or(Fate::Fresh);
        let is_kept = |channel| donors.get(&(unit, channel)).is_some_and(Option::is_some);
        inheritance.queries.push(QueryFate {
            name: name.clone(),
            fate: if is_rebuilt && fate == Fate::Adjusted { Fate::Kept } else { fate },
            former: former.map(|former| (former.0, old.name(former).clone())),
            releases: releases && !is_rebuilt,
            reach: if fate == Fate::Kept { Some(0) } else { reach(&new.outlines[unit], query, &is_kept) },
        });
    }
    for Inheritance { predecessors, .. } in &mut all {
        predecessors.sort_unstable();
        predecessors.dedup();
    }
    all
}

/// For each started query that has one, the stopped query that it follows. No two follow the same.
fn pair(old: &Side<'_>, new: &Side<'_>) -> HashMap<Member, Member> {
    let (mut pairs, mut followed) = (HashMap::new(), HashSet::new());
    use Round::*;
    for round in [MeaningAndName, Meaning, Name, Totals, Input, Position] {
        let mut free = HashMap::<Term, VecDeque<Member>>::new();
        for member in old.queries().filter(|it| !followed.contains(it) && !old.parties[it.0].has_failed) {
            free.entry(old.likeness(member, round)).or_default().push_back(member);
        }
        for member in new.queries() {
            let Some(alike) =
                (!pairs.contains_key(&member)).then(|| free.get_mut(&new.likeness(member, round))).flatten()
            else {
                continue;
            };
            let is_enough = match round {
                MeaningAndName | Meaning | Position => true,
                Name => new.name(member).strip_prefix("query").is_none_or(|it| it.parse::<u32>().is_err()),
                Totals | Input => false,
            };
            let fits = |&former: &Member| {
                is_enough
                    || fate_of((old, former), (new, member)).is_some_and(|(fate, _)| fate <= Fate::Adjusted)
            };
            if let Some(former) = alike.iter().take(MAX_TRIALS).position(fits).and_then(|at| alike.remove(at))
            {
                followed.insert(former);
                pairs.insert(member, former);
            }
        }
    }
    pairs
}

/// What becomes of the query's own state, and whether the old rate is released. `None` if neither query has any.
fn fate_of((old, former): (&Side<'_>, Member), (new, member): (&Side<'_>, Member)) -> Option<(Fate, bool)> {
    let (from, to) = (old.place(former), new.place(member));
    let (old_query, query) = (from.0.query(from.1).0, to.0.query(to.1).0);
    if !old.has_state(former) {
        // The aggregates of a new reader of a named window are counted from its rows.
        let is_counted =
            named_window(to.0, to.1).is_some() && query.rate.is_none() && TotalsFit::of(from, to).is_some();
        return new.has_state(member).then_some((if is_counted { Fate::Kept } else { Fate::Fresh }, false));
    }
    let (source, rate) = (SourceFit::of(from, to), RateFit::of(from, to));
    let loses_source = has_source_state(old_query) && !(source.is_whole() && keeps_all(from, to, &source));
    let mut copies = silent_copies(to.0)
        .filter_map(|copy| Some(((from.0, counterpart(from.0, (to.0, copy))?), (to.0, copy))));
    let loses_events =
        HeldFit::all(from, to).is_none() || copies.any(|(from, to)| HeldFit::all(from, to).is_none());
    if loses_source || loses_events || rate == RateFit::Lost {
        return Some((Fate::Reset, false));
    }
    // Events that the old conditions have ruled out are not among those that wait for the clock.
    let conditions = |(outline, index): Place<'_>| {
        let (query, own) = outline.query(index);
        (own.source, own.having.filter(|_| query.select.aggregates.is_empty()))
    };
    let has_all_events = to.0.plan.clock.lateness().is_none() || conditions(from) == conditions(to);
    let fate = match source.is_whole() {
        true if source.is_exact() && rate == RateFit::Exact && has_all_events => Fate::Kept,
        true => Fate::Adjusted,
        false => Fate::Fresh,
    };
    Some((fate, matches!(rate, RateFit::Released { .. }) && releases(old_query)))
}

/// Whether each window, pattern or set of aggregates of the old query has a counterpart.
fn keeps_all(old: Place<'_>, new: Place<'_>, fit: &SourceFit) -> bool {
    let (old_query, query) = (old.0.query(old.1).0, new.0.query(new.1).0);
    let has_rows =
        old_query.windows().count() > 0 || old_query.has_steps() || named_window(old.0, old.1).is_some();
    old_query.windows().count() == fit.windows.iter().flatten().count()
        && old_query.has_steps() == fit.pattern.is_some()
        && (has_rows || !query.select.aggregates.is_empty())
}
