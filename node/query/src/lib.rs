//! Dunlin's front end: SiddhiQL text to checked plans, cut into units.
//!
//! [`compile`] parses and checks one statement at a time, and then groups the queries that must run
//! together. Plans never travel: [`App::definition`] gives each unit as text, and a node turns that back
//! into a plan with a [`Prelude`].
//!
//! ```
//! let text = "define stream Trades (symbol string, price double);
//!             from Trades[price > 100] select symbol insert into Dear;";
//! let app = dunlin_query::compile(text, &Default::default())?;
//! assert_eq!(app.units().len(), 1);
//! # Ok::<(), dunlin_query::Diagnostics>(())
//! ```
#![warn(missing_docs)]

mod app;
mod check;
mod condition;
#[doc(hidden)]
pub mod connector;
mod cost;
mod diagnostics;
mod distribute;
#[doc(hidden)]
pub mod outline;
mod prelude;
mod request;
mod spec;
mod split;
mod syntax;
mod unit_plan;
mod units;
mod wiring;

pub use app::{App, Options, compile};
#[doc(hidden)]
pub use app::{Setup, compile_with};
#[doc(hidden)]
pub use condition::Condition;
pub use diagnostics::{Diagnostic, Diagnostics};
pub use prelude::Prelude;
#[doc(hidden)]
pub use request::request_on_shared_table;
pub use unit_plan::UnitPlan;
