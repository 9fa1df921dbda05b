//! Finds the rows that a shared table had at an offset. [`Load`] says why the log always has them.

use std::sync::Arc;

use dunlin_cluster::log::{Body, Control, Load, Record};
use dunlin_cluster::wire::{Answer, Denial, TableVersion, VersionRows};
use dunlin_protocol::Offset;

use super::context::CallError;
use super::replica::Replica;
use super::states::record_at;

pub(super) fn version(replica: &mut Replica, table: &str, through: Offset) -> Result<Answer, CallError> {
    let end = replica.ledger().end();
    if through > end {
        return Err(Denial::Retry.into());
    }
    let (mut loaded, mut last) = (replica.ledger().registry().loaded(table).cloned(), end);
    while let Some(later) = loaded.as_ref().and_then(|it| it.offsets().find(|&at| at >= through && at < last))
    {
        (loaded, last) =
            (record_at(replica, later)?.load().ok_or(Denial::Malformed)?.replaced.clone(), later);
    }
    let (first, rows) = match loaded {
        None => (0, VersionRows::None),
        Some(it) if last == end => (it.offset.saturating_add(1), VersionRows::Present(it.rows.digest())),
        Some(it) => (it.offset.saturating_add(1), VersionRows::Rows(it.rows)),
    };
    Ok(Answer::Table(TableVersion { throughs: first..=last, rows }))
}

/// A control record as registries need it. What a load replaces would only double it, and keep the old rows in memory.
pub(super) fn for_registries(record: Arc<Record>) -> Arc<Record> {
    let Some(load) = record.load() else { return record };
    let load = Control::Load(Box::new(Load { replaced: None, ..load.clone() }));
    Arc::new(Record { body: Body::Control(Arc::new(load)), ..*record })
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::log::LoadCause;
    use dunlin_protocol::{Batch, Schema, StreamName, TableRows};

    use super::*;
    use crate::feed::testing::{append, commit_all, context, fill};

    #[test]
    fn every_retained_offset_has_its_rows_however_many_loads_follow_and_wherever_their_own_record_is() {
        let (mut cx, schema) = (context(1), Arc::new(Schema::new(StreamName::shared("T"), &[])));
        let rows = |count: u64| {
            TableRows::new(Batch::new(schema.clone(), vec![0; count as usize], Vec::new()).unwrap())
        };
        // Load number n has n rows, and is at offset 2n - 1.
        for number in 1..=600 {
            fill(&mut cx, 1);
            let replaced = cx.replica.ledger().registry().loaded("T").cloned();
            let load = Load { rows: rows(number), cause: LoadCause::Main((0, number)), replaced };
            append(&mut cx, Body::Control(Arc::new(Control::Load(Box::new(load)))));
            commit_all(&mut cx);
        }
        let found = |replica: &mut Replica, through| match version(replica, "T", through) {
            Ok(Answer::Table(version)) => Some((version.throughs, version.rows)),
            _ => None,
        };
        assert_eq!(found(&mut cx.replica, 1), Some((0..=1, VersionRows::None)));
        cx.replica.trim(100, 0).unwrap();
        let start = cx.replica.start();
        for through in start..1_200 {
            let first = through / 2 * 2;
            assert_eq!(
                found(&mut cx.replica, through),
                Some((first..=first + 1, VersionRows::Rows(rows(first / 2))))
            );
        }
        assert_eq!(
            found(&mut cx.replica, 1_200),
            Some((1_200..=1_200, VersionRows::Present(rows(600).digest())))
        );
        assert_eq!([start - 2, 1_201].map(|through| found(&mut cx.replica, through)), [None, None]);
    }
}
