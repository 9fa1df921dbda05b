//! A source that reads a file, or all that match a pattern, and follows them as they grow and are rotated.
//!
//! Each round goes through the files that the source knows, and then takes up new ones. For a known file that is no longer
//! where it was, see [`rotation`](super::rotation).

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, ensure};
use dunlin_query::connector::File;
use tokio::sync::mpsc;

use super::listing::{self, Listed, Stamp, is_pattern};
use super::mark::Mark;
use super::tail::Tail;
use crate::connect::Context;
use crate::connect::decode::in_terms_of_map;
use crate::connect::message::Properties;
use crate::connect::source::{Item, SourceQueue};
use crate::format::MAX_EVENTS_BYTES;

/// It is longer by this much for each hundred files.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A file counts as written once it has been the same for so long.
const SETTLING: Duration = Duration::from_secs(1);
/// Beyond these the quietest is closed, and read past its rows again if it grows.
const MAX_OPEN_FILES: usize = 64;

type Piece = anyhow::Result<(Vec<Item>, String)>;

pub(in crate::connect) async fn read(
    context: &Arc<Context>,
    file: &File,
    queue: &mut SourceQueue,
) -> anyhow::Result<()> {
    let ((pieces, mut arrivals), path) = (mpsc::channel(4), file.path.to_string());
    let known = Mark::parse_all(&queue.position, &path).into_iter().map(Known::new).collect();
    let (listed, by_inode, folders) = Default::default();
    let mut follower = Follower {
        context: context.clone(),
        settings: file.clone(),
        path,
        known,
        listed,
        by_inode,
        folders,
        pieces,
    };
    std::thread::Builder::new().name("file source".into()).spawn(move || {
        if let Err(error) = follower.run() {
            _ = follower.pieces.blocking_send(Err(anyhow!(in_terms_of_map(&format!("{error:#}")))));
        }
    })?;
    while let Some(piece) = arrivals.recv().await {
        let (items, position) = piece?;
        queue.deliver(items, position, None).await?;
    }
    std::future::pending().await
}

pub(super) struct Known {
    pub mark: Mark,
    pub tail: Option<Tail>,
    /// How the file was when last seen, and since when.
    seen: Option<(Stamp, Instant)>,
    /// How it was when it was last read to its end.
    pub read: Option<Stamp>,
    /// It is finished, and the files that came after it have been looked for.
    pub is_retired: bool,
    last_failure: String,
    /// It has been asked why it gives no rows, since it last changed.
    is_examined: bool,
}

impl Known {
    fn new(mark: Mark) -> Self {
        Self {
            mark,
            tail: None,
            seen: None,
            read: None,
            is_retired: false,
            last_failure: String::new(),
            is_examined: false,
        }
    }

    /// Returns for how long the file has been like this.
    fn note(&mut self, stamp: Stamp) -> Duration {
        self.is_examined &= self.seen.take_if(|(seen, _)| *seen != stamp).is_none();
        self.seen.get_or_insert((stamp, Instant::now())).1.elapsed()
    }

    pub fn is(&self, file: &Listed) -> bool {
        self.mark.inode == file.inode && !self.mark.is_finished
    }
}

pub(super) struct Follower {
    pub context: Arc<Context>,
    pub settings: File,
    pub path: String,
    /// In the order in which they are read.
    pub known: Vec<Known>,
    /// The files that the path names in this round.
    pub listed: Vec<Listed>,
    pub by_inode: foldhash::HashMap<u64, usize>,
    /// The folders that have been searched in this round.
    pub folders: BTreeMap<PathBuf, Vec<Listed>>,
    pieces: mpsc::Sender<Piece>,
}

