//! A cluster under traffic that takes steps, and is judged at the end.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use dunlin::cli::terminal::{counted, print};
use dunlin::client::{Client, EditState, Operate, Reading, Subscription};
use dunlin::format::printable;
use dunlin::shell::wall_time;
use dunlin::supervise::wait_until;
use dunlin_protocol::Schema;
use fastrand::Rng;

use super::cluster::{Cluster, PATIENCE};
use super::rehearsal::{tentative_results, view_peers};
use super::traffic::Traffic;
use crate::rehearsal::{Rehearsal, UserApp};
use crate::scenario::{Action, Condition, Scenario, Step, Who};
use crate::workload::Workload;

const QUERIES_PER_EXTRA_APP: usize = 12;

pub struct Session {
    pub cluster: Cluster,
    traffic: Traffic,
    workload: Workload,
    /// Those of the first apps.
    streams: Vec<Arc<Schema>>,
    /// For the step `random`.
    rng: Rng,
    submissions: u64,
    began: Instant,
    /// Whether the timeline goes to standard output.
    is_told: bool,
    /// Whether events go on for ever.
    has_traffic: bool,
}

impl Session {
    /// Submits the scenario's workload and starts its traffic. Its steps are left to the caller.
    pub fn open(cluster: Cluster, scenario: &Scenario, is_told: bool) -> anyhow::Result<Self> {
        Self::open_with(cluster, scenario, None, is_told)
    }

    /// The same, or with the apps and events of a rehearsal.
    pub fn open_with(
        cluster: Cluster,
        scenario: &Scenario,
        rehearsal: Option<Rehearsal>,
        is_told: bool,
    ) -> anyhow::Result<Self> {
        let workload = Workload { kind: scenario.workload, queries: scenario.queries, seed: scenario.seed };
        let streams = if let Some(rehearsal) = &rehearsal {
            for UserApp { app, text } in &rehearsal.apps {
                cluster.client()?.submit(app.name(), text)?;
            }
            rehearsal.streams().to_vec()
        } else {
            let text = workload.app();
            let app = dunlin_query::compile(&text, &Default::default())?;
            cluster.client()?.submit(app.name(), &text)?;
            app.streams().to_vec()
        };
        let has_traffic = rehearsal.is_none() && scenario.workload_rate() > 0;
        let traffic =
            Traffic::start(workload.events(), scenario.workload_rate(), rehearsal, cluster.probes());
        Ok(Self {
            cluster,
            traffic,
            workload,
            streams,
            rng: Rng::with_seed(scenario.seed),
            submissions: 0,
            began: Instant::now(),
            is_told,
            has_traffic,
        })
    }

    pub fn tell(&self, what: &str) -> anyhow::Result<()> {
        if !self.is_told {
            return Ok(());
        }
        print(format!("{:7.2}s  {}\n", self.began.elapsed().as_secs_f64(), printable(what)))
    }

    pub fn take(&mut self, step: &Step) -> anyhow::Result<()> {
        if !step.action.is_waiting() {
            self.note_step(&step.text)?;
        }
        self.tell(&step.text)?;
        self.act(&step.action).with_context(|| format!("the step \"{}\" failed", step.text))
    }

    fn with_rehearsal<T>(&self, work: impl FnOnce(&mut Rehearsal) -> T) -> Option<T> {
        self.traffic.books().rehearsal.as_mut().map(work)
    }

    /// A peer forgets its tentative results once its spool has drained, so they are read before a fault may end.
    fn note_step(&self, text: &str) -> anyhow::Result<()> {
        let Some(streams) = self.with_rehearsal(|it| it.streams().to_vec()) else { return Ok(()) };
        for (at, node) in self.cluster.nodes.iter().enumerate().filter(|(_, node)| node.is_up()) {
            match tentative_results(node, &streams) {
                Ok(rows) => _ = self.with_rehearsal(|it| it.note_tentative(at, rows)),
                Err(error) => self
                    .tell(&format!("  the tentative results of {} are unknown: {error:#}", Who::Node(at)))?,
            }
        }
        self.with_rehearsal(|it| it.note_step(wall_time(), text));
        Ok(())
    }

    /// What the faults meant, if this is a rehearsal. Ask after [`Session::judge`].
    pub fn report(&self, verdict: &str, page: Option<&Path>) -> anyhow::Result<String> {
        self.with_rehearsal(|it| it.report(verdict, page)).unwrap_or(Ok(String::new()))
    }

    pub fn play(&mut self, steps: &[&str]) -> anyhow::Result<()> {
        steps.iter().try_for_each(|step| self.take(&step.to_string().try_into()?))
    }

    /// Ends the traffic.
    pub fn into_cluster(self) -> Cluster {
        self.cluster
    }

