//! Joins. Each row that enters or leaves one side's window meets the rows that the other side holds, and
//! its results are a chunk of their own.

use dunlin_plan::{Datum, Emit, Query, QueryInput, Side};
use dunlin_protocol::Timestamp;

use super::select::Selector;
use super::window::WindowState;
use crate::eval::Env;
use crate::physical::needs::{Need, Waiter};
use crate::rows::{Kind, Row, Sink};

#[derive(Debug)]
pub(crate) struct JoinState(pub [WindowState; 2]);

/// Takes the rows of one side to the other.
pub(super) struct Prober<'a> {
    slot: usize,
    own: &'a Side,
    triggers: bool,
    other: (&'a Side, &'a QueryInput, &'a WindowState),
    pub selector: Selector<'a>,
}

impl JoinState {
    /// The window of one side, and where its rows go.
    pub(super) fn side<'a>(
        &'a mut self,
        slot: usize,
        (query, sides): (&'a Query, &'a [Side; 2]),
        selector: Selector<'a>,
    ) -> (&'a mut WindowState, Prober<'a>) {
        let [left, right] = &mut self.0;
        let (own, other) = if slot == 0 { (left, right) } else { (right, left) };
        (
            own,
            Prober {
                slot,
                own: &sides[slot],
                triggers: sides[slot].triggers && query.idle_side() != Some(slot),
                other: (&sides[1 - slot], &query.inputs[1 - slot], other),
                selector,
            },
        )
    }
}

/// The key of the rows that a need waits for while `row` is in the other side's window.
pub(super) fn awaited_key(need: &Need, row: &Row, env: &Env<'_>) -> Option<Datum> {
    match &need.wait.as_ref()?.of {
        Waiter::Partner(Some(value)) => Some(env.value(value, row)).filter(|key| !key.is_null()),
        Waiter::Partner(None) => Some(Datum::Null),
        _ => None,
    }
}

impl Sink for Prober<'_> {
    fn row(&mut self, kind: Kind, row: &Row, ts: Timestamp) {
        let Self { slot, own, triggers, other: (other, input, window), ref mut selector } = *self;
        let env = selector.env;
        if kind == Kind::Current {
            let (needs, waits) = selector.waits();
            let partners = (0..).zip(needs).filter(|(_, need)| usize::from(need.slot) != slot);
            waits.extend(partners.filter_map(|(number, need)| Some((number, awaited_key(need, row, env)?))));
        }
        let is_idle =
            kind == Kind::Expired && selector.emit == Emit::Current && selector.plan.aggregates.is_empty();
        // A named window takes its rows back one by one, so its resets would only lose the other side's.
        if !triggers || is_idle || kind == Kind::Reset && own.is_stored {
            return;
        }
        if kind == Kind::Reset {
            return selector.select(kind, &[], ts);
        }
        if !env.passes(own.windowed.after.as_ref(), row) {
            return;
        }
        let alone: [&Row; 2] = if slot == 0 { [row, &[]] } else { [&[], row] };
        let mut has_partner = false;
        let mut meet = |partner: &Row| {
            env.meter.work(1);
            let pair = if slot == 0 { [row, partner] } else { [partner, row] };
            // Rows that are stored for all have not been through this query's filters.
            let unapplied = if other.is_stored {
                [&input.filter, &other.windowed.before]
            } else {
                [&other.windowed.after, &None]
            };
            if unapplied.iter().all(|filter| env.passes(filter.as_ref(), partner))
                && env.scope(&pair, ts).holds(other.lookup.condition())
            {
                has_partner = true;
                selector.select(kind, &pair, ts);
            }
        };
        let scope = env.scope(&alone, ts);
        if let Some(lookups) =
            env.lookups.filter(|_| other.is_stored || matches!(window, WindowState::Buffered))
        {
            lookups.candidates(
                &input.relation.kind,
                (&other.lookup, other.range.as_ref()),
                &scope,
                &mut meet,
            );
        } else {
            window.candidates(&other.lookup, &scope, &mut meet);
        }
        if own.is_outer && !has_partner {
            selector.select(kind, &alone, ts);
        }
        selector.end();
    }

    fn end(&mut self) {}
}
