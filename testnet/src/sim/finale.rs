//! The end of every run: all faults are mended, and the cluster must get on, agree, and owe nothing.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use dunlin::peer::request::{RefusalKind, Reply, Request};
use dunlin::peer::{Input, Peer};
use dunlin::runner::recorded_limits;
use dunlin_cluster::log::{OtherFeeds, Terms};
use dunlin_dispatcher::Feed;
use dunlin_protocol::FeedId;

use super::host::{self, Process};
use super::operations::NEXT_RELEASE;
use super::world::{IDLE_LOAD, World};
use crate::checker::Summary;

const LIMIT_MS: u64 = 60_000;

/// An app that `main` has taken, and one of its further feeds has not.
fn unfollowed_app(peer: &Peer) -> Option<std::sync::Arc<str>> {
    let registries: BTreeMap<_, _> = peer.feed_ids().into_iter().zip(peer.tables().2).collect();
    let is_behind = |app: &str, other_feeds: &OtherFeeds| {
        other_feeds
            .feeds
            .keys()
            .any(|it| registries.get(it).is_none_or(|it| it.is_pending(app, other_feeds.edit.version)))
    };
    let main = registries[&FeedId::MAIN];
    main.apps_on_further_feeds().find(|app| {
        main.last_state(app)
            .is_some_and(|state| state.other_feeds.as_ref().is_some_and(|it| is_behind(app, it)))
    })
}

impl World {
    pub fn mend_all(&mut self) -> anyhow::Result<()> {
        self.network = Default::default();
        for host in 0..self.hosts.len() {
            self.hosts[host].disk.leave_free(None);
            self.hosts[host].disk.fail_after(None);
            let is_leaving = |process: &Process| {
                process.peer.record().is_leaving()
                    || process.inputs.iter().any(|input| matches!(input, Input::Stop))
            };
            if self.hosts[host].process.as_ref().is_some_and(is_leaving) {
                self.kill(host);
            }
            self.start(host)?;
            self.set_frozen(host, false);
            self.give(host, Input::Load(IDLE_LOAD));
            self.hosts[host].process.iter_mut().for_each(|process| process.runner_hangs_until_ms = 0);
        }
        Ok(())
    }

    /// Gives every host the usual limits and memory, and finishes an upgrade that has begun.
    fn reconfigure_all(&mut self) {
        let is_upgrading = self.hosts.iter().any(|host| host.config.release != self.template.release);
        for number in 0..self.hosts.len() {
            let (host, usual) = (&mut self.hosts[number], self.template.limits.clone());
            let is_behind = is_upgrading && host.config.release == self.template.release;
            if is_behind {
                host.config.release = NEXT_RELEASE;
            }
            let is_limited =
                std::mem::replace(&mut host.config.limits, usual.clone()).state_bytes != usual.state_bytes;
            if host.memory_bytes.take().is_some() || is_limited || is_behind {
                self.kill(number);
            }
        }
    }

    /// What the logs have yet to record about the peers.
    fn outdated_terms(&self) -> Option<String> {
        let (peer, limits) = (self.best_informed(FeedId::MAIN)?, recorded_limits(&self.template.limits));
        let (registries, release) = (peer.tables().2, peer.record().release);
        let terms = Some(Terms { limits, semantics: release.semantics });
        if registries.iter().any(|registry| registry.terms() != terms) {
            return Some("a log has outdated terms".into());
        }
        (registries[0].protocol() != release.newest).then(|| "the protocol has not been raised".into())
    }

    /// Forgets the peers whose disks were wiped, as their operator would.
    fn forget_the_wiped(&mut self, host: usize) -> anyhow::Result<()> {
        for id in self.wiped.clone() {
            // That is refused while gossip still has the peer alive.
            let until_ms = self.now_ms + LIMIT_MS;
            while let Err(refusal) = self.await_reply(host, Request::Forget { peer: format!("{id:?}") })?
                && refusal.kind != RefusalKind::NotFound
            {
                ensure!(self.now_ms < until_ms, "a wiped peer cannot be forgotten: {refusal}");
                self.wait(500)?;
            }
        }
        Ok(())
    }

    fn await_commits(&mut self) -> anyhow::Result<()> {
        let healed_at_ms = self.now_ms;
        self.wait_until(LIMIT_MS, |world| {
            let is_stalled = |host: &usize| {
                world.clients.committed_at_ms.get(host).is_none_or(|&at_ms| at_ms <= healed_at_ms)
            };
            (0..world.hosts.len())
                .find(is_stalled)
                .map(|host| format!("{} has had no event committed", host::name(host)))
        })?;
        let counted = self.sources.counted;
        self.wait_until(LIMIT_MS, |world| {
            let registry = world.best_informed(FeedId::MAIN)?.tables().2[0];
            let is_live = registry.live_units().any(|(_, unit)| unit.spec.is_connector());
            (world.sources.is_on && is_live && world.sources.counted == counted)
                .then(|| "the source stands still".into())
        })?;
        self.note("every peer has had events committed again");
        Ok(())
    }

