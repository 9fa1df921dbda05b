//! Patterns that nest freely: `pattern seq(A a, and(B b, C c), not(D d), E+ e) where … within …`.
//!
//! With `n` variables, expressions see variable `v` in slot `v`, the event before it in its closure in slot
//! `n + v`, and the row of [`Summary`] values in slot `2n`. Sets of variables are bit masks.

use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::{Aggregate, Comparison, Datum, Expr, Field, Pick, QueryInput};

#[derive(Clone, Debug, Serialize)]
pub struct Nested {
    pub root: Node,
    pub variables: Box<[Variable]>,
    pub conditions: Box<[Constraint]>,
    pub summaries: Box<[Summary]>,
    /// The pattern with each `or` decided, one way to a branch.
    pub branches: Box<[Branch]>,
    /// The sub-patterns whose matches other queries find.
    pub operands: Box<[Operand]>,
    pub within: i64,
    pub selection: Selection,
    pub planning: Planning,
    /// Whether it has an `and`, whose operands may interleave.
    pub has_conjunction: bool,
    /// For `after match skip past last row`: the key whose matches must not overlap. It sees what `select` sees.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_key: Option<Box<[Expr]>>,
}

impl Nested {
    pub const MAX_VARIABLES: usize = 20;

    pub(crate) fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let filters = self.variables.iter_mut().filter_map(|variable| variable.filter.as_mut());
        let arguments = self.summaries.iter_mut().filter_map(|summary| match summary {
            Summary::Fold(_, aggregate) => Some(&mut aggregate.argument),
            Summary::Pick(..) | Summary::Ordinal(_) => None,
        });
        let tests = self.conditions.iter_mut().map(|condition| &mut condition.test);
        filters.chain(tests).chain(arguments).chain(self.skip_key.iter_mut().flatten())
    }

    /// What a plan for a branch with these variables joins: each operand as a whole, and each other variable.
    pub fn leaves(&self, variables: u32) -> Vec<Tree> {
        let operand = |variable: usize| self.operands.iter().find(|of| of.variables >> variable & 1 != 0);
        let mut sets: Vec<_> =
            members(variables).map(|at| operand(at).map_or(1 << at, |of| of.variables)).collect();
        sets.dedup();
        sets.into_iter().map(Tree::in_order).collect()
    }

    /// A hash of what the joins of a part of a [`Tree`] find, and how, that is the same in any pattern.
    pub fn digest_of(&self, nodes: &[u32], inputs: &[QueryInput], constants: &[Datum]) -> u128 {
        let all = nodes.last().copied().unwrap_or(0);
        let rank = |variable: usize| (all & ((1 << variable) - 1)).count_ones();
        let ranks = |set: u32| members(set & all).fold(0u32, |ranks, variable| ranks | 1 << rank(variable));
        let mut shape: Vec<_> = nodes.iter().map(|&set| ranks(set)).collect();
        shape.sort_unstable();
        let mut hasher = Xxh3Default::new();
        (self.within, shape).hash(&mut hasher);
        for variable in members(all).map(|variable| &self.variables[variable]) {
            let schema = &inputs[usize::from(variable.input)].relation.schema;
            let filter = variable.filter.as_ref().map(|filter| filter.bound(constants));
            (schema, filter, ranks(variable.after)).hash(&mut hasher);
        }

        for condition in self.conditions.iter().filter(|of| of.is_within(all)) {
            let mut test = condition.test.bound(constants);
            test.rewrite(&mut |expr| {
                if let Expr::Field(Field { slot, .. }) | Expr::Stamp(slot, _) = expr
                    && usize::from(*slot) < self.variables.len()
                {
                    *slot = rank((*slot).into()) as u16;
                }
            });
            (test, ranks(condition.variables)).hash(&mut hasher);
        }
        hasher.digest128()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Node {
    pub kind: NodeKind,
    /// The variables in it that no `not` in it covers.
    pub positives: u32,
}

#[derive(Clone, Debug, Serialize)]
pub enum NodeKind {
    Event(usize),
    Seq(Box<[Node]>),
    And(Box<[Node]>),
    Or(Box<[Node]>),
    Not(Box<Node>),
    /// With a number of its own.
    Closure(u32, Box<Node>),
}

#[derive(Clone, Debug, Serialize)]
pub struct Variable {
    #[serde(skip)]
    pub name: Arc<str>,
    pub input: u16,
    /// The conditions on its event alone, which they see in slot 0.
    pub filter: Option<Expr>,
    /// The variables whose events must come before its own.
    pub after: u32,
    /// The closures that it stands in, outermost first.
    pub closures: Box<[u32]>,
    /// Whether it is all of its innermost closure.
    pub is_repeated: bool,
}

/// A part of `where`. It must hold for every choice of the match's events for its variables.
#[derive(Clone, Debug, Serialize)]
pub struct Constraint {
    pub test: Expr,
    pub variables: u32,
    /// The variables whose previous event it names.
    pub previous: u32,
    pub reads_summaries: bool,
    /// Two variables with a column each, if it only says that those are equal.
    pub equality: Option<[(usize, u16); 2]>,
}

impl Constraint {
    /// Whether a join of these variables tests it.
    pub fn is_within(&self, variables: u32) -> bool {
        self.is_plain() && self.variables != 0 && self.variables & !variables == 0
    }

    /// Whether it is an equality between events, such as one that gives them the same key.
    pub fn is_tie(&self) -> bool {
        self.is_plain() && matches!(self.test, Expr::Compare(Comparison::Equal, _))
    }

    /// Whether it reads nothing but one event of each of its variables.
    pub fn is_plain(&self) -> bool {
        self.previous == 0 && !self.reads_summaries
    }
}

/// Something about all the events of one variable.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Summary {
    /// A column of one of them. One past the last attribute is the time.
    Pick(usize, Pick, u16),
    /// Its argument sees each of them in the variable's slot.
    Fold(usize, Aggregate),
    /// How many events the variable has had before its first in the match.
    Ordinal(usize),
}

