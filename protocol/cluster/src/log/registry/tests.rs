use std::sync::Arc;

use super::*;
use crate::crdt::{Edit, Version};
use crate::log::*;
use dunlin_protocol::*;

fn unit(name: &str, fingerprint: u128, reads: &[&str], writes: &[&str]) -> Arc<UnitSpec> {
    let read = |stream: &&str| StreamUse {
        stream: (*stream).into(),
        columns: ColumnSet::ALL,
        ..StreamUse::default()
    };
    Arc::new(UnitSpec {
        queries: vec![name.into()],
        fingerprint,
        reads: reads.iter().map(read).collect(),
        writes: writes.iter().map(|&stream| stream.into()).collect(),
        ..UnitSpec::default()
    })
}

fn edit(counter: u64, ty: Type, units: Vec<Arc<UnitSpec>>) -> Edit {
    let streams = vec![Arc::new(Schema::new(StreamName::shared("A"), &[("x", ty)]))];
    let definition =
        AppDefinition { text: String::new(), prelude: "".into(), streams, unspooled: vec![], units };
    Edit {
        version: Version { counter, peer: PeerId(1) },
        definition: Some(Arc::new(definition)),
        from_start: false,
    }
}

fn apply(registry: &mut Registry, control: Control) -> Vec<UnitId> {
    registry.apply(&Record { offset: registry.revision(), stamp: 0, body: Body::Control(Arc::new(control)) })
}

fn submit(registry: &mut Registry, app: &str, edit: Edit) -> Option<String> {
    apply(registry, registry.reconcile(&app.into(), &edit, FeedId::MAIN).unwrap());
    assert_eq!(registry.reconcile(&app.into(), &edit, FeedId::MAIN), None);
    registry.app(app).unwrap().refusal.clone()
}

#[test]
fn an_update_keeps_unchanged_units_and_swaps_the_rest() {
    let mut registry = Registry::default();
    submit(&mut registry, "app", edit(1, Type::Int, vec![unit("a", 1, &[], &[]), unit("b", 2, &[], &[])]));
    submit(&mut registry, "app", edit(2, Type::Int, vec![unit("b", 3, &[], &[]), unit("a", 1, &[], &[])]));
    assert_eq!(registry.app("app").unwrap().units, [UnitId(0), UnitId(2)]);
    assert!(registry.live_unit(UnitId(1)).unwrap().stopped);

    apply(&mut registry, Control::Finished(vec![UnitId(1)]));
    assert_eq!([0, 1, 2, 3].map(|id| registry.has_ended(UnitId(id))), [false, true, false, false]);
}

#[test]
fn a_recreated_app_and_a_failed_unit_start_anew() {
    let mut registry = Registry::default();
    let same = |counter| edit(counter, Type::Int, vec![unit("a", 1, &[], &[])]);
    submit(&mut registry, "app", same(1));
    submit(&mut registry, "app", Edit { definition: None, ..same(2) });
    submit(&mut registry, "app", same(3));
    assert_eq!(registry.app("app").unwrap().units, [UnitId(1)]);

    apply(&mut registry, Control::Failed { unit: UnitId(1), cause: "too large".into() });
    submit(&mut registry, "app", same(4));
    assert_eq!(registry.app("app").unwrap().units, [UnitId(2)]);
    assert_eq!(registry.unit(UnitId(1)), None);
}

#[test]
fn a_stream_changes_shape_only_while_no_other_app_uses_it() {
    let mut registry = Registry::default();
    submit(&mut registry, "one", edit(1, Type::Int, vec![]));
    assert_eq!(submit(&mut registry, "one", edit(2, Type::Long, vec![])), None);
    assert_eq!(
        submit(&mut registry, "two", edit(1, Type::Int, vec![])).unwrap(),
        "the app has `define stream A (x int)`, but app 'one' has `define stream A (x long)`"
    );
}

#[test]
fn cycles_between_units_are_refused_and_loops_inside_one_are_not() {
    let mut registry = Registry::default();
    let mut add = |app, reads, writes| {
        submit(&mut registry, app, edit(1, Type::Int, vec![unit("q", 1, reads, writes)])).is_some()
    };
    assert!(!add("inside", &["A", "B"], &["B", "C"]));
    assert!(!add("next", &["C"], &["D"]));
    assert!(!add("last", &["D"], &[]));
    assert!(add("back", &["D"], &["A"]));
    assert!(add("back into the middle", &["D"], &["B"]));
    assert!(add("second inside", &["B"], &["B"]));
    assert_eq!(registry.depth(), 3);
}

fn terms(state_bytes: u64) -> Control {
    Control::Terms(Terms { limits: QueryLimits { state_bytes, ..QueryLimits::default() }, semantics: 2 })
}

#[test]
fn a_failed_unit_resumes_under_the_present_limits_and_one_that_was_given_up_does_not() {
    let (mut registry, [a, b, c]) = (Registry::default(), [0, 1, 2].map(UnitId));
    apply(&mut registry, terms(10));
    let units = ["a", "b", "c"].map(|name| unit(name, 1, &[], &[]));
    submit(&mut registry, "app", edit(1, Type::Int, units.into()));
    for unit in [a, b] {
        apply(&mut registry, Control::Failed { unit, cause: "too large".into() });
    }
    apply(&mut registry, Control::GaveUp { unit: b, reason: "the log filled up".into() });
    assert_eq!([a, b, c].map(|id| registry.active_unit(id).is_some()), [false, false, true]);
    assert_eq!([a, b].map(|id| registry.has_ended(id)), [false, true]);

    apply(&mut registry, terms(20));
    apply(&mut registry, Control::Pause { units: vec![a, b, c], paused: false });
    let seen = |id| {
        let unit = registry.unit(id).unwrap();
        (unit.failure.as_deref(), unit.resumptions, unit.limits.unwrap().state_bytes)
    };
    assert_eq!(
        [a, b, c].map(seen),
        [(None, 1, 20), (Some("too large; then the log filled up"), 0, 10), (None, 0, 10)]
    );
}

#[test]
fn a_unit_from_before_any_terms_takes_the_first() {
    let mut registry = Registry::default();
    submit(&mut registry, "app", edit(1, Type::Int, vec![unit("a", 1, &[], &[])]));
    for bytes in [10, 20] {
        apply(&mut registry, terms(bytes));
    }
    assert_eq!(registry.unit(UnitId(0)).unwrap().limits.unwrap().state_bytes, 10);
}