impl Follower {
    /// Returns when a single file that is not followed has been read.
    fn run(&mut self) -> anyhow::Result<()> {
        while !self.pieces.is_closed() {
            (self.listed, self.folders) = (listing::matching(&self.context, &self.path)?, BTreeMap::new());
            self.by_inode = self.listed.iter().map(|file| file.inode).zip(0..).collect();
            let mut at = 0;
            while at < self.known.len() || self.take_up_new() {
                self.tend_or_report(at)?;
                at += 1;
            }
            self.forget();
            let is_single = !is_pattern(&self.path);
            ensure!(
                !is_single || self.listed.len() + self.known.len() > 0,
                "cannot open {}: there is no such file",
                self.path
            );
            if !is_single
                || self.known.iter().all(|it| it.is_examined || it.mark.bytes > 0 || it.tail.is_none())
            {
                self.context.monitor.succeeded();
            }
            if is_single
                && !self.settings.is_tailing
                && self.known.iter().any(|it| it.read.is_some() && !it.mark.is_finished)
            {
                break;
            }
            std::thread::sleep(POLL_INTERVAL * (1 + self.listed.len() as u32 / 100));
        }
        Ok(())
    }

    /// Returns whether there are any.
    fn take_up_new(&mut self) -> bool {
        let (count, taken) = (self.known.len(), self.known.iter().filter(|it| !it.mark.is_finished));
        // A file waits until the one that had its path is finished.
        let (inodes, paths): (foldhash::HashSet<_>, foldhash::HashSet<_>) =
            taken.map(|it| (it.mark.inode, it.mark.path.clone())).unzip();
        for file in self.listed.iter().filter(|it| !inodes.contains(&it.inode) && !paths.contains(&it.path)) {
            let before =
                self.known.iter().rfind(|it| it.mark.path == file.path && it.mark.inode == file.inode);
            let heading = before.map(|it| it.mark.heading.clone()).unwrap_or_default();
            self.known.push(Known::new(Mark {
                path: file.path.clone(),
                inode: file.inode,
                heading,
                ..Mark::default()
            }));
        }
        self.known.len() > count
    }

    /// One file that cannot be read does not hold up the others.
    fn tend_or_report(&mut self, at: usize) -> anyhow::Result<()> {
        let path = self.known[at].mark.path.clone();
        let Err(error) = self.tend(at).with_context(|| format!("cannot read {path}")) else { return Ok(()) };
        if !is_pattern(&self.path) || self.pieces.is_closed() {
            return Err(error);
        }
        let (known, reason) = (&mut self.known[at], format!("{error:#}"));
        (known.tail, known.read) = (None, known.seen.map(|(stamp, _)| stamp));
        match std::mem::replace(&mut known.last_failure, reason.clone()) == reason {
            true => Ok(()),
            false => self.send(vec![Item::Fault { place: path, reason, bytes: Vec::new() }]),
        }
    }

    fn tend(&mut self, at: usize) -> anyhow::Result<()> {
        let (known, settles) = (&mut self.known[at], !self.settings.is_tailing && is_pattern(&self.path));
        let here = self
            .by_inode
            .get(&known.mark.inode)
            .map(|&at| self.listed[at].clone())
            .filter(|file| known.is(file));
        let stamp =
            known.tail.as_ref().map(Tail::stamp).transpose()?.or(here.as_ref().map(|file| file.stamp));
        let quiet = stamp.map(|stamp| known.note(stamp)).unwrap_or_default();
        // A file that is closed and has changed may be another one, which has been given the same inode.
        if let Some(file) = here.as_ref().filter(|_| known.tail.is_some() || known.read == stamp) {
            known.mark.path.clone_from(&file.path);
        }
        if known.is_retired || here.is_some() && (known.read == stamp || settles && quiet < SETTLING) {
            let is_due = quiet > SETTLING && !known.is_examined;
            known.is_examined |= is_due;
            return known
                .tail
                .as_ref()
                .filter(|_| is_due)
                .map_or(Ok(()), |tail| tail.examine(&self.context, &known.mark));
        }
        let Some(tail) = &known.tail else { return self.find(at, here, false) };
        if known.read != stamp && !known.mark.is_finished && tail.was_rewritten()? {
            known.tail = None;
            // It may be being written again as it was.
            std::thread::sleep(POLL_INTERVAL);
            self.folders.clear();
            return self.find(at, here, true);
        }
        self.drain(at, false)?;
        if here.is_some() { Ok(()) } else { self.see_off(at, quiet) }
    }

