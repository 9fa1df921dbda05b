//! Tests rows against a condition, outside any unit.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dunlin_protocol::{Batch, Events};
use dunlin_query::Condition;

use crate::config::{Limits, reason_of};
use crate::eval::{Env, Meter};
use crate::slice::{self, Arrival};

/// The rows for which the condition holds. The batch may be of another definition of its stream.
///
/// It fails, with the reason, if one row passes the default limits of a unit.
pub fn rows_where(condition: &Condition, batch: &Batch) -> Result<Vec<u32>, String> {
    let (events, columns) = (Events::from(batch.by_name(&condition.schema)), condition.test.columns());
    let (times, meter) = (slice::times(&events, Arrival::At(0), 0), Meter::new(Limits::default()));
    let (env, mut cells, mut passing) = (Env::bare(0, &meter), Vec::new(), Vec::new());
    let test = || {
        slice::for_each_slice((&events, &[]), &times, &[], |slice| {
            for rows in &slice.parts {
                for row in 0..rows.len() {
                    meter.start_event();
                    rows.load(row, &columns, &mut cells);
                    passing.extend(
                        env.passes(Some(&condition.test), &cells).then_some((rows.first + row) as u32),
                    );
                }
            }
        })
    };
    catch_unwind(AssertUnwindSafe(test)).map_err(reason_of)?;
    Ok(passing)
}
