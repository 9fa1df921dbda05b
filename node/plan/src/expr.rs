//! Typed expressions.

use dunlin_protocol::Type;
use serde::Serialize;

use super::Datum;
use super::library::Matcher;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Expr {
    Constant(Datum),
    Field(Field),
    /// The time of the event in a slot, or null if there is none.
    Stamp(u16, Pick),
    /// The value of one of the query's aggregates.
    Aggregate(u32),
    /// A column of the result row, in `having`.
    Selected(u32),
    /// A number as a wider type.
    Widen(Type, Box<Expr>),
    Arithmetic(Arithmetic, Box<[Expr; 2]>),
    Compare(Comparison, Box<[Expr; 2]>),
    And(Box<[Expr]>),
    Or(Box<[Expr]>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    Call(Function, Box<[Expr]>),
    /// A call whose first operand is matched against a regular expression.
    Match(Box<Matcher>, Box<[Expr]>),
    /// A column of the table row that is being looked at.
    Stored(u16),
    /// Whether a table has a row that fits.
    In(Box<Lookup>),
    /// A constant that rules of one shape differ in, by its place in a rule's row of constants.
    Parameter(u32, Type),
}

/// How to find the rows of a table or window that satisfy a condition.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Lookup {
    /// The channel that holds them. Until the unit is assembled, the query's input.
    pub store: u32,
    /// The columns that the condition requires to equal something that is known beforehand.
    pub columns: Box<[u16]>,
    /// Those values, and then the whole condition.
    pub operands: Box<[Expr]>,
}

impl Lookup {
    pub fn keys(&self) -> &[Expr] {
        &self.operands[..self.columns.len()]
    }

    pub fn condition(&self) -> &Expr {
        &self.operands[self.columns.len()]
    }
}

/// An attribute of an event. A slot is one of the query's inputs: a side of a join, a step of a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Field {
    pub slot: u16,
    pub column: u16,
    pub pick: Pick,
}

