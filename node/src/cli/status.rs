//! `dunlin status` and `dunlin queries`

use super::lists::Page;
use super::remote::Remote;
use super::terminal::{grouped, print, table};
use crate::client::Operate;
use crate::format::printable;
use crate::peer::status::{ClusterStatus, FeedStatus, MoveStatus, PeerStatus, QueryStatus};

const SHOWN_MOVES: usize = 10;
const BAR_CELLS: usize = 10;

#[derive(clap::Args)]
pub(super) struct Status {
    /// Print the peer's answer as it is
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Status {
    pub fn run(self) -> anyhow::Result<()> {
        let client = self.remote.client()?;
        print(if self.json { client.get_bytes("/v1/cluster")? } else { describe(&client.cluster()?).into() })
    }
}

pub fn describe(cluster: &ClusterStatus) -> String {
    let mut tables = vec![peers(&cluster.peers), feeds(&cluster.feeds)];
    tables.extend((!cluster.moves.is_empty()).then(|| moves(&cluster.moves)));
    let warnings: String =
        cluster.warnings.iter().map(|warning| format!("warning: {}\n", printable(warning))).collect();
    tables.extend((!warnings.is_empty()).then_some(warnings));
    tables.join("\n")
}

fn peers(peers: &[PeerStatus]) -> String {
    let row = |peer: &PeerStatus| {
        let state = match (peer.alive, peer.draining) {
            (false, _) => "down",
            (true, true) => "draining",
            (true, false) => "up",
        };
        // The last figures of a dead peer are stale, so leave them out.
        let live = |figure: String| if peer.alive { figure } else { "-".into() };
        [
            peer.name.clone(),
            peer.address.clone(),
            peer.role.clone(),
            state.into(),
            live(load_bar(peer.load)),
            live(format!("{:.0}%", 100.0 * peer.memory)),
            grouped(peer.queries as u64),
            live(grouped(peer.lag)),
        ]
    };
    table(["PEER", "ADDRESS", "ROLE", "STATE", "LOAD", ">MEMORY", ">QUERIES", ">LAG"], peers.iter().map(row))
}

pub fn load_bar(load: f64) -> String {
    let filled = ((load * BAR_CELLS as f64).round() as usize).min(BAR_CELLS);
    format!("{}{} {:3.0}%", "█".repeat(filled), "░".repeat(BAR_CELLS - filled), 100.0 * load)
}

fn feeds(feeds: &[FeedStatus]) -> String {
    let row = |feed: &FeedStatus| {
        [
            feed.name.clone(),
            feed.writer.clone(),
            feed.keepers.join(", "),
            if feed.protected { "yes" } else { "no" }.into(),
            grouped(feed.spooled),
            feed.start
                .zip(feed.end)
                .map_or("the writer is silent".into(), |(start, end)| format!("{start}..{end}")),
            feed.pinned_by.clone().unwrap_or("-".into()),
        ]
    };
    table(
        ["FEED", "WRITER", "KEEPERS", "PROTECTED", ">SPOOLED", "OFFSETS", "PINNED BY"],
        feeds.iter().map(row),
    )
}

fn moves(moves: &[MoveStatus]) -> String {
    let row = |moved: &MoveStatus| {
        let time = jiff::Timestamp::from_millisecond(moved.ts).unwrap_or_default();
        let from = moved.from.clone().unwrap_or("-".into());
        [format!("{time:.0}"), grouped(moved.queries as u64), from, moved.to.clone(), moved.reason.clone()]
    };
    let latest = &moves[moves.len().saturating_sub(SHOWN_MOVES)..];
    table(["MOVED AT", ">QUERIES", "FROM", "TO", "REASON"], latest.iter().map(row))
}

#[derive(clap::Args)]
pub(super) struct Queries {
    /// Only those whose app, name, owner or state holds this text
    search: Option<String>,
    #[command(flatten)]
    page: Page,
    /// Print the peer's answer as it is
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Queries {
    pub fn run(self) -> anyhow::Result<()> {
        let client = self.remote.client()?;
        let path = self.page.path("/v1/queries", self.search.as_deref());
        if self.json {
            return print(client.get_bytes(&path)?);
        }
        let row = |query: QueryStatus| {
            let (name, owner) = (format!("{}/{}", query.app, query.name), query.owner.unwrap_or("-".into()));
            [
                name,
                owner,
                query.state,
                grouped(query.lag),
                query.bytes.map_or("-".into(), grouped),
                query.reason.or(query.connector.map(|connector| connector.description)).unwrap_or_default(),
            ]
        };
        let queries: Vec<QueryStatus> = client.get(&path)?;
        print(table(["QUERY", "OWNER", "STATE", ">LAG", ">BYTES", ""], queries.into_iter().map(row)))
    }
}