    pub fn finale(&mut self) -> anyhow::Result<Summary> {
        self.note_step("all faults are mended")?;
        self.reconfigure_all();
        self.mend_all()?;
        if self.rehearsal.is_some() { self.send_the_rest() } else { self.await_commits() }?;
        self.clients.is_sending = false;
        self.wait_until(LIMIT_MS, |world| world.disagreement())?;
        self.note("the spools are empty, the tables are equal, and every unit has one owner");

        // Events may all go to other feeds, so their commits do not show that `main` has replaced a wiped writer.
        self.wait_until(LIMIT_MS, |world| world.writer().is_none().then(|| "'main' has no writer".into()))?;
        let host = self.writer().context("no writer is known")?;
        self.forget_the_wiped(host)?;
        self.wait_until(LIMIT_MS, |world| world.outdated_terms())?;
        // Pausing and resuming gives a query the present limits, and ends a failure.
        let apps = self
            .peer(host)
            .into_iter()
            .flat_map(|peer| peer.tables().0.iter().map(|(app, _)| app.to_string()));
        for app in apps.collect::<Vec<_>>() {
            for &paused in if self.checker.allows_failures { &[true, false][..] } else { &[false] } {
                _ = self.await_reply(host, Request::Pause { app: app.clone(), query: None, paused })?;
            }
        }
        self.wait_until(LIMIT_MS, |world| world.disagreement())?;
        self.settle()?;
        let end = |feed| self.peers().filter_map(|peer| Some(peer.feed(feed)?.readable().end)).max();
        let ends: Vec<_> = self.feeds().into_iter().filter_map(|feed| Some((feed, end(feed)?))).collect();
        self.wait_until(LIMIT_MS, |world| {
            let &(feed, _) = ends.iter().find(|&&(feed, end)| world.checker.end(feed) < end)?;
            let held: Vec<_> = world.peers().filter_map(|peer| Some(peer.feed(feed)?.readable())).collect();
            let from = world.checker.end(feed);
            Some(format!("the log of {feed:?} cannot be read from offset {from}; the peers hold {held:?}"))
        })?;
        self.rehearsal.iter_mut().for_each(|rehearsal| rehearsal.close(&mut self.checker));
        let summary = self.checker.verdict()?;
        for (first, second) in &self.clients.successions {
            let offsets = |&(feed, _): &(FeedId, _)| {
                self.checker.offset_of(feed, first).zip(self.checker.offset_of(feed, second))
            };
            let is_in_order = ends.iter().filter_map(offsets).all(|(first, second)| first < second);
            ensure!(is_in_order, "{second:?} overtook {first:?}, which was in its peer's spool");
        }
        let host = self.active_hosts().first().copied().context("no peer is up")?;
        super::chaos::APPS.into_iter().try_for_each(|app| self.check_text(host, app, true))?;
        let registry = self.best_informed(FeedId::MAIN).context("no peer is up")?.tables().2[0];
        for (app, version) in &self.clients.proposals.made {
            ensure!(registry.version_number(app) >= *version, "version {version} of app '{app}' is lost");
        }
        for (app, _) in &self.clients.accepted_apps {
            ensure!(
                registry.last_state(app).is_some(),
                "app '{app}' was accepted, and never reached the log"
            );
        }
        Ok(summary)
    }

    pub fn settle(&mut self) -> anyhow::Result<u64> {
        let host = self.rng.choice(self.active_hosts()).context("no peer is up")?;
        let mut reply = self.await_reply(host, Request::Settle)?;
        // One feed may still be choosing its writer while the others commit. Clients are told to try again then.
        if reply.as_ref().is_err_and(|refusal| refusal.kind == RefusalKind::Unavailable) {
            reply = self.await_reply(host, Request::Settle)?;
        }
        match reply.context("the queries did not catch up")? {
            Reply::Settled(end) => Ok(end),
            other => bail!("settling was answered by {other:?}"),
        }
    }

    pub fn disagreement(&self) -> Option<String> {
        let Some(first) = self.best_informed(FeedId::MAIN) else { return Some("no peer is up".into()) };
        let (catalog, placement, registries) = first.tables();
        let knows_segments =
            |peer: &Peer, id| peer.feed(id).map(Feed::segments) == first.feed(id).map(Feed::segments);
        for peer in self.peers() {
            let (name, (their_catalog, their_placement, their_registries)) =
                (&peer.record().name, peer.tables());
            let is_surplus =
                |unit: &_| placement.get(unit).is_none_or(|claim| claim.owner != peer.record().id);
            let lack = if peer.record().spooled > 0 {
                "has events in its spool"
            } else if !self.feeds().into_iter().all(|id| knows_segments(peer, id)) {
                "knows other segments"
            } else if their_catalog.digest() != catalog.digest() || their_catalog != catalog {
                "has another catalog"
            } else if their_placement.digest() != placement.digest() || their_placement != placement {
                "has another placement table"
            } else if their_registries != registries {
                "has another registry"
            } else if peer.running_units().any(|unit| is_surplus(&unit)) {
                "runs a unit that it does not own"
            } else {
                continue;
            };
            return Some(format!("{name} {lack}"));
        }
        let is_pending = |app: &str, entry: &dunlin_cluster::crdt::AppEntry| {
            entry.winner().is_some_and(|edit| registries[0].is_pending(app, edit.version))
        };
        // Its predecessors stay for as long as it is paused.
        let has_paused_heir = registries
            .iter()
            .any(|it| it.live_units().any(|(id, unit)| unit.paused && !unit.stopped && it.is_heir(id)));
        if let Some((app, _)) = catalog.entries().find(|(app, entry)| is_pending(app, entry)) {
            Some(format!("app '{app}' has not reached the log"))
        } else if let Some(app) = unfollowed_app(first) {
            Some(format!("app '{app}' has not reached a further feed"))
        } else if let Some(feed) = self.feed_with_other_tables() {
            Some(format!("{feed:?} has not repeated a load"))
        } else if registries
            .iter()
            .flat_map(|registry| registry.live_units())
            .any(|(_, unit)| unit.stopped && !(unit.paused && has_paused_heir))
        {
            Some("a stopped unit has not finished".into())
        } else if !self.clients.are_done_sending() {
            Some("a client is still waiting".into())
        } else {
            self.idle_unit()
        }
    }
}
