//! Nested patterns: their variables, their conditions, and the branches that plans are made for.

use super::expression::{Scope, Slot};
use super::lookup::is_key_type;
use super::pattern::{any_of, filters, in_first_slot, inputs, slots};
use super::query::{Body, Context};
use super::skip;
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{self, Annotation, ExprKind, Shape, ShapeKind};
use crate::syntax::{Parser, Span};
use dunlin_plan::nested::{
    Branch, Constraint, Nested, Node, NodeKind, Planning, Selection, Summary, Tree, Variable, members,
};
use dunlin_plan::{Expr, Field, Pick, Retraction, Source};

const MAX_VARIABLES: usize = Nested::MAX_VARIABLES;
const MAX_BRANCHES: usize = 64;
const MAX_SUMMARIES: usize = 4096;

/// Walks a pattern in the order of the text.
#[derive(Default)]
struct Builder {
    variables: Vec<Variable>,
    /// For each variable, the `not`s around it, outermost first.
    negations: Vec<Vec<u32>>,
    open_closures: Vec<u32>,
    open_negations: Vec<u32>,
    operators: u32,
    has_conjunction: bool,
}

impl Builder {
    /// `after` are the variables that must come before all of `shape`.
    fn node(&mut self, shape: &Shape<'_>, mut after: u32, may_negate: bool) -> Result<Node> {
        self.operators += 1;
        let union = |nodes: &[Node]| nodes.iter().fold(0, |all, node| all | node.positives);
        let (positives, kind) = match &shape.kind {
            ShapeKind::Event(source) => {
                let name = source.alias.map_or("", |alias| alias.text).into();
                let closures = self.open_closures.clone().into();
                self.variables.push(Variable {
                    name,
                    input: 0,
                    filter: None,
                    after,
                    closures,
                    is_repeated: false,
                });
                self.negations.push(self.open_negations.clone());
                (1 << (self.variables.len() - 1), NodeKind::Event(self.variables.len() - 1))
            }
            ShapeKind::Seq(shapes) => {
                let next = |shape| self.node(shape, after, true).inspect(|node| after |= node.positives);
                let nodes: Box<[_]> = shapes.iter().map(next).collect::<Result<_>>()?;
                (union(&nodes), NodeKind::Seq(nodes))
            }
            ShapeKind::And(shapes) | ShapeKind::Or(shapes) => {
                let is_and = matches!(shape.kind, ShapeKind::And(_));
                self.has_conjunction |= is_and;
                let nodes: Box<[_]> =
                    shapes.iter().map(|shape| self.node(shape, after, is_and)).collect::<Result<_>>()?;
                (union(&nodes), if is_and { NodeKind::And(nodes) } else { NodeKind::Or(nodes) })
            }
            ShapeKind::Not(inner) if may_negate => {
                self.open_negations.push(self.operators);
                let inner = self.node(inner, after, false)?;
                self.open_negations.pop();
                return Ok(Node { kind: NodeKind::Not(Box::new(inner)), positives: 0 });
            }
            ShapeKind::Not(_) => {
                return Err(Problem::at(shape.span, "`not` stands only within `seq` or `and`"));
            }
            ShapeKind::Closure(inner) => {
                let number = self.operators;
                self.open_closures.push(number);
                let inner = self.node(inner, after, false)?;
                self.open_closures.pop();
                if let NodeKind::Event(variable) = inner.kind {
                    self.variables[variable].is_repeated = true;
                }
                (inner.positives, NodeKind::Closure(number, Box::new(inner)))
            }
        };
        match positives {
            0 => Err(Problem::at(shape.span, "this needs an event that is not negated")),
            _ => Ok(Node { kind, positives }),
        }
    }

    /// Whether no two of the variables stand under `not`s that are side by side.
    fn can_meet(&self, variables: u32) -> bool {
        let deepest =
            members(variables).map(|variable| &self.negations[variable]).max_by_key(|path| path.len());
        members(variables)
            .all(|variable| deepest.is_some_and(|path| path.starts_with(&self.negations[variable])))
    }
}

