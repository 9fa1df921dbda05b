//! Which rows can matter to a query. Leaving out any others changes nothing, and handing over more does no harm.

use dunlin_plan::{
    Comparison, Emit, Expr, Function, Query, QueryInput, Rate, RelationKind, Side, Source, Unit, Window,
    Windowed, library,
};
use dunlin_protocol::{Schema, Type};

use super::gates::Gate;
use super::routes::widened;
use super::strategy::reads_stamp;
use super::{all_of, gates, pattern_needs};

/// The rows of one input that pass a filter: always, or only while the query's state waits for them.
#[derive(Clone, Debug)]
pub(crate) struct Need {
    pub slot: u16,
    /// Over the input's own columns. It includes the input's filter.
    pub filter: Option<Expr>,
    pub wait: Option<Wait>,
    /// Why it cannot do with fewer rows, for those who ask.
    pub why: &'static str,
}

#[derive(Clone, Debug)]
pub(crate) struct Wait {
    /// What a row must equal, if the state waits for certain values.
    pub key: Option<Expr>,
    pub of: Waiter,
}

/// The state that waits.
#[derive(Clone, Debug)]
pub(crate) enum Waiter {
    /// The partial matches that can use this part of a step.
    Part {
        step: u8,
        part: u8,
        /// The key, as a function of their registers.
        value: Option<Expr>,
        filing: Filing,
    },
    /// A sequence that is under way, which any event ends or takes further.
    Sequence,
    /// The events of a nested pattern that one of this variable could follow.
    Variable(usize),
    /// The rows in the window of the other side of a join, by this function of theirs.
    Partner(Option<Expr>),
    /// The rows of a table or a named window, by its channel, and by this column of theirs.
    Stored { channel: u32, column: u16 },
}

/// Where the partial matches are that wait for a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filing {
    Unkeyed,
    /// Some are filed, under the key that the part waits for.
    ByItsKey,
    Anywhere,
}

pub(super) const WHOLE_WINDOW: &str = "its window takes every event";
pub(super) const NO_CONDITION: &str = "it has no condition on the event that an index can answer";

impl Need {
    pub(super) fn always(slot: u16, filter: Option<Expr>, why: &'static str) -> Self {
        Self { slot, filter, wait: None, why }
    }

    pub(super) fn waiting(slot: u16, filter: Option<Expr>, key: Option<Expr>, of: Waiter) -> Self {
        Self { slot, filter, wait: Some(Wait { key, of }), why: "" }
    }
}

pub(super) struct Needs {
    pub needs: Vec<Need>,
    pub gates: Box<[Option<Gate>]>,
    pub buffered_side: Option<u16>,
}

/// `may_buffer` says that a side of a join could keep its rows in a shared buffer.
pub(super) fn of(unit: &Unit, query: &Query, may_buffer: bool) -> Needs {
    let (mut gates, mut buffered_side, mut draws, mut logs) = (Box::default(), None, false, false);
    query.clone().rewrite(&mut |expr| {
        draws |= matches!(expr, Expr::Call(Function::Uuid | Function::Random, _));
        logs |= matches!(expr, Expr::Call(Function::Log(_), _));
    });
    let flowing = (0..).zip(&query.inputs).filter(|(_, input)| input.relation.flows());
    let needs = match &query.source {
        // How many values it has drawn is part of its state.
        _ if draws && !draws_only_for_results(query) => {
            let why = "it draws a random value for each event";
            flowing.map(|(slot, input)| Need::always(slot, input.filter.clone(), why)).collect()
        }
        _ if logs || query.inputs.iter().any(|input| !input.items.is_empty()) => {
            let why = "a stream function takes every event";
            flowing.map(|(slot, input)| Need::always(slot, input.filter.clone(), why)).collect()
        }
        Source::Plain => vec![single(query, &Windowed::default(), draws)],
        Source::Windowed(windowed) => vec![single(query, windowed, draws)],
        Source::Join(sides) => {
            let filters = [0, 1].map(|slot| side_filter(query, sides, slot));
            buffered_side = side_to_buffer(query, sides, &filters).filter(|_| may_buffer);
            let need = |(slot, _): (u16, _)| {
                side((unit, query), sides, slot, filters[usize::from(slot)].clone(), buffered_side)
            };
            flowing.filter(|&(slot, _)| slot < 2).filter_map(need).collect()
        }
        Source::Pattern(pattern) => pattern_needs::of(query, pattern),
        Source::Nested(nested) => {
            gates = gates::of(nested);
            gates::needs(query, nested, &gates)
        }
    };
    Needs { needs: without_needless(needs), gates, buffered_side }
}

fn draws_only_for_results(query: &Query) -> bool {
    let mut rest = query.clone();
    rest.select.expressions_mut().for_each(|expr| *expr = Expr::And(Box::default()));
    let mut draws = false;
    rest.rewrite(&mut |expr| draws |= matches!(expr, Expr::Call(Function::Uuid | Function::Random, _)));
    !draws
}

