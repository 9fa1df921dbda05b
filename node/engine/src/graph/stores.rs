//! Writes a query's results into a table, a named window or an aggregation.

use dunlin_plan::{Action, Datum, Emit, RelationKind};
use dunlin_protocol::Timestamp;

use super::routing::note_stored;
use super::timers::Due;
use super::{Run, Sources};
use crate::eval::Scope;
use crate::operator::Delivery;
use crate::physical::wiring::ChannelPlan;
use crate::rows::NEVER;
use crate::rows::{Chunks, Kind, Row, Sink, time_of};
use crate::store::Store;

/// Lets through the rows that a named window is defined to output, and notes the keys that joins now wait for.
struct Published<'a>(Chunks, Emit, &'a ChannelPlan, &'a mut Vec<(u32, Datum)>);

impl Sink for Published<'_> {
    fn row(&mut self, kind: Kind, row: &Row, ts: Timestamp) {
        if kind == Kind::Current {
            note_stored(self.2, row, self.3);
        }
        if matches!(
            (kind, self.1),
            (_, Emit::All) | (Kind::Current, Emit::Current) | (Kind::Expired, Emit::Expired)
        ) {
            self.0.row(kind, row, ts);
        }
    }

    fn end(&mut self) {
        self.0.end();
    }
}

impl Run<'_> {
    pub(super) fn write(&mut self, query: u32, channel: u32, delivery: Delivery<'_>) {
        self.meter.work(delivery.kinds.len());
        let env = self.moment.env((self.meter, self.constants), None, &self.timeline);
        match (
            &self.plan.unit.channels[channel as usize].relation.kind,
            &mut self.graph.stores[channel as usize],
        ) {
            (RelationKind::Aggregation(plan), Store::Aggregation(rollups)) => {
                delivery.rows().for_each(|(_, row)| rollups.add(plan, row, &env));
            }
            (RelationKind::Window(..), _) => self.run_window(channel, Some(delivery)),
            _ => delivery.rows().for_each(|(_, row)| self.change_table(query, channel as usize, row)),
        }
    }

    /// Runs a named window on a chunk, or else on its timer.
    pub(super) fn run_window(&mut self, channel: u32, delivery: Option<Delivery<'_>>) {
        let relation = &self.plan.unit.channels[channel as usize].relation;
        let (RelationKind::Window(plan, emit), Store::Window(state, armed)) =
            (&relation.kind, &mut self.graph.stores[channel as usize])
        else {
            return;
        };
        let env = self.moment.env((self.meter, self.constants), None, &self.timeline);
        let chunks = self.stack.blank(relation.schema.attributes.len() + 1);
        let mut out = Published(chunks, *emit, &self.plan.channels[channel as usize], &mut self.stack.waits);
        if let (Some(delivery), Some(window)) = (delivery, &plan.window) {
            delivery.rows().for_each(|(_, row)| state.insert(window, row, &env, &mut out));
            state.end(window, &env, &mut out);
        } else if *armed == env.now {
            *armed = NEVER;
            state.fire(plan, &env, &mut out);
        }
        if state.deadline(plan) < *armed {
            *armed = state.deadline(plan);
            self.graph.timers.set(*armed, Due::Window(channel));
        }
        let chunks = out.0;
        self.stack.push(chunks, channel, Datum::Null, None);
    }

    fn change_table(&mut self, query: u32, channel: usize, row: &Row) {
        let action = &self.plan.unit.queries[query as usize].action;
        let sources = Sources { stores: &self.graph.stores, buffered: None };
        let env = self.moment.env((self.meter, self.constants), Some(&sources), &self.timeline);
        let scope = Scope { selected: row, ..env.scope(&[], time_of(row)) };
        // All is worked out before anything changes, since conditions may look into this very table.
        let changes: Vec<(u64, Option<Vec<Datum>>)> = match (action, &self.graph.stores[channel]) {
            (Action::Delete(lookup), Store::Table(table)) => {
                table.find(lookup, &scope).map(|(number, _)| (number, None)).collect()
            }
            (Action::Update(change), Store::Table(table)) => {
                let update = |(number, stored): (u64, &Row)| {
                    let mut updated = stored.to_vec();
                    for (column, value) in &change.set {
                        updated[usize::from(*column)] = Scope { stored: &updated, ..scope }.value(value);
                    }
                    (number, Some(updated))
                };
                table.find(&change.lookup, &scope).map(update).collect()
            }
            _ => Vec::new(),
        };
        let Store::Table(table) = &mut self.graph.stores[channel] else { return };
        let mut note = |row: &Row| note_stored(&self.plan.channels[channel], row, &mut self.stack.waits);
        if matches!(action, Action::Insert)
            || matches!(action, Action::Update(change) if change.or_insert && changes.is_empty())
        {
            note(row);
            table.insert(row, self.meter);
        }
        for (number, updated) in changes {
            let Some(updated) = updated else {
                table.remove(number);
                continue;
            };
            note(&updated);
            table.replace(number, updated, self.meter);
        }
    }
}
