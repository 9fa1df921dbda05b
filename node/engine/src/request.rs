//! Queries on demand.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dunlin_plan::Emit;
use dunlin_protocol::{Attribute, Batch, UnitId};
use dunlin_query::{Diagnostics, UnitPlan};

use crate::config::reason_of;
use crate::engine::Engine;
use crate::eval::{Env, Meter};
use crate::graph::Graph;
use crate::operator::select::{Groups, Results, Selector};
use crate::rows::{Kind, time_of};
use crate::runtime::task::Job;
use crate::state::Reading;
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
        let meter = Meter::new(self.runtime.limits.clone());
        let env = Env::bare(now, &meter);
        let (mut groups, mut results) = (Groups::None, Results::default());
        let read = || {
            let mut selector = Selector::of(&request.select, Emit::Current, &mut groups, &env, &mut results);
            let (store, wanted) = (request.lookup.store as usize, (&request.lookup, request.range.as_ref()));
            graph.stores[store].candidates(
                &plan.channels[store].relation.kind,
                wanted,
                &env.scope(&[], now),
                &mut |row| {
                    meter.work(1);
                    if env.passes(Some(request.lookup.condition()), row) {
                        selector.select(Kind::Current, &[row], time_of(row));
                    }
                },
            );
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
}