/// Waiting is not worth its cost where the rows come anyway, or nearly all of them.
fn without_needless(mut needs: Vec<Need>) -> Vec<Need> {
    let is_flag = |expr: &Expr| {
        matches!((expr, expr.operands()), (Expr::Field(_), _) | (Expr::Not(_), [Expr::Field(_)]))
    };
    let always: Vec<_> = needs.iter().filter(|need| need.wait.is_none()).cloned().collect();
    needs.retain(|need| {
        need.filter.is_none() && need.wait.is_none()
            || !always.iter().any(|it| it.slot == need.slot && it.filter.is_none())
    });
    for need in needs.iter_mut().filter(|need| need.wait.is_some()) {
        let own = need.filter.as_ref().map_or(&[][..], Expr::conjuncts);
        let nearly_covers = |other: &&Need| {
            let mut telling =
                other.filter.iter().flat_map(Expr::conjuncts).filter(|it| !is_flag(it)).peekable();
            other.slot == need.slot && telling.peek().is_some() && telling.take(16).all(|it| own.contains(it))
        };
        if let Some(other) = always.iter().find(nearly_covers) {
            (need.wait, need.why) = (None, other.why);
        }
    }
    needs
}

fn single(query: &Query, windowed: &Windowed, draws: bool) -> Need {
    let (input, select) = (&query.inputs[0], &query.select);
    let having = select.having_in_full();
    let (later, why) = match &windowed.window {
        None if select.aggregates.is_empty() => (having.as_ref().filter(|_| !draws), NO_CONDITION),
        None => (None, NO_CONDITION),
        Some(Window::Time(_)) => (windowed.after.as_ref(), WHOLE_WINDOW),
        Some(_) if windowed.after.is_some() => {
            (None, "its filter comes after a window whose rows depend on all others")
        }
        Some(_) => (None, WHOLE_WINDOW),
    };
    let tests =
        later.iter().flat_map(|later| later.conjuncts()).filter(|test| test.is_pure() && !reads_stamp(test));
    let tests = Expr::all_of(tests.map(|test| widened(test, input)));
    Need::always(0, all_of([input.filter.as_ref(), tests.as_ref()]), why)
}

/// Whether a row that finds no partner, when it comes or later, does nothing at all.
fn acts_only_by_pairs(query: &Query, sides: &[Side; 2], slot: u16) -> bool {
    let (own, other) = (&sides[usize::from(slot)], &sides[usize::from(1 - slot)]);
    // A side without a window starts the aggregates afresh after each row, and so drops what the other has added alone.
    let may_drop = other.is_outer || matches!(query.rate, Some(Rate::Snapshot(_)));
    !own.is_outer && (own.holds_rows() || query.select.aggregates.is_empty() || !may_drop)
}

/// Whether only rows that pass a filter of the rule's own are written to a table or a named window.
fn is_sparse(unit: &Unit, channel: u32) -> bool {
    let is_filtered = |input: &QueryInput| input.filter.as_ref().is_some_and(has_constant);
    let mut writers = unit.queries.iter().filter(|query| query.channel == Some(channel));
    let keeps_rows = matches!(
        unit.channels[channel as usize].relation.kind,
        RelationKind::Table { .. } | RelationKind::Window(..)
    );
    let is_loaded = unit.channels[channel as usize].relation.is_shared_table();
    keeps_rows && !is_loaded && writers.all(|query| query.inputs.first().is_some_and(is_filtered))
}

pub(super) fn has_constant(expr: &Expr) -> bool {
    expr.any(&mut |expr| expr.is_constant())
}

pub(crate) fn side_filter(query: &Query, sides: &[Side; 2], slot: u16) -> Option<Expr> {
    let (side, input) = (&sides[usize::from(slot)], &query.inputs[usize::from(slot)]);
    let stays_alone = matches!(side.windowed.window, None | Some(Window::Time(_))) && input.items.is_empty();
    if !stays_alone || !acts_only_by_pairs(query, sides, slot) {
        return input.filter.clone();
    }
    let own = side.lookup.condition().conjuncts().iter().filter(|test| test.slots() == 1 << slot);
    let tests = own.chain(side.windowed.after.iter().flat_map(Expr::conjuncts));
    let tests = tests.filter(|test| test.is_pure() && !reads_stamp(test)).map(|test| widened(test, input));
    all_of([input.filter.as_ref(), Expr::all_of(tests).as_ref()])
}

/// The side with a sliding window whose filter says less, and so is likelier to be that of other rules too.
fn side_to_buffer(query: &Query, sides: &[Side; 2], filters: &[Option<Expr>; 2]) -> Option<u16> {
    fn weight(expr: &Expr) -> usize {
        let own = usize::from(expr.is_constant() || matches!(expr, Expr::Match(..)));
        let is_exact = matches!(expr, Expr::Compare(Comparison::Equal, _) | Expr::Call(..) | Expr::Match(..));
        own + usize::from(is_exact) + expr.operands().iter().map(weight).sum::<usize>()
    }
    let [left, right] = filters.each_ref().map(|filter| filter.as_ref().map_or(0, weight));
    let slot = usize::from(right < left);
    let Windowed { before, window, .. } = &sides[slot].windowed;
    let slides = matches!(
        window,
        Some(Window::Length(1..) | Window::Time(_) | Window::TimeLength { length: 1.., .. })
    );
    let finds_partners = sides[slot].triggers && sides[1 - slot].holds_rows();
    let sees_expiry = finds_partners && (query.emit != Emit::Current || !query.select.aggregates.is_empty());
    let fits =
        slides && before.is_none() && !sees_expiry && query.partition.is_none() && !sides[slot].is_outer;
    (fits && left != right).then_some(slot as u16)
}