    fn act(&mut self, action: &Action) -> anyhow::Result<()> {
        match action {
            Action::Wait(duration) => self.wait(*duration),
            Action::Await(condition) => self.await_condition(*condition),
            Action::Kill(who) => self.each(who, "killed", |session, node| {
                session.cluster.kill(node);
                Ok(())
            }),
            Action::Stop(who) => self.each(who, "stopped", |session, node| session.cluster.stop(node)),
            Action::Restart(who) => self.restart(who),
            Action::Wipe(who) => self.each(who, "wiped", |session, node| {
                session.cluster.wipe(node).map(|()| session.traffic.note_wipe(node))
            }),
            Action::Freeze(who) => {
                self.each(who, "frozen", |session, node| session.cluster.set_frozen(node, true))
            }
            Action::Thaw(who) => {
                self.each(who, "thawed", |session, node| session.cluster.set_frozen(node, false))
            }
            Action::Join => self.cluster.join(&[]).map(|()| self.traffic.route(self.cluster.probes())),
            Action::Partition(groups) => {
                let groups =
                    groups.iter().map(|group| self.cluster.resolve(group)).collect::<Result<Vec<_>, _>>()?;
                let side = |node| groups.iter().position(|group| group.contains(&node));
                self.cluster.cut(|from, to| side(from) != side(to))
            }
            Action::Cut { from, to } => {
                let (senders, receivers) = (self.cluster.resolve(from)?, self.cluster.resolve(to)?);
                self.cluster.cut(|from, to| senders.contains(&from) && receivers.contains(&to))
            }
            Action::Links(quality) => self.cluster.set_quality(*quality),
            Action::Heal => self.cluster.heal(),
            Action::Random(duration) => {
                let steps = crate::faults::draw(*duration, self.cluster.nodes.len(), &mut self.rng)?;
                steps.iter().try_for_each(|step| self.take(step))
            }
            Action::Burst { factor, duration } => {
                self.traffic.burst(*factor, *duration);
                Ok(())
            }
            Action::Submit { app, via } => {
                self.submissions += 1;
                let text = Workload { queries: QUERIES_PER_EXTRA_APP, ..self.workload }
                    .variant(app, self.submissions);
                self.tell_edit(app, self.client_of(*via)?.submit(app, &text)?.state)
            }
            Action::SubmitFile { path, via } => {
                let client = self.client_of(*via)?;
                let UserApp { app, text } = UserApp::read(path, client.streams()?)?;
                self.with_rehearsal(|it| it.note_edit(&app));
                self.tell_edit(app.name(), client.submit(app.name(), &text)?.state)
            }
            Action::Remove { app, via } => self.tell_edit(app, self.client_of(*via)?.remove(app)?.state),
            Action::Move(who) => self.move_a_query(&self.name_of(*who)?),
            Action::Drain(who) => Ok(self.client_of(None)?.drain(&self.name_of(*who)?)?),
        }
    }

    fn each(
        &mut self,
        who: &[Who],
        fate: &str,
        befall: impl Fn(&mut Self, usize) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let nodes = self.cluster.resolve(who)?;
        nodes.iter().try_for_each(|&node| befall(self, node))?;
        self.traffic.route(self.cluster.probes());
        let names: Vec<_> = nodes.iter().map(|&node| Who::Node(node).to_string()).collect();
        if names.is_empty() { Ok(()) } else { self.tell(&format!("  {} {fate}", names.join(", "))) }
    }

    fn restart(&mut self, who: &[Who]) -> anyhow::Result<()> {
        let down =
            (0..self.cluster.nodes.len()).filter(|&node| self.cluster.nodes[node].process.pid().is_none());
        let who = if who.contains(&Who::All) { down.map(Who::Node).collect() } else { who.to_vec() };
        self.each(&who, "started", |session, node| {
            session.cluster.stop(node)?;
            session.cluster.launch(node)
        })
    }

    fn name_of(&self, who: Who) -> anyhow::Result<String> {
        Ok(Who::Node(self.cluster.resolve(&[who])?[0]).to_string())
    }

    fn client_of(&self, who: Option<Who>) -> anyhow::Result<Client> {
        match who {
            Some(who) => self.cluster.nodes[self.cluster.resolve(&[who])?[0]].process.client(),
            None => self.cluster.witness()?.process.client(),
        }
    }

    fn tell_edit(&self, app: &str, state: EditState) -> anyhow::Result<()> {
        self.tell(&format!("  the edit of {app} is {}", format!("{state:?}").to_lowercase()))
    }

    fn move_a_query(&self, node: &str) -> anyhow::Result<()> {
        let client = self.client_of(None)?;
        let mut queries = client.queries()?.into_iter();
        let query =
            queries.find(|query| query.owner.as_deref() != Some(node)).context("it has all the queries")?;
        client.move_query(&query.app, &query.name, node)?;
        self.tell(&format!("  {}/{} runs on {node}", query.app, query.name))
    }

