//! Statements as they were written, before names and types are checked.

use dunlin_protocol::Type;

use super::Span;
use dunlin_plan::nested::Selection;
use dunlin_plan::{Arithmetic, Comparison, Datum, Emit, JoinKind, Pick, Rate};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Name<'a> {
    pub text: &'a str,
    pub span: Span,
}

pub(crate) struct Statement<'a> {
    pub kind: StatementKind<'a>,
    /// It includes the annotations, but not the semicolon.
    pub span: Span,
    /// A hash of its tokens.
    pub digest: u128,
}

pub(crate) enum StatementKind<'a> {
    AppAnnotation(Annotation<'a>),
    Definition(Definition<'a>),
    Aggregation(Box<Aggregation<'a>>),
    Query(Box<Query<'a>>),
    Partition(Partition<'a>),
}

pub(crate) struct Annotation<'a> {
    /// Without `@` or `app:`.
    pub name: Name<'a>,
    pub elements: Vec<Element<'a>>,
    pub nested: Vec<Annotation<'a>>,
}

pub(crate) struct Element<'a> {
    /// In lower case, and empty where only a value is given.
    pub key: String,
    pub value: &'a str,
    pub span: Span,
}

pub(crate) struct Definition<'a> {
    pub annotations: Vec<Annotation<'a>>,
    pub name: Name<'a>,
    pub attributes: Vec<(Name<'a>, Type)>,
    pub kind: DefinitionKind<'a>,
}

pub(crate) enum DefinitionKind<'a> {
    Stream,
    Table,
    Window(Call<'a>, Emit),
    PeriodicTrigger(i64),
    /// `'start'`, or a cron expression.
    NamedTrigger(Name<'a>),
}

pub(crate) struct Aggregation<'a> {
    pub annotations: Vec<Annotation<'a>>,
    pub name: Name<'a>,
    pub source: Source<'a>,
    pub select: Select<'a>,
    pub time: Option<Expr<'a>>,
    pub periods: Vec<Name<'a>>,
    /// The periods are the two ends of a range.
    pub is_range: bool,
}

pub(crate) struct Partition<'a> {
    pub annotations: Vec<Annotation<'a>>,
    pub keys: Vec<PartitionKey<'a>>,
    pub queries: Vec<Query<'a>>,
    /// For each query: its text with its annotations.
    pub spans: Vec<Span>,
}

pub(crate) struct PartitionKey<'a> {
    pub stream: Name<'a>,
    /// One value without a label, or conditions with theirs.
    pub cases: Vec<(Expr<'a>, Option<&'a str>)>,
}

pub(crate) struct Query<'a> {
    pub annotations: Vec<Annotation<'a>>,
    /// The span of the word `from`.
    pub span: Span,
    pub input: FromClause<'a>,
    pub select: Select<'a>,
    pub rate: Option<(Rate, Span)>,
    pub output: Output<'a>,
}