/// `None` if none of its rows can do anything.
fn side(
    (unit, query): (&Unit, &Query),
    sides: &[Side; 2],
    slot: u16,
    filter: Option<Expr>,
    buffered_side: Option<u16>,
) -> Option<Need> {
    let (own, other) = (&sides[usize::from(slot)], &sides[usize::from(1 - slot)]);
    if own.windowed.window.is_some() && buffered_side != Some(slot) {
        return Some(Need::always(slot, filter, "a window of its join takes every event"));
    } else if own.triggers && !acts_only_by_pairs(query, sides, slot) {
        return Some(Need::always(slot, filter, "its join acts on every event, with a partner or without"));
    } else if !own.triggers || !other.holds_rows() {
        return None;
    }
    let window = match &query.inputs[usize::from(1 - slot)].relation.kind {
        RelationKind::Window(named, _) => &named.window,
        _ => &other.windowed.window,
    };
    // These windows hold rows that they have not passed on.
    let is_opaque = matches!(window, Some(Window::Delay(_) | Window::LossyFrequent { .. }));
    let (input, lookup) = (&query.inputs[usize::from(slot)], &other.lookup);
    let is_of = |side: u16, expr: &Expr| expr.slots() == 1 << side && expr.is_pure() && !reads_stamp(expr);
    let indexed = lookup
        .keys()
        .first()
        .filter(|key| is_of(slot, key))
        .map(|key| (widened(key, input), lookup.columns[0]));
    let always = || Some(Need::always(slot, filter.clone(), "it looks for the partners of every event"));
    // Rows enter a buffer without running the join, so nothing would note what they wait for.
    if is_opaque || own.is_stored || buffered_side == Some(1 - slot) {
        return always();
    } else if other.is_stored {
        let is_worth = lookup.columns.len() == 1
            && query.partition.is_none()
            && !filter.as_ref().is_some_and(has_constant);
        let Some((key, column)) = indexed.filter(|_| is_worth && is_sparse(unit, lookup.store)) else {
            return always();
        };
        return Some(Need::waiting(
            slot,
            filter,
            Some(key),
            Waiter::Stored { channel: lookup.store, column },
        ));
    }
    let computed = || {
        let fits = |&(key, value): &(&Expr, &Expr)| {
            is_of(slot, key) && is_of(1 - slot, value) && is_key(&widened(key, input), input)
        };
        let (key, value) = lookup.condition().equalities().find(fits)?;
        let in_first_slot = |expr: &Expr| {
            if let Expr::Field(field) = expr { Some(Expr::field(0, field.column)) } else { None }
        };
        Some((widened(key, input), value.replaced(in_first_slot)))
    };
    let (key, value) = indexed.map(|(key, column)| (key, Expr::field(0, column))).or_else(computed).unzip();
    Some(Need::waiting(slot, filter, key, Waiter::Partner(value)))
}

/// Whether two values of `expr` are equal just if they are one and the same key. Those of floats are not.
pub(super) fn is_key(expr: &Expr, QueryInput { relation, .. }: &QueryInput) -> bool {
    fn ty(expr: &Expr, schema: &Schema) -> Option<Type> {
        match expr {
            Expr::Field(field) => {
                schema.attributes.get(usize::from(field.column)).map(|attribute| attribute.ty)
            }
            Expr::Widen(ty, _) | Expr::Parameter(_, ty) => Some(*ty),
            Expr::Call(Function::Cast(ty) | Function::Convert(ty) | Function::Extract(ty), _) => Some(*ty),
            Expr::Call(Function::Library(place), _) => library::get(*place).map(|entry| entry.result),
            Expr::Call(Function::Coalesce, operands) => ty(operands.first()?, schema),
            Expr::Arithmetic(_, operands) => ty(&operands[0], schema),
            Expr::Match(..) => Some(Type::String),
            Expr::Stamp(..) => Some(Type::Long),
            _ => None,
        }
    }
    matches!(ty(expr, &relation.schema), Some(Type::Bool | Type::Int | Type::Long | Type::String))
}

/// What an input's filter says besides that one of several readers must want the row.
pub(super) fn common_filter(input: &QueryInput, readers: usize, own: Option<&Expr>) -> Option<Expr> {
    let is_news = |test: &&Expr| {
        readers == 1 || !matches!(test, Expr::Or(_)) && own.is_none_or(|own| !own.conjuncts().contains(test))
    };
    Expr::all_of(input.filter.iter().flat_map(Expr::conjuncts).filter(is_news).cloned())
}
