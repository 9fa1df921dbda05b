//! Resolves the names in an expression and works out its type.
//!
//! Where two numbers meet, the narrower is widened along int, long, float, double, so the engine never sees
//! mixed operands.

use std::sync::Arc;

use dunlin_protocol::Type;

use super::lookup;
use crate::diagnostics::{Problem, Result};
use crate::syntax::Span;
use crate::syntax::ast::{self, ExprKind, Name, Reference};
use dunlin_plan::nested::Summary;
use dunlin_plan::{Aggregate, Comparison, Expr, Field, Function, Pick, Relation, Zone};

pub(super) type Typed = (Expr, Type);

const MAX_FROM_LAST: u32 = 64;

/// An event that expressions can name.
#[derive(Clone)]
pub(super) struct Slot<'a> {
    pub relation: Arc<Relation>,
    pub alias: Option<&'a str>,
    /// The slot number that references to it resolve to.
    pub index: u16,
    pub pick: Pick,
    /// Whether its attributes may be named without it.
    pub is_implicit: bool,
    /// Whether it is a step of a pattern, and so takes an index.
    pub is_step: bool,
    /// Whether it stands in a closure of a nested pattern.
    pub is_repeated: bool,
    /// Whether it is a count of a pattern, seen from `select`.
    pub is_counted: bool,
}

impl<'a> Slot<'a> {
    /// The index of the table that a condition looks into.
    pub const STORED: u16 = u16::MAX - 1;

    pub fn new(relation: &Arc<Relation>, alias: Option<Name<'a>>, index: usize) -> Self {
        let alias = alias.map(|alias| alias.text);
        Self {
            relation: relation.clone(),
            alias,
            index: index as u16,
            pick: Pick::Present,
            is_implicit: true,
            is_step: false,
            is_repeated: false,
            is_counted: false,
        }
    }

    pub fn name(&self) -> &str {
        self.alias.unwrap_or(&self.relation.schema.stream.name)
    }

    pub fn field(&self, column: usize) -> Typed {
        let field = match self.index {
            Self::STORED => Expr::Stored(column as u16),
            slot => Expr::Field(Field { slot, column: column as u16, pick: self.pick }),
        };
        (field, self.relation.schema.attributes[column].ty)
    }
}

/// A condition that sees one row of `stream`, and nothing else.
pub(crate) fn lone_condition(expr: &ast::Expr<'_>, stream: &Arc<Relation>) -> Result<Expr> {
    Scope::of(vec![Slot::new(stream, None, 0)]).condition(expr)
}

/// What an expression can see.
#[derive(Default)]
pub(super) struct Scope<'a> {
    pub slots: Vec<Slot<'a>>,
    /// The columns of the result, which hide attributes of the same name.
    pub selected: Vec<(Name<'a>, Type)>,
    /// The aggregates found so far, or `None` where aggregates are not allowed.
    pub aggregates: Option<Vec<Aggregate>>,
    /// The tables that the query names after `in`, with their places among its inputs.
    pub tables: Vec<(Arc<Relation>, u32)>,
    /// The aggregates over closures so far. Expressions see them in the slot [`Scope::SUMMARIES`].
    pub summaries: Vec<Summary>,
}

impl<'a> Scope<'a> {
    pub const SUMMARIES: u16 = u16::MAX - 2;

    pub fn of(slots: Vec<Slot<'a>>) -> Self {
        Self { slots, ..Self::default() }
    }

