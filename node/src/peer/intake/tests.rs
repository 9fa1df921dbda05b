use dunlin_cluster::wire::Call;

use super::*;
use crate::peer::calls::{Calls, Purpose};
use crate::peer::effects::Effect;
use crate::peer::fixture::{self, node};

const MAIN: FeedId = FeedId::MAIN;

#[test]
fn a_spooled_batch_is_answered_once_it_is_synced_and_goes_to_the_writer_before_a_later_one() {
    let (mut view, mut effects) = (fixture::view(&[node(1)]), Effects::default());
    let catalog = Catalog::open(&fixture::disk(), fastrand::Rng::with_seed(1)).unwrap();
    let mut intake = Intake::new(fixture::disk(), fastrand::Rng::with_seed(1));
    fixture::cut_off(&mut view);
    intake.take(1, fixture::sending(), &view, &catalog, &mut effects).unwrap();
    assert!(!effects.any(|effect| matches!(effect, Effect::Reply(..))));
    intake.begin_sync(MAIN).unwrap().unwrap().run().unwrap();
    intake.on_synced(MAIN, &mut effects).unwrap();
    assert!(matches!(effects.next(), Some(Effect::Reply(1, Ok(Reply::Sent(Sent::Spooled))))));

    view.calls = Calls::new(2);
    intake.take(2, fixture::sending(), &view, &catalog, &mut effects).unwrap();
    let [Effect::Call { purpose: Purpose::Drain(end), .. }] = effects.by_ref().collect::<Vec<_>>()[..] else {
        panic!("the spool is not alone on its way");
    };
    intake.on_drain_answered(MAIN, end, &Ok(Answer::Appended(Some(0)))).unwrap();
    intake.advance(MAIN, &view, &catalog, &mut effects).unwrap();
    assert!(matches!(effects.next(), Some(Effect::Call { call: Call::Append { spooled: false, .. }, .. })));
}

#[test]
fn one_sync_answers_only_what_it_covered_and_one_call_drains_many_batches() {
    let (mut view, mut effects) = (fixture::view(&[node(1)]), Effects::default());
    let catalog = Catalog::open(&fixture::disk(), fastrand::Rng::with_seed(1)).unwrap();
    let mut intake = Intake::new(fixture::disk(), fastrand::Rng::with_seed(1));
    view.membership.learn_protocol(dunlin_cluster::release::PIPELINED);
    view.membership.publish();
    fixture::cut_off(&mut view);
    (1..=5)
        .for_each(|ticket| intake.take(ticket, fixture::sending(), &view, &catalog, &mut effects).unwrap());
    let job = intake.begin_sync(MAIN).unwrap().unwrap();
    intake.take(6, fixture::sending(), &view, &catalog, &mut effects).unwrap();
    job.run().and_then(|()| intake.on_synced(MAIN, &mut effects)).unwrap();
    assert_eq!(effects.by_ref().filter(|effect| matches!(effect, Effect::Reply(..))).count(), 5);

    intake.advance(MAIN, &view, &catalog, &mut effects).unwrap();
    assert!(
        matches!(effects.next(), Some(Effect::Call { call: Call::AppendSpooled(inputs), .. }) if inputs.len() == 5)
    );
}

#[test]
fn a_spool_waits_for_the_edits_before_it_and_not_for_later_ones() {
    let (mut view, mut effects) = (fixture::view(&[node(1)]), Effects::default());
    let mut catalog = Catalog::open(&fixture::disk(), fastrand::Rng::with_seed(1)).unwrap();
    let mut intake = Intake::new(fixture::disk(), fastrand::Rng::with_seed(1));
    let entry = dunlin_cluster::crdt::AppEntry::default().edited(
        view.me,
        None,
        Some(fixture::definition(1)),
        Default::default(),
    );
    fixture::cut_off(&mut view);
    catalog.edit(vec![("app".into(), entry.clone())], &view, &mut effects).unwrap();
    intake.take(1, fixture::sending(), &view, &catalog, &mut effects).unwrap();
    intake
        .begin_sync(MAIN)
        .unwrap()
        .unwrap()
        .run()
        .and_then(|()| intake.on_synced(MAIN, &mut effects))
        .unwrap();
    let is_drain = |effect| matches!(effect, Effect::Call { purpose: Purpose::Drain(_), .. });

    view.calls = Calls::new(2);
    intake.advance(MAIN, &view, &catalog, &mut effects).unwrap();
    assert!(!effects.any(is_drain));
    catalog.edit(vec![("later".into(), entry.clone())], &view, &mut effects).unwrap();
    fixture::apply_edit(&mut view, entry.winner().unwrap());
    catalog.review(&"app".into(), &view.feeds);
    intake.advance(MAIN, &view, &catalog, &mut effects).unwrap();
    assert!(catalog.is_pending("later") && effects.any(is_drain));
}

#[test]
fn a_request_that_only_one_feed_has_taken_must_be_sent_again() {
    let (taken, full) = (Ok(Sent::Committed { offset: Some(3) }), Err(Refusal::of(Some(Denial::Full))));
    assert_eq!(together(taken.clone(), full.clone()).unwrap_err().kind, RefusalKind::Unavailable);
    assert_eq!(together(full.clone(), full).unwrap_err().kind, RefusalKind::Full);
    assert_eq!(together(taken, Ok(Sent::Spooled)), Ok(Sent::Spooled));
}
