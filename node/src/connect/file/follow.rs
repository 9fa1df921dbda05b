//! A source that reads a file, or all that match a pattern, and follows them as they grow and are rotated.
//!
//! Each round goes through the files that the source knows, and then takes up new ones. A known file that is no longer where
//! it was is looked for beside that place, by its content. So a rotation is followed alike whether it renames or copies, and
//! whether the source was running or not.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail, ensure};
use dunlin_query::connector::File;
use tokio::sync::mpsc;

use super::listing::{self, Listed, Stamp, is_pattern, rotation_suffix};
use super::mark::Mark;
use super::tail::Tail;
use crate::connect::Context;
use crate::connect::decode::in_terms_of_map;
use crate::connect::message::Properties;
use crate::connect::source::{Item, SourceQueue};
use crate::format::MAX_EVENTS_BYTES;

/// It is longer by this much for each hundred files.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A file that is not followed is read once it has been the same for so long, since it may still be being written.
const SETTLING: Duration = Duration::from_secs(1);
/// A file that has left a pattern, with none in its place, is watched until it has been the same for so long.
const FAREWELL: Duration = Duration::from_secs(5);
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

struct Known {
    mark: Mark,
    tail: Option<Tail>,
    /// How the file was when last seen, and since when.
    seen: Option<(Stamp, Instant)>,
    /// How it was when it was last read to its end.
    read: Option<Stamp>,
    /// It is finished, and the files that came after it have been looked for.
    is_retired: bool,
    last_failure: String,
}

impl Known {
    fn new(mark: Mark) -> Self {
        Self { mark, tail: None, seen: None, read: None, is_retired: false, last_failure: String::new() }
    }

    /// Returns for how long the file has been like this.
    fn note(&mut self, stamp: Stamp) -> Duration {
        self.seen.take_if(|(seen, _)| *seen != stamp);
        self.seen.get_or_insert((stamp, Instant::now())).1.elapsed()
    }

    fn is(&self, file: &Listed) -> bool {
        self.mark.inode == file.inode && !self.mark.is_finished
    }
}

