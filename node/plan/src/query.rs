//! One query: where its rows come from, what it makes of them, and where they go.

use serde::{Deserialize, Serialize};
use std::sync::Arc;

use dunlin_protocol::{Schema, Type};

use super::nested::Nested;
use super::pattern::Pattern;
use super::{Expr, Lookup, Relation, Window};

#[derive(Clone, Debug, Serialize)]
pub struct Query {
    /// The inputs of its source, and then the tables that it looks into.
    pub inputs: Box<[QueryInput]>,
    pub source: Source,
    pub select: Select,
    pub emit: Emit,
    pub rate: Option<Rate>,
    pub action: Action,
    pub target: Arc<Relation>,
    /// The unit's channel for the target, if the unit reads or keeps it.
    pub channel: Option<u32>,
    pub partition: Option<u32>,
    /// Whether another unit gives its results, and this one only needs them for the queries that read them.
    pub is_silent: bool,
}

#[derive(Clone, Debug, Serialize)]
pub enum Action {
    Insert,
    Delete(Box<Lookup>),
    Update(Box<Change>),
}

/// Its expressions see the query's result and the table's row.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub lookup: Lookup,
    pub set: Box<[(u16, Expr)]>,
    pub or_insert: bool,
}

/// A query on demand, on a table, window or aggregation.
#[derive(Clone, Debug)]
pub struct Request {
    pub lookup: Lookup,
    pub range: Option<TimeRange>,
    pub select: Select,
    pub schema: Arc<Schema>,
}

#[derive(Clone, Debug, Serialize)]
pub struct QueryInput {
    pub relation: Arc<Relation>,
    /// The pure conditions on an arriving row, for the filter index. Its fields count the relation's
    /// own columns. Those elsewhere in a query count `columns`, unless it is a pattern.
    pub filter: Option<Expr>,
    /// The columns that the query reads of a row that passes. The last may be one past the attributes, for its time.
    pub columns: Box<[u16]>,
    /// What makes several rows of each that passes. The cells that they add count as further attributes.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub items: Box<[Items]>,
}

/// A stream function such as `#str:tokenize`, which repeats a row for each item of a list.
#[derive(Clone, Debug, Serialize)]
pub struct Items {
    /// The added cells of all those rows, end to end. It counts all the columns that the row has so far.
    pub cells: Expr,
    /// How many each row gets.
    pub width: u16,
}

impl QueryInput {
    pub fn new(relation: &Arc<Relation>, filter: Option<Expr>, columns: impl Into<Box<[u16]>>) -> Self {
        Self { relation: relation.clone(), filter, columns: columns.into(), items: Box::default() }
    }

    /// The relation's attributes that it reads of a row that passes.
    pub fn attributes(&self) -> impl Iterator<Item = u16> {
        (self.columns.iter().copied())
            .chain(self.items.iter().flat_map(|items| items.cells.columns()))
            .filter(|&column| usize::from(column) < self.relation.schema.attributes.len())
    }
}

#[derive(Clone, Debug, Serialize)]
pub enum Source {
    /// The rows of the one input, as they come.
    Plain,
    Windowed(Box<Windowed>),
    Join(Box<[Side; 2]>),
    Pattern(Box<Pattern>),
    Nested(Box<Nested>),
}

#[derive(Clone, Debug, Serialize)]
pub struct Side {
    /// Its expressions see this side's row in slot 0.
    pub windowed: Windowed,
    /// Whether its rows look for partners as they come and go.
    pub triggers: bool,
    /// Whether a row of its that finds no partner gives a result all the same.
    pub is_outer: bool,
    /// Finds this side's rows for a row of the other.
    pub lookup: Lookup,
    /// Whether its rows are those of a table, a named window or an aggregation.
    pub is_stored: bool,
    pub range: Option<TimeRange>,
}

/// `within` and `per`, which choose the rows of an aggregation.
#[derive(Clone, Debug, Serialize)]
pub struct TimeRange {
    pub bounds: Box<[Expr]>,
    pub per: Expr,
}

/// What happens to the rows of one input, in this order.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Windowed {
    /// The conditions before the window that are not pure.
    pub before: Option<Expr>,
    pub window: Option<Window>,
    pub after: Option<Expr>,
    /// Whether a batch window lets the rows that it has released expire.
    pub expires: bool,
    pub is_joined: bool,
    /// The column that a join looks rows up by.
    pub index: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Clone, Debug, Serialize)]
