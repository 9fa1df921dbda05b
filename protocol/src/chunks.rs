//! Cuts events into runs of bounded length.

use std::collections::BTreeMap;

use crate::Events;

impl Events {
    /// The same events in order, in pieces within both bounds. A single event may still be larger.
    pub fn pieces(&self, length: usize, bytes: usize) -> Vec<Events> {
        let length = length.min(self.len().div_ceil(self.size_bytes().div_ceil(bytes).max(1)).max(1));
        if length >= self.len() {
            return vec![self.clone()];
        }
        self.chunks(length).iter().flat_map(|chunk| chunk.pieces(length, bytes)).collect()
    }

    /// The same events in order, at most `length` at a time.
    pub fn chunks(&self, length: usize) -> Vec<Events> {
        if self.len() <= length {
            return vec![self.clone()];
        }
        let rows: Vec<_> = self.rows().collect();
        let chunk = |rows: &[(usize, usize)]| {
            let (mut positions, mut taken, mut order) = (BTreeMap::new(), Vec::new(), Vec::new());
            for run in rows.chunk_by(|(one, _), (other, _)| one == other) {
                let position = *positions.entry(run[0].0).or_insert_with(|| {
                    taken.push((run[0].0, Vec::new()));
                    taken.len() - 1
                });
                taken[position].1.extend(run.iter().map(|&(_, row)| row as u32));
                order.resize(order.len() + run.len(), position as u32);
            }
            Events::from_checked(
                taken.iter().map(|(batch, rows)| self.batches()[*batch].take(rows)).collect(),
                order,
            )
        };
        rows.chunks(length).map(chunk).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::*;

    fn plain(events: &Events) -> Vec<(Arc<str>, Timestamp, Vec<Value>)> {
        let row = |(batch, row): (usize, usize)| {
            let batch = &events.batches()[batch];
            (batch.schema().stream.name.clone(), batch.ts()[row], batch.row(row))
        };
        events.rows().map(row).collect()
    }

    #[test]
    fn a_few_large_rows_among_small_ones_do_not_make_a_large_piece() {
        let schema =
            |n: i64| Arc::new(Schema::new(StreamName::shared(&n.to_string()), &[("s", Type::String)]));
        let (mut builder, large) = (EventsBuilder::default(), "x".repeat(4_000));
        (0..500).for_each(|n| {
            builder.push(&schema(n), n, &[Cell::Text(if n < 50 { &large } else { "" })]).unwrap()
        });
        let events = builder.finish();
        let pieces = events.pieces(100, 10_000);
        assert!(
            pieces.iter().all(|piece| piece.size_bytes() <= 10_000) && pieces.len() < 80,
            "{}",
            pieces.len()
        );
        assert_eq!(pieces.iter().flat_map(plain).collect::<Vec<_>>(), plain(&events));
    }

    #[test]
    fn rows_keep_their_order_and_values_however_they_are_cut() {
        let attributes = [("n", Type::Int), ("s", Type::String)];
        let schemas =
            ["A", "B", "C"].map(|name| Arc::new(Schema::new(StreamName::shared(name), &attributes)));
        for seed in 0..200 {
            let (mut rng, mut builder, mut rows) =
                (fastrand::Rng::with_seed(seed), EventsBuilder::default(), Vec::new());
            for ts in 0..rng.i64(0..40) {
                let text = if rng.bool() { Value::Null } else { ["", "x", "é"][rng.usize(..3)].into() };
                let (schema, row) = (&schemas[rng.usize(..3)], [Value::Int(rng.i32(..)), text]);
                builder.push(schema, ts, &row.clone().map(Cell::from)).unwrap();
                rows.push((schema.stream.name.clone(), ts, row.to_vec()));
            }
            assert!(builder.push(&schemas[0], 0, &[Cell::Text("1"), Cell::Text("1")]).is_err());
            let events = builder.finish();
            let chunks = events.chunks(rng.usize(1..10));
            assert_eq!(chunks.iter().flat_map(plain).collect::<Vec<_>>(), rows, "seed {seed}");
            assert!(plain(&events.filter(|event| event % 3 == 0)).iter().eq(rows.iter().step_by(3)));
            rows.retain(|(stream, ..)| &**stream != "B");
            assert_eq!(
                plain(&events.project(|schema| (schema != &*schemas[1]).then_some(ColumnSet::ALL))),
                rows
            );
        }
    }
}
