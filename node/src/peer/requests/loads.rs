//! Loads of shared tables. A load is answered once every feed has it, so that all later events meet the new rows.

use std::sync::Arc;

use dunlin_cluster::log::Producer;
use dunlin_cluster::wire::{Answer, Call, Denial};
use dunlin_protocol::{FeedId, TableDefinition, TableRows};

use super::feed_calls::FeedCalls;
use super::{Awaited, Outcome, Parts, Progress};
use crate::peer::Ticket;
use crate::peer::effects::Effects;
use crate::peer::request::{Refusal, RefusalKind, Reply};
use crate::peer::view::ClusterView;

/// Every peer holds all tables in memory.
const MAX_BYTES_OF_ALL_TABLES: usize = 512 << 20;
/// The rows may take a while to reach the keepers of one feed after another.
const PATIENCE_MS: u64 = 15_000;

pub(in crate::peer) struct Loading {
    table: Arc<str>,
    pub(super) calls: FeedCalls,
}

pub(super) fn tables(Parts { view, catalog, .. }: Parts<'_>) -> Reply {
    let streams = catalog.streams(&view.feeds);
    let with_rows = |table: TableDefinition| {
        let loaded = view.feeds.main().loaded(table.name()).cloned();
        (table, loaded)
    };
    Reply::Tables(TableDefinition::among(streams.tables()).map(with_rows).collect())
}

fn cut_off() -> Refusal {
    let remedy = "a load is never spooled, so try again, or ask another peer";
    RefusalKind::Unavailable.because("this peer cannot reach the feed's writer", remedy)
}

fn redefined(table: &str) -> Refusal {
    RefusalKind::Conflict.because(
        format!("table {table} was defined anew while the rows were on their way"),
        "load them again",
    )
}

impl Loading {
    pub(super) fn begin(
        ticket: Ticket,
        (table, rows): (TableDefinition, TableRows),
        producer: Producer,
        view: &ClusterView,
        effects: &mut Effects,
    ) -> Result<Outcome, Refusal> {
        let main = view.feeds.main();
        let others = main.all_loaded().map(|loaded| &loaded.rows).filter(|it| it.table() != table.name());
        if view.calls.is_cut_off(FeedId::MAIN) {
            return Err(cut_off());
        } else if main.table(table.name()).is_none() {
            // This also keeps the call from peers of an earlier protocol, under which no table is defined.
            let cause = format!("the app that defines table {} has yet to reach the log", table.name());
            return Err(RefusalKind::Unavailable.because(cause, "try again"));
        } else if others.chain([&rows]).map(|it| it.batch().size_bytes()).sum::<usize>()
            > MAX_BYTES_OF_ALL_TABLES
        {
            let cause =
                format!("the shared tables would take more than {} MiB", MAX_BYTES_OF_ALL_TABLES >> 20);
            return Err(
                RefusalKind::Full.because(cause, "load fewer rows into one of those in `dunlin tables`")
            );
        }
        let call = Call::Load { definition: table.listed(), rows, producer };
        let calls = FeedCalls::new(ticket, [(FeedId::MAIN, call)], effects);
        Ok(Outcome::Waits(Awaited::Load(Self { table: table.name().clone(), calls }), PATIENCE_MS))
    }

    pub(super) fn pursue(&self, is_late: bool, ClusterView { feeds, calls, .. }: &ClusterView) -> Progress {
        let id = match self.calls.answer_of(FeedId::MAIN) {
            Some(Ok(Answer::Loaded(id))) => *id,
            Some(Err(Denial::Schema(_))) => return Some(Err(redefined(&self.table))),
            Some(answer) => return Some(Err(Refusal::of(answer.clone().err()))),
            None => return (is_late || calls.is_cut_off(FeedId::MAIN)).then(|| Err(cut_off())),
        };
        let loaded = |feed| feeds.registry(feed)?.loaded(&self.table).filter(|loaded| loaded.id >= id);
        let further = feeds.main().feeds().iter().map(|(&feed, opening)| (feed, &*opening.name));
        let mut all = [(FeedId::MAIN, FeedId::MAIN_NAME)].into_iter().chain(further);
        let Some((_, behind)) = all.find(|&(feed, _)| loaded(feed).is_none()) else {
            return Some(Ok(Reply::Loaded(id.1)));
        };
        is_late.then(|| {
            let cause =
                format!("the rows are stored, but the queries of feed '{behind}' may not have them yet");
            Err(RefusalKind::Unavailable
                .because(cause, "they will as soon as it has a writer and room; see `dunlin status`"))
        })
    }
}
