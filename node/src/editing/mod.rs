//! Turns a user's edit into a request to the peer. It compiles, and so runs on another thread than the peer's.
//!
//! A whole text without conditions goes through the catalog, so that a cut-off peer can take it. Any other edit is a
//! [`Proposal`], which holds only if the app is still as the [`Basis`] has it.

mod conditions;
mod forecast;
mod index;
mod query;

use std::sync::Arc;

pub use conditions::{Conditions, Tags};
use dunlin_cluster::crdt::Proposal;
use dunlin_query::Diagnostics;
pub use forecast::{Fates, Forecast, Retained};
pub use query::{QueryEditor, QueryError};

use crate::peer::request::{Refusal, RefusalKind, Request};
use crate::peer::source::Basis;

/// An edit that has been worked out.
pub struct Prepared {
    pub request: Request,
    pub warnings: Diagnostics,
    /// The units that the request names are those of this. It may be later than the one that the caller had.
    pub basis: Basis,
}

/// Completes the request that submits or removes a whole app.
pub fn whole(mut request: Request, basis: &Basis, conditions: &Conditions) -> Result<Request, Refusal> {
    let Request::Edit { app, definition, options, .. } = &mut request else { return Ok(request) };
    options.earlier_text = definition.as_ref().and_then(|_| basis.source.unrecorded_text());
    if !conditions.needs_writer() {
        return Ok(request);
    }
    conditions.check(&format!("app '{app}'"), basis.exists, basis)?;
    if definition.is_none() && !basis.exists {
        return Err(no_such_app(app));
    }
    options.proposal = Some(Arc::new(Proposal { based_on: basis.source.number, query: None, scope: None }));
    // The options hold it, packed.
    definition.iter_mut().for_each(|definition| Arc::make_mut(definition).text = String::new());
    Ok(request)
}

fn no_such_app(app: &str) -> Refusal {
    RefusalKind::NotFound.because(format!("there is no app '{app}'"), "see `dunlin apps`")
}
