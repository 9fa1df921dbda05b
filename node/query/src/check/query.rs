//! A whole query: its inputs, its source, and its result.

use std::sync::Arc;

use super::expression::{Scope, Slot};
use super::handlers::{extended, handlers};
use super::{Checked, Checker, Dist, distribution, join, nested, pattern, shared_table};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{self, Statement};
use crate::unit_plan::Label;
use dunlin_plan::{
    Emit, Expr, Function, Query, QueryInput, Rate, Relation, RelationKind, Retraction, Select, Source, Window,
};

/// A query up to its `select`. The scope holds the names and types of the result.
pub(super) struct Body {
    pub inputs: Vec<QueryInput>,
    pub source: Source,
    pub select: Select,
}

/// What the checker of each kind of source is given.
pub(super) struct Context<'a> {
    pub query: &'a ast::Query<'a>,
    /// What each of the input's sources names, in the order of the text.
    pub relations: &'a [Arc<Relation>],
    /// The same with the attributes that their stream functions add.
    pub extended: &'a [Arc<Relation>],
    pub scope: Scope<'a>,
}

impl Context<'_> {
    pub fn wants_expired(&self) -> bool {
        self.query.output.emit != Emit::Current || matches!(self.query.rate, Some((Rate::Snapshot(_), _)))
    }

    pub fn select(&mut self, retraction: Retraction) -> Result<Select> {
        self.scope.select(&self.query.select, (self.extended, self.query.span), retraction)
    }
}

impl Checker<'_> {
    pub(super) fn query(&mut self, query: &ast::Query<'_>, statement: &Statement<'_>) -> Result<()> {
        let is_nested = matches!(query.input, ast::FromClause::Nested(_));
        let is_read_here = |a: &&ast::Annotation<'_>| is_nested && a.is("plan") || a.is("dist");
        let name = self.query_name(query.annotations.iter().filter(|a| !is_read_here(a)))?;
        if let (Some(dist), Some(_)) = (query.annotations.iter().find(|a| a.is("dist")), &self.partition) {
            return Err(Problem::at(dist.name.span, "`@dist` belongs before the whole partition"));
        }
        let dist = distribution::dist(&query.annotations, false)?;
        let sources = query.input.sources();
        let relations =
            sources.iter().map(|source| self.relation(source.name)).collect::<Result<Vec<_>>>()?;
        let tables = self.tables(query)?;
        let scope = Scope { tables: tables.iter().cloned().zip(0..).collect(), ..Scope::default() };
        let extended: Vec<_> =
            relations.iter().zip(&sources).map(|(it, source)| extended(it, &source.handlers)).collect();
        let mut context = Context { query, relations: &relations, extended: &extended, scope };
        let Body { mut inputs, mut source, select } = match &query.input {
            ast::FromClause::Single(source) => single(source, &mut context)?,
            ast::FromClause::Join(join) => join::join(join, &mut context)?,
            ast::FromClause::Pattern(pattern) => pattern::pattern(pattern, &mut context)?,
            ast::FromClause::Nested(nested) => nested::nested(nested, &mut context)?,
        };
        let (target, action) = self.output(&query.output, context.scope)?;
        if let Some(span) = dist.operators {
            self.split_operators((&mut source, &mut inputs), name.as_deref(), (statement, span))?;
        }
        let first_table = inputs.len() as u32;
        inputs.extend(tables.iter().map(|table| QueryInput::new(table, None, [])));
        let mut plan = Query {
            inputs: inputs.into(),
            source,
            select,
            emit: query.output.emit,
            rate: query.rate.map(|(rate, _)| rate),
            action,
            target,
            channel: None,
            partition: None,
            is_silent: false,
        };
        if plan.inputs.len() > first_table as usize {
            plan.rewrite(&mut |expr| {
                if let Expr::In(lookup) = expr {
                    lookup.store += first_table;
                }
            });
        }
        self.warn_of_growth(&plan, query.span);
        self.warn_of_surprises(query, &mut plan);
        let unnamed_at = name.is_none().then_some(query.span.start);
        self.accept((name.unwrap_or_default(), plan), statement, unnamed_at, dist);
        Ok(())
    }

    pub(super) fn accept(
        &mut self,
        (name, mut query): (Arc<str>, Query),
        statement: &Statement<'_>,
        unnamed_at: Option<u32>,
        dist: Dist,
    ) {
        let partition = self.partition.as_ref().map(|(partition, _)| partition.clone());
        let expires = query.select.retraction != Retraction::Never;
        let (mut reads_clock, mut is_pure) = (false, true);
        // The inputs' filters see each row once, as it comes.
        let inputs = std::mem::take(&mut query.inputs);
        query.rewrite(&mut |expr| {
            // An expired row is stamped with the clock, so a query that can see such a stamp reads it too.
            reads_clock |= matches!(expr, Expr::Call(Function::CurrentTime, _))
                || expires && matches!(expr, Expr::Stamp(..));
            is_pure &= !matches!(expr, Expr::Call(Function::Uuid | Function::Random, _));
        });
        query.inputs = inputs;
        // A unit's body has no other rules to share with.
        let (query, constants) = match (&partition, self.prelude) {
            (None, None) => self.shapes.intern(query),
            _ => (Arc::new(query), Box::default()),
        };
        let relations = || query.inputs.iter().map(|input| &input.relation).chain([&query.target]);
        self.queries.push(Checked {
            reads_clock: reads_clock
                || query.has_timers()
                || query.windows().any(|window| matches!(window, Window::ExpressionBatch { .. }))
                || expires && query.emit != Emit::Current
                || matches!(query.rate, Some(Rate::Time(..)))
                || relations().any(|relation| relation.reads_clock())
                || partition.as_ref().is_some_and(|partition| partition.purge.is_some()),
            has_state: !(is_pure
                && (matches!(query.source, Source::Plain)
                    || shared_table::only_looks_up(&query)
                    || only_itemises(&query))
                && query.select.aggregates.is_empty())
                || query.rate.is_some()
                || partition.is_some()
                || relations().any(|relation| relation.is_unit_state()),
            query,
            constants,
            label: Label { name, position: self.queries.len() as u32 },
            statement: statement.span,
            digest: statement.digest,
            unnamed_at,
            dist: partition.as_ref().map_or(dist, |partition| partition.dist.clone()),
            partition,
        });
    }

    /// The tables that the query names after `in`.
    fn tables(&mut self, query: &ast::Query<'_>) -> Result<Vec<Arc<Relation>>> {
        let mut tables: Vec<Arc<Relation>> = Vec::new();
        for name in query.names_after_in() {
            let table = self.relation(name)?;
            if !matches!(table.kind, RelationKind::Table { .. }) {
                return Err(Problem::at(
                    name.span,
                    format!("`in` needs a table, and not {}", table.describe()),
                ));
            }
            if !tables.iter().any(|known| Arc::ptr_eq(known, &table)) {
                tables.push(table);
            }
        }
        Ok(tables)
    }
}

