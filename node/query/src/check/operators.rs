//! `@dist(operators='true')`: makes a query of each operator inside a nested pattern, so that they can run apart.
//!
//! An operator's query names the events of each of its matches by their ordinals: how many events their variables
//! have had before. The pattern around it sees the same events, and so takes those matches as a leaf of its tree.

use std::sync::Arc;

use dunlin_protocol::{Schema, Type};
use hashbrown::HashSet;

use super::pattern::any_of;
use super::{Checker, Dist};
use crate::diagnostics::{Problem, Result};
use crate::syntax::Span;
use crate::syntax::ast::Statement;
use crate::units::identity;
use dunlin_plan::nested::{
    Branch, Constraint, Nested, Node, NodeKind, Operand, Planning, Selection, Summary, Variable, members,
};
use dunlin_plan::{Action, Emit, Expr, Field, Query, QueryInput, Relation, RelationKind, Select, Source};

/// Whether it is only events, in any `seq` and `and`.
fn is_conjunctive(node: &Node) -> bool {
    match &node.kind {
        NodeKind::Event(_) => true,
        NodeKind::Seq(nodes) | NodeKind::And(nodes) => nodes.iter().all(is_conjunctive),
        _ => false,
    }
}

/// The outermost operators below `node` whose matches depend on nothing around them.
fn operands(node: &Node) -> Vec<&Node> {
    let below = match &node.kind {
        NodeKind::Seq(nodes) | NodeKind::And(nodes) | NodeKind::Or(nodes) => nodes,
        NodeKind::Closure(_, inner) => std::slice::from_ref(&**inner),
        NodeKind::Event(_) | NodeKind::Not(_) => &[],
    };
    let is_operand = |inner: &Node| {
        is_conjunctive(inner)
            && inner.positives.count_ones() > 1
            && !(is_conjunctive(node) && inner.positives == node.positives)
    };
    below.iter().flat_map(|inner| if is_operand(inner) { vec![inner] } else { operands(inner) }).collect()
}

fn shifted(node: &Node, first: usize) -> Node {
    let all = |nodes: &[Node]| nodes.iter().map(|node| shifted(node, first)).collect();
    let kind = match &node.kind {
        NodeKind::Seq(nodes) => NodeKind::Seq(all(nodes)),
        NodeKind::And(nodes) => NodeKind::And(all(nodes)),
        _ => NodeKind::Event(node.positives.trailing_zeros() as usize - first),
    };
    Node { kind, positives: node.positives >> first }
}

/// The pattern that is just `node`, whose variables are neighbours, and its inputs.
fn alone(node: &Node, plan: &Nested, inputs: &[QueryInput]) -> (Nested, Vec<QueryInput>) {
    let (all, first) = (node.positives, node.positives.trailing_zeros() as usize);
    let mut used = Vec::new();
    let variable = |at: usize| {
        let Variable { name, input, filter, after, .. } = &plan.variables[at];
        used.extend((!used.contains(input)).then_some(*input));
        let input = used.iter().position(|other| other == input).unwrap_or(0) as u16;
        let (name, filter, after) = (name.clone(), filter.clone(), (after & all) >> first);
        Variable { name, input, filter, after, closures: Box::default(), is_repeated: false }
    };
    let variables: Box<[_]> = members(all).map(variable).collect();
    let condition = |of: &Constraint| {
        let mut test = of.test.clone();
        test.rewrite(&mut |expr| match expr {
            Expr::Stamp(Expr::WHOLE_ROW, _) => {}
            Expr::Field(Field { slot, .. }) | Expr::Stamp(slot, _) => *slot -= first as u16,
            _ => {}
        });
        let equality = of.equality.map(|ends| ends.map(|(variable, column)| (variable - first, column)));
        Constraint { test, variables: of.variables >> first, equality, ..*of }
    };
    let input = |(index, &theirs): (u16, &u16)| {
        let QueryInput { relation, columns, .. } = &inputs[usize::from(theirs)];
        let filters = variables.iter().filter(|of| of.input == index).map(|of| of.filter.clone());
        QueryInput::new(relation, any_of(filters), columns.clone())
    };
    let inputs = (0..).zip(&used).map(input).collect();
    let nested = Nested {
        root: shifted(node, first),
        conditions: plan.conditions.iter().filter(|of| of.is_within(all)).map(condition).collect(),
        summaries: (0..variables.len()).map(Summary::Ordinal).collect(),
        branches: Box::new([Branch { variables: all >> first, waits: false }]),
        operands: Box::default(),
        selection: Selection::Any,
        skip_key: None,
        planning: plan.planning.clone(),
        variables,
        ..*plan
    };
    (nested, inputs)
}

/// The query that is being split.
struct Whole<'a> {
    name: &'a str,
    statement: &'a Statement<'a>,
    operators: usize,
}

