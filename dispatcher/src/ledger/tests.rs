use std::sync::Arc;

use dunlin_cluster::crdt::{Edit, Version};
use dunlin_cluster::log::{QueryLimits, Run, Terms, row_hashes};
use dunlin_cluster::wire::Report;
use dunlin_protocol::*;

use super::*;

const UNIT: UnitId = UnitId(0);

impl Ledger {
    /// It has one unit, which has started under semantics 2.
    fn with_a_unit() -> Self {
        let mut ledger = Self::default();
        ledger.control(Control::Terms(Terms { limits: QueryLimits::default(), semantics: 2 }));
        let units = vec![Arc::new(UnitSpec {
            queries: vec!["q".into()],
            body: "from S".into(),
            reads: vec![StreamUse { stream: "Out".into(), ..StreamUse::default() }],
            ..UnitSpec::default()
        })];
        let definition = AppDefinition {
            text: String::new(),
            prelude: "".into(),
            streams: vec![],
            unspooled: vec![],
            units,
        };
        let version = Version { counter: 1, peer: PeerId(1) };
        let edit = Edit { version, definition: Some(Arc::new(definition)), options: Default::default() };
        ledger.control(ledger.registry.reconcile(&"app".into(), &edit, FeedId::MAIN).unwrap());
        ledger
    }

    fn control(&mut self, control: Control) {
        self.apply(&Record { offset: self.end, stamp: 0, body: Body::Control(Arc::new(control)) });
    }

    /// Returns how many records the report led to, and whether the unit must be loaded again.
    fn hear(&mut self, semantics: u32, report: Report) -> (usize, bool) {
        let admission = self.admit(report, semantics, 0).unwrap();
        let outcome = (admission.bodies.len(), admission.out_of_step.contains(&UNIT));
        admission
            .bodies
            .into_iter()
            .for_each(|body| self.apply(&Record { offset: self.end, stamp: 0, body }));
        outcome
    }

    fn failure(&self) -> Option<&str> {
        self.registry.unit(UNIT).unwrap().failure.as_deref()
    }
}

/// The unit's first results.
fn results(values: &[i32]) -> Report {
    let schema = Arc::new(Schema::new(StreamName::shared("Out"), &[("n", Type::Int)]));
    let mut events = EventsBuilder::default();
    values.iter().for_each(|&n| events.push(&schema, 0, &[Value::Int(n).into()]).unwrap());
    let (events, from) = (events.finish(), ResultMark::default());
    let runs =
        vec![Run { unit: UNIT, from, to: row_hashes(&events).into_iter().fold(from, ResultMark::after) }];
    let sources = vec![Source { unit: UNIT, app: "app".into(), query: "q".into() }];
    Report::Results(Arc::new(Results { events, sources, event_sources: vec![0; values.len()], runs }))
}

#[test]
fn a_units_events_are_counted_from_its_start_and_are_unknown_in_a_ledger_of_format_2() {
    let mut ledger = Ledger::with_a_unit();
    ledger.hear(2, results(&[1, 2, 3]));
    ledger.apply(&Record { offset: ledger.end, stamp: 0, body: Body::Tick });
    let details = Details { events: vec![("Out".into(), 3)], results: 2..5 };
    assert_eq!(ledger.details(UNIT, 0), Some(details));
    assert_eq!(postcard::from_bytes::<Ledger>(&postcard::to_stdvec(&ledger).unwrap()).unwrap(), ledger);

    let earlier: Ledger = postcard::from_bytes(&ledger.to_format_2().unwrap()).unwrap();
    assert_eq!(earlier.details(UNIT, 3), Some(Details { events: Vec::new(), results: 3..6 }));
}

#[test]
fn a_copy_that_disagrees_fails_the_unit_and_keeps_its_checkpoint() {
    let mut ledger = Ledger::with_a_unit();
    ledger.hear(2, results(&[1]));
    ledger.hear(2, results(&[7, 2]));
    assert!(ledger.failure().unwrap().contains("different results"));
    assert_eq!(ledger.standing(UNIT).unwrap().mark.count, 1);
}

#[test]
fn a_copy_of_other_semantics_is_not_heard_and_so_never_disagrees() {
    let (mut ledger, units) = (Ledger::with_a_unit(), RangeSet::from_iter([UNIT.0]));
    ledger.hear(2, results(&[1]));
    assert_eq!(ledger.hear(3, results(&[7, 2])), (0, true));
    assert_eq!(ledger.hear(3, Report::Switch(units.clone())), (1, true));

    let idle = vec![(0, units.clone())];
    for report in [
        results(&[1, 2]),
        Report::Checkpoint(Arc::new(Checkpoint { through: ledger.end, changed: vec![], idle })),
        Report::Progress { through: ledger.end, units: units.clone() },
        Report::Failed { unit: UNIT, resumptions: 0, reason: "too large".into() },
        Report::Switch(units),
    ] {
        assert_eq!(ledger.hear(2, report), (0, true));
    }
    assert_eq!((ledger.failure(), ledger.standing(UNIT).unwrap().semantics), (None, 3));
}

#[test]
fn a_late_report_of_a_failure_does_not_undo_a_resumption() {
    let mut ledger = Ledger::with_a_unit();
    let failed = |resumptions| Report::Failed { unit: UNIT, resumptions, reason: "too large".into() };
    assert_eq!([0, 0].map(|resumptions| ledger.hear(2, failed(resumptions)).0), [1, 0]);
    ledger.control(Control::Pause { units: vec![UNIT], paused: false });
    assert_eq!([0, 1].map(|resumptions| ledger.hear(2, failed(resumptions)).0), [0, 1]);
}

#[test]
fn a_ledger_is_read_as_it_was_stored() {
    let ledger = Ledger::with_a_unit();
    assert_eq!(postcard::from_bytes::<Ledger>(&postcard::to_stdvec(&ledger).unwrap()).unwrap(), ledger);
}