pub(crate) enum FromClause<'a> {
    Single(Source<'a>),
    Join(Box<Join<'a>>),
    Pattern(Pattern<'a>),
    Nested(Box<Nested<'a>>),
}

pub(crate) struct Nested<'a> {
    pub root: Shape<'a>,
    pub condition: Option<Expr<'a>>,
    pub within: i64,
    pub selection: Selection,
    pub skips: bool,
}

pub(crate) struct Shape<'a> {
    pub kind: ShapeKind<'a>,
    pub span: Span,
}

pub(crate) enum ShapeKind<'a> {
    Event(Source<'a>),
    Seq(Vec<Shape<'a>>),
    And(Vec<Shape<'a>>),
    Or(Vec<Shape<'a>>),
    Not(Box<Shape<'a>>),
    Closure(Box<Shape<'a>>),
}

pub(crate) struct Request<'a> {
    pub name: Name<'a>,
    pub alias: Option<Name<'a>>,
    pub on: Option<Expr<'a>>,
    pub within: Vec<Expr<'a>>,
    pub per: Option<Expr<'a>>,
    pub select: Select<'a>,
}

pub(crate) struct Source<'a> {
    /// With the `#` of an inner stream or the `!` of a fault stream.
    pub name: Name<'a>,
    pub handlers: Vec<Handler<'a>>,
    pub alias: Option<Name<'a>>,
}

pub(crate) enum Handler<'a> {
    Filter(Expr<'a>),
    Window(Call<'a>),
    Function(Call<'a>),
}

pub(crate) struct Join<'a> {
    pub sides: [Source<'a>; 2],
    pub unidirectional: [bool; 2],
    pub kind: JoinKind,
    pub span: Span,
    pub on: Option<Expr<'a>>,
    pub within: Vec<Expr<'a>>,
    pub per: Option<Expr<'a>>,
}

pub(crate) struct Pattern<'a> {
    pub root: Step<'a>,
    pub is_sequence: bool,
    pub within: Option<i64>,
    /// `after match skip past last row`
    pub skips: bool,
}

pub(crate) struct Step<'a> {
    pub kind: StepKind<'a>,
    pub span: Span,
}

pub(crate) enum StepKind<'a> {
    /// With the least and the most events that it takes, if a count is given.
    Event(Source<'a>, Option<(u32, u32)>),
    Absent(Source<'a>, Option<i64>),
    Every(Box<Step<'a>>),
    Chain(Vec<Step<'a>>),
    All(Vec<Step<'a>>),
    Any(Vec<Step<'a>>),
}

#[derive(Default)]
pub(crate) struct Select<'a> {
    /// Empty for `*`.
    pub columns: Vec<(Expr<'a>, Option<Name<'a>>)>,
    pub group_by: Vec<Expr<'a>>,
    pub having: Option<Expr<'a>>,
    /// Each key, and whether its order is descending.
    pub order_by: Vec<(Expr<'a>, bool)>,
    pub limit: Option<u32>,
    pub offset: Option<u32>,
}

pub(crate) struct Output<'a> {
    pub action: Action,
    pub target: Name<'a>,
    pub emit: Emit,
    pub set: Vec<(Expr<'a>, Expr<'a>)>,
    pub on: Option<Expr<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Insert,
    Delete,
    Update,
    Upsert,
}

pub(crate) struct Expr<'a> {
    pub kind: ExprKind<'a>,
    pub span: Span,
    /// The height of the tree, which the parser bounds so that nothing after it can overflow the stack.
    pub height: u16,
}

pub(crate) enum ExprKind<'a> {
    Constant(Datum),
    Reference(Reference<'a>),
    Arithmetic(Arithmetic, Box<[Expr<'a>; 2]>),
    Compare(Comparison, Box<[Expr<'a>; 2]>),
    And(Vec<Expr<'a>>),
    Or(Vec<Expr<'a>>),
    Not(Box<Expr<'a>>),
    IsNull(Box<Expr<'a>>),
    In(Box<Expr<'a>>, Name<'a>),
    /// `a in (b, c)`, with the value first.
    Among(Vec<Expr<'a>>),
    Call(Call<'a>),
    /// `value.key` or `value[key]`, in a list or a map.
    Member(Box<[Expr<'a>; 2]>),
}

/// `price`, `a.price`, `a[0].price`, or an event itself: `a`, `a[0]`. Where `a` is no event, these lead into an object.
#[derive(Clone, Copy)]
pub(crate) struct Reference<'a> {
    pub owner: Option<Name<'a>>,
    pub pick: Option<Pick>,
    pub name: Name<'a>,
}

pub(crate) struct Call<'a> {
    pub namespace: Option<Name<'a>>,
    pub name: Name<'a>,
    pub arguments: Vec<Expr<'a>>,
}

impl Call<'_> {
    pub fn full_name(&self) -> String {
        match self.namespace {
            Some(namespace) => format!("{}:{}", namespace.text, self.name.text),
            None => self.name.text.to_owned(),
        }
    }

    pub fn span(&self) -> Span {
        self.namespace.unwrap_or(self.name).span.to(self.name.span)
    }
}
