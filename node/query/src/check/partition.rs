//! Partitions, and their keys.

use std::sync::Arc;

use dunlin_protocol::Type;

use super::expression::{Scope, Slot};
use super::member::as_key;
use super::{Checker, Dist, Symbols, distribution};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{self, Annotation, Statement};
use dunlin_plan::{Expr, Function, PartitionKey, Purge, Relation};

/// A partition, before it is known which unit it is in.
pub(crate) struct PartitionDraft {
    pub keys: Vec<(Arc<Relation>, PartitionKey)>,
    pub purge: Option<Purge>,
    pub dist: Dist,
}

impl Checker<'_> {
    pub(super) fn partition(
        &mut self,
        partition: &ast::Partition<'_>,
        statement: &Statement<'_>,
    ) -> Result<()> {
        let dist = distribution::dist(&partition.annotations, true)?;
        let mut draft = PartitionDraft { keys: Vec::new(), purge: None, dist };
        for annotation in partition.annotations.iter().filter(|annotation| !annotation.is("dist")) {
            match annotation.is("purge") {
                true => draft.purge = purge(annotation)?,
                false => self.other_annotation(annotation)?,
            }
        }
        let mut types = Vec::new();
        for key in &partition.keys {
            let relation = self.relation(key.stream)?;
            if !relation.flows() || draft.keys.iter().any(|(known, _)| Arc::ptr_eq(known, &relation)) {
                return Err(Problem::at(key.stream.span, "a partition has one key for each of some streams"));
            }
            let (cases, ty) = cases(key, &relation)?;
            self.warn_of_gap((&relation, &cases), key.stream.span);
            draft.keys.push((relation, cases));
            types.push(ty);
        }
        // Keys of several types meet as text, so that the int 1 and the long 1 are one key.
        if types.iter().any(|&ty| ty != types[0]) {
            let cases =
                draft.keys.iter_mut().flat_map(|(_, cases)| cases).filter(|(_, label)| label.is_none());
            for (value, _) in cases {
                *value = Expr::Call(Function::Convert(Type::String), Box::new([value.clone()]));
            }
        }
        self.partition = Some((Arc::new(draft), Symbols::in_zone(self.symbols.zone.clone())));
        let outcome = partition.queries.iter().try_for_each(|query| self.query(query, statement));
        self.partition = None;
        outcome
    }
}

fn cases(key: &ast::PartitionKey<'_>, relation: &Arc<Relation>) -> Result<(PartitionKey, Type)> {
    let mut scope = Scope::of(vec![Slot::new(relation, None, 0)]);
    let mut ty = Type::String;
    let mut cases = Vec::new();
    for (value, label) in &key.cases {
        let checked = match label {
            Some(_) => scope.condition(value)?,
            None => scope.check(value).map(as_key).inspect(|checked| ty = checked.1)?.0,
        };
        if !checked.is_pure() {
            return Err(Problem::at(value.span, "a key must follow from the event alone"));
        }
        cases.push((checked, label.map(Into::into)));
    }
    Ok((cases.into(), ty))
}

fn purge(annotation: &Annotation<'_>) -> Result<Option<Purge>> {
    let [enable, interval, idle] = annotation.keyed(["enable", "interval", "idle.period"])?;
    if !enable.map_or(Ok(true), |enable| enable.flag())? {
        return Ok(None);
    }
    let idle =
        idle.ok_or(Problem::at(annotation.name.span, "`@purge` needs an `idle.period`"))?.duration(1)?;
    Ok(Some(Purge { interval: interval.map_or(Ok(idle), |interval| interval.duration(1))?, idle }))
}
