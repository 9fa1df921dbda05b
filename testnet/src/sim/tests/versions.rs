//! The history of an app, conditional edits, and edits of one query.

use dunlin::peer::request::{Edited, RefusalKind};
use dunlin::peer::source::{Basis, Obstacle};
use fastrand::Rng;

use super::*;
use crate::sim::clients::Errand;
use crate::sim::operations::LAST_RELEASE;
use crate::sim::proposals::Wish;

fn wish(query: Option<&str>, text: Option<&str>) -> Wish {
    Wish {
        app: "a".into(),
        query: query.map(String::from),
        text: text.map(String::from),
        manner: Default::default(),
    }
}

impl World {
    fn basis(&mut self, host: usize) -> Basis {
        let Ok(Reply::Basis(basis)) = self.request(host, Request::Basis("a".into())) else {
            panic!("no basis")
        };
        *basis
    }

    /// All are worked out from the app as it is, and then sent at once, each to another peer.
    fn at_once(&mut self, wishes: &[Wish]) -> Vec<Result<Edited, Refusal>> {
        let hosts = self.hosts.len();
        let mut prepare = |(number, wish)| {
            let basis = self.basis(number % hosts);
            (number % hosts, self.work_out(number % hosts, wish, &basis))
        };
        let requests: Vec<_> = wishes.iter().enumerate().map(&mut prepare).collect();
        let tickets =
            Vec::from_iter(requests.into_iter().map(|(host, it)| Ok(self.ask(host, it?, Errand::Kept))));
        self.until(|world| tickets.iter().flatten().all(|ticket| world.clients.replies.contains_key(ticket)));
        let reply =
            |ticket: Result<_, Refusal>| match self.clients.replies.remove(&ticket?).flatten().unwrap()? {
                Reply::Edited(edited) => Ok(edited),
                other => panic!("{other:?}"),
            };
        tickets.into_iter().map(reply).collect()
    }

    fn put(&mut self, query: &str, text: Option<&str>) -> Result<Edited, Refusal> {
        self.at_once(&[wish(Some(query), text)]).remove(0)
    }

    fn text(&mut self, host: usize) -> String {
        self.apps(host).remove(0).source.text().unwrap()
    }
}

fn count_applied(outcomes: &[Result<Edited, Refusal>]) -> usize {
    outcomes.iter().filter(|outcome| matches!(outcome, Ok(Edited::Applied { .. }))).count()
}

#[test]
fn of_conditional_edits_at_different_peers_one_is_made_and_the_others_leave_no_trace() {
    let mut world = cluster(3);
    for round in 0..3 {
        let texts = [0, 1, 2].map(|number| format!("{COUNT} -- {round} {number}"));
        let outcomes = world.at_once(&texts.clone().map(|text| wish(None, Some(&text))));
        assert_eq!(count_applied(&outcomes), 1, "{outcomes:?}");
        let winner = outcomes.iter().position(|outcome| *outcome != Ok(Edited::Overtaken)).unwrap();
        for host in 0..3 {
            let app = world.apps(host).remove(0);
            assert_eq!((app.version, &*app.state, app.conflicts.len()), (round + 1, "running", 0));
            assert_eq!(app.source.text().unwrap(), texts[winner]);
        }
    }
    world.steps(&["kill all", "restart all", "await running"]);
    assert_eq!(world.basis(1).source.history.listed("a").count(), 3);

    // Neither the catalog nor the history keeps a removed app, and its numbers are not given again.
    world.submit_text(0, "a", COUNT).unwrap();
    assert_eq!(count_applied(&world.at_once(&[wish(None, None), wish(None, None)])), 1);
    world.until(|world| world.disagreement().is_none());
    assert!(world.peers().all(|peer| peer.tables().0.iter().count() == 0));
    assert!(world.apps(2).is_empty() && world.basis(2).source.history.apps().count() == 0);
    assert!(matches!(
        world.submit_text(1, "a", COUNT),
        Ok(Reply::Edited(Edited::Applied { version: 6, .. }))
    ));
}

#[test]
fn a_cut_off_peer_makes_no_proposal_and_its_whole_text_is_not_lost_to_them() {
    let mut world = cluster(3);
    world.submit_text(0, "a", COUNT).unwrap();
    world.steps(&["partition n3"]);
    let later = format!("{COUNT} -- later");
    assert!(matches!(world.submit_text(2, "a", &later), Ok(Reply::Edited(Edited::Pending))));
    assert!(
        matches!(world.basis(2).obstacle, Some(Obstacle::Lasting(it)) if it.kind == RefusalKind::Unavailable)
    );
    ["x", "y"].into_iter().for_each(|name| _ = world.put(name, Some("from In insert into Other")).unwrap());
    world.steps(&["heal"]);
    world.until(|world| world.disagreement().is_none());
    assert_eq!((world.text(1), world.basis(1).source.number), (later, 4));
}

#[test]
fn an_app_from_protocol_2_keeps_its_text_as_its_first_version() {
    let mut world = cluster_of(1, |config| config.release = LAST_RELEASE);
    world.submit_text(0, "a", COUNT).unwrap();
    world.send(0, 1).unwrap();
    assert!(
        matches!(world.basis(0).obstacle, Some(Obstacle::Lasting(it)) if it.cause.contains("protocol 3"))
    );
    world.upgrade(0, dunlin_cluster::release::Release::THIS, false).unwrap();
    world.until(|world| world.peers().all(|peer| peer.is_ready() && peer.tables().2[0].protocol() == 3));
    world.put("more", Some("from In insert into More")).unwrap();
    let source = world.basis(0).source;
    assert_eq!(source.text_of(1).unwrap(), COUNT);
    assert_eq!(source.text().unwrap(), format!("{COUNT}\n@info(name='more') from In insert into More;\n"));
    world.check_text(0, "a", true).unwrap();
    world.send(0, 1).unwrap();
    assert_eq!(world.results("a"), [1, 2]);
}

