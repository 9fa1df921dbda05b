//! Joins, and queries on demand, which look rows up in the same way.

use std::sync::Arc;

use dunlin_protocol::Schema;

use super::expression::{Scope, Slot};
use super::handlers::handlers;
use super::query::{Body, Context, narrow};
use super::{definition, lookup};
use crate::diagnostics::{Problem, Result};
use crate::syntax::Span;
use crate::syntax::ast::{self, Join};
use dunlin_plan::library::Parameter;
use dunlin_plan::{
    Datum, Expr, JoinKind, Lookup, Period, QueryInput, Relation, RelationKind, Request, Retraction, Side,
    Source, TimeRange, time_range,
};

const ALWAYS: Expr = Expr::Constant(Datum::TRUE);

pub(super) fn join<'a>(join: &Join<'a>, context: &mut Context<'a>) -> Result<Body> {
    let relations = context.relations;
    if !relations.iter().any(|relation| relation.flows()) {
        return Err(
            Problem::at(join.span, "one side of a join must give events").help("join a stream or a window")
        );
    }
    if join.unidirectional == [true; 2] {
        return Err(Problem::at(join.span, "only one side of a join can be unidirectional"));
    }
    let slots = [0, 1].map(|side| Slot::new(&context.extended[side], join.sides[side].alias, side));
    if slots[0].name() == slots[1].name() {
        let problem = Problem::at(join.sides[1].name.span, "both sides of this join have the same name");
        return Err(problem.help("tell them apart with `as`"));
    }
    let mut handled = Vec::new();
    let mut ranges = [None, None];
    for side in 0..2 {
        context.scope.slots = vec![Slot::new(&relations[side], join.sides[side].alias, 0)];
        handled.push(handlers(&join.sides[side], &mut context.scope)?);
        context.scope.slots = vec![slots[1 - side].clone()];
        ranges[side] = range(&relations[side], (&join.within, &join.per), join.span, &mut context.scope)?;
    }
    require_use(&join.within, &join.per, ranges.iter().any(Option::is_some))?;
    context.scope.slots = slots.into();
    let mut on = join.on.as_ref().map_or(Ok(ALWAYS), |on| context.scope.condition(on))?;
    let mut select = context.select(Retraction::AnyOrder)?;

    let mut inputs = Vec::new();
    for (side, (relation, (input, windowed))) in (0..).zip(relations.iter().zip(&mut handled)) {
        // Stored rows are whole, whatever this query needs of them.
        let width = if relation.is_stored() { relation.schema.attributes.len() } else { 0 };
        let mut columns: Vec<u16> = (0..width as u16).collect();
        windowed.expressions_mut().for_each(|expr| narrow(expr, None, &mut columns));
        let of_ranges = ranges.iter_mut().flatten().flat_map(TimeRange::expressions_mut);
        let shared = select.expressions_mut().chain([&mut on]).chain(of_ranges);
        shared.for_each(|expr| narrow(expr, Some(side), &mut columns));
        inputs.push(QueryInput { columns: columns.into(), ..input.clone() });
    }
    let sides = [0, 1].map(|side| {
        let (input, mut windowed) = (&inputs[side], std::mem::take(&mut handled[side].1));
        let lookup = side_lookup(side as u16, &context.extended[side], &input.columns, on.clone());
        (windowed.expires, windowed.is_joined) = (context.wants_expired(), true);
        windowed.index = lookup.columns.first().copied();
        Side {
            windowed,
            triggers: !join.unidirectional[1 - side],
            is_outer: join.kind == JoinKind::Full || join.kind == [JoinKind::Left, JoinKind::Right][side],
            lookup,
            is_stored: input.relation.is_stored(),
            range: ranges[side].take(),
        }
    });
    Ok(Body { inputs, source: Source::Join(Box::new(sides)), select })
}

fn side_lookup(slot: u16, relation: &Relation, columns: &[u16], condition: Expr) -> Lookup {
    let column_of = |expr: &Expr| match *expr {
        Expr::Field(field) if field.slot == slot => Some(field.column),
        Expr::Stamp(of, _) if of == slot => Some(u16::MAX),
        _ => None,
    };
    let attribute =
        |column| columns.get(usize::from(column)).map(|&at| &relation.schema.attributes[usize::from(at)]);
    let is_key = |column| attribute(column).is_some_and(|attribute| lookup::is_key_type(attribute.ty));
    lookup::new(slot.into(), condition, column_of, is_key)
}

fn require_use(within: &[ast::Expr<'_>], per: &Option<ast::Expr<'_>>, is_used: bool) -> Result<()> {
    match within.first().or(per.as_ref()) {
        Some(stray) if !is_used => Err(Problem::at(stray.span, "`within` and `per` are for aggregations")),
        _ => Ok(()),
    }
}

/// `within` and `per`, if `relation` is an aggregation.
fn range(
    relation: &Relation,
    (within, per): (&[ast::Expr<'_>], &Option<ast::Expr<'_>>),
    span: Span,
    scope: &mut Scope<'_>,
) -> Result<Option<TimeRange>> {
    let RelationKind::Aggregation(rollup) = &relation.kind else { return Ok(None) };
    let (Some(per), 1..=2) = (per, within.len()) else {
        let problem = Problem::at(span, "an aggregation is read `within` a time, `per` a period");
        return Err(problem.help("add, for example, `within '2024-03-** **:**:**' per 'hours'`"));
    };
    let is_kept = |name| rollup.periods.iter().any(|&(period, _)| Some(period) == Period::parse(name));
    if per.constant_text().is_some_and(|name| !is_kept(name)) {
        return Err(Problem::at(per.span, format!("{} keeps no such period", relation.describe())));
    }
    let constants: Option<Vec<_>> = within.iter().map(|bound| bound.constant().cloned()).collect();
    if constants.is_some_and(|bounds| time_range(&bounds, None).is_none()) {
        let problem = Problem::at(within[0].span, "this names no range of time");
        return Err(problem
            .help("give two times such as '2024-03-01 00:00:00', or one such as '2024-03-** **:**:**'"));
    }
    let bounds =
        within.iter().map(|bound| scope.argument(bound, Parameter::Moment)).collect::<Result<_>>()?;
    Ok(Some(TimeRange { bounds, per: scope.argument(per, Parameter::Text)? }))
}

/// A query on demand on `relation`, which the unit keeps in the channel `store`.
pub(crate) fn request(request: &ast::Request<'_>, relation: &Arc<Relation>, store: u32) -> Result<Request> {
    let range = range(relation, (&request.within, &request.per), request.name.span, &mut Scope::default())?;
    require_use(&request.within, &request.per, range.is_some())?;
    let mut scope = Scope::of(vec![Slot::new(relation, request.alias, 0)]);
    let on = request.on.as_ref().map_or(Ok(ALWAYS), |on| scope.condition(on))?;
    let columns: Vec<_> = (0..relation.schema.attributes.len() as u16).collect();
    let lookup = Lookup { store, ..side_lookup(0, relation, &columns, on) };
    let select = scope.select(
        &request.select,
        (std::slice::from_ref(relation), request.name.span),
        Retraction::Never,
    )?;
    let schema = Schema::of(relation.schema.stream.clone(), definition::attributes(&scope.selected)?);
    Ok(Request { lookup, range, select, schema: Arc::new(schema) })
}
