//! How results flow from unit to unit through cluster-wide streams.
//!
//! Streams are nodes of the graph too, which keeps it linear in size. A stream is two nodes, entry and
//! exit. A unit that both reads and writes it sits between them, since it never re-reads its own results.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_protocol::UnitSpec;

#[derive(Default)]
struct Node<'a> {
    successors: Vec<usize>,
    predecessors: Vec<usize>,
    /// None for a unit.
    stream: Option<&'a Arc<str>>,
}

#[derive(Default)]
struct Graph<'a> {
    nodes: Vec<Node<'a>>,
    entries: BTreeMap<&'a Arc<str>, usize>,
}

impl<'a> Graph<'a> {
    fn add(&mut self, stream: Option<&'a Arc<str>>) -> usize {
        self.nodes.push(Node { stream, ..Node::default() });
        self.nodes.len() - 1
    }

    fn link(&mut self, from: usize, to: usize) {
        self.nodes[from].successors.push(to);
        self.nodes[to].predecessors.push(from);
    }

    fn entry_and_exit(&mut self, stream: &'a Arc<str>) -> (usize, usize) {
        if !self.entries.contains_key(stream) {
            let (entry, exit) = (self.add(Some(stream)), self.add(Some(stream)));
            self.link(entry, exit);
            self.entries.insert(stream, entry);
        }
        (self.entries[stream], self.entries[stream] + 1)
    }
}

/// The most units on any path, or a stream on a cycle.
pub(super) fn depth<'a>(units: impl Iterator<Item = &'a UnitSpec>) -> Result<usize, Arc<str>> {
    let mut graph = Graph::default();
    let mut insiders = BTreeMap::new();
    for spec in units {
        let unit = graph.add(None);
        let reads = || spec.reads.iter().filter(|read| !read.clock_only).map(|read| &read.stream);
        for stream in reads() {
            let (entry, exit) = graph.entry_and_exit(stream);
            graph.link(if spec.writes.contains(stream) { entry } else { exit }, unit);
        }
        for stream in &spec.writes {
            let (entry, exit) = graph.entry_and_exit(stream);
            let inside = reads().any(|read| read == stream);
            if inside && insiders.insert(stream, unit).is_some_and(|other| other != unit) {
                return Err(stream.clone());
            }
            graph.link(unit, if inside { exit } else { entry });
        }
    }

    let nodes = graph.nodes;
    let mut waiting: Vec<_> = nodes.iter().map(|node| node.predecessors.len()).collect();
    let mut ready: Vec<_> = (0..nodes.len()).filter(|&node| waiting[node] == 0).collect();
    let mut depths = vec![0; nodes.len()];
    while let Some(node) = ready.pop() {
        depths[node] += usize::from(nodes[node].stream.is_none());
        for &next in &nodes[node].successors {
            depths[next] = depths[next].max(depths[node]);
            waiting[next] -= 1;
            if waiting[next] == 0 {
                ready.push(next);
            }
        }
    }
    // What is left lies on or behind a cycle, so walking backwards from it ends up going round one.
    let stuck = |node: &usize| waiting[*node] > 0;
    let walk = std::iter::successors((0..nodes.len()).find(stuck), |&node| {
        nodes[node].predecessors.iter().copied().find(stuck)
    });
    match walk.skip(nodes.len()).find_map(|node| nodes[node].stream) {
        Some(stream) => Err(stream.clone()),
        None => Ok(depths.into_iter().max().unwrap_or(0)),
    }
}
