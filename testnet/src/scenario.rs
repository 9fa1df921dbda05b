//! A scripted run, as users write it. Real processes and the simulator read the same files.
//!
//! ```toml
//! nodes = 3
//! workload = "thesis"
//! steps = ["wait 2s", "kill writer", "await running", "restart all"]
//! ```
//!
//! Traffic flows from the first step to the last, through every peer that is up. After the last step all cuts
//! are healed, all peers thawed and restarted, and the checker gives its verdict.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use dunlin::cli::units;
use dunlin::format::{decode_text, near_miss, quote};
use dunlin::net::LinkQuality;
use serde::Deserialize;

use crate::workload::Kind;

pub const MAX_NODES: usize = 32;
const WORKLOAD_RATE: u32 = 2_000;
const MAX_DELAY: Duration = Duration::from_secs(10);
const MAX_RANDOM: Duration = Duration::from_secs(86_400);

/// Each step with an example. The prompt of `dunlin-testnet up` takes the same.
pub const STEPS: [(&str, &str); 20] = [
    ("wait 2s", "let the traffic flow"),
    ("await running", "wait for a condition: running, protected, balanced, or tentative n4"),
    ("kill n2 writer", "end peers at once, as kill -9 does; also `keeper` and `all`"),
    ("stop n2", "let peers hand over and end, as SIGTERM does"),
    ("restart n2", "start peers again, after stopping those that are up"),
    ("wipe n2", "kill peers and empty their disks"),
    ("freeze writer", "pause peers"),
    ("thaw all", "let paused peers go on"),
    ("join", "add a node"),
    ("partition n1 n2 | n3", "cut all links between the groups; the unnamed peers form one more"),
    ("cut n1 > n2 n3", "cut links in one direction"),
    ("links 80ms 5%", "delay what peers send each other, and lose a share of it"),
    ("heal", "mend all links"),
    ("random 20s", "let faults come and go at random"),
    ("burst 10 3s", "multiply the rate of events for a while, and go on at once"),
    ("submit my.siddhi via n3", "create or update the app in that file"),
    ("submit extra via n3", "create an app of a dozen queries, or update it"),
    ("remove extra via n3", "remove it"),
    ("move n3", "move one of the workload's queries to a node"),
    ("drain n3", "have a peer hand over all that it can"),
];

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// They are called n1, n2 and so on.
    pub nodes: usize,
    pub workload: Kind,
    pub queries: usize,
    /// The files of a user's apps, which run in place of the workload.
    pub apps: Vec<PathBuf>,
    /// Their events: files and flags, as `dunlin send` takes them.
    pub inputs: Vec<String>,
    /// Where the paths of the inputs start.
    #[serde(skip)]
    pub folder: PathBuf,
    /// Events a second, over all peers.
    pub rate: Option<u32>,
    pub seed: u64,
    pub steps: Vec<Step>,
}

impl Default for Scenario {
    fn default() -> Self {
        let (apps, inputs, folder, steps) = Default::default();
        Self {
            nodes: 3,
            workload: Kind::Thesis,
            queries: 100,
            apps,
            inputs,
            folder,
            rate: None,
            seed: 1,
            steps,
        }
    }
}

impl Scenario {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || decode_text(&std::fs::read(path)?).map_err(anyhow::Error::msg)?.parse();
        let mut scenario: Self = read().with_context(|| format!("cannot use {}", path.display()))?;
        scenario.folder = path.parent().unwrap_or(path).into();
        let edits = scenario.steps.iter_mut().filter_map(|step| {
            if let Action::SubmitFile { path, .. } = &mut step.action { Some(path) } else { None }
        });
        edits.chain(&mut scenario.apps).for_each(|path| *path = scenario.folder.join(&path));
        Ok(scenario)
    }

    pub fn workload_rate(&self) -> u32 {
        self.rate.unwrap_or(WORKLOAD_RATE)
    }

    /// How long the steps let the traffic flow, without the time that they take themselves.
    pub fn waiting_time(&self) -> Duration {
        let time = |step: &Step| match step.action {
            Action::Wait(duration) | Action::Random(duration) => duration,
            _ => Duration::ZERO,
        };
        self.steps.iter().map(time).fold(Duration::ZERO, Duration::saturating_add)
    }
}