    fn await_condition(&mut self, condition: Condition) -> anyhow::Result<()> {
        let what = match condition {
            Condition::Running => "every query runs".into(),
            Condition::Protected => "the feed is protected".into(),
            Condition::Balanced => "the nodes have fair shares".into(),
            Condition::Tentative(who) => format!("{who} gives tentative results"),
        };
        self.wait_until(&what, PATIENCE, |session| match condition {
            Condition::Running => session.cluster.is_running(),
            Condition::Protected => session.cluster.is_protected(),
            Condition::Balanced => session.cluster.is_balanced(),
            Condition::Tentative(who) => session.gives_tentative_results(who),
        })?;
        let shares = self.cluster.shares().map(|shares| format!(": {shares:?}")).unwrap_or_default();
        self.tell(&format!("  {what}{}", if condition == Condition::Balanced { &shares } else { "" }))
    }

    fn gives_tentative_results(&self, who: Who) -> anyhow::Result<bool> {
        let probe = &self.cluster.nodes[self.cluster.resolve(&[who])?[0]].probe;
        if probe.cluster()?.feeds.iter().all(|feed| feed.spooled == 0) {
            return Ok(false);
        }
        for stream in self.streams.iter().map(|schema| &schema.stream).filter(|stream| stream.app.is_some()) {
            let mut reading = Reading::whole(stream.app.as_deref(), &stream.name);
            reading.tentative = true;
            let lines = Subscription::open(probe.clone(), reading)?.next_lines()?.unwrap_or_default();
            if String::from_utf8_lossy(&lines).contains("\"tentative\":true") {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Fails at once if a peer or the traffic does. A condition that cannot be told yet does not hold.
    pub fn wait_until(
        &mut self,
        what: &str,
        patience: Duration,
        holds: impl Fn(&Self) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        wait_until(what, patience, || {
            self.check()?;
            Ok(holds(self).unwrap_or(false))
        })
    }

    /// Lets the traffic flow.
    pub fn wait(&mut self, duration: Duration) -> anyhow::Result<()> {
        let end = Instant::now() + duration;
        self.wait_until("the time is up", duration + PATIENCE, |_| Ok(Instant::now() >= end))
    }

    /// Whether a node has acknowledged a batch since it last started, as committed or as spooled.
    pub fn has_taken_events(&self, node: usize) -> bool {
        self.traffic.books().last_taken.get(&node).is_some_and(|&at| at > self.cluster.nodes[node].started)
    }

    pub fn check(&mut self) -> anyhow::Result<()> {
        self.cluster.check()?;
        if self.with_rehearsal(|it| it.is_look_due(wall_time())) == Some(true) {
            let peers = view_peers(&self.cluster);
            self.with_rehearsal(|it| it.note_peers(wall_time(), peers));
        }
        self.traffic.check().map(drop)
    }

    /// Returns once a batch that is sent from now on has been committed, and all queries have read it.
    pub fn await_progress(&mut self) -> anyhow::Result<()> {
        let before = self.traffic.books().committed_events;
        self.wait_until("events are committed", PATIENCE, |session| {
            Ok(session.traffic.books().committed_events > before)
        })?;
        self.settle()
    }

    pub fn settle(&self) -> anyhow::Result<()> {
        super::settle_all(&self.cluster.client()?).context("the queries have not caught up")
    }

    /// Mends all faults, lets the cluster come to rest, and returns the checker's summary.
    pub fn judge(&mut self) -> anyhow::Result<String> {
        self.note_step("all faults end")?;
        self.tell("all faults end")?;
        self.cluster.heal()?;
        (0..self.cluster.nodes.len()).try_for_each(|node| self.cluster.set_frozen(node, false))?;
        self.restart(&[Who::All])?;
        self.await_condition(Condition::Running)?;
        if self.has_traffic {
            self.await_progress()?;
        }
        self.with_rehearsal(|it| it.hurry(wall_time()));
        while let Some(before @ 1..) = self.with_rehearsal(|it| it.unsent_events()) {
            self.wait_until("more of the events are sent", PATIENCE, |session| {
                Ok(session.with_rehearsal(|it| it.unsent_events()) < Some(before))
            })?;
        }
        self.traffic.wind_down();
        wait_until("every batch is answered", PATIENCE, || self.traffic.check())?;
        self.wait_until("the spools are empty", PATIENCE, |session| session.cluster.has_empty_spools())?;
        self.wait_until(
            "all peers have the same tables, and one owner for each query",
            PATIENCE,
            |session| Ok(session.cluster.has_converged()? && session.cluster.is_running()?),
        )?;
        self.tell("  the spools are empty, and the peers agree on apps and owners")?;
        self.settle()?;
        self.traffic.close_books(&self.cluster.client()?)?;

        let books = self.traffic.books();
        let (committed, spooled) =
            (counted(books.committed_events, "event"), counted(books.spooled_events, "event"));
        ensure!(!self.has_traffic || books.committed_events > 0, "no event was committed");
        self.tell(&format!("  {committed} had been acknowledged as committed, and {spooled} as spooled"))?;
        Ok(books.checker.verdict()?.to_string())
    }
}
