//! All that it takes to run a unit, besides its checkpoint.

use std::sync::Arc;

use dunlin_cluster::log::{Lineage, QueryLimits, Registry, Start};
use dunlin_protocol::{UnitId, UnitSpec};
use dunlin_query::{Prelude, UnitPlan};

#[derive(Clone, Debug)]
pub struct Assignment {
    pub id: UnitId,
    pub spec: Arc<UnitSpec>,
    pub start: Arc<Start>,
    /// None stands for the node's own.
    pub limits: Option<QueryLimits>,
    pub resumptions: u32,
    /// A warmer gives no results.
    pub is_warmer: bool,
    pub descent: Option<Arc<Descent>>,
}

#[derive(Debug)]
pub struct Descent {
    pub lineage: Arc<Lineage>,
    /// The units that the lineage names as its donors.
    pub donors: Vec<Assignment>,
}

impl Assignment {
    /// One that starts without a past.
    pub fn new(id: UnitId, spec: Arc<UnitSpec>, start: Arc<Start>) -> Self {
        Self { id, spec, start, limits: None, resumptions: 0, is_warmer: false, descent: None }
    }

    pub fn of(id: UnitId, registry: &Registry) -> Option<Self> {
        let alone = |id| {
            let (unit, is_warmer) =
                (registry.unit(id)?, registry.estate(id).is_some_and(|it| it.warming.is_some()));
            let new = Self::new(id, unit.spec.clone(), registry.beginning(id)?.clone());
            Some(Self { limits: unit.limits, resumptions: unit.resumptions, is_warmer, ..new })
        };
        let descent = |lineage: &Arc<Lineage>| {
            Arc::new(Descent {
                lineage: lineage.clone(),
                donors: lineage.donors().filter_map(alone).collect(),
            })
        };
        Some(Self { descent: registry.lineage(id).map(descent), ..alone(id)? })
    }

    /// The units whose last states it starts from, unless it has a checkpoint of its own by now.
    pub fn donors(&self) -> &[Assignment] {
        self.descent.as_ref().map_or(&[], |descent| &descent.donors)
    }
}

/// Units come in the order of their apps, so remembering one prelude is enough.
#[derive(Default)]
pub(crate) struct Compiler(Option<(Arc<Start>, Prelude)>);

impl Compiler {
    pub fn compile(&mut self, assignment: &Assignment) -> Result<Arc<UnitPlan>, String> {
        let Assignment { spec, start, is_warmer, descent, .. } = assignment;
        let refusal = |problem| format!("it cannot compile the query: {problem}");
        let known = self.0.take().filter(|(known, _)| {
            (Arc::ptr_eq(&known.prelude, &start.prelude) || known.prelude == start.prelude)
                && known.app == start.app
        });
        let prelude =
            known.map_or_else(|| Prelude::parse(&start.app, &start.prelude), |(_, prelude)| Ok(prelude));
        let (_, prelude) = self.0.insert((start.clone(), prelude.map_err(refusal)?));
        let forebears = descent.as_ref().and_then(|descent| descent.lineage.forebears.clone());
        Ok(Arc::new(UnitPlan { forebears, ..prelude.compile_copy(spec, *is_warmer).map_err(refusal)? }))
    }
}
