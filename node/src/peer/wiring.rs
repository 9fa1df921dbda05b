//! Passes each input to the part that it is for, and tells the parts of each other's changes.

use std::io;

use dunlin_cluster::log::Control;
use dunlin_cluster::release::PIPELINED;
use dunlin_cluster::wire::{Answer, Call, Denial, Handover, Inquiry, Message};
use dunlin_dispatcher::{Feed, unless_full};
use dunlin_protocol::{FeedId, PeerId};

use super::calls::Purpose;
use super::effects::{Effect, Effects};
use super::feeds::{self, Change};
use super::intake::{Intake, Sending};
use super::membership::{Beginning, PeerStanding};
use super::request::{Reply, Request};
use super::requests::{self, Outcome, Ready, Requests};
use super::tentative::{self, Tentative};
use super::view::ClusterView;
use super::{Input, LogId, Output, Peer};
use crate::runner::{Command, Event, Lane};

const PUBLISH_INTERVAL_MS: u64 = 100;

impl Peer {
    pub(super) fn start(&mut self) -> io::Result<()> {
        self.enter_cluster()?;
        self.publish();
        self.pump()?;
        self.publish();
        Ok(())
    }

    /// An error is one of the disk, after which the peer must stop.
    pub fn handle(&mut self, input: Input) -> io::Result<()> {
        let Self { view, effects, .. } = self;
        match input {
            Input::Tick => self.tick()?,
            Input::Members(others) => {
                view.membership.hear(others);
                if view.record().cluster.is_some() {
                    self.update_members()?
                } else {
                    _ = unless_full(self.enter_cluster())?
                }
            }
            Input::Frame { from, frame } => self.on_frame(from, &frame)?,
            Input::Request(ticket, request) => self.requests.admit(ticket, request, view, effects),
            Input::Cancel(ticket) => self.requests.cancel(ticket, view, effects),
            Input::Runner(lane, event) => self.on_runner(lane, event)?,
            Input::Address(address) => view.membership.own.address = address,
            Input::Load(load) => view.membership.own.load = load,
            Input::Synced(LogId::Feed(feed)) => view.feeds[feed].on_synced()?,
            Input::Synced(LogId::Spool(feed)) => self.intake.on_synced(feed, effects)?,
            Input::Stop => {
                view.membership.own.stopping = true;
                self.publish();
            }
        }
        self.pump()
    }

    /// Ends a step: says what its inputs have made due, and begins the syncs of what they have written.
    pub fn flush(&mut self) -> io::Result<()> {
        let feeds = self.feed_ids();
        self.store_edits()?;
        for &feed in &feeds {
            let (log, view) = self.viewed(feed);
            log.advance(view)?;
            self.pump()?;
            let Self { view, catalog, effects, .. } = self;
            self.intake.advance(feed, view, catalog, effects)?;
            self.relays.send(feed, &mut view.feeds, |to| catalog.is_reconciled(to), effects)?;
        }
        self.pump()?;
        self.store_edits()?;
        for feed in feeds {
            let (log, view) = self.viewed(feed);
            let of_log = log.flush(view)?.map(|job| Output::Sync(LogId::Feed(feed), job));
            let chores = log.take_chores().into_iter().map(Output::Chore);
            let of_spool = self.intake.begin_sync(feed)?.map(|job| Output::Sync(LogId::Spool(feed), job));
            self.outputs.for_driver.extend(of_log.into_iter().chain(of_spool).chain(chores));
        }
        self.pump()
    }

    fn viewed(&mut self, feed: FeedId) -> (&mut Feed, dunlin_dispatcher::View<'_>) {
        self.view.feeds.viewed(feed, &self.view.membership.members, self.placement.router())
    }

    fn requests(&mut self) -> (&mut Requests, requests::Parts<'_>, &mut Effects) {
        let Self { view, catalog, placement, intake, tentative, connectors, requests, effects, .. } = self;
        (requests, requests::Parts { view, catalog, placement, intake, tentative, connectors }, effects)
    }

    fn tentative(&mut self) -> (&mut Tentative, &mut Intake, tentative::Sources<'_>, &mut Effects) {
        let Self { view, catalog, placement, intake, tentative, effects, .. } = self;
        (tentative, intake, tentative::Sources { view, catalog, placement }, effects)
    }

    /// Goes on until no part has anything left for another.
    fn pump(&mut self) -> io::Result<()> {
        loop {
            self.view.feeds.follow_logs(&mut self.effects);
            // A part must hear of all changes to a registry before it is asked anything else.
            if let Some(change) = self.view.feeds.take_change() {
                self.on_change(change)?;
                continue;
            }
            self.outputs.carry_out(&mut self.effects, &mut self.view);
            if let Some(ready) = self.requests.take_ready() {
                self.on_ready(ready)?;
            } else if let Some(message) = self.outputs.loopback.pop_front() {
                self.on_message(self.view.me, message)?;
            } else {
                return Ok(());
            }
        }
    }