/// A row of its input is a match, as the [`Summary::Ordinal`] of each of its variables.
#[derive(Clone, Debug, Serialize)]
pub struct Operand {
    pub variables: u32,
    pub input: u16,
}

/// The variables that a plan joins. Of a closure, they stand for its last round.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Branch {
    pub variables: u32,
    /// Whether a `not` reaches to the end of the window, so that a match must wait for that.
    pub waits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Selection {
    Any,
    Next,
    Strict,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Planning {
    /// When a comparison that decided the plan no longer holds.
    Invariant,
    Periodic,
    /// When any statistic has drifted by half.
    Threshold,
    /// Another plan after every event, to show that results do not depend on it.
    Restless,
    Fixed(Tree),
}

/// An order of joins, in postfix: a set of one variable is a leaf, and any other joins the two before it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree(pub Vec<u32>);

impl Tree {
    pub fn leaf(variable: usize) -> Self {
        Self(vec![1 << variable])
    }

    pub fn join(&self, other: &Tree) -> Self {
        Self([&self.0[..], &other.0, &[self.variables() | other.variables()]].concat())
    }

    pub fn variables(&self) -> u32 {
        self.0.last().copied().unwrap_or(0)
    }

    /// Joins `variables` one by one, in the order of the text.
    pub fn in_order(variables: u32) -> Self {
        members(variables).map(Self::leaf).reduce(|tree, next| tree.join(&next)).unwrap_or_default()
    }

    /// The same order of joins, for only these variables.
    pub fn restricted(&self, variables: u32) -> Self {
        let mut sets: Vec<_> = self.0.iter().map(|set| set & variables).filter(|&set| set != 0).collect();
        sets.dedup();
        Self(sets)
    }
}

/// The numbers of the bits that are set.
pub fn members(mut set: u32) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}
