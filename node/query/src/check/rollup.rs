//! `define aggregation`. It becomes a relation, and a query of its name that feeds it.

use std::sync::Arc;

use dunlin_protocol::{Schema, Type};

use super::expression::{Scope, Slot};
use super::handlers::handlers;
use super::query::{narrow, require_flow};
use super::{Checker, definition};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{Aggregation, Annotation, Name, Statement};
use dunlin_plan::library::Parameter;
use dunlin_plan::{
    Action, Emit, Expr, Function, Period, Query, QueryInput, RelationKind, Retraction, Rollup, Select, Source,
};

const DAY: i64 = 86_400_000;
/// Siddhi's default retention for each period. `None` keeps the rows for ever.
const USUAL_RETENTION: [Option<i64>; 6] =
    [Some(120_000), Some(DAY), Some(30 * DAY), Some(365 * DAY), None, None];
const USUAL_PURGE_INTERVAL: i64 = 15 * 60_000;

impl Checker<'_> {
    pub(super) fn aggregation(
        &mut self,
        aggregation: &Aggregation<'_>,
        statement: &Statement<'_>,
    ) -> Result<()> {
        let Aggregation { name, source, .. } = aggregation;
        self.require_free(*name)?;
        let relation = [self.relation(source.name)?];
        require_flow(source, &relation[0])?;
        let mut scope = Scope::of(vec![Slot::new(&relation[0], None, 0)]);
        let (input, windowed) = handlers(source, &mut scope)?;
        let clock = Ok(Expr::Call(Function::CurrentTime, Box::default()));
        let mut time =
            aggregation.time.as_ref().map_or(clock, |time| scope.argument(time, Parameter::Moment))?;
        let mut select = scope.select(&aggregation.select, (&relation, name.span), Retraction::Never)?;
        let group_by = std::mem::take(&mut select.group_by);
        if windowed.window.is_some() || windowed.before.is_some() || !select.is_bare() {
            return Err(Problem::at(
                name.span,
                "an aggregation has only a plain filter, `select` and `group by`",
            ));
        }
        select.group_by = group_by;
        let mut columns = Vec::new();
        select.expressions_mut().chain([&mut time]).for_each(|expr| narrow(expr, None, &mut columns));
        let (periods, zone) = (periods(aggregation)?, scope.zone().cloned());
        let mut rollup = Rollup { select, time, periods, purge_interval: USUAL_PURGE_INTERVAL, zone };
        for annotation in &aggregation.annotations {
            match annotation.is("purge") {
                true => purge(annotation, &mut rollup)?,
                false if annotation.is("timeZone") => rollup.zone = Some(annotation.zone()?),
                false if annotation.is("store") => self.store(annotation),
                false => self.other_annotation(annotation)?,
            }
        }
        if !self.query_names.insert(name.text.into()) {
            return Err(Problem::at(name.span, format!("a query is named `{}`", name.text)));
        }
        scope.selected.insert(0, (Name { text: "AGG_TIMESTAMP", ..*name }, Type::Long));
        let schema = Schema::of(self.app_stream(name.text), definition::attributes(&scope.selected)?);
        let kind = RelationKind::Aggregation(Box::new(rollup));
        let query = Query {
            select: Select::of((0..columns.len() as u16).map(|column| Expr::field(0, column)).collect()),
            inputs: Box::new([QueryInput { columns: columns.into(), ..input }]),
            source: Source::Plain,
            emit: Emit::Current,
            rate: None,
            action: Action::Insert,
            target: self.symbols.add(Arc::new(schema), kind, Some(statement.digest)),
            channel: None,
            partition: None,
            is_silent: false,
        };
        self.accept((name.text.into(), query), statement, None, Default::default());
        Ok(())
    }
}

fn periods(aggregation: &Aggregation<'_>) -> Result<Vec<(Period, Option<i64>)>> {
    let period = |name: &Name<'_>| {
        Period::parse(name.text).ok_or(Problem::at(name.span, "expected sec, min, hour, day, month or year"))
    };
    let named = aggregation.periods.iter().map(period).collect::<Result<Vec<_>>>()?;
    let is_named = |period: &Period| match named[..] {
        [from, to] if aggregation.is_range => (from.min(to)..=from.max(to)).contains(period),
        _ => named.contains(period),
    };
    Ok(Period::ALL.into_iter().zip(USUAL_RETENTION).filter(|(period, _)| is_named(period)).collect())
}

fn purge(annotation: &Annotation<'_>, rollup: &mut Rollup) -> Result<()> {
    let [enable, interval] = annotation.keyed(["enable", "interval"])?;
    rollup.purge_interval = interval.map_or(Ok(USUAL_PURGE_INTERVAL), |interval| interval.duration(1))?;
    for inner in &annotation.nested {
        if !inner.is("retentionPeriod") {
            return Err(Problem::at(inner.name.span, "expected `@retentionPeriod`"));
        }
        for element in &inner.elements {
            let named =
                Period::parse(&element.key).ok_or(Problem::at(element.span, "this names no period"))?;
            let kept =
                (!element.value.eq_ignore_ascii_case("all")).then(|| element.duration(1)).transpose()?;
            rollup
                .periods
                .iter_mut()
                .filter(|(period, _)| *period == named)
                .for_each(|period| period.1 = kept);
        }
    }
    if !enable.map_or(Ok(true), |enable| enable.flag())? {
        rollup.periods.iter_mut().for_each(|period| period.1 = None);
    }
    Ok(())
}
