use dunlin_cluster::log::Control;
use dunlin_cluster::wire::Answer;
use dunlin_protocol::PeerId;

use super::*;
use crate::peer::fixture::{self, node};

/// Runs a test on the parts of a peer that has this view, and has done nothing yet.
fn with_parts(view: &ClusterView, test: impl FnOnce(Parts<'_>)) {
    let (disk, rng) = (fixture::disk(), || fastrand::Rng::with_seed(1));
    test(Parts {
        view,
        catalog: &Catalog::open(&disk, rng()).unwrap(),
        placement: &Placement::open(&disk, view, rng()).unwrap(),
        intake: &Intake::new(disk.clone(), rng()),
        tentative: &Tentative::default(),
        connectors: &ConnectorReports::default(),
    });
}

#[test]
fn a_request_is_ready_once_the_registry_is_as_fresh_as_the_writers() {
    let (mut view, mut effects) = (fixture::view(&[node(1)]), Effects::default());
    let mut requests = Requests::new(fastrand::Rng::with_seed(1));
    requests.admit(7, Request::Apps { from: 0 }, &view, &mut effects);
    let info = FeedInfo { start: 0, commit: 1, revision: 1, pinned_by: None };
    with_parts(&view, |parts| {
        requests.on_answer((FeedId::MAIN, 7), Ok(Answer::Inspected(info)), parts, &mut effects)
    });
    assert!(requests.take_ready().is_none());
    fixture::apply(&mut view, Control::Forgot(PeerId(9)));
    with_parts(&view, |parts| requests.advance_all(parts, &mut effects));
    assert_eq!(requests.take_ready().map(|ready| ready.ticket), Some(7));
}

#[test]
fn the_calls_of_a_client_that_has_gone_are_cancelled_and_it_gets_no_reply() {
    let (mut view, mut effects) = (fixture::view(&[node(1)]), Effects::default());
    let mut requests = Requests::new(fastrand::Rng::with_seed(1));
    with_parts(&view, |parts| {
        let settle = Ready { ticket: 7, request: Request::Settle, infos: BTreeMap::new() };
        let outcome = requests.begin(settle, parts, &mut effects);
        requests.conclude(7, outcome, parts, &mut effects);
    });
    requests.cancel(7, &view, &mut effects);
    view.now.ms += LONG_PATIENCE_MS;
    with_parts(&view, |parts| requests.advance_all(parts, &mut effects));
    let effects: Vec<_> = effects.collect();
    assert!(
        matches!(effects[..], [Effect::Call { .. }, Effect::Cancel(_, Purpose::Request(7))]),
        "{effects:?}"
    );
}
