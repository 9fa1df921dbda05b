//! Queries on demand.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dunlin_plan::{Channel, Emit, RelationKind, Request};
use dunlin_protocol::{Attribute, Batch, NO_TIME, TableDefinition, TableRows, Timestamp, UnitId};
use dunlin_query::{Diagnostics, UnitPlan};

use crate::config::{Limits, reason_of};
use crate::engine::Engine;
use crate::eval::{Env, Meter};
use crate::graph::Graph;
use crate::operator::select::{Groups, Results, Selector};
use crate::rows::{Kind, time_of};
use crate::runtime::task::Job;
use crate::state::Reading;
use crate::store::Store;
use crate::writer::ColumnWriter;

/// Why a query on demand has no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The engine has no unit with this id.
    #[error("the unit does not run here")]
    NoSuchUnit,
    /// The query does not compile.
    #[error(transparent)]
    Refused(#[from] Diagnostics),
    /// The query passed one of the limits, which the text names.
    #[error("the query was given up: {0}")]
    TooLarge(String),
}

impl Engine {
    /// A unit's plan, the graph that has its tables if there is one, and its clock.
    fn stores_of(&self, id: UnitId) -> Option<(&UnitPlan, Option<&Graph>, Option<Reading>)> {
        if let Some(part) = self.parts.all.get(&id) {
            return Some((&part.plan, Some(&part.graph), Some(part.reading())));
        }
        let (runtime, tasks) = (&self.runtime, self.runtime.tasks_of(id));
        let job = tasks.and_then(|tasks| tasks.graph).map(|task| &runtime.tasks[task as usize].job);
        let graph = if let Some(Job::Graph(pipeline)) = job { Some(&pipeline.graph) } else { None };
        Some((&runtime.units.get(&id)?.plan, graph, tasks.and_then(|tasks| runtime.reading(tasks))))
    }

    /// Answers a query on demand, such as `from Prices on price > 10 select symbol`, from what the unit
    /// keeps now. It changes nothing. [`UnitPlan::answers`] tells which unit to ask.
    pub fn request(&self, id: UnitId, text: &str) -> Result<Batch, RequestError> {
        let (plan, graph, reading) = self.stores_of(id).ok_or(RequestError::NoSuchUnit)?;
        let request = plan.compile_request(text)?;
        let graph = graph.ok_or(RequestError::NoSuchUnit)?;
        let now = reading.map_or(self.runtime.clocks.arrival, |reading| reading.now).max(0);
        let store = request.lookup.store as usize;
        answer(
            request,
            (&graph.stores[store], &plan.channels[store].relation.kind),
            now,
            &self.runtime.limits,
        )
    }
}

/// Answers a query on demand that reads one of these shared tables, and gives none for any other. A table that has no
/// rows among `loaded` is empty.
pub fn request_on_shared_table(
    text: &str,
    (tables, loaded): (&[TableDefinition], &[TableRows]),
    now: Timestamp,
) -> Result<Option<Batch>, RequestError> {
    let Some((relation, request)) = dunlin_query::request_on_shared_table(text, tables)? else {
        return Ok(None);
    };
    let indexes =
        Some(request.lookup.columns.clone()).into_iter().filter(|columns| !columns.is_empty()).collect();
    let channel = Channel { relation, readers: Box::default(), is_inside: false, faults: None, indexes };
    let rows = loaded.iter().find(|rows| **rows.table() == *channel.relation.name());
    let store = rows.map_or(Store::None, |rows| Store::shared(rows, &channel));
    let found = answer(request, (&store, &channel.relation.kind), now, &Limits::default())?;
    Ok(Some(found.at(NO_TIME)))
}

fn answer(
    request: Request,
    (store, kind): (&Store, &RelationKind),
    now: Timestamp,
    limits: &Limits,
) -> Result<Batch, RequestError> {
    let meter = Meter::new(limits.clone());
    let env = Env::bare(now, &meter);
    let (mut groups, mut results) = (Groups::None, Results::default());
    let read = || {
        let mut selector = Selector::of(&request.select, Emit::Current, &mut groups, &env, &mut results);
        store.candidates(kind, (&request.lookup, request.range.as_ref()), &env.scope(&[], now), &mut |row| {
            meter.work(1);
            if env.passes(Some(request.lookup.condition()), row) {
                selector.select(Kind::Current, &[row], time_of(row));
            }
        });
        selector.end();
    };
    catch_unwind(AssertUnwindSafe(read)).map_err(|cause| RequestError::TooLarge(reason_of(cause)))?;
    let rows = || (0..results.chunks.len()).map(|row| results.chunks.get(row));
    let column = |(at, attribute): (usize, &Attribute)| {
        let mut writer = ColumnWriter::new(attribute.ty, 0);
        rows().for_each(|row| writer.push(&row[at]));
        writer.finish()
    };
    let columns = request.schema.attributes.iter().enumerate().map(column).collect();
    Ok(Batch::new(request.schema, rows().map(time_of).collect(), columns)
        .expect("columns are made from their schema"))
}
