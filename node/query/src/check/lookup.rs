//! Finds the equalities in a condition that an index can answer.

use dunlin_protocol::Type;

use dunlin_plan::{Expr, Lookup, Relation};

/// Floats are left out: as keys they compare by bits, and in a condition by value.
pub(super) fn is_key_type(ty: Type) -> bool {
    matches!(ty, Type::Bool | Type::Int | Type::Long | Type::String)
}

/// `column_of` knows the expressions that read the row that is looked for, and `is_key` their columns.
pub(super) fn new(
    store: u32,
    condition: Expr,
    column_of: impl Fn(&Expr) -> Option<u16>,
    is_key: impl Fn(u16) -> bool,
) -> Lookup {
    let is_known = |value: &Expr| value.is_pure() && !value.any(&mut |expr| column_of(expr).is_some());
    let keys = condition.equalities().filter_map(|(column, value)| Some((column_of(column)?, value)));
    let mut keys: Vec<_> = keys.filter(|&(column, value)| is_key(column) && is_known(value)).collect();
    keys.sort_by_key(|&(column, _)| column);
    keys.dedup_by_key(|&mut (column, _)| column);
    let (columns, mut operands): (Vec<_>, Vec<_>) =
        keys.into_iter().map(|(at, value)| (at, value.clone())).unzip();
    operands.push(condition);
    Lookup { store, columns: columns.into(), operands: operands.into() }
}

pub(super) fn in_table(store: u32, table: &Relation, condition: Expr) -> Lookup {
    let column_of = |expr: &Expr| if let Expr::Stored(column) = *expr { Some(column) } else { None };
    new(store, condition, column_of, |column| is_key_type(table.schema.attributes[usize::from(column)].ty))
}
