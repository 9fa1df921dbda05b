//! Finds units' checkpoints in the log, for the nodes that are to run them.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Record, State};
use dunlin_cluster::wire::{Answer, Denial, Figures, Saved};
use dunlin_protocol::{Offset, RangeSet, UnitId};

use super::context::CallError;
use super::replica::Replica;
use crate::ledger::Standing;

/// An answer ends after the checkpoint record that takes it past this.
const ANSWER_BYTES: usize = 8 << 20;

/// Where the units resume. The answer may cover only some, and the caller then asks again for the rest.
pub(super) fn latest(replica: &mut Replica, units: &[UnitId]) -> Result<Answer, CallError> {
    let (mut saved, mut ended) = (Vec::new(), Vec::new());
    let mut by_record = BTreeMap::<_, BTreeMap<_, _>>::new();
    for &unit in units {
        match replica.ledger().standing(unit).map(|standing| (standing.clone(), standing.state)) {
            Some((standing, None)) => saved.push(standing.saved(unit, None)),
            Some((standing, Some(state))) => {
                _ = by_record.entry(state.checkpoint).or_default().insert(unit, standing)
            }
            None if replica.ledger().registry().has_ended(unit) => ended.push(unit),
            None => {}
        }
    }
    let mut total_bytes = 0;
    for (offset, standings) in by_record {
        let record = record_at(replica, offset)?;
        let Body::Checkpoint(checkpoint) = &record.body else { continue };
        for stored in &checkpoint.changed {
            // The whole record had to be read, wanted or not.
            total_bytes +=
                size_of::<Saved>() + if let State::Whole(bytes) = &stored.state { bytes.len() } else { 0 };
            let Some(standing) = standings.get(&stored.unit) else { continue };
            saved.push(standing.saved(stored.unit, Some((stored.mark, stored.state.clone()))));
        }
        if total_bytes > ANSWER_BYTES {
            break;
        }
    }
    if saved.is_empty() && ended.is_empty() {
        return Err(Denial::Retry.into());
    }
    Ok(Answer::States { saved, ended })
}

/// Leaves out the heirs that have no checkpoint here. The caller has learnt of one from a later part of the log than
/// this keeper has, and would take the lack of a state for an empty one.
pub(super) fn own(replica: &mut Replica, mut units: Vec<UnitId>) -> Result<Answer, CallError> {
    let (ledger, registry) = (replica.ledger(), replica.ledger().registry());
    units.retain(|&unit| {
        let mut donors = registry.lineage(unit).into_iter().flat_map(|lineage| lineage.donors());
        !donors.any(|donor| registry.unit(donor).is_some())
            || ledger.standing(unit).is_some_and(|standing| standing.state.is_some())
    });
    latest(replica, &units)
}

/// The last states of those units that have left one, and the units that have ended without.
pub(super) fn last(replica: &mut Replica, mut units: Vec<UnitId>) -> Result<Answer, CallError> {
    let registry = replica.ledger().registry();
    units.retain(|&unit| {
        registry.has_ended(unit) || registry.estate(unit).is_some_and(|estate| estate.is_final)
    });
    latest(replica, &units)
}

pub(super) fn part(replica: &mut Replica, offset: Offset) -> Result<Answer, CallError> {
    match &record_at(replica, offset)?.body {
        Body::StatePart(part) => Ok(Answer::StatePart(part.clone())),
        _ => Err(Denial::Malformed.into()),
    }
}

pub(super) fn sizes(replica: &Replica) -> Answer {
    let size = |(unit, standing): (UnitId, &Standing)| Some((unit, standing.state?.memory_bytes));
    Answer::Sizes(replica.ledger().pinning(Offset::MAX).filter_map(size).collect())
}

pub(super) fn figures(replica: &Replica, units: &RangeSet) -> Answer {
    let ledger = replica.ledger();
    let of = |standing: &Standing| Figures {
        memory_bytes: standing.state.map_or(0, |state| state.memory_bytes),
        results: standing.results(),
        unsaved_offsets: ledger.end().saturating_sub(standing.through),
    };
    Answer::Figures(ledger.among(units).map(|(&unit, standing)| (unit, of(standing))).collect())
}

pub(super) fn record_at(replica: &mut Replica, offset: Offset) -> Result<Arc<Record>, CallError> {
    let readable = replica.readable();
    match replica.log.read(offset..readable.end.min(offset.saturating_add(1)), 1)?.pop() {
        Some(record) => Ok(record),
        None if offset < readable.start => Err(Denial::Trimmed { start: readable.start }.into()),
        None => Err(Denial::Retry.into()),
    }
}
