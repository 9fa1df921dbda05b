//! Finds the targets that want a row which the unit has written itself, and says what its state waits for.

use dunlin_plan::{Datum, Expr};

use super::{Graph, Run};
use crate::eval::Env;
use crate::index::Index;
use crate::operator::Delivery;
use crate::operator::select::Waits;
use crate::physical::Physical;
use crate::physical::wiring::{Awaited, ChannelPlan, Subscription, Watch};
use crate::rows::{Kind, OrderedMap, Row};
use crate::watch::WaitTable;

/// The index of a channel with many targets.
#[derive(Default)]
pub(super) struct Router {
    index: Index<Recipient>,
    /// By the filter and the key that its subscriptions have in common.
    tables: OrderedMap<(Option<Expr>, Option<Expr>), WaitTable>,
    /// The place among those of each subscription that watches.
    places: OrderedMap<u32, usize>,
}

enum Recipient {
    Target(u32),
    Table(usize),
}

impl Router {
    /// By channel.
    pub fn all(plan: &Physical, constants: &[Datum]) -> Box<[Option<Box<Router>>]> {
        if !plan.channels.iter().any(|channel| channel.is_indexed) {
            return Box::default();
        }
        let mut all: Box<[_]> =
            plan.channels.iter().map(|it| it.is_indexed.then(Box::<Router>::default)).collect();
        let bound = |expr: &Option<Expr>| expr.as_ref().map(|expr| expr.bound(constants));
        for (number, Subscription { target, filter, watch, why: _ }) in (0..).zip(&plan.subscriptions) {
            let Some(router) = &mut all[plan.targets[*target as usize].channel as usize] else { continue };
            let Some(watch) = watch else {
                router.index.insert(bound(filter).as_ref(), (Recipient::Target(*target), None), false);
                continue;
            };
            let entry = router.tables.entry((bound(&watch.filter), bound(&watch.key)));
            router.places.insert(number, entry.index());
            if let indexmap::map::Entry::Vacant(entry) = entry {
                router.index.insert(entry.key().0.as_ref(), (Recipient::Table(entry.index()), None), false);
                entry.insert(WaitTable::default());
            }
        }
        all.iter_mut().flatten().for_each(|router| router.index.settle());
        all
    }

    /// Returns false if the subscription was waiting for the key already.
    fn add(&mut self, subscription: u32, key: &Datum) -> bool {
        self.places.get(&subscription).is_some_and(|&place| self.tables[place].add(key, subscription))
    }
}

/// Turns what one state of a query has noted into subscriptions and the keys of their watches.
#[inline]
pub(super) fn translate(
    plan: &Physical,
    (query, own_key): (u32, &Datum),
    noted: &mut Waits,
    waits: &mut Vec<(u32, Datum)>,
) {
    for (need, key) in noted.drain(..) {
        let subscription = plan.queries[query as usize].subscriptions[usize::from(need)];
        match &plan.subscriptions[subscription as usize].watch {
            Some(Watch { of: Awaited::Instance { .. }, .. }) => waits.push((subscription, own_key.clone())),
            Some(_) => waits.push((subscription, key)),
            None => {}
        }
    }
}

impl Graph {
    /// Notes all that its states wait for, in its own indexes too.
    pub fn note_all(&mut self, plan: &Physical, env: &Env<'_>, waits: &mut Vec<(u32, Datum)>) {
        let (mut noted, first) = (Waits::new(), waits.len());
        for (index, planned) in (0..).zip(plan.unit.queries.iter().zip(&plan.queries)) {
            if planned.1.needs.iter().any(|need| need.wait.is_some()) {
                for (key, state) in self.queries[index as usize].iter() {
                    state.note_waits(planned, env, &mut noted);
                    translate(plan, (index, key), &mut noted, waits);
                }
            }
        }
        for (keys, partition) in self.keys.iter().zip(&plan.partitions) {
            waits.extend(
                partition.watches.iter().flat_map(|&it| keys.keys().map(move |key| (it, key.clone()))),
            );
        }
        for (store, channel) in
            self.stores.iter().zip(&plan.channels).filter(|(_, channel)| !channel.watches.is_empty())
        {
            store.rows().for_each(|row| note_stored(channel, row, waits));
        }
        for (subscription, key) in &waits[first..] {
            self.router_of(plan, *subscription).map(|router| router.add(*subscription, key));
        }
    }