impl FromStr for Scenario {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let scenario: Self = toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            anyhow!("line {}: {}", 1 + before.matches('\n').count(), error.message())
        })?;
        ensure!(scenario.queries > 0, "queries must be at least 1");
        let mut nodes = scenario.nodes;
        for step in &scenario.steps {
            nodes += usize::from(step.action == Action::Join);
            if let Some(absent) = step.action.peers().into_iter().find(|who| who.is_beyond(nodes)) {
                bail!("the step {} names {absent}, and there are {nodes} nodes by then", quote(&step.text));
            }
        }
        ensure!(scenario.nodes > 0 && nodes <= MAX_NODES, "there must be 1 to {MAX_NODES} nodes");
        Ok(scenario)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Step {
    /// As it was written, for the timeline.
    pub text: String,
    pub action: Action,
}

impl TryFrom<String> for Step {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        Ok(Self { action: text.parse()?, text })
    }
}

/// See [`STEPS`].
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Wait(Duration),
    Await(Condition),
    Kill(Vec<Who>),
    Stop(Vec<Who>),
    Restart(Vec<Who>),
    Wipe(Vec<Who>),
    Freeze(Vec<Who>),
    Thaw(Vec<Who>),
    Join,
    Partition(Vec<Vec<Who>>),
    Cut { from: Vec<Who>, to: Vec<Who> },
    Links(LinkQuality),
    Heal,
    Random(Duration),
    Burst { factor: f64, duration: Duration },
    Submit { app: String, via: Option<Who> },
    SubmitFile { path: PathBuf, via: Option<Who> },
    Remove { app: String, via: Option<Who> },
    Move(Who),
    Drain(Who),
}

/// A run fails if one does not come true within half a minute.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    /// Every query runs on a node that is up.
    Running,
    /// The feed would survive the loss of any one peer.
    Protected,
    /// Every node that is up holds within 20% of the mean number of queries.
    Balanced,
    /// The peer gives tentative results.
    Tentative(Who),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    /// From 0: `n1` is `Node(0)`.
    Node(usize),
    Writer,
    /// The first keeper that is not the writer.
    Keeper,
    /// For `restart`, all that are down.
    All,
}

impl Who {
    pub fn is_beyond(self, nodes: usize) -> bool {
        matches!(self, Who::Node(index) if index >= nodes)
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Who::Node(index) => write!(f, "n{}", index + 1),
            Who::Writer => f.write_str("writer"),
            Who::Keeper => f.write_str("keeper"),
            Who::All => f.write_str("all"),
        }
    }
}

impl Action {
    /// Whether it only lets time pass, or stands for other steps.
    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Wait(_) | Self::Await(_) | Self::Random(_))
    }

    pub fn peers(&self) -> Vec<Who> {
        use Action::*;
        match self {
            Kill(who) | Stop(who) | Restart(who) | Wipe(who) | Freeze(who) | Thaw(who) => who.clone(),
            Partition(groups) => groups.concat(),
            Cut { from, to } => [&from[..], to].concat(),
            Submit { via, .. } | SubmitFile { via, .. } | Remove { via, .. } => via.iter().copied().collect(),
            Move(who) | Drain(who) | Await(Condition::Tentative(who)) => vec![*who],
            Wait(_) | Await(_) | Join | Links(_) | Heal | Random(_) | Burst { .. } => Vec::new(),
        }
    }
}

impl FromStr for Action {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (verb, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
        let verb_of = |example: &'static str| example.split(' ').next().unwrap_or(example);
        let Some((example, _)) = STEPS.iter().find(|(example, _)| verb_of(example) == verb) else {
            let mut verbs = STEPS.map(|(example, _)| verb_of(example)).to_vec();
            verbs.dedup();
            let hint = near_miss(verb, verbs.iter().copied()).map_or(verbs.join(", "), String::from);
            bail!("there is no step {}; did you mean {hint}?", quote(verb));
        };
        parse(verb, rest).with_context(|| format!("cannot read {}; an example is \"{example}\"", quote(text)))
    }
}

