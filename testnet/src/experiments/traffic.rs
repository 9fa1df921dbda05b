//! What one node is sent over its links, as the cluster grows.

use crate::report::Table;

pub const QUERIES_PER_NODE: usize = 50;

pub fn control(quick: bool) -> anyhow::Result<Vec<Table>> {
    let mut table = Table::new(
        "Control traffic on links",
        format!(
            "Simulated, with the production state machines. What one node is sent: an app of {QUERIES_PER_NODE} thesis \
             queries a node is submitted, and once all peers agree and all queries run, no events are sent."
        ),
        &["converged, s", "until then, B a query", "after, kB/s"],
    );
    for &nodes in if quick { &[5][..] } else { &[5, 25, 50, 100, 200] } {
        let upkeep = crate::sim::upkeep(nodes, nodes * QUERIES_PER_NODE)?;
        let for_each_query = upkeep.bytes_to_converge / (nodes * QUERIES_PER_NODE) as f64;
        let figures = [upkeep.converged_seconds, for_each_query, upkeep.bytes_per_second / 1e3];
        table.rows.push((format!("{nodes} nodes"), figures.into()));
    }
    Ok(vec![table])
}