struct Follower {
    context: Arc<Context>,
    settings: File,
    path: String,
    /// In the order in which they are read.
    known: Vec<Known>,
    /// The files that the path names in this round.
    listed: Vec<Listed>,
    by_inode: foldhash::HashMap<u64, usize>,
    /// The folders that have been searched in this round.
    folders: BTreeMap<PathBuf, Vec<Listed>>,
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
            self.context.monitor.succeeded();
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
            return Ok(());
        }
        let Some(tail) = &known.tail else { return self.find(at, here, false) };
        if known.read != stamp && tail.was_rewritten()? {
            known.tail = None;
            // It may be being written again as it was.
            std::thread::sleep(POLL_INTERVAL);
            self.folders.clear();
            return self.find(at, here, true);
        }
        // After a rotation a logger may go on writing to the old file, so an empty new one does not count yet.
        let is_over = match self.listed.iter().find(|file| file.path == known.mark.path) {
            _ if here.is_some() => false,
            Some(successor) => successor.stamp.bytes > 0,
            None => is_pattern(&self.path) && quiet > FAREWELL,
        };
        self.drain(at, is_over)?;
        if is_over {
            let inode = self.known[at].mark.inode;
            let renamed = self.beside(at).into_iter().find(|file| file.inode == inode);
            self.finish(at, renamed)?;
        }
        Ok(())
    }

    fn beside(&mut self, at: usize) -> Vec<Listed> {
        let Mark { path, inode, .. } = &self.known[at].mark;
        let folder = Path::new(path).parent().unwrap_or(Path::new("/"));
        let all =
            self.folders.entry(folder.into()).or_insert_with(|| listing::in_folder(&self.context, folder));
        all.iter()
            .filter(|file| file.inode == *inode || rotation_suffix(path, &file.path).is_some())
            .cloned()
            .collect()
    }

    /// Looks for a file that is not open, and reads on in it. `was_watched` says that it was open until just now.
    fn find(&mut self, at: usize, here: Option<Listed>, was_watched: bool) -> anyhow::Result<()> {
        let mark = self.known[at].mark.clone();
        let is_in_place = |file: &&Listed| {
            file.path == mark.path && !mark.is_finished && (mark.bytes > 0 || here.is_some())
        };
        let in_place = here.iter().chain(self.listed.iter().filter(is_in_place)).cloned().collect();
        let mut found = self.first_with(at, in_place)?;
        if found.is_none() && mark.bytes > 0 && !self.settings.is_whole {
            let newest_first = self.beside(at).into_iter().rev().collect();
            found = self.first_with(at, newest_first)?;
        }
        let Some((file, opened)) = found else {
            let has_successor = self.listed.iter().any(|file| file.path == mark.path);
            if !has_successor && !is_pattern(&self.path) && mark.bytes > 0 {
                bail!("there is no such file");
            }
            self.finish(at, None)?;
            let is_complete = mark.is_finished || mark.is_caught_up && (was_watched || !has_successor);
            if is_complete || mark.bytes == 0 || self.settings.is_whole {
                return Ok(());
            }
            let reason = format!(
                "the file is gone or written anew, and whatever it held after row {} is unread",
                mark.rows
            );
            return self.send(vec![Item::Fault { place: mark.path, reason, bytes: Vec::new() }]);
        };
        let (known, is_listed) = (&mut self.known[at], self.by_inode.contains_key(&file.inode));
        if is_listed {
            (known.mark.path, known.mark.inode, known.mark.is_finished) =
                (file.path.clone(), file.inode, false);
        }
        if self.settings.is_whole {
            return self.read_whole(at, opened);
        }
        known.tail = Some(Tail::new(opened));
        // One that has only been renamed may still be written to, so it is tended like one that was open all along.
        if is_listed || file.inode == mark.inode && !mark.is_finished && self.settings.is_tailing {
            self.drain(at, false)?;
            return if is_listed || self.known[at].tail.is_none() { Ok(()) } else { self.tend(at) };
        }
        self.drain(at, true)?;
        self.finish(at, Some(file))
    }

    /// The first of these that is the known file, and no other.
    fn first_with(&self, at: usize, files: Vec<Listed>) -> anyhow::Result<Option<(Listed, std::fs::File)>> {
        let is_free = |file: &Listed| {
            self.known[at].is(file) || !self.known.iter().any(|it| it.is(file) && it.read.is_some())
        };
        for file in files.into_iter().filter(is_free) {
            let opened = self.context.permits.open(Path::new(&file.path), false)?;
            if self.settings.is_whole || self.known[at].mark.is_of(&opened)? {
                return Ok(Some((file, opened)));
            }
        }
        Ok(None)
    }

    /// The known file is read to its end, and is now `rotated`. Goes on with those that have come and gone in its place since.
    fn finish(&mut self, at: usize, rotated: Option<Listed>) -> anyhow::Result<()> {
        let Mark { path, inode, .. } = self.known[at].mark.clone();
        let kind = rotated.and_then(|it| Some((rotation_suffix(&path, &it.path)?, it.stamp.modified)));
        let mut later = if kind.is_some() { self.beside(at) } else { Vec::new() };
        later.retain(|file| {
            let (suffix, is_listed) =
                (rotation_suffix(&path, &file.path), self.by_inode.contains_key(&file.inode));
            kind.as_ref().is_some_and(|(wanted, after)| {
                suffix.as_ref() == Some(wanted) && file.stamp.modified > *after
            }) && !is_listed
        });
        for file in later.into_iter().filter(|file| file.stamp.bytes > 0) {
            let (known, opened) =
                (&mut self.known[at], self.context.permits.open(Path::new(&file.path), false)?);
            let new =
                Mark { path: path.clone(), inode, heading: known.mark.heading.clone(), ..Mark::default() };
            let before = std::mem::replace(&mut known.mark, new);
            known.tail = Some(Tail::new(opened));
            self.drain(at, true)?;
            if self.known[at].mark.bytes == 0 {
                self.known[at].mark = before;
            }
        }
        let known = &mut self.known[at];
        (known.tail, known.mark.is_finished, known.is_retired) = (None, true, true);
        Ok(())
    }

    /// Passes on the rows that an open file has now. With `is_over`, it will get no more.
    fn drain(&mut self, at: usize, is_over: bool) -> anyhow::Result<()> {
        let Some(mut tail) = self.known[at].tail.take() else { return Ok(()) };
        let (stamp, mut mark) = (tail.stamp()?, self.known[at].mark.clone());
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

    fn read_whole(&mut self, at: usize, file: std::fs::File) -> anyhow::Result<()> {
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

    /// A finished file's mark says where to look for rotations, until a row has been taken from the next one at its path.
    fn is_needed(&self, known: &Known) -> bool {
        let is_superseded = || {
            self.known
                .iter()
                .any(|it| it.mark.path == known.mark.path && !it.mark.is_finished && it.mark.bytes > 0)
        };
        let has_place =
            || !is_pattern(&self.path) || self.listed.iter().any(|file| file.path == known.mark.path);
        !known.is_retired || known.mark.bytes > 0 && has_place() && !is_superseded()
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
    fn send(&self, items: Vec<Item>) -> anyhow::Result<()> {
        let marks = self.known.iter().filter(|known| self.is_needed(known)).map(|known| &known.mark);
        self.pieces.blocking_send(Ok((items, Mark::spell_all(marks)))).ok().context("the source has stopped")
    }
}