fn parse(verb: &str, rest: &str) -> Option<Action> {
    let one = |word: &str| who(word).filter(|&who| who != Who::All);
    let words: Vec<_> = rest.split_whitespace().collect();
    Some(match (verb, &words[..]) {
        ("wait", _) => Action::Wait(units::duration(rest).ok()?),
        ("await", ["running"]) => Action::Await(Condition::Running),
        ("await", ["protected"]) => Action::Await(Condition::Protected),
        ("await", ["balanced"]) => Action::Await(Condition::Balanced),
        ("await", ["tentative", peer]) => Action::Await(Condition::Tentative(one(peer)?)),
        ("kill", _) => Action::Kill(group(rest)?),
        ("stop", _) => Action::Stop(group(rest)?),
        ("restart", _) => Action::Restart(group(rest)?),
        ("wipe", _) => Action::Wipe(group(rest)?),
        ("freeze", _) => Action::Freeze(group(rest)?),
        ("thaw", _) => Action::Thaw(group(rest)?),
        ("join", []) => Action::Join,
        ("partition", _) => Action::Partition(rest.split('|').map(group).collect::<Option<_>>()?),
        ("cut", _) => {
            rest.split_once('>').and_then(|(a, b)| Some(Action::Cut { from: group(a)?, to: group(b)? }))?
        }
        ("heal", []) => Action::Heal,
        ("burst", []) => Action::Burst { factor: 10.0, duration: Duration::from_secs(5) },
        ("burst", [factor, duration]) => {
            Action::Burst { factor: units::positive(factor).ok()?, duration: units::duration(duration).ok()? }
        }
        ("links", [delay]) => links(delay, "0%")?,
        ("links", [delay, loss]) => links(delay, loss)?,
        ("random", _) => Action::Random(units::duration(rest).ok().filter(|&it| it <= MAX_RANDOM)?),
        ("submit", [.., "via", peer]) => submit(rest.rsplit_once(" via ")?.0.trim(), Some(one(peer)?))?,
        ("submit", [_, ..]) => submit(rest.trim(), None)?,
        ("remove", [app]) => Action::Remove { app: app.to_string(), via: None },
        ("remove", [app, "via", peer]) => Action::Remove { app: app.to_string(), via: Some(one(peer)?) },
        ("move", [peer]) => Action::Move(one(peer)?),
        ("drain", [peer]) => Action::Drain(one(peer)?),
        _ => return None,
    })
}

fn links(delay: &str, loss: &str) -> Option<Action> {
    let delay = if delay == "0ms" { Duration::ZERO } else { units::duration(delay).ok()? };
    let loss_percent = loss.strip_suffix('%')?.parse().ok()?;
    (delay <= MAX_DELAY && loss_percent <= 100).then_some(Action::Links(LinkQuality { delay, loss_percent }))
}

/// A name with a dot or a slash is a file's.
fn submit(name: &str, via: Option<Who>) -> Option<Action> {
    if name.contains(['.', '/']) {
        return Some(Action::SubmitFile { path: name.into(), via });
    }
    (!name.contains(char::is_whitespace)).then(|| Action::Submit { app: name.into(), via })
}

fn group(text: &str) -> Option<Vec<Who>> {
    let words = text.split([' ', ',', '\t']).filter(|word| !word.is_empty());
    words.map(who).collect::<Option<Vec<_>>>().filter(|group| !group.is_empty())
}

fn who(word: &str) -> Option<Who> {
    Some(match word {
        "writer" => Who::Writer,
        "keeper" => Who::Keeper,
        "all" => Who::All,
        name => Who::Node(name.strip_prefix('n').unwrap_or(name).parse::<usize>().ok()?.checked_sub(1)?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_is_a_step() {
        let actions: Vec<Action> = STEPS.iter().map(|(example, _)| example.parse().unwrap()).collect();
        let groups = vec![vec![Who::Node(0), Who::Node(1)], vec![Who::Node(2)]];
        assert!(actions.contains(&Action::Partition(groups)));
    }

    #[test]
    fn a_wrong_scenario_is_refused_with_its_cause() {
        for (text, cause) in [
            ("\nsteps = ['kil n1']", "line 2: there is no step \"kil\"; did you mean kill?"),
            ("steps = ['wait 2']", "an example is \"wait 2s\""),
            ("steps = ['kill n4', 'join']", "names n4, and there are 3 nodes"),
            ("node = 3", "unknown field `node`"),
            ("nodes = 0", "1 to 32 nodes"),
        ] {
            let error = text.parse::<Scenario>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        assert!("steps = ['join', 'kill n4']".parse::<Scenario>().is_ok());
    }
}