pub struct Select {
    pub columns: Box<[Expr]>,
    pub aggregates: Box<[Aggregate]>,
    pub retraction: Retraction,
    pub group_by: Box<[Expr]>,
    pub having: Option<Box<Expr>>,
    /// Columns of the result, with whether they are descending.
    pub order_by: Box<[(usize, bool)]>,
    pub offset: u32,
    pub limit: Option<u32>,
}

impl Select {
    pub fn of(columns: Box<[Expr]>) -> Self {
        let (aggregates, group_by, having, order_by, offset, limit) = Default::default();
        Self { columns, aggregates, retraction: Retraction::Never, group_by, having, order_by, offset, limit }
    }

    /// Whether a chunk gives one row for each group, and not one for each of its rows.
    pub fn is_grouping(&self) -> bool {
        !self.aggregates.is_empty() || !self.group_by.is_empty()
    }

    /// Whether it has `order by`, `offset` or `limit`, and so needs a whole chunk before it gives any row.
    pub fn is_limited(&self) -> bool {
        !self.order_by.is_empty() || self.offset > 0 || self.limit.is_some()
    }

    /// Whether it has no clause after its columns.
    pub fn is_bare(&self) -> bool {
        !self.is_limited() && self.group_by.is_empty() && self.having.is_none()
    }

