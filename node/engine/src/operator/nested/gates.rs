//! Lets a variable take an event only while the window holds one that it could follow: see [`Gate`].

use dunlin_plan::Datum;
use dunlin_plan::nested::Nested;
use dunlin_protocol::Timestamp;
use hashbrown::HashMap;

use super::NestedState;
use crate::operator::select::Waits;
use crate::physical::gates::Gate;
use crate::physical::needs::{Need, Wait, Waiter};
use crate::rows::Row;
use crate::state::LoggedEvent;

/// When a root has last had an event: by variable, and by the column and value that gates ask about.
#[derive(Debug, Default)]
pub(super) struct Roots(HashMap<(u8, Option<u16>, Datum), Timestamp>);

/// The key that an event of the gate's root opens it for. It is null if the gate has none.
fn key_of(gate: Gate, event: &LoggedEvent) -> Option<Datum> {
    match gate.columns {
        _ if event.variables >> gate.root & 1 == 0 => None,
        Some((_, column)) => Some(event.row[usize::from(column)].clone()).filter(|key| !key.is_null()),
        None => Some(Datum::Null),
    }
}

fn entry(gate: Gate, key: Datum) -> (u8, Option<u16>, Datum) {
    (gate.root as u8, gate.columns.map(|(_, column)| column), key)
}

impl Roots {
    pub fn add(&mut self, gates: &[Option<Gate>], event: &LoggedEvent) {
        for &gate in gates.iter().flatten() {
            self.0.extend(key_of(gate, event).map(|key| (entry(gate, key), event.time)));
        }
    }

    fn is_open(&self, plan: &Nested, gate: Gate, key: Datum, now: Timestamp) -> bool {
        self.0.get(&entry(gate, key)).is_some_and(|&time| time >= now.saturating_sub(plan.within))
    }

    #[inline]
    pub fn admit(
        &self,
        plan: &Nested,
        gates: &[Option<Gate>],
        variable: usize,
        row: &Row,
        now: Timestamp,
    ) -> bool {
        gates.get(variable).copied().flatten().is_none_or(|gate| {
            let key = gate.columns.map(|(own, _)| row[usize::from(own)].clone());
            self.is_open(plan, gate, key.unwrap_or_default(), now)
        })
    }

    pub fn sweep(&mut self, oldest: Timestamp) {
        self.0.retain(|_, time| *time >= oldest);
        self.0.shrink_to(4 * self.0.len());
    }
}

pub(super) fn note(gates: &[Option<Gate>], event: &LoggedEvent, needs: &[Need], waits: &mut Waits) {
    for (number, need) in (0..).zip(needs) {
        if let Some(Wait { of: Waiter::Variable(variable), .. }) = need.wait {
            waits.extend(gates[variable].and_then(|gate| key_of(gate, event)).map(|key| (number, key)));
        }
    }
}

impl NestedState {
    pub fn note_all(&self, gates: &[Option<Gate>], needs: &[Need], waits: &mut Waits) {
        self.log.events.iter().for_each(|event| note(gates, event, needs, waits));
    }

    /// Whether an event with this key, or with any, could get through the gate.
    pub fn waits_for(&self, plan: &Nested, gate: Gate, key: Option<&Datum>, now: Timestamp) -> bool {
        let Some(key) = key else {
            let latest = self.log.by_variable[gate.root].back();
            return latest
                .is_some_and(|&number| self.log.get(number).time >= now.saturating_sub(plan.within));
        };
        self.roots.is_open(plan, gate, key.clone(), now)
    }
}
