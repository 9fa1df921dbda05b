//! What operators and accidents do to a simulated cluster, and what can be seen of it from above.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use dunlin::peer::request::Request;
use dunlin::peer::{Input, Peer};
use dunlin_cluster::crdt::EditOptions;
use dunlin_cluster::log::{Registry, Segment};
use dunlin_cluster::release::Release;
use dunlin_protocol::FeedId;
use dunlin_query::Options;

use super::host;
use super::world::World;

pub(super) const MAIN_APP: &str = "main";
pub(super) const LAST_RELEASE: Release = Release { newest: 2, ..Release::THIS };
/// It speaks a further protocol, and has other semantics, although its results are the same.
pub(super) const NEXT_RELEASE: Release =
    Release { newest: 4, semantics: Release::THIS.semantics + 1, ..Release::THIS };
/// A real peer gives up handing over after this long.
const STOP_PATIENCE_MS: u64 = 10_000;

pub(super) fn submission_of(app: &str, text: &str, from_start: bool) -> anyhow::Result<Request> {
    let compiled = dunlin_query::compile(text, &Options { name: Some(app.into()), ..Options::default() });
    Ok(Request::submit(
        &compiled.map_err(|problems| anyhow!(problems.render(app, text)))?,
        EditOptions::only_from_start(from_start),
    ))
}

impl World {
    pub fn start_all(&mut self) -> anyhow::Result<()> {
        self.note(format!("{} peers start", self.hosts.len()));
        (0..self.hosts.len()).try_for_each(|host| self.start(host))?;
        let is_ready = |world: &Self, host| world.peer(host).is_some_and(Peer::is_ready);
        self.wait_until(10_000, |world| {
            (0..world.hosts.len()).any(|host| !is_ready(world, host)).then(|| "a peer is not ready".into())
        })
    }

    /// Starts all hosts, and the first app, and the traffic.
    pub fn open(&mut self) -> anyhow::Result<()> {
        self.start_all()?;
        if self.rehearsal.is_some() {
            self.submit_user_apps()?;
        } else {
            let request = self.submission(MAIN_APP, false)?;
            self.await_reply(0, request)??;
        }
        if self.sources.is_on {
            self.await_reply(0, submission_of("source", super::sources::APP, false)?)??;
        }
        self.clients.is_sending = true;
        Ok(())
    }

    pub fn submission(&mut self, app: &str, from_start: bool) -> anyhow::Result<Request> {
        let text = self.clients.traffic.app(app, self.clients.editions, &mut self.rng);
        self.clients.editions += 1;
        submission_of(app, &text, from_start)
    }

    /// A request to move any query of the main app.
    pub fn move_request(&mut self, to: usize) -> anyhow::Result<Request> {
        let first = self.rehearsal.as_ref().and_then(|rehearsal| rehearsal.apps.first());
        let app = first.map_or(MAIN_APP, |it| it.app.name()).to_owned();
        self.move_request_in(&app, to)
    }

    pub fn move_request_in(&mut self, app: &str, to: usize) -> anyhow::Result<Request> {
        let (_, _, registries) = self.best_informed(FeedId::MAIN).context("no peer is up")?.tables();
        let units = registries.into_iter().flat_map(|registry| {
            registry.app(app).into_iter().flat_map(|app| &app.units).filter_map(|&id| registry.unit(id))
        });
        let queries: Vec<_> = units.filter_map(|unit| Some(unit.spec.labels().next()?.to_string())).collect();
        Ok(Request::Move {
            app: app.into(),
            query: self.rng.choice(queries).unwrap_or_default(),
            node: host::name(to),
        })
    }

    pub fn stop(&mut self, hosts: &[usize]) -> anyhow::Result<()> {
        hosts.iter().for_each(|&host| self.give(host, Input::Stop));
        let until_ms = self.now_ms + STOP_PATIENCE_MS;
        while self.now_ms < until_ms && hosts.iter().any(|&host| self.peer(host).is_some()) {
            self.wait(50)?;
        }
        hosts.iter().for_each(|&host| self.kill(host));
        Ok(())
    }

    /// Restarts a host with another release.
    pub fn upgrade(&mut self, host: usize, release: Release, is_abrupt: bool) -> anyhow::Result<()> {
        if is_abrupt {
            self.kill(host)
        } else {
            self.stop(&[host])?
        }
        self.hosts[host].config.release = release;
        self.start(host)
    }

    pub fn wipe(&mut self, host: usize) {
        self.kill(host);
        self.hosts[host].disk = Arc::default();
        if self.hosts.len() > 1 {
            // With itself as its only seed, a blank peer would found another cluster.
            self.hosts[host].config.seeds = (0..2).map(host::address).collect();
        }
        self.wiped.extend(self.places.extract_if(.., |_, place| *place == host).map(|(id, _)| id));
        self.write_off(host);
    }

    pub fn set_frozen(&mut self, host: usize, is_frozen: bool) {
        self.hosts[host].process.iter_mut().for_each(|process| process.is_frozen = is_frozen);
    }

    /// The hosts that no group names form one more.
    pub fn partition(&mut self, groups: &[Vec<usize>]) {
        for group in groups {
            let others: Vec<_> = (0..self.hosts.len()).filter(|host| !group.contains(host)).collect();
            self.network.cut(group, &others);
            self.network.cut(&others, group);
        }
    }

    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        (0..self.hosts.len()).filter_map(|host| self.peer(host))
    }

    /// All that any peer knows of.
    pub fn feeds(&self) -> BTreeSet<FeedId> {
        self.peers().flat_map(Peer::feed_ids).collect()
    }

    pub fn best_informed(&self, feed: FeedId) -> Option<&Peer> {
        self.peers().max_by_key(|peer| peer.feed(feed).map(|feed| (feed.segments().len(), feed.is_writer())))
    }

    pub fn segment_of(&self, feed: FeedId) -> Option<&Segment> {
        self.best_informed(feed)?.feed(feed)?.segments().last()
    }

    pub fn segment(&self) -> Option<&Segment> {
        self.segment_of(FeedId::MAIN)
    }

    pub fn writer_of(&self, feed: FeedId) -> Option<usize> {
        self.places.get(&self.segment_of(feed)?.writer).copied()
    }

    pub fn writer(&self) -> Option<usize> {
        self.writer_of(FeedId::MAIN)
    }

    /// Every feed is.
    pub fn is_protected(&self) -> bool {
        let is_protected = |id: FeedId| {
            let Some(segment) = self.segment_of(id) else { return false };
            let is_filled = |keeper| {
                let feed = self.places.get(keeper).and_then(|&host| self.peer(host)?.feed(id));
                feed.is_some_and(|feed| feed.segments().last() == Some(segment) && feed.is_filled())
            };
            segment.keepers.len() == 3 && segment.keepers.iter().all(is_filled)
        };
        is_protected(FeedId::MAIN) && self.feeds().into_iter().all(is_protected)
    }

    /// A unit that no active node runs as its owner, as the best informed peer has it.
    pub fn idle_unit(&self) -> Option<String> {
        let Some((_, placement, registries)) = self.best_informed(FeedId::MAIN).map(Peer::tables) else {
            return Some("no peer is up".into());
        };
        let is_run = |unit| {
            let host = placement.get(&unit).and_then(|claim| self.places.get(&claim.owner));
            host.and_then(|&host| self.hosts[host].active()).is_some_and(|process| process.peer.runs(unit))
        };
        registries
            .into_iter()
            .flat_map(Registry::live_units)
            .find(|&(id, unit)| !unit.paused && !is_run(id))
            .map(|(unit, _)| format!("unit {} is not run by an owner", unit.0))
    }
}