impl Checker<'_> {
    /// `span` is that of the word `operators`.
    pub(super) fn split_operators(
        &mut self,
        (source, inputs): (&mut Source, &mut Vec<QueryInput>),
        name: Option<&str>,
        (statement, span): (&Statement<'_>, Span),
    ) -> Result<()> {
        let Source::Nested(plan) = source else {
            return Err(Problem::at(span, "only a nested pattern has operators")
                .help("`execGroup` splits a chain of queries"));
        };
        let Some(name) = name else {
            return Err(Problem::at(span, "its operators are named after this query")
                .help("give it `@info(name='…')`"));
        };
        if let Planning::Fixed(_) = plan.planning {
            return Err(Problem::at(
                span,
                "a pattern that is split into operators takes no `@plan(order=…)`",
            ));
        }
        self.split(plan, inputs, &mut Whole { name, statement, operators: 0 })?;
        if plan.operands.is_empty() {
            let problem = Problem::at(span, "this pattern has no operator that could run apart");
            self.warn(
                *problem.help("nest a `seq` or `and` of events in it, as in `seq(seq(A a, B b), C c)`"),
            );
        }
        Ok(())
    }

    fn split(
        &mut self,
        plan: &mut Nested,
        inputs: &mut Vec<QueryInput>,
        whole: &mut Whole<'_>,
    ) -> Result<()> {
        let mut found = Vec::new();
        for node in operands(&plan.root) {
            let digest = plan.digest_of(&[node.positives], inputs, &[]);
            let relation = match self.operators.get(&digest) {
                Some(known) => {
                    let streams = members(node.positives)
                        .map(|at| &inputs[usize::from(plan.variables[at].input)].relation);
                    self.shared_inputs.extend(streams.map(|stream| (stream.clone(), whole.statement.span)));
                    known.clone()
                }
                None => self.operator(alone(node, plan, inputs), digest, whole)?,
            };
            found.push(Operand { variables: node.positives, input: inputs.len() as u16 });
            inputs.push(QueryInput::new(
                &relation,
                None,
                Vec::from_iter(0..node.positives.count_ones() as u16),
            ));
        }
        plan.operands = found.into();
        Ok(())
    }

    /// Makes the query of an operator, after those of its own operands, and returns the stream of its matches.
    fn operator(
        &mut self,
        (mut plan, mut inputs): (Nested, Vec<QueryInput>),
        digest: u128,
        whole: &mut Whole<'_>,
    ) -> Result<Arc<Relation>> {
        self.split(&mut plan, &mut inputs, whole)?;
        whole.operators += 1;
        let name: Arc<str> = format!("{}.{}", whole.name, whole.operators).into();
        if !self.query_names.insert(name.clone()) {
            return Err(Problem::at(whole.statement.span, format!("another query is named `{name}`")));
        }
        let attributes: Vec<_> =
            plan.variables.iter().map(|variable| (&*variable.name, Type::Long)).collect();
        let schema = Arc::new(Schema::new(self.app_stream(&format!("#{name}")), &attributes));
        // Its digest is in the unit's fingerprint, and so must not depend on how this build hashes expressions.
        let target = Arc::new(Relation::new(schema, RelationKind::Inner, whole.operators as u128));
        let count = plan.variables.len() as u16;
        let query = Query {
            inputs: inputs.into(),
            source: Source::Nested(Box::new(plan)),
            select: Select::of((0..count).map(|column| Expr::field(2 * count, column)).collect()),
            emit: Emit::Current,
            rate: None,
            action: Action::Insert,
            target: target.clone(),
            channel: None,
            partition: None,
            is_silent: false,
        };
        self.accept(
            (name.clone(), query),
            whole.statement,
            None,
            Dist { group: Some(name), ..Dist::default() },
        );
        self.operators.insert(digest, target.clone());
        Ok(target)
    }

    /// A query between two that share an operator could let them see its streams in different orders.
    pub(super) fn check_shared_operators(&self) -> Result<()> {
        if self.shared_inputs.is_empty() {
            return Ok(());
        }
        let written: HashSet<_> =
            self.queries.iter().map(|checked| identity(&checked.query.target)).collect();
        let is_made_here = |stream: &Arc<Relation>| {
            written.contains(&identity(stream)) || !matches!(stream.kind, RelationKind::Defined)
        };
        let Some((stream, span)) = self.shared_inputs.iter().find(|(stream, _)| is_made_here(stream)) else {
            return Ok(());
        };
        let message = format!(
            "patterns cannot share an operator on {}, whose events their own app makes",
            stream.describe()
        );
        Err(Problem::at(*span, message)
            .help("leave out `operators` for one of them, or write the stream from another app"))
    }
}
