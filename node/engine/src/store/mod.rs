//! What the queries of a unit share and look rows up in: tables, named windows and aggregations.

mod rollup;
mod shared;
mod table;

use dunlin_plan::{Channel, Datum, Expr, Lookup, RelationKind, TimeRange};
use dunlin_protocol::{TableRows, Timestamp};

use self::rollup::Rollups;
use self::shared::SharedTable;
use self::table::Table;
use crate::eval::{Env, Meter, Scope};
use crate::operator::window::WindowState;
use crate::rows::NEVER;
use crate::rows::Row;
use crate::state::{State, StateMismatch};

#[derive(Debug, Default)]
pub(crate) enum Store {
    #[default]
    None,
    Table(Box<Table>),
    /// With the deadline of its timer in the unit's queue.
    Window(Box<WindowState>, Timestamp),
    Aggregation(Box<Rollups>),
    /// A shared table is [`Store::None`] until it has been given rows.
    Shared(Box<SharedTable>),
}

impl Store {
    pub fn new(channel: &Channel) -> Self {
        match &channel.relation.kind {
            _ if channel.is_inside || channel.relation.is_shared_table() => Store::None,
            RelationKind::Table { primary_key } => {
                Store::Table(Box::new(Table::new(primary_key, &channel.indexes)))
            }
            RelationKind::Window(plan, _) => {
                let index = channel.indexes.first().map(|columns| columns[0]);
                Store::Window(Box::new(WindowState::indexed_by(plan, index)), NEVER)
            }
            RelationKind::Aggregation(plan) => Store::Aggregation(Box::new(Rollups::new(plan))),
            _ => Store::None,
        }
    }

    pub fn shared(rows: &TableRows, channel: &Channel) -> Self {
        Store::Shared(Box::new(SharedTable::new(rows, channel)))
    }

    /// `None` if it is no store, or no part of the unit's state.
    pub fn save(&self) -> Option<State> {
        match self {
            Store::None | Store::Shared(_) => None,
            Store::Table(table) => Some(State::Table(table.rows().collect())),
            Store::Window(window, _) => window.save().map(State::Window),
            Store::Aggregation(rollups) => Some(State::Rollup(rollups.save())),
        }
    }

    /// It must be as good as new.
    pub fn load(&mut self, kind: &RelationKind, saved: &State) -> Result<(), StateMismatch> {
        match (self, kind, saved) {
            (Store::Table(table), _, State::Table(rows)) => {
                rows.iter().for_each(|row| table.insert(row, &Meter::default()));
                Ok(())
            }
            (Store::Window(window, _), RelationKind::Window(plan, _), State::Window(saved)) => {
                window.load(plan, saved)
            }
            (Store::Aggregation(own), RelationKind::Aggregation(plan), State::Rollup(saved)) => {
                own.load(plan, saved)
            }
            _ => Err(StateMismatch),
        }
    }

    /// Visits at least the rows that satisfy `lookup`, whose keys and range `scope` can evaluate.
    pub fn candidates(
        &self,
        kind: &RelationKind,
        (lookup, range): (&Lookup, Option<&TimeRange>),
        scope: &Scope<'_>,
        visit: &mut dyn FnMut(&Row),
    ) {
        match (self, kind, range) {
            (Store::Table(table), ..) => table.candidates(lookup, scope).for_each(|(_, row)| visit(row)),
            (Store::Shared(table), ..) => {
                table.any(lookup, scope, |row| {
                    visit(row);
                    false
                });
            }
            (Store::Window(window, _), ..) => window.candidates(lookup, scope, visit),
            (Store::Aggregation(rollups), RelationKind::Aggregation(plan), Some(range)) => {
                rollups.read(plan, range, scope, visit);
            }
            _ => {}
        }
    }

    pub fn rows(&self) -> Box<dyn Iterator<Item = &Row> + '_> {
        match self {
            Store::Table(table) => Box::new(table.rows()),
            Store::Window(window, _) => window.rows(),
            Store::None | Store::Aggregation(_) | Store::Shared(_) => Box::new(std::iter::empty()),
        }
    }

    /// Whether it may have a row with this value in this column.
    pub fn may_hold(&self, column: u16, value: &Datum, env: &Env<'_>) -> bool {
        match self {
            Store::Table(table) => table.may_hold(column, value),
            Store::Window(window, _) => window.may_hold(Some((&Expr::field(0, column), value)), env),
            Store::None | Store::Aggregation(_) | Store::Shared(_) => true,
        }
    }

    /// Whether it is a table with a row that satisfies `lookup`.
    pub fn contains(&self, lookup: &Lookup, scope: &Scope<'_>) -> bool {
        match self {
            Store::Table(table) => table.find(lookup, scope).next().is_some(),
            Store::Shared(table) => table.any(lookup, scope, |stored| {
                scope.env.meter.work(1);
                Scope { stored, ..*scope }.holds(lookup.condition())
            }),
            Store::None | Store::Window(..) | Store::Aggregation(_) => false,
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Store::None | Store::Shared(_) => 0,
            Store::Table(table) => table.size_bytes(),
            Store::Window(window, _) => window.size_bytes(),
            Store::Aggregation(rollups) => rollups.size_bytes(),
        }
    }
}
