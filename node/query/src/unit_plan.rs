//! One unit of an app: a shape, which it may have in common with thousands of others, and what sets it apart.

use std::sync::Arc;

use dunlin_plan::{Datum, Shapes, Unit};
use dunlin_protocol::{RangeSet, UnitId};

/// The queries of an app that must run together, checked and ready for an engine.
#[derive(Clone, Debug)]
pub struct UnitPlan {
    #[doc(hidden)]
    pub shape: Arc<Unit>,
    /// The values of the shape's parameters.
    #[doc(hidden)]
    pub constants: Box<[Datum]>,
    /// Each query's name and position.
    #[doc(hidden)]
    pub labels: Box<[Label]>,
    /// A hash of its tokens and of the definitions that it uses. A cluster keeps a unit for as long as this stays.
    #[doc(hidden)]
    pub fingerprint: u128,
    /// Earlier units whose results it has seen already, or works out itself, though they reach it through the log.
    #[doc(hidden)]
    pub forebears: Option<Arc<RangeSet>>,
}

/// What a query's text says of it, besides what it does.
#[derive(Clone, Debug)]
pub struct Label {
    pub name: Arc<str>,
    /// Its place among the queries of the text that it was compiled from.
    pub position: u32,
}

impl UnitPlan {
    /// A plan whose constants still stand in its expressions.
    pub(crate) fn new(unit: Unit, labels: Box<[Label]>, fingerprint: u128) -> Self {
        Self { shape: Arc::new(unit), constants: Box::default(), labels, fingerprint, forebears: None }
    }

    /// The same plan with its constants taken out, and the rest shared with all others of its shape.
    pub(crate) fn shaped(self, shapes: &mut Shapes) -> Self {
        let (shape, constants) = shapes.intern(self.shape);
        Self { shape, constants, ..self }
    }

    /// A copy that builds the same state, and gives no results.
    pub(crate) fn silenced(mut self) -> Self {
        Arc::make_mut(&mut self.shape).queries.iter_mut().for_each(|query| query.is_silent = true);
        self
    }

    #[doc(hidden)]
    pub fn descends_from(&self, unit: UnitId) -> bool {
        self.forebears.as_ref().is_some_and(|forebears| forebears.contains(unit.0))
    }

    /// Those whose results it gives, in the order of the text.
    pub fn query_names(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        let mut own = self.labels.iter().zip(&self.queries).filter(|(_, query)| !query.is_silent);
        (0..own.clone().count()).map(move |_| &own.next().expect("it was counted").0.name)
    }

    /// Where the query of this name is among its queries. A silent copy of it does not count.
    #[doc(hidden)]
    pub fn place_of(&self, name: &str) -> Option<u32> {
        let mut all = (0..).zip(self.labels.iter().zip(&self.queries));
        all.find(|(_, (label, query))| *label.name == *name && !query.is_silent).map(|(place, _)| place)
    }

    /// Whether its results for an event depend on no earlier event, and on no clock.
    pub fn is_stateless(&self) -> bool {
        self.shape.is_stateless()
    }
}

#[doc(hidden)]
impl std::ops::Deref for UnitPlan {
    type Target = Unit;

    fn deref(&self) -> &Unit {
        &self.shape
    }
}
