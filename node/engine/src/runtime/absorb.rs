//! Takes over the units of another runtime. Their tasks move as they are, so no state is copied.

use dunlin_protocol::NO_TIME;
use hashbrown::HashMap;

use super::task::{Job, Owner, Task};
use super::{Body, Runtime, Share, Unit};
use crate::output::Cause;

impl Runtime {
    /// `other` must have seen the same events up to now, and have no unit that is here.
    pub fn absorb(&mut self, mut other: Runtime) {
        self.output_buffer
            .append(&other.output_buffer.take(), Cause { event: self.steps, deadline: NO_TIME, rank: 0 });
        self.failures.append(&mut other.failures);
        self.clocks.arrival = self.clocks.arrival.max(other.clocks.arrival);
        let changed: hashbrown::HashSet<_> = other.take_changed().into_iter().collect();
        let tallies: Vec<_> = other.units.iter().map(|(&id, unit)| (id, other.tallies(unit))).collect();

        let buffers: HashMap<_, _> =
            other.buffers.into_iter().map(|(id, it)| (id as u32, self.buffers.insert(it) as u32)).collect();
        let mut tasks: Vec<_> = other.tasks.into_iter().collect();
        tasks.sort_by_key(|(_, task)| !matches!(task.job, Job::Buffer(_)));
        let mut moved = HashMap::new();
        for (id, Task { mut job, inlets, domain, merge_candidates, .. }) in tasks {
            match &mut job {
                Job::Buffer(buffer) | Job::Sliding(buffer, _) => *buffer = buffers[&*buffer],
                Job::Graph(pipeline) => {
                    pipeline.claim = pipeline.claim.map(|(buffer, claim)| (buffers[&buffer], claim))
                }
                Job::Pattern(job) => job.detached = Some(Box::new(other.matcher.remove(job.pattern).0)),
                Job::Tumbling(_) => {}
            }
            let clock = domain.map(|domain| other.clocks.domains[domain as usize].shown());
            let task = self.attach(
                job,
                clock,
                merge_candidates.map(|merge_candidates| *other.merge_candidates.key(merge_candidates)),
            );
            for (inlet, former) in self.tasks[task as usize].inlets.iter_mut().zip(inlets) {
                // Explanations go on counting its events.
                inlet.rows_before = inlet
                    .rows_before
                    .wrapping_sub(other.streams[former.stream].rows.wrapping_sub(former.rows_before));
            }
            moved.insert(id as u32, task);
        }

        // In the order of a hash table, the results of different units would interleave otherwise in each run.
        let mut units = Vec::from_iter(other.units);
        units.sort_unstable_by_key(|&(id, _)| id);
        for (id, Unit { plan, body: former, .. }) in units {
            let physical = self.acquire_plan(&plan);
            let mut body = self.begin(id, &plan, physical);
            if let (Body::Tasks(tasks), Body::Tasks(former)) = (&mut body, former) {
                (tasks.graph, tasks.has_changed) =
                    (former.graph.map(|task| moved[&task]), changed.contains(&id));
                tasks.shares =
                    former.shares.iter().map(|&share| Share { task: moved[&share.task], ..share }).collect();
                if let Some(Job::Graph(pipeline)) = tasks.graph.map(|task| &mut self.tasks[task as usize].job)
                {
                    pipeline.owner = Owner::Unit(id, tasks.outlets.clone());
                }
                for &Share { query, task, reader } in &tasks.shares {
                    if let Some(readers) = self.tasks[task as usize].job.readers_mut() {
                        readers.all[reader as usize].address = tasks.address(query);
                    }
                }
            }
            self.units.insert(id, Unit { plan, physical, body, carried: Box::default() });
        }
        for (id, tallies) in tallies {
            (0..).zip(&tallies).for_each(|(query, tally)| self.count_on_from(id, query, tally));
        }
    }
}
