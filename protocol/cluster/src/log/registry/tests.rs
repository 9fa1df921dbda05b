use std::sync::Arc;

use super::*;
use crate::crdt::{Edit, Version};
use crate::log::*;
use crate::pages::{Download, Snapshots};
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
        options: Default::default(),
    }
}

fn apply(registry: &mut Registry, control: Control) -> Vec<UnitId> {
    registry.apply(&Record { offset: registry.revision(), stamp: 0, body: Body::Control(Arc::new(control)) })
}

fn submit(registry: &mut Registry, app: &str, edit: Edit) -> Option<String> {
    apply(registry, registry.reconcile(&app.into(), &edit, FeedId::MAIN).unwrap());
    assert_eq!(registry.reconcile(&app.into(), &edit, FeedId::MAIN), None);
    registry.last_state(app).unwrap().refusal.clone()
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
fn a_stream_is_not_narrowed_while_another_app_uses_it() {
    let mut registry = Registry::default();
    submit(&mut registry, "one", edit(1, Type::Int, vec![]));
    assert_eq!(submit(&mut registry, "one", edit(2, Type::Long, vec![])), None);
    assert_eq!(
        submit(&mut registry, "two", edit(1, Type::Int, vec![])).unwrap(),
        "the app has `define stream A (x int)`, but app 'one' has `define stream A (x long)` \
         (an app may leave attributes out, or add and widen some while it keeps the others)"
    );
}

#[test]
fn no_columns_are_left_out_of_a_stream_while_a_stopped_unit_reads_it() {
    let mut registry = Registry::default();
    submit(&mut registry, "one", edit(1, Type::Int, vec![unit("q", 1, &["A"], &[])]));
    let schema = registry.stream(&StreamName::shared("A")).unwrap();
    assert!(registry.has_usual_positions(&schema));
    submit(&mut registry, "one", edit(2, Type::Int, vec![unit("q", 2, &["A"], &[])]));
    assert!(!registry.has_usual_positions(&schema));
    apply(&mut registry, Control::Finished(vec![UnitId(0)]));
    assert!(registry.has_usual_positions(&schema));
}

#[test]
fn a_stream_without_apps_takes_rows_that_have_more_than_it() {
    let mut registry = Registry::default();
    submit(&mut registry, "one", edit(1, Type::Int, vec![]));
    submit(&mut registry, "one", Edit { definition: None, ..edit(2, Type::Int, vec![]) });
    let is_complete =
        |columns: &[_]| registry.is_complete(&Schema::new(StreamName::shared("A"), columns).into());
    assert!(is_complete(&[("x", Type::Long), ("y", Type::Int)]) && !is_complete(&[("y", Type::Int)]));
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

fn with_own_stream(app: &str, mut edit: Edit) -> Edit {
    let own = Arc::new(Schema::new(StreamName::of_app(app, "Out"), &[("x", Type::Int)]));
    edit.definition.iter_mut().for_each(|it| Arc::make_mut(it).streams.push(own.clone()));
    edit
}

#[test]
fn a_removed_app_keeps_its_version_and_its_streams_in_a_few_dozen_bytes() {
    let (mut registry, out) = (Registry::default(), StreamName::of_app("app", "Out"));
    let first = with_own_stream("app", edit(1, Type::Int, vec![]));
    submit(&mut registry, "app", first.clone());
    let removal = registry.reconcile(
        &"app".into(),
        &Edit { definition: None, ..edit(2, Type::Int, vec![]) },
        FeedId::MAIN,
    );
    apply(&mut registry, removal.unwrap());
    assert_eq!((registry.apps().count(), registry.streams().len()), (0, 1));
    assert!(registry.stream(&out).is_some() && !registry.is_pending("app", first.version));
    assert!(postcard::to_stdvec(&registry.removed.get("app")).unwrap().len() < 24);

    submit(&mut registry, "app", edit(3, Type::Int, vec![]));
    assert!(registry.streams().get(&out).is_some() && registry.removed == RemovedApps::default());
}

/// Whether a unit leads back to itself through another, by following every path.
fn has_cycle(specs: &[&UnitSpec]) -> bool {
    let feeds =
        |a: usize, b: usize| a != b && specs[b].reads.iter().any(|it| specs[a].writes.contains(&it.stream));
    let mut left: Vec<_> = (0..specs.len()).collect();
    while let Some(free) = left.iter().position(|&b| left.iter().all(|&a| !feeds(a, b))) {
        left.remove(free);
    }
    !left.is_empty()
}

#[test]
fn after_any_records_the_index_and_the_pages_agree_with_the_stored_entries() {
    for seed in 0..60 {
        let (mut rng, mut registry) = (fastrand::Rng::with_seed(seed), Registry::default());
        for counter in 1..60 {
            let (app, unit_id) = (rng.char('a'..='f').to_string(), UnitId(rng.u64(..=registry.next_unit)));
            let mut random_unit = |name: &str| {
                let [read, written] = [(); 2].map(|()| rng.char('A'..='E').to_string());
                unit(name, rng.u128(..), &[&read], &[&*written][..rng.usize(..2)])
            };
            let units = vec![random_unit("p"), random_unit("q")];
            let new = with_own_stream(&app, edit(counter, Type::Int, units.clone()));
            let control = match rng.u8(..10) {
                0 => Control::Failed { unit: unit_id, cause: "failed".into() },
                1 => Control::GaveUp { unit: unit_id, reason: "given up".into() },
                2 => Control::Pause { units: vec![unit_id], paused: rng.bool() },
                3 => Control::Finished(registry.stopped_units().collect()),
                4 | 5 => registry
                    .reconcile(&(*app).into(), &Edit { definition: None, ..new }, FeedId::MAIN)
                    .unwrap(),
                _ => {
                    let others = registry.apps().filter(|(name, _)| ***name != *app);
                    let specs =
                        others.flat_map(|(_, it)| registry.specs(it)).chain(units.iter().map(|it| &**it));
                    let is_cycle = has_cycle(&specs.collect::<Vec<_>>());
                    let control = registry.reconcile(&(*app).into(), &new, FeedId::MAIN).unwrap();
                    assert_eq!(matches!(control, Control::Refused { .. }), is_cycle, "seed {seed}");
                    control
                }
            };
            apply(&mut registry, control);

            let sent = |it: Registry| postcard::from_bytes::<Registry>(&postcard::to_stdvec(&it)?);
            assert_eq!(sent(registry.clone()).unwrap(), registry, "seed {seed}");
            let (mut snapshots, mut download) = (Snapshots::default(), Download::default());
            snapshots.tick(0, Some(rng.usize(..300)));
            let mut page = snapshots.first(&registry, 0);
            let whole = loop {
                match download.add(PeerId(1), page.try_map(sent).unwrap(), 0) {
                    Some(whole) => break whole,
                    None => page = snapshots.page(download.due(0).unwrap().1).unwrap(),
                }
            };
            assert_eq!(whole, registry, "seed {seed}");
        }
    }
}
