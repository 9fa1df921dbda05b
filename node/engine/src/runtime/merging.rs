//! Joins the tasks that do the same work, once their states agree.
//!
//! Comparing states takes time in proportion to them. So *merge candidates*, the tasks with one fingerprint, are
//! compared only after they have done some multiple of that in work, and that multiple doubles whenever they still
//! differ.

use dunlin_plan::Fingerprint;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::loading::Digests;
use super::task::Job;
use super::{Body, Runtime};
use crate::shared::buffer::Held;

/// The most that the multiple grows to.
const MOST_PATIENCE: u64 = 64;

/// The tasks that have one fingerprint.
#[derive(Default)]
pub(super) struct MergeCandidates {
    pub tasks: SmallVec<[u32; 2]>,
    /// The work that they may do before they are compared again.
    credit: u64,
    patience: u64,
}

impl MergeCandidates {
    pub fn add(&mut self, task: u32) {
        self.tasks.push(task);
        self.patience = 0;
    }
}

impl Runtime {
    /// Returns the fingerprints of those that are due to be compared.
    pub(super) fn charge_merge_candidates(&mut self, spent: Vec<(u32, u64)>) -> Vec<Fingerprint> {
        let mut due = Vec::new();
        for (id, work) in spent {
            let merge_candidates = &mut self.merge_candidates[id];
            if merge_candidates.tasks.len() > 1 {
                merge_candidates.credit = merge_candidates.credit.checked_sub(work).unwrap_or(u64::MAX);
                due.extend((merge_candidates.credit == u64::MAX).then(|| *self.merge_candidates.key(id)));
            }
        }
        due
    }

    pub(super) fn merge_merge_candidates(&mut self, fingerprint: &Fingerprint) {
        let Some(id) = self.merge_candidates.find(fingerprint) else { return };
        // Only those that agree in what is cheap to tell are worth a closer look.
        let mut tasks: Vec<_> =
            self.merge_candidates[id].tasks.iter().map(|&task| (self.outline(task), task)).collect();
        tasks.sort_unstable();
        let mut spent = super::cost::PER_RUN * tasks.len() as u64;
        for alike in tasks.chunk_by(|one, next| one.0 == next.0).filter(|alike| alike.len() > 1) {
            let mut alike: Vec<_> = alike.iter().map(|&(_, task)| task).collect();
            alike.sort_by_cached_key(|&task| std::cmp::Reverse(self.users_of(task)));
            let mut kept = HashMap::new();
            for &task in &alike {
                spent += self.task_bytes(task) as u64;
                if let (&Job::Buffer(from), &Job::Buffer(to)) =
                    (&self.tasks[task as usize].job, &self.tasks[alike[0] as usize].job)
                {
                    self.move_windows(from, to);
                    continue;
                }
                let digest = self.tasks[task as usize].digest;
                let digest = digest
                    .unwrap_or_else(|| Digests::default().of(&self.save_task(task, &mut Default::default())));
                let first = *kept.entry(digest).or_insert(task);
                if first != task {
                    self.move_readers(task, first);
                }
            }
        }
        let merge_candidates = &mut self.merge_candidates[id];
        merge_candidates.patience = (2 * merge_candidates.patience).clamp(1, MOST_PATIENCE);
        merge_candidates.credit = spent * merge_candidates.patience;
    }

    fn outline(&self, task: u32) -> (Option<u32>, u64) {
        let job = &self.tasks[task as usize].job;
        let rows = match (job, job.claim()) {
            (Job::Tumbling(tumbling), _) => tumbling.progress.count as u64,
            (_, Some((buffer, claim))) => {
                let buffer = &self.buffers[buffer as usize].buffer;
                buffer.end() - buffer.claims[claim as usize].first
            }
            (_, None) => 0,
        };
        (self.domain_of(task), rows)
    }

    /// Its readers, or the windows of a buffer.
    fn users_of(&self, task: u32) -> usize {
        match &self.tasks[task as usize].job {
            Job::Buffer(buffer) => self.buffers[*buffer as usize].buffer.claims.len(),
            job => job.readers().map_or(0, |readers| readers.all.len()),
        }
    }

    fn move_readers(&mut self, from: u32, to: u32) {
        let readers = self.tasks[from as usize].job.readers().into_iter().flat_map(|readers| &readers.all);
        let queries = readers.map(|(_, reader)| (reader.origin.unit, reader.query));
        let tallies: Vec<_> =
            queries.map(|(id, query)| (id, query, self.tally(&self.units[&id], query))).collect();
        let Some((former, task)) = self.tasks.get2_mut(from as usize, to as usize) else { return };
        if let Job::Tumbling(tumbling) = &mut former.job {
            tumbling.hand_over();
        }
        (task.has_changed, task.work) = (task.has_changed || former.has_changed, task.work + former.work);
        let Some(readers) = former.job.readers_mut() else { return };
        for id in readers.all.iter().map(|(id, _)| id as u32).collect::<Vec<_>>() {
            let reader = readers.remove(id);
            if let Some(Body::Tasks(tasks)) =
                self.units.get_mut(&reader.origin.unit).map(|unit| &mut unit.body)
                && let Ok(at) = tasks.shares.binary_search_by_key(&reader.query, |share| share.query)
            {
                (tasks.shares[at].task, tasks.shares[at].reader) = (to, task.job.add_reader(reader));
            }
        }
        self.discard(from);
        tallies.iter().for_each(|(id, query, tally)| self.count_on_from(*id, *query, tally));
    }

    /// Moves those whose rows the other buffer ends with.
    fn move_windows(&mut self, from: u32, to: u32) {
        if from == to {
            return;
        }
        let Some((former, shared)) = self.buffers.get2_mut(from as usize, to as usize) else { return };
        let claims: Vec<_> = former.buffer.claims.iter().map(|(claim, _)| claim as u32).collect();
        let (columns, suffixes) = former.buffer.save(&claims);
        for (old_claim, suffix) in claims.into_iter().zip(&suffixes) {
            let (wanted, user) =
                (former.buffer.claims[old_claim as usize].wanted.clone(), former.users[old_claim as usize]);
            let Some(held) = Held::of(&columns, suffix, &wanted)
                .ok()
                .filter(|held| shared.buffer.ends_like(&wanted, held))
            else {
                continue;
            };
            let claim = shared.buffer.claim(wanted, &held);
            shared.set_user(claim, user);
            let user = &mut self.tasks[user as usize];
            user.has_changed = true;
            match &mut user.job {
                Job::Sliding(buffer, sliding) => {
                    let kept = sliding.leave(&mut former.buffer);
                    sliding.move_to((&mut shared.buffer, claim), kept);
                    *buffer = to;
                }
                Job::Graph(pipeline) => {
                    former.buffer.release(old_claim);
                    pipeline.claim = Some((to, claim));
                }
                Job::Buffer(_) | Job::Tumbling(_) | Job::Pattern(_) => {}
            }
        }
        let task = shared.task;
        self.requeue(task);
        self.discard_if_unused(from);
    }
}
