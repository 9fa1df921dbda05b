//! Cuts records down to what a node or a subscriber wants of them.

use dunlin_cluster::log::{AppChange, Body, Control, Record, Registry};
use dunlin_cluster::wire::{Entry, EntryKind, Interest, Wanted};
use dunlin_protocol::{ColumnSet, Events, Offset, Schema, Shard, Slice, StreamName, Timestamp, Values};

/// What units with this interest must see of a record.
pub fn entry(record: &Record, interest: &Interest, registry: &Registry) -> Option<Entry> {
    // An interest names columns by their positions.
    let is_counted = |schema: &Schema| registry.has_usual_positions(schema);
    let kind = match &record.body {
        Body::Tick => EntryKind::Tick,
        Body::Barrier => EntryKind::Barrier,
        Body::Control(control) => match &**control {
            Control::Change(change) => stop(change)?,
            Control::Load(load) if interest.of(load.rows.batch().schema()).is_some() => {
                EntryKind::Load(load.rows.clone())
            }
            _ => return None,
        },
        _ => {
            let all = record.events()?;
            let mut events = all.project(|schema| {
                interest.of(schema).map(|it| if is_counted(schema) { it.columns } else { ColumnSet::ALL })
            });
            if events.is_empty() {
                return None;
            }
            let mut origins = Vec::new();
            if let Some(results) = record.results() {
                let is_sent: Vec<_> =
                    all.batches().iter().map(|b| interest.of(b.schema()).is_some()).collect();
                let sent = all.rows().zip(results.units()).filter(|((batch, _), _)| is_sent[*batch]);
                origins.extend(sent.map(|(_, unit)| unit));
            }
            if let Some(is_kept) =
                rows_for_shards(&events, |schema| interest.of(schema).filter(|_| is_counted(schema)))
            {
                events = events.filter(|event| is_kept[event]);
                origins =
                    origins.into_iter().zip(is_kept).filter_map(|(unit, is)| is.then_some(unit)).collect();
            }
            EntryKind::Events { events, origins }
        }
    };
    Some(Entry { offset: record.offset, stamp: record.stamp, kind })
}

/// What a change says to the units that run, if anything.
fn stop(change: &AppChange) -> Option<EntryKind> {
    let stops = change.stops.clone();
    match change.additions.succession.as_ref().filter(|it| !it.donors.is_empty()) {
        Some(it) => {
            Some(EntryKind::Handover { stops, donors: it.donors.clone(), released: it.released.clone() })
        }
        None => (!stops.is_empty()).then_some(EntryKind::Stop(stops)),
    }
}

/// Which events the node's shards must see, or none if it has no shards.
///
/// They are the events with the shards' keys, and those that move a playback clock: before each kept event and at
/// the end, the dropped event with the latest time is kept too, so that the clock reads as it would with all.
fn rows_for_shards<'a>(events: &Events, wanted: impl Fn(&Schema) -> Option<&'a Wanted>) -> Option<Vec<bool>> {
    let batches = events.batches();
    let shards: Vec<_> = batches.iter().map(|batch| wanted(batch.schema())?.shards.as_ref()).collect();
    shards.iter().flatten().next()?;
    let mut is_kept = vec![false; events.len()];
    // By batch, since a clock may follow one stream and not another.
    let mut latest_ts = vec![Timestamp::MIN; batches.len()];
    let mut latest_left_out: Vec<Option<usize>> = vec![None; batches.len()];
    for (event, (batch, row)) in events.rows().enumerate() {
        let is_owned = |&(column, shard): &(u16, Shard)| {
            // A `double` has another hash for an app that reads it as a `float`.
            let key = batches[batch].columns().get(usize::from(column));
            key.is_some_and(|key| {
                matches!(key.values, Values::Double(_)) || key.key_hash(row).is_some_and(|it| shard.owns(it))
            })
        };
        let ts = batches[batch].ts()[row];
        // The first row may be the one that starts a clock.
        if row == 0 || shards[batch].is_none_or(|shards| shards.iter().any(is_owned)) {
            latest_left_out[batch].take_if(|_| ts >= latest_ts[batch]);
            latest_left_out.iter_mut().filter_map(Option::take).for_each(|event| is_kept[event] = true);
            is_kept[event] = true;
        } else if ts > latest_ts[batch] {
            latest_left_out[batch] = Some(event);
        }
        latest_ts[batch] = latest_ts[batch].max(ts);
    }
    latest_left_out.into_iter().flatten().for_each(|event| is_kept[event] = true);
    Some(is_kept)
}

