//! Reads the rows of a shared table. They are taken whole or not at all, since they replace all that it has.

use std::hash::BuildHasher;
use std::sync::Arc;

use dunlin_protocol::{Batch, Column, Events, TableDefinition, TableRows};
use hashbrown::HashMap;

use super::source::Source;
use super::{BadRow, Destination, Encoding, ReadError, ReadOptions, Reader, Streams, quote, writer};

/// What the columns of one table may take.
pub const MAX_TABLE_BYTES: usize = super::MAX_EVENTS_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error(transparent)]
    Read(#[from] ReadError),
    /// The first few, and how many there are.
    #[error("{1} of its rows cannot be read")]
    BadRows(Vec<BadRow>, u64),
    #[error("{0}")]
    Unusable(String),
}

/// Also returns the warnings. `max_bytes` bounds what the text unpacks to.
pub fn read_table(
    text: &[u8],
    table: &TableDefinition,
    options: ReadOptions,
    max_bytes: usize,
) -> Result<(TableRows, Vec<String>), TableError> {
    let (streams, encoding) = (Arc::new(Streams::new([&table.schema])), options.encoding);
    let destination = Destination { streams, named: Some(table.schema.clone()) };
    let chunk = Reader::read_all(text, destination, options, max_bytes as u64)?;
    if chunk.bad_row_count > 0 {
        return Err(TableError::BadRows(chunk.bad_rows, chunk.bad_row_count));
    } else if chunk.clock.is_some() {
        return Err(TableError::Unusable("it has a line with only a time, which is no row".into()));
    } else if chunk.events.is_empty() && is_blank(text, encoding)? {
        // More likely a command that failed, earlier in a pipe, than a wish to lose all rows.
        return Err(TableError::Unusable(
            "it is empty; to empty the table, give a header alone, or []".into(),
        ));
    }
    Ok((table_rows(&chunk.events, table)?, chunk.warnings))
}

/// Whether it holds only white space, once it is unpacked and decoded.
fn is_blank(text: &[u8], encoding: Option<Encoding>) -> Result<bool, ReadError> {
    let mut source = Source::open(text, encoding)?;
    loop {
        let (length, has_ended) = (source.window().len(), source.has_ended());
        let is_blank = source.window().trim_ascii().is_empty();
        if !is_blank || has_ended {
            return Ok(is_blank);
        }
        source.consume(length);
        source.read_more()?;
    }
}

/// The events must have the table's attributes. Their times are dropped.
pub fn table_rows(events: &Events, table: &TableDefinition) -> Result<TableRows, TableError> {
    let batch = match events.batches() {
        [] => {
            Batch::new(table.schema.clone(), Vec::new(), vec![Column::ABSENT; table.schema.attributes.len()])
                .ok()
        }
        [only] if only.schema() == &table.schema => Some(only.at(0)),
        _ => None,
    };
    let batch =
        batch.ok_or_else(|| TableError::Unusable(format!("it is not one batch of {}", table.schema)))?;
    if batch.size_bytes() > MAX_TABLE_BYTES {
        let sizes = (batch.size_bytes().div_ceil(1 << 20), MAX_TABLE_BYTES >> 20);
        return Err(TableError::Unusable(format!(
            "its rows take {} MiB, and a table has {} MiB",
            sizes.0, sizes.1
        )));
    }
    require_distinct_keys(&batch, &table.key).map_err(TableError::Unusable)?;
    Ok(TableRows::new(batch))
}

fn require_distinct_keys(batch: &Batch, columns: &[u16]) -> Result<(), String> {
    let key = |row: usize| {
        let mut text = Vec::new();
        for &column in columns {
            text.extend((!text.is_empty()).then_some(b','));
            writer::write_cell(&mut text, &batch.columns()[usize::from(column)], row);
        }
        text
    };
    // By hash, since a long string that many rows share would be copied for each.
    let (hasher, mut rows) = (std::hash::RandomState::new(), HashMap::<u64, Vec<usize>>::new());
    for row in (0..batch.len()).take_while(|_| !columns.is_empty()) {
        let own = key(row);
        let alike = rows.entry(hasher.hash_one(&own)).or_default();
        if let Some(first) = alike.iter().find(|&&other| key(other) == own) {
            let key = quote(&String::from_utf8_lossy(&own).replace('"', ""));
            return Err(format!("rows {} and {} have the same primary key, {key}", first + 1, row + 1));
        }
        alike.push(row);
    }
    Ok(())
}