    /// Passes on the rows that an open file has now. With `is_over`, it will get no more.
    pub fn drain(&mut self, at: usize, is_over: bool) -> anyhow::Result<()> {
        let Some(mut tail) = self.known[at].tail.take() else { return Ok(()) };
        let (stamp, mut mark) = (tail.stamp()?, self.known[at].mark.clone());
        mark.modified = stamp.modified;
        tail.allow(stamp.bytes, is_over || !self.settings.is_tailing);
        let mut ahead = tail.next(&self.context, &mut mark)?;
        while let Some(items) = ahead {
            let (reached, following) = (mark.clone(), tail.next(&self.context, &mut mark));
            self.known[at].mark = Mark { is_caught_up: matches!(following, Ok(None)), ..reached };
            self.send(items)?;
            ahead = following?;
        }
        let known = &mut self.known[at];
        known.mark = Mark { is_caught_up: true, ..mark };
        (known.tail, known.read) = (self.settings.is_tailing.then_some(tail), Some(stamp));
        self.close_the_quietest();
        Ok(())
    }

    pub fn read_whole(&mut self, at: usize, file: std::fs::File) -> anyhow::Result<()> {
        let (known, stamp, mut bytes) = (&mut self.known[at], Stamp::of(&file.metadata()?), Vec::new());
        ensure!(stamp.bytes <= MAX_EVENTS_BYTES as u64, "it is larger than {} MiB", MAX_EVENTS_BYTES >> 20);
        file.take(stamp.bytes).read_to_end(&mut bytes)?;
        let (mark, content) = (&mut known.mark, (bytes.len() as u64, crc32fast::hash(&bytes)));
        known.read = Some(stamp);
        if bytes.is_empty() || content == (mark.bytes, mark.checksum) {
            return Ok(());
        }
        ((mark.bytes, mark.checksum), mark.rows, mark.is_caught_up) = (content, 1, true);
        let (place, origin) = (mark.path.clone(), mark.path.as_str().into());
        self.send(vec![Item::Message {
            place,
            bytes,
            properties: Properties { origin, ..Properties::default() },
        }])
    }

    /// Whether rows have been taken from a later file at its path.
    pub fn is_superseded(&self, mark: &Mark) -> bool {
        mark.is_finished
            && self
                .known
                .iter()
                .any(|it| it.mark.path == mark.path && !it.mark.is_finished && it.mark.bytes > 0)
    }

    /// A finished file's mark says where to look for rotations, until a row has been taken from the next one at its path.
    fn is_needed(&self, known: &Known) -> bool {
        let has_place =
            || !is_pattern(&self.path) || self.listed.iter().any(|file| file.path == known.mark.path);
        !known.is_retired || known.mark.bytes > 0 && has_place() && !self.is_superseded(&known.mark)
    }

    fn forget(&mut self) {
        let mut needed = Vec::from_iter(self.known.iter().map(|known| self.is_needed(known))).into_iter();
        self.known.retain(|_| needed.next().unwrap_or(true));
    }

    fn close_the_quietest(&mut self) {
        let mut open: Vec<_> = self.known.iter_mut().filter(|known| known.tail.is_some()).collect();
        open.sort_by_key(|known| std::cmp::Reverse(known.read));
        open.into_iter().skip(MAX_OPEN_FILES).for_each(|known| known.tail = None);
    }

    /// Waits while the log is behind.
    pub fn send(&self, items: Vec<Item>) -> anyhow::Result<()> {
        let marks = self.known.iter().filter(|known| self.is_needed(known)).map(|known| &known.mark);
        self.pieces.blocking_send(Ok((items, Mark::spell_all(marks)))).ok().context("the source has stopped")
    }
}
