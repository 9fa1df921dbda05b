//! Changes to a table, which is a list of rows.

use dunlin_plan::{Action, Lookup};

use super::expr::{Scope, World};
use super::{Row, time_of};

/// What `table` becomes by one result of a query. Conditions see every table as it was before.
pub fn changed(
    table: &[Row],
    primary_key: &[u16],
    action: &Action,
    result: &Row,
    world: World<'_>,
) -> Vec<Row> {
    let scope = Scope { selected: result, ..world.scope(&[], time_of(result)) };
    let fits = |lookup: &Lookup, stored: &Row| Scope { stored, ..scope }.holds(lookup.condition());
    let clash = |one: &Row, other: &Row| {
        !primary_key.is_empty()
            && primary_key.iter().all(|&at| one[usize::from(at)] == other[usize::from(at)])
    };
    let mut rows = table.to_vec();
    let mut inserts = false;
    match action {
        Action::Insert => inserts = true,
        Action::Delete(lookup) => rows.retain(|row| !fits(lookup, row)),
        Action::Update(change) => {
            inserts = change.or_insert && !table.iter().any(|row| fits(&change.lookup, row));
            for at in (0..table.len()).filter(|&at| fits(&change.lookup, &table[at])) {
                let mut updated = table[at].clone();
                for (column, value) in &change.set {
                    updated[usize::from(*column)] = Scope { stored: &updated, ..scope }.value(value);
                }
                if !rows.iter().enumerate().any(|(other, row)| other != at && clash(row, &updated)) {
                    rows[at] = updated;
                }
            }
        }
    }
    if inserts && !rows.iter().any(|row| clash(row, result)) {
        rows.push(result.clone());
    }
    rows
}
