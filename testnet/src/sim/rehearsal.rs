//! What a simulation shows to a [`Rehearsal`], and how it sends one's events.

use dunlin::peer::request::{Reply, Request};
use dunlin_cluster::crdt::EditOptions;
use dunlin_cluster::log::Registry;
use dunlin_protocol::{FeedId, ReadFrom, Timestamp};

use super::host::EPOCH;
use super::world::World;
use crate::rehearsal::{PeerState, PeerView, Rehearsal, ResultRow};

/// For each batch that is still to be sent.
const PATIENCE_MS: u64 = 60_000;

impl World {
    pub fn wall_time(&self) -> Timestamp {
        EPOCH + self.now_ms as Timestamp
    }

    pub fn submit_user_apps(&mut self) -> anyhow::Result<()> {
        let apps = self.rehearsal.iter().flat_map(|rehearsal| &rehearsal.apps);
        let requests: Vec<_> =
            apps.map(|it| Request::submit(&it.app, EditOptions::only_from_start(false))).collect();
        for request in requests {
            self.await_reply(0, request)??;
        }
        self.wait_until(PATIENCE_MS, |world| world.idle_unit())?;
        self.rehearsal.as_ref().map(Rehearsal::describe).into_iter().for_each(|text| self.note(text));
        Ok(())
    }

    pub fn send_the_rest(&mut self) -> anyhow::Result<()> {
        let (now, unsent) =
            (self.wall_time(), |world: &Self| world.rehearsal.as_ref().map(Rehearsal::unsent_events));
        self.rehearsal.iter_mut().for_each(|rehearsal| rehearsal.hurry(now));
        while let Some(before @ 1..) = unsent(self) {
            self.wait_until(PATIENCE_MS, |world| {
                (unsent(world) == Some(before)).then(|| format!("{before} events are still to be sent"))
            })?;
        }
        Ok(())
    }

    pub fn look_at_peers(&mut self) {
        let now = self.wall_time();
        if self.rehearsal.as_ref().is_some_and(|rehearsal| rehearsal.is_look_due(now)) {
            let peers: Vec<_> = (0..self.hosts.len()).map(|host| self.view_of(host)).collect();
            self.rehearsal.iter_mut().for_each(|rehearsal| rehearsal.note_peers(now, peers.clone()));
        }
    }

    fn view_of(&self, host: usize) -> PeerView {
        let cut_links = self.network.cuts.iter().filter(|&&(from, _)| from == host).count();
        let state = PeerState::of(self.hosts[host].active().is_some(), cut_links, self.hosts.len());
        let queries = self.best_informed(FeedId::MAIN).map_or(0, |peer| {
            let (_, placement, registries) = peer.tables();
            let is_owned =
                |id| placement.get(&id).is_some_and(|it| self.places.get(&it.owner) == Some(&host));
            let units = registries.into_iter().flat_map(Registry::live_units);
            units.filter(|&(id, _)| is_owned(id)).map(|(_, unit)| unit.spec.labels().count()).sum()
        });
        PeerView { state, is_writer: self.writer() == Some(host), queries }
    }

    pub fn note_step(&mut self, text: &str) -> anyhow::Result<()> {
        self.note_tentative_results()?;
        let now = self.wall_time();
        self.rehearsal.iter_mut().for_each(|rehearsal| rehearsal.note_step(now, text));
        self.note(text);
        Ok(())
    }

    /// A peer forgets its tentative results once its spool has drained, so they are read before a fault may end.
    fn note_tentative_results(&mut self) -> anyhow::Result<()> {
        let Some(streams) = self.rehearsal.as_ref().map(|it| it.streams().to_vec()) else { return Ok(()) };
        for host in self.active_hosts() {
            if self.peer(host).is_none_or(|peer| peer.record().spooled == 0) {
                continue;
            }
            let mut rows = Vec::new();
            for schema in &streams {
                let mut from = ReadFrom::Start;
                while let Ok(Reply::Page(page)) = self.await_reply(
                    host,
                    Request::Tentative { stream: schema.stream.clone(), from, wait: false },
                )? && !page.slices.is_empty()
                {
                    for slice in page.slices.iter().filter(|slice| !slice.row_sources.is_empty()) {
                        rows.extend(ResultRow::all_of(&slice.batch.clone().into())?);
                    }
                    from = ReadFrom::At(page.next);
                }
            }
            self.rehearsal.iter_mut().for_each(|it| it.note_tentative(host, std::mem::take(&mut rows)));
        }
        Ok(())
    }
}
