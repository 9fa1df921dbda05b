//! Folds stateless derived streams into those who read them.
//!
//! If one query writes a stream, and only filters and computes, each row of that stream is a function of one event from
//! outside. Its readers then subscribe to those events, with the writer's filter added to theirs, and work out the
//! columns that they use. Their conditions reach the node's index, and their state can be shared.

use std::sync::Arc;

use dunlin_plan::{Datum, Expr, Pick, QueryInput, Reader, RelationKind, Unit};
use dunlin_protocol::Schema;
use serde::Serialize;

use super::all_of;

/// Folding stops where it would make an expression of more parts than this, or after so many streams in a row.
const MAX_PARTS: usize = 1024;
const MAX_DEPTH: u8 = 16;

/// How the rows of a channel follow from the events of a stream that comes from outside.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Route {
    pub stream: Arc<Schema>,
    pub filter: Option<Expr>,
    /// The channel's columns, unless it is that stream itself.
    pub row: Option<Arc<[Expr]>>,
    depth: u8,
}

/// By channel. Only a channel that gets no other rows, and gets them just as they come, has a route.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Routes(pub Box<[Option<Route>]>);

impl Route {
    pub fn of_stream(stream: &Arc<Schema>) -> Self {
        Self { stream: stream.clone(), filter: None, row: None, depth: 0 }
    }

    /// An expression over the channel's columns, as one over the stream's.
    pub fn through(&self, expr: &Expr) -> Expr {
        let Some(row) = &self.row else { return expr.clone() };
        expr.replaced(|expr| {
            if let Expr::Field(field) = expr { row.get(usize::from(field.column)).cloned() } else { None }
        })
    }

    /// The events that give a row which passes `filter`.
    pub fn filtered(&self, filter: Option<&Expr>) -> Option<Expr> {
        all_of([self.filter.as_ref(), filter.map(|filter| self.through(filter)).as_ref()])
    }

    pub fn bound(&self, constants: &[Datum]) -> Self {
        let row = self.row.as_ref().map(|row| row.iter().map(|column| column.bound(constants)).collect());
        Self { filter: self.filter.as_ref().map(|filter| filter.bound(constants)), row, ..self.clone() }
    }
}

/// An expression over the columns that a query keeps of an input, as one over all of them, in slot 0.
pub(crate) fn widened(expr: &Expr, input: &QueryInput) -> Expr {
    expr.replaced(|expr| match *expr {
        Expr::Field(field) => Some(
            input
                .attributes()
                .nth(field.column.into())
                .map_or(Expr::Stamp(0, Pick::Present), |it| Expr::field(0, it)),
        ),
        Expr::Stamp(..) => Some(Expr::Stamp(0, Pick::Present)),
        _ => None,
    })
}

fn parts(expr: &Expr) -> usize {
    1 + expr.operands().iter().map(parts).sum::<usize>()
}

impl Routes {
    pub fn of(unit: &Unit) -> Self {
        let mut routes = vec![None; unit.channels.len()];
        if unit.cut.is_some() || unit.clock.lateness().is_some() {
            return Self(routes.into());
        }
        let mut writers = vec![0; unit.channels.len()];
        unit.queries
            .iter()
            .filter_map(|query| query.channel)
            .for_each(|channel| writers[channel as usize] += 1);
        unit.channels
            .iter()
            .filter_map(|channel| channel.faults)
            .for_each(|channel| writers[channel as usize] += 2);
        let mut open = Vec::new();
        for (index, channel) in unit.channels.iter().enumerate() {
            if channel.is_external() && channel.faults.is_none() && writers[index] == 0 {
                routes[index] = Some(Route::of_stream(&channel.relation.schema));
                open.push(index);
            }
        }
        while let Some(source) = open.pop() {
            for &reader in &unit.channels[source].readers {
                let (Reader::Query { query, .. }, Some(route)) = (reader, &routes[source]) else { continue };
                let query = &unit.queries[query as usize];
                let Some(channel) = query.channel.map(|channel| channel as usize) else { continue };
                let is_implied = matches!(query.target.kind, RelationKind::Implied);
                if !(is_implied && writers[channel] == 1 && query.is_projection() && route.depth < MAX_DEPTH)
                {
                    continue;
                }
                let input = &query.inputs[0];
                let having = query.select.having_in_full().map(|having| widened(&having, input));
                let filter = route.filtered(all_of([input.filter.as_ref(), having.as_ref()]).as_ref());
                let row: Arc<[_]> =
                    query.select.columns.iter().map(|it| route.through(&widened(it, input))).collect();
                if row.iter().all(|column| parts(column) <= MAX_PARTS / 8)
                    && filter.iter().all(|it| parts(it) <= MAX_PARTS)
                {
                    let (stream, depth) = (route.stream.clone(), route.depth + 1);
                    routes[channel] = Some(Route { stream, filter, row: Some(row), depth });
                    open.push(channel);
                }
            }
        }
        Self(routes.into())
    }

    pub fn get(&self, channel: u32) -> Option<&Route> {
        self.0[channel as usize].as_ref()
    }

    pub fn is_folded(&self, channel: u32) -> bool {
        self.get(channel).is_some_and(|route| route.row.is_some())
    }
}
