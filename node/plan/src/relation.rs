//! Everything that has a name and rows.

use serde::Serialize;
use std::sync::Arc;

use dunlin_protocol::Schema;

use super::{Emit, Expr, Fingerprint, Period, Schedule, Select, Window, Windowed, Zone};

#[derive(Debug)]
pub struct Relation {
    pub schema: Arc<Schema>,
    pub kind: RelationKind,
    /// A hash of its definition's tokens, which is part of a unit's identity on a cluster.
    pub digest: u128,
    pub fingerprint: Fingerprint,
    /// That of the app which names it, for the expressions and windows that read it.
    pub zone: Option<Zone>,
}

/// A plan names a relation by what it means.
impl Serialize for Relation {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.fingerprint.serialize(serializer)
    }
}

#[derive(Clone, Debug, Serialize)]
pub enum RelationKind {
    /// A defined stream, which events may reach from outside.
    Defined,
    /// A stream that is only implied by `insert into`.
    Implied,
    /// `#Name`, within a partition.
    Inner,
    /// `!Name`: the events of a stream that could not be handled, each with the reason.
    Faults(Arc<Relation>),
    Trigger(Trigger),
    Table {
        primary_key: Box<[u16]>,
    },
    Window(Box<Windowed>, Emit),
    Aggregation(Box<Rollup>),
}

#[derive(Clone, Debug, Serialize)]
pub enum Trigger {
    Start,
    Every(i64),
    Cron(Schedule),
}

/// `define aggregation`. Its expressions read the rows of its source.
#[derive(Clone, Debug, Serialize)]
pub struct Rollup {
    /// The columns after the first, which is the start of the period.
    pub select: Select,
    pub time: Expr,
    /// The periods, each with how long its rows are kept.
    pub periods: Vec<(Period, Option<i64>)>,
    pub purge_interval: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Zone>,
}

impl Relation {
    pub fn new(schema: Arc<Schema>, kind: RelationKind, digest: u128) -> Self {
        let fingerprint = Fingerprint::of(&(&schema.stream, &schema.attributes, &kind));
        Self { schema, kind, digest, fingerprint, zone: None }
    }

    pub fn name(&self) -> &str {
        &self.schema.stream.name
    }

    /// Whether its rows can be seen from outside the unit.
    pub fn is_public_stream(&self) -> bool {
        matches!(self.kind, RelationKind::Defined | RelationKind::Implied) || self.takes_undecodable()
    }

    /// Whether it is the fault stream of a stream that has a source.
    pub fn takes_undecodable(&self) -> bool {
        matches!(self.kind, RelationKind::Faults(_)) && self.schema.stream.app.is_none()
    }

    /// Whether it keeps rows that can be looked up.
    pub fn is_stored(&self) -> bool {
        matches!(
            self.kind,
            RelationKind::Table { .. } | RelationKind::Window(..) | RelationKind::Aggregation(_)
        )
    }

    /// Whether it is a `@shared` table, which belongs to the cluster and which queries only read.
    pub fn is_shared_table(&self) -> bool {
        matches!(self.kind, RelationKind::Table { .. }) && self.schema.stream.app.is_none()
    }

    /// Whether its rows are part of a unit's state, so that all queries that use it must run together.
    pub fn is_unit_state(&self) -> bool {
        self.is_stored() && !self.is_shared_table()
    }

    /// Whether its rows come to those who read it.
    pub fn flows(&self) -> bool {
        !matches!(self.kind, RelationKind::Table { .. } | RelationKind::Aggregation(_))
    }

    pub fn window(&self) -> Option<&Window> {
        if let RelationKind::Window(windowed, _) = &self.kind { windowed.window.as_ref() } else { None }
    }

    pub fn has_timers(&self) -> bool {
        matches!(self.kind, RelationKind::Trigger(_)) || self.window().is_some_and(Window::has_timers)
    }

    pub fn reads_clock(&self) -> bool {
        match &self.kind {
            RelationKind::Trigger(_) | RelationKind::Window(..) => true,
            RelationKind::Aggregation(rollup) => {
                !rollup.select.expressions().chain([&rollup.time]).all(Expr::is_pure)
            }
            _ => false,
        }
    }

    pub fn describe(&self) -> String {
        let kind = match self.kind {
            RelationKind::Trigger(_) => "trigger",
            _ if self.is_shared_table() => "shared table",
            RelationKind::Table { .. } => "table",
            RelationKind::Window(..) => "window",
            RelationKind::Aggregation(_) => "aggregation",
            RelationKind::Faults(_) => "fault stream",
            _ => "stream",
        };
        format!("the {kind} `{}`", self.name())
    }
}