    fn tick(&mut self) -> io::Result<()> {
        if self.record().cluster.is_none() {
            unless_full(self.enter_cluster())?;
        } else {
            self.open_feeds()?;
            for feed in self.feed_ids() {
                let (log, view) = self.viewed(feed);
                log.tick(view)?;
                self.view.feeds.repair(feed, &self.view.membership, &mut self.effects)?;
            }
            self.view.calls.tick(self.view.now.ms, &self.view.feeds);
            self.pump()?;
            for feed in self.feed_ids() {
                let (tentative, intake, context, effects) = self.tentative();
                tentative.advance(feed, intake, context, effects)?;
            }
            self.catalog.repair(&self.view, &mut self.effects);
            self.reconcile()?;
            self.placement.tick(&self.view, &mut self.effects)?;
        }
        let (requests, context, effects) = self.requests();
        requests.advance_all(context, effects);
        if self.view.now.ms >= self.publish_at_ms {
            self.publish();
        }
        Ok(())
    }

    fn enter_cluster(&mut self) -> io::Result<()> {
        let ClusterView { membership, feeds, config, .. } = &mut self.view;
        let was_founding = feeds.segment(FeedId::MAIN).is_some();
        let entry =
            membership.own.cluster.is_none().then(|| membership.find_beginning(&config.seeds, was_founding));
        let (verb, cluster) = match entry.flatten() {
            None => return Ok(()),
            Some(Beginning::Join(cluster)) => ("joined", cluster),
            Some(Beginning::Found(cluster)) => {
                // There are further feeds if the data comes from a backup.
                feeds.logs_mut().filter(|log| log.segments().is_empty()).try_for_each(Feed::found)?;
                ("founded", cluster)
            }
        };
        membership.enter(cluster)?;
        tracing::info!("{verb} cluster {cluster:?}");
        self.publish();
        self.update_members()
    }

    fn update_members(&mut self) -> io::Result<()> {
        let ClusterView { membership, feeds, .. } = &mut self.view;
        unless_full(membership.update(|peer| feeds.standing(peer)))?;
        self.placement.on_members_changed(&self.view, &mut self.effects);
        Ok(())
    }

    fn publish(&mut self) {
        let ClusterView { now, membership, feeds, config, .. } = &mut self.view;
        self.publish_at_ms = now.ms + PUBLISH_INTERVAL_MS;
        membership.learn_protocol(feeds.main().protocol());
        if membership.own.protocol() >= PIPELINED && !std::mem::replace(&mut self.is_pipelined, true) {
            config.lanes().for_each(|lane| self.effects.push(Effect::Runner(lane, Command::Pipeline)));
        }
        let own = &mut membership.own;
        (own.digests.catalog, own.replicas) = (self.catalog.table().digest(), feeds.statuses());
        own.spooled = feeds.names.keys().map(|&feed| self.intake.spooled_events(feed)).sum();
        self.placement.describe(own, now.ms);
        if let Some(record) = membership.publish() {
            self.outputs.for_driver.push(Output::Publish(record));
            self.placement.on_members_changed(&self.view, &mut self.effects);
        }
    }

    fn open_feeds(&mut self) -> io::Result<()> {
        self.view.feeds.follow_main(self.view.membership.own.cluster)?;
        self.intake.open_spools(&self.view)?;
        feeds::request_openings(&self.view, |feed| self.intake.spooled_events(feed) > 0, &mut self.effects);
        Ok(())
    }

    /// Brings the logs that this peer writes in line with the members and with the catalog.
    fn reconcile(&mut self) -> io::Result<()> {
        for feed in self.feed_ids() {
            let (edits, ClusterView { membership, feeds, .. }) =
                (self.catalog.due_edits(feed, &self.view), &mut self.view);
            let log = &mut feeds[feed];
            if log.is_writer() {
                let (terms, protocol) =
                    (membership.terms(), membership.common_protocol().filter(|_| feed == FeedId::MAIN));
                log.amend(|registry| protocol.filter(|&it| it > registry.protocol()).map(Control::Protocol))?;
                if log.amend(|registry| (registry.terms() != Some(terms)).then_some(Control::Terms(terms)))?
                    && feeds.repeat_loads(feed)?
                {
                    edits.iter().try_for_each(|(app, edit)| feeds[feed].reconcile(app, edit))?;
                }
            }
        }
        Ok(())
    }