    /// `having`, with the selected columns that it names written out.
    pub fn having_in_full(&self) -> Option<Expr> {
        let column = |expr: &Expr| match *expr {
            Expr::Selected(at) => Some(self.columns[at as usize].clone()),
            _ => None,
        };
        self.having.as_ref().map(|having| having.replaced(column))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> + Clone {
        let arguments = self.aggregates.iter().map(|aggregate| &aggregate.argument);
        self.columns.iter().chain(arguments).chain(&self.group_by).chain(self.having.as_deref())
    }

    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let arguments = self.aggregates.iter_mut().map(|aggregate| &mut aggregate.argument);
        self.columns.iter_mut().chain(arguments).chain(&mut self.group_by).chain(self.having.as_deref_mut())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Aggregate {
    pub aggregator: Aggregator,
    pub argument: Expr,
    pub argument_type: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Aggregator {
    Count,
    Sum,
    Avg,
    StdDev,
    Min,
    Max,
    MinForever,
    MaxForever,
    DistinctCount,
    And,
    Or,
    UnionSet,
    /// A list of the values, oldest first.
    Collect,
    /// The same with each value once, where it first stands.
    CollectDistinct,
    /// The union of maps. The later value of a key counts.
    MergeMaps,
    /// The value of the row so many before the latest.
    Previous(u32),
    /// In millionths of a percent.
    Percentile(u32),
}

impl Aggregator {
    /// Whether its value grows with the rows in it.
    pub fn is_collecting(self) -> bool {
        matches!(self, Self::Collect | Self::CollectDistinct | Self::MergeMaps)
    }
}

impl Aggregate {
    pub fn result_type(&self) -> Type {
        use Aggregator::*;
        match self.aggregator {
            Count | DistinctCount => Type::Long,
            Sum if self.argument_type <= Type::Long => Type::Long,
            Sum | Avg | StdDev | Percentile(_) => Type::Double,
            Min | Max | MinForever | MaxForever | And | Or | Previous(_) => self.argument_type,
            UnionSet | Collect | CollectDistinct | MergeMaps => Type::Object,
        }
    }
}

/// How rows are taken back out of aggregates, which decides what `min` and `max` must remember.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Retraction {
    Never,
    InOrder,
    AnyOrder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Emit {
    Current,
    Expired,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Rate {
    Events(Keep, u32),
    Time(Keep, i64),
    Snapshot(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Keep {
    All,
    First,
    Last,
}

impl Query {
    /// The window of a query with one input.
    pub fn window(&self) -> Option<&Window> {
        if let Source::Windowed(windowed) = &self.source { windowed.window.as_ref() } else { None }
    }

    pub fn windows(&self) -> impl Iterator<Item = &Window> {
        let sides = if let Source::Join(sides) = &self.source { &sides[..] } else { &[] };
        sides.iter().filter_map(|side| side.windowed.window.as_ref()).chain(self.window())
    }

    /// In a join of a named window with itself, the side whose rows look for no partners. Both would give each pair twice.
    pub fn idle_side(&self) -> Option<usize> {
        let Source::Join(sides) = &self.source else { return None };
        let is_one_window =
            sides[0].is_stored && self.inputs[0].relation.name() == self.inputs[1].relation.name();
        (is_one_window && sides.iter().all(|side| side.triggers))
            .then(|| usize::from(sides[0].is_outer || !sides[1].is_outer))
    }

    pub(crate) fn variable_names(&self) -> impl Iterator<Item = &Arc<str>> {
        let variables = if let Source::Nested(nested) = &self.source { &nested.variables[..] } else { &[] };
        variables.iter().map(|variable| &variable.name)
    }

    /// The stream that the results leave the unit on.
    pub fn output(&self) -> Option<&Arc<Schema>> {
        (self.target.is_public_stream() && !self.is_silent).then_some(&self.target.schema)
    }

    /// Whether it is a pattern of either kind.
    pub fn has_steps(&self) -> bool {
        matches!(self.source, Source::Pattern(_) | Source::Nested(_))
    }

    /// For a pattern, the most time between the first and the last event of a match.
    pub fn within(&self) -> Option<i64> {
        match &self.source {
            Source::Pattern(pattern) => pattern.within,
            Source::Nested(nested) => Some(nested.within),
            _ => None,
        }
    }

    /// Whether it begins to wait for something before any event has come.
    pub fn waits_from_start(&self) -> bool {
        matches!(self.rate, Some(Rate::Time(Keep::All | Keep::Last, _) | Rate::Snapshot(_)))
            || matches!(&self.source, Source::Pattern(pattern) if !pattern.starts_lazily)
    }

    pub fn has_timers(&self) -> bool {
        let waits = |pattern: &Pattern| pattern.steps.iter().any(|step| step.began.is_some());
        self.windows().any(Window::has_timers)
            || self.waits_from_start()
            || self.within().is_some()
            || matches!(&self.source, Source::Pattern(pattern) if waits(pattern))
    }

    /// Whether each row gives at most one result, which follows from that row alone.
    pub fn is_projection(&self) -> bool {
        let Self {
            inputs,
            source,
            select,
            emit,
            rate,
            action,
            partition,
            target: _,
            channel: _,
            is_silent: _,
        } = self;
        matches!((source, action, &**inputs), (Source::Plain, Action::Insert, [input]) if !input.relation.is_stored())
            && (*emit != Emit::Expired && rate.is_none() && partition.is_none())
            && (!select.is_grouping() && !select.is_limited() && select.expressions().all(Expr::is_pure))
    }

    /// Visits every part of every expression.
    pub fn rewrite(&mut self, visit: &mut impl FnMut(&mut Expr)) {
        let mut rewrite = |expr: &mut Expr| expr.rewrite(visit);
        self.select.expressions_mut().for_each(&mut rewrite);
        for QueryInput { filter, items, .. } in &mut self.inputs {
            filter.iter_mut().chain(items.iter_mut().map(|items| &mut items.cells)).for_each(&mut rewrite);
        }
        match &mut self.source {
            Source::Plain => {}
            Source::Nested(nested) => nested.expressions_mut().for_each(&mut rewrite),
            Source::Windowed(windowed) => windowed.expressions_mut().for_each(&mut rewrite),
            Source::Join(sides) => {
                for Side { windowed, lookup, range, .. } in &mut **sides {
                    windowed.expressions_mut().chain(&mut lookup.operands).for_each(&mut rewrite);
                    range.iter_mut().flat_map(TimeRange::expressions_mut).for_each(&mut rewrite);
                }
            }
            Source::Pattern(pattern) => {
                let parts = pattern.steps.iter_mut().flat_map(|step| &mut step.parts);
                parts.filter_map(|part| part.condition.as_mut()).for_each(&mut rewrite);
                pattern.skip.iter_mut().flat_map(|skip| &mut skip.key).for_each(&mut rewrite);
            }
        }
        match &mut self.action {
            Action::Insert => {}
            Action::Delete(lookup) => lookup.operands.iter_mut().for_each(rewrite),
            Action::Update(change) => {
                let values = change.set.iter_mut().map(|(_, to)| to);
                change.lookup.operands.iter_mut().chain(values).for_each(rewrite);
            }
        }
    }
}

impl Side {
    /// Whether the other side's rows can find any partner here.
    pub fn holds_rows(&self) -> bool {
        self.is_stored || self.windowed.window.is_some()
    }
}

impl Windowed {
    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let of_window = self.window.iter_mut().flat_map(Window::expressions_mut);
        self.before.iter_mut().chain(of_window).chain(&mut self.after)
    }
}

impl TimeRange {
    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.bounds.iter_mut().chain([&mut self.per])
    }
}