/// The rows of a record that belong to `stream`, from offset `from` on.
pub fn slices(record: &Record, stream: &StreamName, from: Offset) -> Vec<Slice> {
    let Some(events) = record.events() else { return Vec::new() };
    let batches = events.batches();
    let is_wanted: Vec<_> = batches.iter().map(|batch| batch.schema().stream == *stream).collect();
    if !is_wanted.contains(&true) {
        return Vec::new();
    }
    let rows = events.rows().zip(record.offset..).filter(|&((batch, _), at)| is_wanted[batch] && at >= from);
    let rows: Vec<_> = rows.collect();
    let slice = |rows: &[((usize, usize), Offset)]| {
        let batch = &batches[rows[0].0.0];
        let picked: Vec<_> = rows.iter().map(|&((_, row), _)| row as u32).collect();
        let mut slice = Slice {
            batch: if picked.len() == batch.len() { batch.clone() } else { batch.take(&picked) },
            offsets: rows.iter().map(|&(_, offset)| offset).collect(),
            sources: Vec::new(),
            row_sources: Vec::new(),
        };
        if let Some(results) = record.results() {
            let mut positions = vec![None; results.sources.len()];
            for offset in &slice.offsets {
                let source = results.event_sources[(offset - record.offset) as usize] as usize;
                slice.row_sources.push(*positions[source].get_or_insert_with(|| {
                    slice.sources.push(results.sources[source].clone());
                    slice.sources.len() as u32 - 1
                }));
            }
        }
        slice
    };
    rows.chunk_by(|a, b| a.0.0 == b.0.0).map(slice).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use dunlin_cluster::log::{InputBatch, Producer};
    use dunlin_protocol::{EventsBuilder, StreamUse, Type, UnitSpec, Value};

    use super::*;

    /// The times of the rows that one shard of two is sent, where a row's key is whether it is that shard's.
    fn sent(rows: &[(Timestamp, bool)]) -> Vec<Timestamp> {
        let shard = Shard { index: 0, count: 2 };
        let key = |is_own| (0..).map(Value::Int).find(|key| shard.owns(key.key_hash().unwrap()) == is_own);
        let schema = Arc::new(Schema::new(StreamName::shared("S"), &[("key", Type::Int)]));
        let mut events = EventsBuilder::default();
        rows.iter()
            .for_each(|&(ts, is_own)| events.push(&schema, ts, &[key(is_own).unwrap().into()]).unwrap());
        let input =
            InputBatch { producer: Producer { name: "p".into(), sequence: 1 }, events: events.finish() };
        let read =
            StreamUse { stream: "S".into(), columns: ColumnSet::ALL, clock_only: false, key_column: Some(0) };
        let mut interest = Interest::default();
        interest.add(&UnitSpec { reads: vec![read], shard: Some(shard), ..UnitSpec::default() });
        match entry(
            &Record { offset: 0, stamp: 0, body: Body::Input(input) },
            &interest,
            &Registry::default(),
        )
        .unwrap()
        .kind
        {
            EntryKind::Events { events, .. } => events.batches()[0].ts().into(),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_shard_is_sent_its_rows_and_those_that_its_clock_needs() {
        assert_eq!(
            sent(&[(1, false), (2, false), (3, true), (4, false), (5, true), (6, false), (7, false)]),
            [1, 3, 5, 7]
        );
        assert_eq!(sent(&[(1, true), (8, false), (9, false), (2, false), (3, true), (4, false)]), [1, 9, 3]);
    }
}