    fn router_of(&mut self, plan: &Physical, subscription: u32) -> Option<&mut Router> {
        let target = plan.subscriptions[subscription as usize].target;
        self.routers.get_mut(plan.targets[target as usize].channel as usize)?.as_deref_mut()
    }

    /// False if a subscription has no use for rows with this key until it says so again.
    #[inline]
    pub fn waits_for(&self, plan: &Physical, subscription: u32, key: &Datum, env: &Env<'_>) -> bool {
        let Some(watch) = &plan.subscriptions[subscription as usize].watch else { return true };
        let planned = |query: u32| (&plan.unit.queries[query as usize], &plan.queries[query as usize]);
        match watch.of {
            Awaited::Need { query, need } => {
                let key = watch.key.is_some().then_some(key);
                self.queries[query as usize]
                    .iter()
                    .any(|(_, state)| state.waits_for(planned(query), need, key, env))
            }
            Awaited::Instance { query, need } => self.queries[query as usize]
                .get(key)
                .is_some_and(|state| state.waits_for(planned(query), need, None, env)),
            Awaited::Key { partition } => self.keys[partition as usize].contains_key(key),
            Awaited::Stored { channel, column } => self.stores[channel as usize].may_hold(column, key, env),
        }
    }
}

/// Notes the keys that joins wait for while `row` is in a table or a named window.
#[inline]
pub(super) fn note_stored(channel: &ChannelPlan, row: &Row, waits: &mut Vec<(u32, Datum)>) {
    let keys =
        channel.watches.iter().map(|&(subscription, column)| (subscription, &row[usize::from(column)]));
    waits.extend(
        keys.filter(|(_, key)| !key.is_null()).map(|(subscription, key)| (subscription, key.clone())),
    );
}

impl Run<'_> {
    /// The targets that want some row of the chunk, last first. `None` stands for all.
    pub(super) fn choose(&mut self, channel: u32, delivery: Delivery<'_>) -> Option<Vec<u32>> {
        if delivery.kinds.contains(&Kind::Reset) {
            return None;
        }
        // The tables change while the rest of the graph is asked what it waits for.
        let mut router = self.graph.routers.get_mut(channel as usize)?.take()?;
        let (plan, graph, mut chosen) = (self.plan, &*self.graph, Vec::new());
        let env = Env::bare(self.moment.now, self.meter).with_constants(self.constants);
        let Router { index, tables, .. } = &mut *router;
        let is_wanted = |key: &Datum, subscription: u32| graph.waits_for(plan, subscription, key, &env);
        for (_, row) in delivery.rows() {
            index.probe_row(row, |recipient| match *recipient {
                Recipient::Target(target) => chosen.push(target),
                Recipient::Table(place) => {
                    let Some(((_, key), table)) = tables.get_index_mut(place).filter(|it| !it.1.is_empty())
                    else {
                        return;
                    };
                    let key = key.as_ref().map(|key| env.value(key, row)).unwrap_or_default();
                    table.retain_under(&key, |subscription| {
                        let is_wanted = is_wanted(&key, subscription);
                        chosen.extend(is_wanted.then(|| plan.subscriptions[subscription as usize].target));
                        is_wanted
                    });
                    table.sweep_if_due(is_wanted);
                }
            });
        }
        self.graph.routers[channel as usize] = Some(router);
        chosen.sort_unstable_by(|one, other| other.cmp(one));
        chosen.dedup();
        Some(chosen)
    }

    /// Tells the graph's own indexes of new waits. A chunk that is on its way must reach those who now want it.
    pub(super) fn route_waits(&mut self) {
        let first = std::mem::replace(&mut self.stack.routed, self.stack.waits.len());
        if self.graph.routers.is_empty() && self.stack.frames.is_empty() {
            return;
        }
        for (subscription, key) in &self.stack.waits[first..] {
            self.graph.router_of(self.plan, *subscription).map(|router| router.add(*subscription, key));
            let target = self.plan.subscriptions[*subscription as usize].target;
            let on_their_way = self.stack.frames.iter_mut().filter_map(|frame| frame.pending.as_mut());
            for chosen in
                on_their_way.filter(|it| it.rest.contains(&target)).filter_map(|it| it.chosen.as_mut())
            {
                if let Err(place) = chosen.binary_search_by(|other| target.cmp(other)) {
                    chosen.insert(place, target);
                }
            }
        }
    }
}