    /// The edits of one step share a sync.
    fn store_edits(&mut self) -> io::Result<()> {
        if self.edits.is_empty() {
            return Ok(());
        }
        let outcomes =
            requests::store_edits(&mut self.edits, &mut self.catalog, &self.view, &mut self.effects)?;
        let (requests, context, effects) = self.requests();
        outcomes
            .into_iter()
            .for_each(|(ticket, outcome)| requests.conclude(ticket, outcome, context, effects));
        self.reconcile()?;
        self.pump()
    }

    fn on_change(&mut self, change: Change) -> io::Result<()> {
        let Self { view, catalog, placement, effects, .. } = self;
        match change {
            Change::Era(feed) => {
                view.calls.begin_era(feed);
                placement.begin_era(feed, view.feeds[feed].era(), effects);
                self.intake.open_spools(view)?;
                self.update_members()?;
            }
            Change::Segment(feed) => {
                view.calls.redirect(feed);
                placement.on_members_changed(view, effects);
            }
            Change::Units(units) => placement.review(units, view, effects),
            Change::App { app, receiver, units } => {
                if receiver == view.me {
                    catalog.drop_if_superseded(&app, view, effects)?;
                }
                catalog.review(&app, &view.feeds);
                if receiver == view.me && !units.is_empty() {
                    placement.place_new(units, view, effects);
                }
            }
            Change::Replaced(feed) => {
                catalog.review_all(&view.feeds);
                placement.review_feed(feed, view, effects);
            }
            Change::Revised => {
                placement.take_early_offers(view, effects);
                let mut members = view.membership.members.iter();
                if members.any(|(&id, member)| !member.alive && view.feeds.main().has_forgotten(id)) {
                    self.update_members()?;
                }
                self.open_feeds()?;
                self.reconcile()?;
                let (requests, context, effects) = self.requests();
                requests.advance_all(context, effects);
            }
        }
        Ok(())
    }

    fn on_frame(&mut self, from: PeerId, frame: &[u8]) -> io::Result<()> {
        let ClusterView { membership, feeds, config, .. } = &mut self.view;
        let Some(cluster) = membership.own.cluster.filter(|_| feeds.standing(from) != PeerStanding::Lost)
        else {
            return Ok(());
        };
        match Message::decode(frame, cluster, config.release) {
            Ok(message) => return self.on_message(from, message),
            Err(error) => membership.refuse(from, &membership.name_of(from), &error.to_string()),
        }
        Ok(())
    }

    fn on_message(&mut self, from: PeerId, message: Message) -> io::Result<()> {
        let Self { view, placement, effects, .. } = self;
        match message {
            Message::Catalog(sync) => {
                self.catalog.on_sync(from, sync, view, effects)?;
                self.reconcile()?;
            }
            Message::Placement(sync) => placement.on_sync(from, sync, view, effects)?,
            Message::Registry { feed, era, sync } if view.feeds.is_in_era(feed, era) => {
                view.feeds.on_registry(from, feed, sync, effects);
            }
            Message::Keeper { feed, segments, message } if view.feeds.get(feed).is_some() => {
                view.feeds[feed].hear(from, segments, message)?;
            }
            Message::Registry { .. } | Message::Keeper { .. } => {}
            Message::Call { feed, era, id, call } if view.feeds.is_in_era(feed, era) => {
                // A unit starts and resumes under the terms that the log has, so those must not wait for the next tick.
                if matches!(call, Call::Pause { .. } | Call::Propose { .. }) {
                    self.reconcile()?;
                }
                let (log, view) = self.viewed(feed);
                log.call(from, id, call, view)?;
            }
            Message::Call { id, .. } => {
                effects.send(from, Message::Answer { id, answer: Err(Denial::Retry) })
            }
            Message::Answer { id, answer } => self.on_answer(from, id, answer)?,
            Message::Inquiry(Inquiry::Question { id, unit, topic }) => {
                if let Some(lane) =
                    placement.lane_of(unit).filter(|_| placement.owns(unit) && !view.record().stuck)
                {
                    effects.push(Effect::Runner(lane, Command::Inquire { asker: from, id, unit, topic }));
                }
            }
            Message::Inquiry(Inquiry::Answer { id, finding }) => {
                self.requests.on_finding(id, finding, effects)
            }
            Message::ConnectorReport(report) => self.connectors.hear(from, report, view),
            Message::Handover(Handover::Drain) => {
                view.membership.own.draining = true;
                self.publish();
            }
            Message::Handover(handover) => placement.on_handover(from, handover, view, effects),
        }
        Ok(())
    }