/// Whether it makes several rows of an event, and keeps none of them.
fn only_itemises(query: &Query) -> bool {
    matches!(&query.source, Source::Windowed(it) if it.window.is_none() && !query.inputs[0].items.is_empty())
}

fn single<'a>(source: &ast::Source<'a>, context: &mut Context<'a>) -> Result<Body> {
    let relation = &context.relations[0];
    require_flow(source, relation)?;
    context.scope.slots = vec![Slot::new(relation, source.alias, 0)];
    let (input, mut windowed) = handlers(source, &mut context.scope)?;
    windowed.expires = context.wants_expired();
    let retraction = match &relation.kind {
        RelationKind::Window(_, Emit::Current) => None,
        RelationKind::Window(_, Emit::Expired) => Some(Retraction::AnyOrder),
        RelationKind::Window(..) => relation.window().map(|window| window.retraction(true)),
        _ => windowed.window.as_ref().map(|window| window.retraction(windowed.expires)),
    };
    let mut select = context.select(retraction.unwrap_or(Retraction::Never))?;
    let mut columns = Vec::new();
    // An expression window has further slots for its first and last rows, which are all of this input.
    windowed
        .expressions_mut()
        .chain(select.expressions_mut())
        .for_each(|expr| narrow(expr, None, &mut columns));
    if let Some(window) = windowed.window.as_ref().filter(|it| it.retraction(false) != Retraction::Never) {
        let time = context.extended[0].schema.attributes.len() as u16;
        // These windows keep each row with another time than its own.
        let is_restamped = matches!(
            window.timing(),
            Window::Time(_) | Window::TimeLength { .. } | Window::ExternalTime { .. }
        );
        if count_by_own_times(&mut select, columns.len() as u16) && is_restamped {
            columns.push(time);
        }
    }
    let is_plain = windowed.before.is_none() && windowed.window.is_none();
    Ok(Body {
        inputs: vec![QueryInput { columns: columns.into(), ..input }],
        source: if is_plain { Source::Plain } else { Source::Windowed(Box::new(windowed)) },
        select,
    })
}

/// A row leaves a window with the time of its leaving, but must take out of the aggregates what it has put in. So those
/// read its time from the cell at `place`. Returns whether any does.
fn count_by_own_times(select: &mut Select, place: u16) -> bool {
    let (has_aggregates, mut is_read) = (!select.aggregates.is_empty(), false);
    let arguments = select.aggregates.iter_mut().map(|aggregate| &mut aggregate.argument);
    for counted in arguments.chain(select.group_by.iter_mut().filter(|_| has_aggregates)) {
        counted.rewrite(&mut |expr| {
            if let Expr::Stamp(..) = expr {
                (*expr, is_read) = (Expr::field(0, place), true);
            }
        });
    }
    is_read
}

pub(super) fn require_flow(source: &ast::Source<'_>, relation: &Relation) -> Result<()> {
    if relation.flows() {
        return Ok(());
    }
    let problem = Problem::at(source.name.span, format!("{} gives no events", relation.describe()));
    Err(problem.help("join a stream with it, or ask it a query on demand"))
}

/// Makes the fields of `slot`, or of all slots, count only the columns in `kept`, and adds to those.
pub(super) fn narrow(expr: &mut Expr, slot: Option<u16>, kept: &mut Vec<u16>) {
    expr.rewrite(&mut |expr| {
        if let Expr::Field(field) = expr
            && slot.is_none_or(|slot| slot == field.slot)
        {
            let position = kept.iter().position(|&column| column == field.column).unwrap_or_else(|| {
                kept.push(field.column);
                kept.len() - 1
            });
            field.column = position as u16;
        }
    });
}