    pub fn check(&mut self, expr: &ast::Expr<'_>) -> Result<Typed> {
        let condition = |expr| Ok((expr, Type::Bool));
        match &expr.kind {
            ExprKind::Constant(value) => {
                Ok((Expr::Constant(value.clone()), value.ty().unwrap_or(Type::Object)))
            }
            ExprKind::Reference(reference) => self.reference(reference),
            ExprKind::Member(operands) => self.member(&operands[0], &operands[1]),
            ExprKind::Arithmetic(operator, operands) => {
                let (operands, ty) = unify([self.number(&operands[0])?, self.number(&operands[1])?]);
                Ok((Expr::Arithmetic(*operator, operands), ty))
            }
            ExprKind::Compare(comparison, operands) => {
                let sides = [self.check(&operands[0])?, self.check(&operands[1])?];
                condition(compared(*comparison, sides, operands[0].span.to(operands[1].span))?)
            }
            ExprKind::Among(operands) => condition(self.among(operands)?),
            ExprKind::And(operands) => {
                condition(Expr::all_of(self.conditions(operands)?).unwrap_or(Expr::And(Box::default())))
            }
            ExprKind::Or(operands) => condition(Expr::Or(self.conditions(operands)?.into())),
            ExprKind::Not(operand) => {
                let is_value = |problem: &Problem| {
                    problem.span == operand.span && problem.message.starts_with("expected a condition")
                };
                let help = "`not` takes only what stands next to it, so write `not (a > b)`";
                let tested =
                    self.condition(operand).map_err(|it| if is_value(&it) { it.help(help) } else { it })?;
                condition(Expr::Not(Box::new(tested)))
            }
            ExprKind::IsNull(operand) => {
                let tested = self.check(operand).map(|(tested, _)| tested);
                condition(Expr::IsNull(Box::new(
                    tested.or_else(|problem| self.stamp(operand).ok_or(problem))?,
                )))
            }
            ExprKind::In(test, table) => condition(self.membership(test, *table)?),
            ExprKind::Call(call) => self.call(call),
        }
    }

    pub fn condition(&mut self, expr: &ast::Expr<'_>) -> Result<Expr> {
        self.taken_as(Type::Bool, expr, "a condition", |ty| ty == Type::Bool).map(|(condition, _)| condition)
    }

    fn membership(&mut self, test: &ast::Expr<'_>, name: Name<'_>) -> Result<Expr> {
        let Some((table, input)) = self.tables.iter().find(|(table, _)| table.name() == name.text).cloned()
        else {
            return Err(Problem::at(name.span, "`in` cannot stand here"));
        };
        let outer = self.slots.clone();
        self.slots.retain(|slot| slot.index != Slot::STORED);
        self.slots.push(Slot::new(&table, None, Slot::STORED.into()));
        let condition = self.condition(test);
        self.slots = outer;
        Ok(Expr::In(Box::new(lookup::in_table(input, &table, condition?))))
    }

