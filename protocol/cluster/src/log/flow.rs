//! How results flow from unit to unit through cluster-wide streams.
//!
//! Streams are nodes of the graph too, which keeps it linear in size. A stream is two nodes, entry and
//! exit. A unit that both reads and writes it sits between them, since it never re-reads its own results.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_protocol::UnitSpec;

use crate::collections::SharedMap;

/// The streams that a unit reads and writes. Many units have the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Flow {
    reads: Vec<Arc<str>>,
    writes: Vec<Arc<str>>,
}

/// Counts units by their flows.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Flows {
    /// Those that write, under each stream that they read, or under none.
    writers: SharedMap<(Option<Arc<str>>, Arc<Flow>), u32>,
    /// Those that only read, by stream.
    readers: SharedMap<Arc<str>, u32>,
    /// The writers, by the stream that they write.
    written: SharedMap<Arc<str>, u32>,
}

impl Flows {
    pub fn count(&mut self, spec: &UnitSpec, change: i32) {
        let reads = spec.reads.iter().filter(|read| !read.clock_only).map(|read| &read.stream);
        if spec.writes.is_empty() {
            return reads.for_each(|stream| _ = self.readers.count(stream, change));
        }
        let flow = Arc::new(Flow { reads: reads.cloned().collect(), writes: spec.writes.clone() });
        for stream in flow.reads.iter().cloned().map(Some).chain(flow.reads.is_empty().then_some(None)) {
            self.writers.count(&(stream, flow.clone()), change);
        }
        spec.writes.iter().for_each(|stream| _ = self.written.count(stream, change));
    }

    pub fn is_written(&self, stream: &str) -> bool {
        self.written.get(stream).is_some()
    }

    /// The most units on any path.
    pub fn depth(&self) -> usize {
        let is_first = |(stream, flow): &&(Option<_>, Arc<Flow>)| stream.as_ref() == flow.reads.first();
        let read = self.written.keys().filter(|stream| self.readers.get(*stream).is_some());
        let ends: Vec<_> =
            read.map(|stream| Flow { reads: vec![stream.clone()], writes: Vec::new() }).collect();
        depth(self.writers.keys().filter(is_first).map(|(_, flow)| &**flow).chain(&ends)).unwrap_or(1).max(1)
    }

    /// A stream on a cycle, if the `new` units would close one in place of the `old`. Only what they lead to is visited.
    pub fn cycle<'a>(
        &self,
        old: impl Iterator<Item = &'a UnitSpec>,
        new: &'a [Arc<UnitSpec>],
    ) -> Option<Arc<str>> {
        let mut streams: Vec<_> = new.iter().flat_map(|spec| &spec.writes).collect();
        let mut after = (!streams.is_empty()).then(|| self.clone())?;
        old.filter(|spec| !spec.writes.is_empty()).for_each(|spec| after.count(spec, -1));
        new.iter().filter(|spec| !spec.writes.is_empty()).for_each(|spec| after.count(spec, 1));
        let (mut visited, mut reached) = (BTreeSet::new(), BTreeMap::new());
        while let Some(stream) = streams.pop() {
            if visited.insert(stream) {
                let readers = after.writers.iter_from(|(read, _)| read.as_ref() < Some(stream));
                for ((_, flow), &count) in readers.take_while(|((read, _), _)| read.as_ref() == Some(stream))
                {
                    reached.insert(&**flow, count);
                    streams.extend(&flow.writes);
                }
            }
        }
        // Two units with one flow may feed each other, and more add nothing to that.
        let units =
            reached.into_iter().flat_map(|(flow, count)| std::iter::repeat_n(flow, count.min(2) as usize));
        depth(units).err()
    }
}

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

/// How the compiler ends the name of the stream that carries an `inMemory` topic.
const TOPIC_SUFFIX: &str = "_inMemory";

/// The most units on any path, or a stream on a cycle.
///
/// A stream may both publish to a topic and be fed from it, as when two apps use one name for it. That is no cycle, since a
/// source passes over what came from its own stream. Such a link is left out, and a path may take each of them once.
fn depth<'a>(units: impl Iterator<Item = &'a Flow>) -> Result<usize, Arc<str>> {
    let (units, mut graph, mut left_out) = (Vec::from_iter(units), Graph::default(), 0);
    let mut published = BTreeSet::new();
    for Flow { reads, writes } in &units {
        for topic in writes.iter().filter(|stream| stream.ends_with(TOPIC_SUFFIX)) {
            published.extend(reads.iter().map(|stream| (topic, stream)));
        }
    }
    let mut insiders = BTreeMap::new();
    for Flow { reads, writes } in units {
        let unit = graph.add(None);
        for stream in reads {
            if !writes.contains(stream) && writes.iter().any(|written| published.contains(&(stream, written)))
            {
                left_out += 1;
                continue;
            }
            let (entry, exit) = graph.entry_and_exit(stream);
            graph.link(if writes.contains(stream) { entry } else { exit }, unit);
        }
        for stream in writes {
            let (entry, exit) = graph.entry_and_exit(stream);
            let inside = reads.contains(stream);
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
        None => Ok(depths.into_iter().max().unwrap_or(0) * (1 + left_out)),
    }
}