#[test]
fn edits_of_different_queries_go_side_by_side_and_the_history_stays_bounded() {
    let mut world = cluster(3);
    let head = "define stream In (n int); define stream Out (n int); from In[n > 0] insert into Big;";
    world.submit_text(0, "a", head).unwrap();
    let mut texts = Vec::new();
    for round in 0..40 {
        let alert =
            |user| wish(Some(&format!("u{user}")), Some(&format!("from Big[n > {round}] insert into Out")));
        assert_eq!(count_applied(&world.at_once(&Vec::from_iter((0..12).map(alert)))), 12);
        texts.push((world.basis(0).source.number, world.text(round % 3)));
    }
    world.check_text(1, "a", true).unwrap();
    world.steps(&["kill all", "restart all", "await running"]);
    let source = world.basis(2).source;
    assert_eq!(source.history.listed("a").count(), 100);
    assert!(source.history.versions_up_to("a", u64::MAX).count() < 300);
    texts[32..].iter().for_each(|(number, text)| assert_eq!(source.text_of(*number).unwrap(), *text));
}

#[test]
fn an_edit_keeps_state_even_if_its_peer_has_meanwhile_seen_a_later_version() {
    let mut world = cluster(1);
    let text = "define stream In (n int); define table T (n int);
        from In[not (T.n == n in T)] select count() as seen insert into Out;";
    world.submit_text(0, "a", text).unwrap();
    world.send(0, 1).unwrap();
    let (early, reader) = (world.basis(0), Some("from In[T.n == n in T] insert into Found"));
    ["x", "y"].into_iter().for_each(|name| _ = world.put(name, reader).unwrap());
    world.put("other", Some("from In insert into Other")).unwrap();
    let request = world.work_out(0, &wish(Some("z"), reader), &early).unwrap();
    assert!(matches!(world.request(0, request), Ok(Reply::Edited(Edited::Applied { .. }))));
    world.send(0, 1).unwrap();
    assert_eq!(world.results("a"), [1, 2]);
}

/// Its streams are so few that most queries are tied to others, in every way that there is.
fn tied_query(rng: &mut Rng) -> String {
    let mut pick = |names: &[&'static str]| names[rng.usize(..names.len())];
    let (from, other) =
        (pick(&["In", "In", "Side", "Lent", "D1", "D2", "D3", "W"]), pick(&["In", "Side", "D1"]));
    let into = pick(&["Out", "Out", "Side", "D1", "D2", "D3", "Own", "T", "W"]);
    let number = rng.u8(..3);
    match rng.u8(..14) {
        0 | 1 => format!("from {from}#window.time(1 sec) select max(n) as n insert into {into}"),
        2 => format!("from {from} as s join T as t on s.n == t.n select s.n insert into {into}"),
        3 => format!("from {from}[T.n == n in T] insert into {into}"),
        4 => format!("from every a={from} -> b={other}[n > {number}] select b.n insert into {into}"),
        5 => format!(
            "partition with (n of {from}) begin from {from} select min(n) as n insert into {into}; end"
        ),
        6 => format!("@dist(execGroup='g{number}') from {from} insert into {into}"),
        7 => format!("from !Side select n insert into {into}"),
        8 => format!("from {from} select n * 1.5 as n insert into Own"),
        _ => format!("from {from}[n > {number}] insert into {into}"),
    }
}

#[test]
fn after_any_edits_of_single_queries_an_app_runs_the_units_of_its_text() {
    let mut applied = 0;
    for seed in 0..16 {
        let (mut world, mut rng, is_exact) = (cluster(1), Rng::with_seed(seed), seed % 3 > 0);
        let playback = if seed % 4 == 0 { "@app:playback" } else { "" };
        world.submit_text(0, "lender", "define stream Lent (n int);").unwrap();
        let text = format!(
            "{playback} define stream In (n int); @OnError(action='stream') define stream Side (n int);
             define stream Out (n int); -- a comment
             from In[n > 1] insert into D1; from D1 insert into Out; define table T (n int);
             define window W (n int) length(3); from D1[n < 5] insert into D2;
             partition with (n of In) begin @info(name='q0') from In insert into #I; from #I insert into Out;
               @info(name='q1') from In select count() as n insert into Counts end"
        );
        world.submit_text(0, "a", &text).unwrap();
        for _ in 0..60 {
            let mut edit = || {
                let text = (rng.u8(..3) > 0).then(|| tied_query(&mut rng));
                let is_unnamed = rng.u8(..8) == 0 && !is_exact;
                let name =
                    if is_unnamed { format!("query{}", rng.u8(1..5)) } else { format!("q{}", rng.u8(..9)) };
                wish(Some(&name), text.as_deref())
            };
            applied += count_applied(&world.at_once(&[edit(), edit(), edit()]));
            world.check_text(0, "a", is_exact).unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
        }
    }
    assert!(applied > 500, "{applied}");
}