/// `is_last` says that no event of the match has to come after `node`.
fn branches(node: &Node, is_last: bool) -> Option<Vec<Branch>> {
    let all = match &node.kind {
        NodeKind::Event(_) => vec![Branch { variables: node.positives, waits: false }],
        NodeKind::Not(_) => vec![Branch { variables: 0, waits: is_last }],
        NodeKind::Closure(_, inner) => branches(inner, is_last)?,
        NodeKind::Or(nodes) => {
            nodes.iter().map(|node| branches(node, is_last)).collect::<Option<Vec<_>>>()?.concat()
        }
        NodeKind::Seq(nodes) | NodeKind::And(nodes) => {
            let mut all = vec![Branch::default()];
            for (at, next) in nodes.iter().enumerate() {
                let is_followed = matches!(node.kind, NodeKind::Seq(_))
                    && nodes[at + 1..].iter().any(|later| later.positives != 0);
                let choices = branches(next, is_last && !is_followed)?;
                let join = |a: &Branch, b: &Branch| Branch {
                    variables: a.variables | b.variables,
                    waits: a.waits || b.waits,
                };
                all = all
                    .iter()
                    .flat_map(|a| choices.iter().map(move |b| join(a, b)))
                    .take(MAX_BRANCHES + 1)
                    .collect();
            }
            all
        }
    };
    (all.len() <= MAX_BRANCHES).then_some(all)
}

pub(super) fn nested<'a>(nested: &ast::Nested<'a>, context: &mut Context<'a>) -> Result<Body> {
    let (sources, span) = (context.query.input.sources(), nested.root.span);
    if sources.len() > MAX_VARIABLES {
        return Err(Problem::at(span, format!("a nested pattern has at most {MAX_VARIABLES} events")));
    }
    let mut builder = Builder::default();
    let root = builder.node(&nested.root, 0, false)?;
    let branches = branches(&root, true)
        .ok_or(Problem::at(span, format!("its `or`s give this pattern more than {MAX_BRANCHES} forms")))?;
    let mut slots = slots(&sources, context.relations)?;
    slots
        .iter_mut()
        .zip(&builder.variables)
        .for_each(|(slot, of)| slot.is_repeated = !of.closures.is_empty());

    let mut written = Vec::new();
    for (variable, source) in sources.iter().enumerate() {
        let is_implicit = |slot: &Slot<'_>| usize::from(slot.index) == variable;
        context.scope.slots =
            slots.iter().map(|slot| Slot { is_implicit: is_implicit(slot), ..slot.clone() }).collect();
        let filter = Expr::all_of(filters(source, context)?);
        written.extend(
            filter
                .iter()
                .flat_map(Expr::conjuncts)
                .map(|test| (test.clone(), source.name.span, 1 << variable)),
        );
    }
    context.scope.slots = slots;
    for part in nested.condition.iter().flat_map(conjuncts) {
        written.push((context.scope.condition(part)?, part.span, 0));
    }
    let mut select = context.select(Retraction::Never)?;
    let mut summaries = std::mem::take(&mut context.scope.summaries);
    let mut conditions = Vec::new();
    for (test, span, owner) in written {
        let constraint = constraint(test, owner, &mut summaries, context);
        require_sense(&constraint, &builder, root.positives, span)?;
        match members(constraint.variables).next() {
            Some(only) if constraint.variables == 1 << only && constraint.is_plain() => {
                let filter = &mut builder.variables[only].filter;
                *filter = Expr::all_of(filter.take().into_iter().chain([in_first_slot(constraint.test)]));
            }
            _ => conditions.push(constraint),
        }
    }
    select.expressions_mut().for_each(|expr| redirect(expr, &mut summaries, context));
    if summaries.len() > MAX_SUMMARIES {
        return Err(Problem::at(span, "this pattern keeps too many values"));
    }

    let (mut inputs, input_of) = inputs(context.relations);
    let mut variables = builder.variables;
    variables.iter_mut().zip(input_of).for_each(|(variable, input)| variable.input = input);
    for (index, input) in (0..).zip(&mut inputs) {
        let filters = variables.iter().filter(|variable| variable.input == index).map(|v| v.filter.clone());
        input.filter = any_of(filters).filter(|_| nested.selection != Selection::Strict);
        let tests = conditions.iter().map(|condition| &condition.test).chain(select.expressions());
        let mut columns = Vec::new();
        for (at, variable) in variables.iter().enumerate().filter(|(_, variable)| variable.input == index) {
            columns.extend(variable.filter.iter().flat_map(Expr::columns));
            for slot in [at, variables.len() + at] {
                columns.extend(tests.clone().flat_map(|test| test.columns_in(slot as u16)));
            }
            columns.extend(summaries.iter().flat_map(|summary| match summary {
                Summary::Pick(of, _, column) if *of == at => vec![*column],
                Summary::Fold(of, aggregate) if *of == at => aggregate.argument.columns_in(at as u16),
                _ => Vec::new(),
            }));
        }
        columns.retain(|&column| usize::from(column) < input.relation.schema.attributes.len());
        columns.sort_unstable();
        columns.dedup();
        input.columns = columns.into();
    }
    let plan = Nested {
        skip_key: nested.skips.then(|| skip::of_nested(&conditions, root.positives)),
        planning: planning(&context.query.annotations, &variables, root.positives)?,
        root,
        variables: variables.into(),
        conditions: conditions.into(),
        summaries: summaries.into(),
        branches: branches.into(),
        operands: Box::default(),
        within: nested.within,
        selection: nested.selection,
        has_conjunction: builder.has_conjunction,
    };
    Ok(Body { inputs, source: Source::Nested(Box::new(plan)), select })
}