    fn on_answer(&mut self, from: PeerId, id: u64, answer: Result<Answer, Denial>) -> io::Result<()> {
        let Self { view: ClusterView { now, feeds, calls, .. }, effects, .. } = self;
        let Some((id, answer)) = calls.sort(id, feeds.with_rows(answer), now.ms) else { return Ok(()) };
        let Some((feed, purpose)) = calls.on_answer(id, &answer, now.ms, feeds) else { return Ok(()) };
        if matches!(answer, Ok(Answer::Inspected(info)) if info.revision > feeds.revision(feed)) {
            feeds.ask_for_registry(from, feed, effects);
        }
        match purpose {
            Purpose::Runner(token) => {
                effects.push(Effect::Runner(token.lane, Command::Answer(token, answer)))
            }
            Purpose::Request(ticket) => {
                let (requests, context, effects) = self.requests();
                requests.on_answer((feed, ticket), answer, context, effects);
            }
            Purpose::Send(ticket) => self.intake.on_send_answered(feed, ticket, answer, effects),
            Purpose::Drain(end) => self.intake.on_drain_answered(feed, end, &answer)?,
            Purpose::Tentative => {
                let (tentative, _, context, effects) = self.tentative();
                tentative.on_states(feed, answer, context, effects);
            }
            Purpose::Relay(source) => self.relays.on_answer((source, feed), &answer, feeds)?,
            Purpose::Probe | Purpose::Open(_) => {}
        }
        Ok(())
    }

    fn on_runner(&mut self, lane: Lane, event: Event) -> io::Result<()> {
        let Self { view, placement, effects, .. } = self;
        placement.hear_runner(lane, view.now.ms);
        match event {
            Event::Call { token, call, is_behind, after } if view.feeds.is_in_era(token.feed, token.era) => {
                view.calls.open(token.feed, Purpose::Runner(token), call, is_behind);
                if let Some(after) = after {
                    view.calls.order(token.feed, Purpose::Runner(after), Purpose::Runner(token));
                }
            }
            Event::Call { .. } => {}
            Event::Cancel(token) => view.calls.cancel(token.feed, Purpose::Runner(token)),
            Event::Sharing(units) => placement.on_sharing(units),
            Event::Ready(units) => {
                if placement.claim(&units, view, effects)? {
                    self.publish();
                }
            }
            Event::WrongLane(units) => placement.on_wrong_lane(lane, units, view, effects)?,
            Event::Declined(decline) => placement.on_declined(lane, decline, view, effects)?,
            Event::Status(activity) => placement.on_status(lane, activity),
            Event::Found { asker, id, finding } => {
                effects.send(asker, Message::Inquiry(Inquiry::Answer { id, finding }))
            }
            Event::Shadow(feed, event) => {
                let (tentative, intake, context, effects) = self.tentative();
                tentative.on_played(feed, event, context.view.now.wall);
                tentative.advance(feed, intake, context, effects)?;
            }
        }
        Ok(())
    }

    fn on_ready(&mut self, Ready { ticket, request, infos }: Ready) -> io::Result<()> {
        // Events wait for the edits that came before them, which must be in the catalog for that.
        while matches!(request, Request::Send { .. }) && !self.edits.is_empty() {
            self.store_edits()?;
        }
        let Self { view, catalog, placement, effects, .. } = self;
        let outcome = match request {
            Request::Send { events, producer, may_spool } => {
                let shares = Vec::from_iter(events.by_feed());
                // The intake refuses the share of a feed that there is no room for.
                shares.iter().try_for_each(|(name, _)| unless_full(view.feeds.add(name)).map(drop))?;
                return self.intake.take(
                    ticket,
                    Sending { shares, producer, may_spool },
                    view,
                    catalog,
                    effects,
                );
            }
            Request::Edit { app, mut definition, options, hints } => {
                let whole = definition.iter_mut().filter(|_| options.scope().is_none());
                whole.for_each(|it| hints.keep_whole(it, &app, view.feeds.main()));
                placement.expect(hints, view.now.ms);
                let edit = requests::NewEdit { app, definition, options, reaches_writer: !infos.is_empty() };
                if edit.options.proposal.is_none() {
                    self.edits.push((ticket, edit));
                    return Ok(());
                }
                Ok(self.requests.propose(ticket, edit, view, effects))
            }
            Request::Recover { confirm } => requests::recover(confirm, view)?,
            Request::Post(report) => {
                self.connectors.post(report, view, effects);
                Ok(Outcome::Done(Reply::Duties(self.connectors.duties(placement, view))))
            }
            request => {
                let (requests, context, effects) = self.requests();
                requests.begin(Ready { ticket, request, infos }, context, effects)
            }
        };
        let (requests, context, effects) = self.requests();
        requests.conclude(ticket, outcome, context, effects);
        Ok(())
    }
}
