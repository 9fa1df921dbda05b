//! Answers questions about a running unit.

use dunlin_cluster::wire::{Description, Finding, Funnel, Topic};
use dunlin_engine::RequestError;
use dunlin_protocol::UnitId;

use super::FeedRunner;

const MAX_ROWS_BYTES: usize = 64 << 20;

impl FeedRunner {
    /// None while the unit is still being loaded.
    pub(super) fn find_out(&self, unit: UnitId, topic: &Topic) -> Option<Finding> {
        let mut groups =
            self.queues.values().flat_map(|queue| queue.groups.iter().map(move |it| (queue, it)));
        let (queue, scan_group, member) =
            groups.find_map(|(queue, group)| Some((queue, group, group.members.get(&unit)?)))?;
        let engine = scan_group.engine_set.engine_of(unit);
        let text = || {
            let reads = member.assignment.spec.reads.iter().filter(|read| !read.clock_only);
            let reads = reads.filter(|read| member.plan.shared_tables().all(|table| *table != read.stream));
            let rate = |stream| format!("{:.1} events of {stream}, ", queue.rates.of(stream));
            let rates: String = reads.map(|read| rate(&read.stream)).collect();
            let (plan, results) = (engine.explain_with(unit, false)?, member.results.per_second);
            let lane =
                if self.context.is_slow_lane() { "it is costly, and runs in a slow lane\n" } else { "" };
            let rows = if member.plan.cut.is_some() { "results and rows for other parts" } else { "results" };
            Some(format!("{plan}{lane}its unit, each second: {rates}{results:.1} {rows}\n"))
        };
        match topic {
            Topic::Explain => text().map(Finding::Text),
            Topic::Describe(query) => {
                let funnel = member.plan.place_of(query).and_then(|place| engine.funnel(unit, place));
                let funnel = funnel.map(|dunlin_engine::Funnel { received, steps, selected, results }| {
                    Funnel { received, steps, selected, results }
                });
                Some(Finding::Description(Description { text: text()?, funnel }))
            }
            Topic::Lookup(text) => match engine.request(unit, text) {
                Ok(rows) if rows.size_bytes() <= MAX_ROWS_BYTES => Some(Finding::Rows(rows)),
                Ok(_) => {
                    Some(Finding::Refused(format!("the answer is larger than {} MiB", MAX_ROWS_BYTES >> 20)))
                }
                Err(RequestError::NoSuchUnit) => {
                    Some(Finding::Refused("the query keeps no table, window or aggregation".into()))
                }
                Err(error) => Some(Finding::Refused(error.to_string())),
            },
        }
    }
}