fn conjuncts<'e, 'a>(condition: &'e ast::Expr<'a>) -> Vec<&'e ast::Expr<'a>> {
    match &condition.kind {
        ExprKind::And(operands) => operands.iter().flat_map(conjuncts).collect(),
        _ => vec![condition],
    }
}

/// Makes `expr` read indexed events and aggregates from the slots that the engine puts them in.
fn redirect(expr: &mut Expr, summaries: &mut Vec<Summary>, context: &Context<'_>) {
    let count = context.relations.len() as u16;
    expr.rewrite(&mut |expr| {
        let (slot, column, pick) = match *expr {
            Expr::Field(Field { slot: Scope::SUMMARIES, column, .. }) => {
                return *expr = Expr::field(2 * count, column);
            }
            Expr::Field(Field { slot, column, pick }) => (slot, column, pick),
            Expr::Stamp(slot, pick) if slot < count => {
                (slot, context.relations[usize::from(slot)].schema.attributes.len() as u16, pick)
            }
            _ => return,
        };
        match pick {
            Pick::Present | Pick::All => {}
            Pick::Previous => *expr = Expr::field(count + slot, column),
            Pick::Nth(_) | Pick::FromLast(_) => {
                summaries.push(Summary::Pick(slot.into(), pick, column));
                *expr = Expr::field(2 * count, (summaries.len() - 1) as u16);
            }
        }
    });
}

/// `owner` is the variable in whose brackets `test` was written, if any.
fn constraint(mut test: Expr, owner: u32, summaries: &mut Vec<Summary>, context: &Context<'_>) -> Constraint {
    redirect(&mut test, summaries, context);
    let (count, slots) = (context.relations.len(), test.slots());
    let (plain, previous) = (slots as u32 & ((1 << count) - 1), (slots >> count) as u32 & ((1 << count) - 1));
    let key = |side: &Expr| {
        let Expr::Field(field) = side else { return None };
        let attribute =
            &context.relations.get(usize::from(field.slot))?.schema.attributes[usize::from(field.column)];
        is_key_type(attribute.ty).then_some((usize::from(field.slot), field.column))
    };
    let equality = test.equalities().next().and_then(|(left, right)| Some([key(left)?, key(right)?]));
    Constraint {
        variables: plain | previous | owner,
        previous,
        reads_summaries: slots >> (2 * count) != 0,
        equality,
        test,
    }
}

fn require_sense(constraint: &Constraint, builder: &Builder, positives: u32, span: Span) -> Result<()> {
    let refusal = if !constraint.test.is_pure() {
        "a condition of a nested pattern must follow from its events alone"
    } else if !builder.can_meet(constraint.variables) {
        "one condition cannot name the events of two separate `not`s"
    } else if !constraint.is_plain() && constraint.variables & !positives != 0 {
        "a condition on a negated event cannot use an index or an aggregate"
    } else {
        return Ok(());
    };
    Err(Problem::at(span, refusal))
}

fn planning(annotations: &[Annotation<'_>], variables: &[Variable], positives: u32) -> Result<Planning> {
    let Some(annotation) = annotations.iter().find(|annotation| annotation.is("plan")) else {
        return Ok(Planning::Invariant);
    };
    match annotation.keyed(["order", "replan"])? {
        [Some(order), None] => {
            let names: Vec<_> = variables.iter().map(|variable| &*variable.name).collect();
            let is_whole = |tree: &Tree| {
                tree.variables() == positives && tree.0.len() as u32 == 2 * positives.count_ones() - 1
            };
            let tree = (order.value.len() < 1 << 13).then(|| Parser::new(order.value, 0).lone_tree(&names));
            tree.flatten().filter(is_whole).map(Planning::Fixed).ok_or_else(|| {
                Problem::at(order.span, "expected each event that is not negated, once, as in 'c, (a, b)'")
            })
        }
        [None, Some(replan)] => replan.choice(&[
            ("invariant", Planning::Invariant),
            ("periodic", Planning::Periodic),
            ("threshold", Planning::Threshold),
            ("restless", Planning::Restless),
        ]),
        _ => Err(Problem::at(annotation.name.span, "`@plan` takes either `order` or `replan`")),
    }
}