/// Which event, where a slot holds several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Pick {
    /// The one being looked at.
    Present,
    Nth(u32),
    FromLast(u32),
    /// In a closure, the one before the one being looked at.
    Previous,
    /// Of a count, all of them as a list.
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// Whether it holds for operands in this order. Null and NaN are in no order, and differ from everything.
    #[inline(always)]
    pub fn holds(self, order: Option<std::cmp::Ordering>) -> bool {
        // One bit for each of less, equal, greater and unordered, from the lowest on.
        let accepted: u8 = match self {
            Comparison::Equal => 0b0010,
            Comparison::NotEqual => 0b1101,
            Comparison::Less => 0b0001,
            Comparison::LessOrEqual => 0b0011,
            Comparison::Greater => 0b0100,
            Comparison::GreaterOrEqual => 0b0110,
        };
        accepted >> order.map_or(3, |order| order as i8 + 1) & 1 != 0
    }

    /// The same comparison with its operands swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Comparison::Less => Comparison::Greater,
            Comparison::LessOrEqual => Comparison::GreaterOrEqual,
            Comparison::Greater => Comparison::Less,
            Comparison::GreaterOrEqual => Comparison::LessOrEqual,
            symmetric => symmetric,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Function {
    Cast(Type),
    Convert(Type),
    InstanceOf(Type),
    Coalesce,
    IfThenElse,
    Maximum,
    Minimum,
    CreateSet,
    SizeOfSet,
    CurrentTime,
    Uuid,
    /// It may have a seed, which is a constant.
    Random,
    /// By its place in the [`library`](super::library).
    Library(#[serde(serialize_with = "crate::fingerprint::library_name")] u8),
    /// A partition's key, or null if another shard has it.
    InShard(dunlin_protocol::Shard),
    /// What a list or a map has under a key, or null.
    Member,
    /// See [`Datum::extract`].
    Extract(Type),
    /// See [`Datum::normal`].
    Normal,
    /// Writes its arguments to the log: a message, and perhaps an event as a map. It is true.
    Log(Level),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Level {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
}

impl Expr {
    /// As the slot of a [`Expr::Stamp`]: the row itself, which may be made of several events.
    pub const WHOLE_ROW: u16 = u16::MAX;

    pub fn operands(&self) -> &[Expr] {
        match self {
            Expr::Widen(_, operand) | Expr::Not(operand) | Expr::IsNull(operand) => {
                std::slice::from_ref(operand)
            }
            Expr::Arithmetic(_, operands) | Expr::Compare(_, operands) => &operands[..],
            Expr::And(operands) | Expr::Or(operands) | Expr::Call(_, operands) | Expr::Match(_, operands) => {
                operands
            }
            Expr::In(lookup) => &lookup.operands,
            _ => &[],
        }
    }

    pub fn operands_mut(&mut self) -> &mut [Expr] {
        match self {
            Expr::Widen(_, operand) | Expr::Not(operand) | Expr::IsNull(operand) => {
                std::slice::from_mut(operand)
            }
            Expr::Arithmetic(_, operands) | Expr::Compare(_, operands) => &mut operands[..],
            Expr::And(operands) | Expr::Or(operands) | Expr::Call(_, operands) | Expr::Match(_, operands) => {
                operands
            }
            Expr::In(lookup) => &mut lookup.operands,
            _ => &mut [],
        }
    }

    /// Whether `test` holds for this expression or any inside it.
    pub fn any(&self, test: &mut impl FnMut(&Expr) -> bool) -> bool {
        test(self) || self.operands().iter().any(|operand| operand.any(test))
    }

    /// Visits every expression in it, operands first.
    pub fn rewrite(&mut self, visit: &mut impl FnMut(&mut Expr)) {
        self.operands_mut().iter_mut().for_each(|operand| operand.rewrite(visit));
        visit(self);
    }

    /// A copy in which `replace` has had its say on every part, operands first.
    pub fn replaced(&self, mut replace: impl FnMut(&Expr) -> Option<Expr>) -> Self {
        let mut copy = self.clone();
        copy.rewrite(&mut |expr| {
            if let Some(other) = replace(expr) {
                *expr = other;
            }
        });
        copy
    }

    /// A copy with the values of its parameters.
    pub fn bound(&self, constants: &[Datum]) -> Self {
        self.replaced(|expr| match *expr {
            Expr::Parameter(place, _) => Some(Expr::Constant(constants[place as usize].clone())),
            _ => None,
        })
    }

    pub fn is_random(&self) -> bool {
        self.any(&mut |expr| matches!(expr, Expr::Call(Function::Uuid | Function::Random, _)))
    }

    /// Whether it is the same for every event.
    pub fn is_constant(&self) -> bool {
        matches!(self, Expr::Constant(_) | Expr::Parameter(..))
    }

    pub fn field(slot: u16, column: u16) -> Self {
        Expr::Field(Field { slot, column, pick: Pick::Present })
    }

    /// A bit for each slot below 64 that it reads.
    pub fn slots(&self) -> u64 {
        match self {
            Expr::Field(Field { slot, .. }) | Expr::Stamp(slot, _) => {
                1u64.checked_shl((*slot).into()).unwrap_or(0)
            }
            _ => self.operands().iter().fold(0, |slots, operand| slots | operand.slots()),
        }
    }

    /// The two sides of each equality that must hold for it to hold, both ways round.
    pub fn equalities(&self) -> impl Iterator<Item = (&Expr, &Expr)> {
        let pairs = self.conjuncts().iter().filter_map(|conjunct| match conjunct {
            Expr::Compare(Comparison::Equal, operands) => Some(&**operands),
            _ => None,
        });
        pairs.flat_map(|[left, right]| [(left, right), (right, left)])
    }

    /// The columns that it reads of slot 0, in order.
    pub fn columns(&self) -> Vec<u16> {
        self.columns_in(0)
    }

    pub fn columns_in(&self, slot: u16) -> Vec<u16> {
        let mut columns = Vec::new();
        self.any(&mut |expr| {
            if let Expr::Field(field) = expr
                && field.slot == slot
            {
                columns.push(field.column);
            }
            false
        });
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// Whether its value follows from its events alone, so that it may be evaluated at any time, or never.
    pub fn is_pure(&self) -> bool {
        !self.any(&mut |expr| {
            matches!(
                expr,
                Expr::Call(Function::CurrentTime | Function::Uuid | Function::Random | Function::Log(_), _)
                    | Expr::In(_)
            )
        })
    }

    /// The conditions that must all hold for this one to hold.
    pub fn conjuncts(&self) -> &[Expr] {
        match self {
            Expr::And(operands) => operands,
            _ => std::slice::from_ref(self),
        }
    }

    /// The conjunction of `conditions`, flattened. `None` if there are none.
    pub fn all_of(conditions: impl IntoIterator<Item = Expr>) -> Option<Expr> {
        let mut flat = Vec::new();
        for condition in conditions {
            match condition {
                Expr::And(operands) if flat.is_empty() => flat = operands.into(),
                Expr::And(operands) => flat.extend(operands),
                other => flat.push(other),
            }
        }
        if flat.len() > 1 { Some(Expr::And(flat.into())) } else { flat.pop() }
    }
}