    fn conditions(&mut self, exprs: &[ast::Expr<'_>]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.condition(expr)).collect()
    }

    pub fn number(&mut self, expr: &ast::Expr<'_>) -> Result<Typed> {
        self.taken_as(Type::Double, expr, "a number", is_number)
    }

    /// Like [`Scope::of_type`], but an object is taken as a value of the `usual` type.
    pub fn taken_as(
        &mut self,
        usual: Type,
        expr: &ast::Expr<'_>,
        what: &str,
        fits: impl Fn(Type) -> bool,
    ) -> Result<Typed> {
        self.of_type(expr, what, |ty| ty == Type::Object || fits(ty)).map(|typed| extracted(typed, usual))
    }

    /// The app's, which every relation knows.
    pub fn zone(&self) -> Option<&Zone> {
        self.slots.first()?.relation.zone.as_ref()
    }

    pub fn of_type(
        &mut self,
        expr: &ast::Expr<'_>,
        what: &str,
        fits: impl Fn(Type) -> bool,
    ) -> Result<Typed> {
        match self.check(expr)? {
            (checked, ty) if fits(ty) => Ok((checked, ty)),
            (_, ty) => Err(Problem::at(expr.span, format!("expected {what}, but this is of type {ty}"))),
        }
    }

    /// The time of the event that `expr` names, if it names one.
    pub fn stamp(&self, expr: &ast::Expr<'_>) -> Option<Expr> {
        let ExprKind::Reference(Reference { owner: None, pick, name }) = &expr.kind else { return None };
        let slot = self.slot(*name, *pick).ok()?;
        (slot.index != Slot::STORED).then_some(Expr::Stamp(slot.index, slot.pick))
    }

    pub fn slot(&self, name: Name<'_>, pick: Option<Pick>) -> Result<Slot<'a>> {
        let by_alias = self.slots.iter().find(|slot| slot.name() == name.text);
        let by_stream = || self.slots.iter().find(|slot| *slot.relation.schema.stream.name == *name.text);
        let Some(slot) = by_alias.or_else(by_stream) else {
            let problem = Problem::at(name.span, format!("nothing is named `{}` here", name.text));
            return Err(problem.suggest(name.text, self.slots.iter().map(Slot::name)));
        };
        let refusal = match pick {
            Some(_) if !slot.is_step => "only the events of a pattern or sequence have an index",
            Some(Pick::Previous) if !slot.is_repeated => "only an event in a closure has a `previous`",
            Some(Pick::FromLast(MAX_FROM_LAST..)) => "an index reaches at most 63 events back from `last`",
            _ => return Ok(Slot { pick: pick.unwrap_or(slot.pick), ..slot.clone() }),
        };
        Err(Problem::at(name.span, refusal))
    }

    pub fn attribute(&self, reference: &Reference<'_>) -> Result<Typed> {
        let Reference { owner, pick, name } = *reference;
        let named;
        let slots = match owner {
            Some(owner) => {
                named = [Slot { is_implicit: true, ..self.slot(owner, pick)? }];
                &named[..]
            }
            None if pick.is_some() => {
                return Err(Problem::at(name.span, "expected `.` and an attribute after this"));
            }
            None => match self.selected.iter().position(|(selected, _)| selected.text == name.text) {
                Some(column) => return Ok((Expr::Selected(column as u32), self.selected[column].1)),
                None => &self.slots[..],
            },
        };
        let slots = slots.iter().filter(|slot| slot.is_implicit);
        let mut found =
            slots.clone().filter_map(|slot| Some((slot, slot.relation.schema.position(name.text)?)));
        let text = name.text;
        match (found.next(), found.next()) {
            // If a table and an event both have the attribute, the event's is meant.
            (Some((slot, column)), other) if other.is_none_or(|(other, _)| other.index == Slot::STORED) => {
                Ok(slot.field(column))
            }
            (Some((one, _)), Some((other, _))) => Err(Problem::at(
                name.span,
                format!("`{text}` is ambiguous"),
            )
            .help(format!("write `{}.{text}` or `{}.{text}`", one.name(), other.name()))),
            _ if text.eq_ignore_ascii_case("null") => {
                Err(Problem::at(name.span, "there is no literal `null`").help("test with `a is null`"))
            }
            _ => {
                let owners: Vec<_> = slots.clone().map(|slot| &*slot.relation.schema.stream.name).collect();
                let attributes =
                    slots.flat_map(|slot| &slot.relation.schema.attributes).map(|known| &*known.name);
                let known = self.selected.iter().map(|(selected, _)| selected.text).chain(attributes);
                let message = format!("`{text}` is no attribute of `{}`", owners.join("` or `"));
                Err(Problem::at(name.span, message).suggest(text, known))
            }
        }
    }
}

pub(super) fn compared(comparison: Comparison, [left, right]: [Typed; 2], span: Span) -> Result<Expr> {
    let is_equality = matches!(comparison, Comparison::Equal | Comparison::NotEqual);
    let beside = |other: Type| match other {
        Type::Int | Type::Long if is_equality => Type::Long,
        Type::Object if is_equality => Type::Object,
        Type::Bool | Type::String => other,
        _ => Type::Double,
    };
    let types = [beside(right.1), beside(left.1)];
    let (left, right) = (extracted(left, types[0]), extracted(right, types[1]));
    if !(is_number(left.1) && is_number(right.1)) {
        if left.1 != right.1 {
            let problem = Problem::at(span, format!("cannot compare {} with {}", left.1, right.1));
            return Err(problem.help("`convert(value, 'type')` changes the type of a value"));
        }
        if !is_equality {
            let problem = Problem::at(span, format!("values of type {} have no order", left.1));
            return Err(
                problem.help("only `==` and `!=` compare them; `str:strcmp(a, b) < 0` orders strings")
            );
        }
    }
    Ok(Expr::Compare(comparison, unify([left, right]).0))
}

/// An object as a value of this type, or as an object in the form in which equal ones are the same. Others stay.
pub(super) fn extracted((expr, from): Typed, to: Type) -> Typed {
    let function = if to == Type::Object { Function::Normal } else { Function::Extract(to) };
    if from == Type::Object { (Expr::Call(function, Box::new([expr])), to) } else { (expr, from) }
}

pub(super) fn is_number(ty: Type) -> bool {
    matches!(ty, Type::Int | Type::Long | Type::Float | Type::Double)
}

fn unify([left, right]: [Typed; 2]) -> (Box<[Expr; 2]>, Type) {
    let ty = left.1.max(right.1);
    (Box::new([widen(left, ty), widen(right, ty)]), ty)
}

pub(super) fn widen((expr, from): Typed, to: Type) -> Expr {
    match expr {
        _ if from == to => expr,
        Expr::Constant(value) => Expr::Constant(value.to_number(to)),
        _ => Expr::Widen(to, Box::new(expr)),
    }
}
