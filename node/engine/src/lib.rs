//! Dunlin's engine: runs the units of [`dunlin_query`] over columnar batches.
//!
//! It has no clock, no I/O and no threads. A unit's results depend only on its plan, its identity and the
//! events and times that it is given: never on how they are cut into batches, on other units, or on a
//! snapshot and restore in between. `docs/engine.md` follows an event through it.
//!
//! ```
//! use dunlin_engine::{Arrival, Config, Engine};
//! use dunlin_protocol::{EventsBuilder, UnitId, Value};
//!
//! let text = "define stream Trades (price double);
//!             from Trades#window.length(2) select avg(price) as mean insert into Means;";
//! let app = dunlin_query::compile(text, &Default::default())?;
//! let mut engine = Engine::new(Config::default());
//! engine.add_unit(UnitId(1), app.units()[0].clone(), None);
//!
//! let mut events = EventsBuilder::default();
//! for (ts, price) in [(1000, 1.0), (2000, 2.0), (3000, 6.0)] {
//!     events.push(&app.streams()[0], ts, &[Value::Double(price).into()])?;
//! }
//! engine.push(&events.finish(), Arrival::AtTs, &[]);
//! assert_eq!(engine.take_output().events.batches()[0].row(2), [Value::Double(4.0)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Layers
//!
//! A module uses only those of the layers before its own. A test holds the code to this list.
//!
//! 1. `config`, `exact`, `interner`, `packed`, `rows`: limits, exact sums and containers.
//! 2. `eval`, `slice`, `state`, `views`, `watch`: expressions, input, logical state and what state waits for.
//! 3. `clock`, `index`, `physical`, `writer`: time, the filter index, the physical planner and columns of results.
//! 4. `operator`, `output`: windows, patterns, joins and selection, and the results that they give.
//! 5. `snapshot`, `store`, `timeline`: state as bytes, tables and their like, and the times of one step.
//! 6. `shared`: work that many queries have in common.
//! 7. `graph`: the queries of one unit, row by row.
//! 8. `runtime`: all whole units, and the tasks that do their work.
//! 9. `part`: the parts of units that are cut.
//! 10. `engine`: the public face.
//! 11. `funnel`: how far a query's rows have got.
//! 12. `condition`, `explain`, `request`, `succession`, `tables`: questions about rows and a running engine, edits, and loads.
#![warn(missing_docs)]

mod clock;
mod condition;
mod config;
mod engine;
mod eval;
mod exact;
mod explain;
mod funnel;
mod graph;
mod index;
mod interner;
mod operator;
mod output;
mod packed;
mod part;
mod physical;
mod request;
mod rows;
mod runtime;
mod shared;
mod slice;
mod snapshot;
mod state;
mod store;
#[doc(hidden)]
pub mod succession;
mod tables;
mod timeline;
mod views;
mod watch;
mod writer;

#[doc(hidden)]
pub use condition::rows_where;
pub use config::{Config, Failure, Limits};
pub use engine::Engine;
#[doc(hidden)]
pub use engine::LastState;
#[doc(hidden)]
pub use eval::LOG_TARGET;
#[doc(hidden)]
pub use eval::time_calls_by;
pub use explain::Explanation;
#[doc(hidden)]
pub use funnel::Funnel;
pub use output::{Origin, Output};
#[doc(hidden)]
pub use physical::visits::{Planner, Visit, shared_work, visits};
pub use request::RequestError;
#[doc(hidden)]
pub use request::request_on_shared_table;
pub use slice::Arrival;
pub use snapshot::RestoreError;
