//! Follows a file that is no longer where it was.
//!
//! It is looked for beside that place, by its content. So a rotation is followed alike whether it renames, copies or packs, and
//! whether the source was running or not. The files that have come and gone in its place meanwhile are known by their names.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure};

use super::follow::Follower;
use super::listing::{self, Listed, is_pattern, unpacked_name};
use super::mark::Mark;
use super::tail::Tail;
use crate::connect::source::Item;

/// A renamed file is watched until it has been the same for so long, since its writers may reopen it one by one.
const FAREWELL: Duration = Duration::from_secs(30);

/// What a rotation has added to the name of `path` to make `other`, without numbers and packing.
/// It is `.log.` for `app.log.2.gz`, and `-.log` for `app-20260304.log`.
fn suffix(path: &str, other: &str) -> Option<String> {
    let extension = Path::new(path).extension().map_or(0, |extension| 1 + extension.len());
    let added =
        other.strip_prefix(&path[..path.len() - extension]).filter(|it| it.starts_with(['.', '-', '_']))?;
    (other != path).then(|| unpacked_name(added).unwrap_or(added).replace(|it: char| it.is_ascii_digit(), ""))
}

/// The 2 of `app.log.2.gz`. Most programs count from the newest.
fn counter(path: &str, file: &Listed) -> Option<u16> {
    let number = unpacked_name(&file.path).unwrap_or(&file.path).strip_prefix(path)?.strip_prefix('.')?;
    number.parse().ok().filter(|_| number.len() <= 3)
}

/// Those of the files that have had the marked one's path after it, in that order. It is now `rotated`, or else gone.
fn later_than(mark: &Mark, rotated: Option<&Listed>, mut files: Vec<Listed>) -> Vec<Listed> {
    let (kind, own) =
        rotated.map_or((None, None), |it| (suffix(&mark.path, &it.path), counter(&mark.path, it)));
    let after = rotated.map_or(mark.modified, |it| it.stamp.modified);
    let is_counted_later =
        |file: &Listed| counter(&mark.path, file).zip(own).is_some_and(|(its, own)| its < own);
    files.retain(|file| {
        let added = file.path.strip_prefix(&mark.path).and_then(|added| added.strip_prefix(['.', '-', '_']));
        let is_of_kind = match &kind {
            Some(_) => suffix(&mark.path, &file.path) == kind,
            None => added.is_some_and(|added| added.starts_with(|it: char| it.is_ascii_digit())),
        };
        // Packing may give a file a new time.
        let is_later = after > 0 && file.stamp.modified > after
            || is_counted_later(file) && file.stamp.modified >= mark.modified;
        is_of_kind && is_later && file.stamp.bytes > 0
    });
    if files.iter().all(is_counted_later) {
        files.sort_by_key(|file| std::cmp::Reverse(counter(&mark.path, file)));
    }
    files
}

impl Follower {
    /// The files that may be the known one, or rotations of its path, the oldest first.
    fn beside(&mut self, at: usize) -> Vec<Listed> {
        let Mark { path, inode, .. } = &self.known[at].mark;
        let folder = Path::new(path).parent().unwrap_or(Path::new("/"));
        let all =
            self.folders.entry(folder.into()).or_insert_with(|| listing::in_folder(&self.context, folder));
        all.iter()
            .filter(|file| file.inode == *inode || file.path == *path || suffix(path, &file.path).is_some())
            .cloned()
            .collect()
    }

    fn open(&self, file: &Listed) -> anyhow::Result<File> {
        let opened = self.context.permits.open(Path::new(&file.path), false)?;
        ensure!(opened.metadata()?.ino() == file.inode, "{} was being rotated as it was opened", file.path);
        Ok(opened)
    }

    /// The first of these that is the known file, and no other.
    fn first_with(&self, at: usize, files: Vec<Listed>) -> anyhow::Result<Option<(Listed, File)>> {
        let is_free = |file: &Listed| {
            self.known[at].is(file) || !self.known.iter().any(|it| it.is(file) && it.read.is_some())
        };
        for file in files.into_iter().filter(is_free) {
            let opened = self.open(&file)?;
            if self.settings.is_whole || self.known[at].mark.is_of(&opened)? {
                return Ok(Some((file, opened)));
            }
        }
        Ok(None)
    }

    /// Searches by content: under the same inode, then at the same path, then from the newest to the oldest.
    fn search(&mut self, at: usize) -> anyhow::Result<Option<(Listed, File)>> {
        let (mut files, mark) = (self.beside(at), &self.known[at].mark);
        files.retain(|file| {
            mark.bytes > 0
                && (file.path == mark.path && !mark.is_finished
                    || file.path != mark.path && !self.settings.is_whole)
        });
        files.sort_by_key(|file| {
            (file.inode != mark.inode, file.path != mark.path, std::cmp::Reverse(file.stamp))
        });
        self.first_with(at, files)
    }

    /// Looks for a file that is not open, and reads on in it. `was_watched` says that it was open until just now.
    pub fn find(&mut self, at: usize, here: Option<Listed>, was_watched: bool) -> anyhow::Result<()> {
        if let Some(found) =
            self.first_with(at, Vec::from_iter(here))?.map_or_else(|| self.search(at), |it| Ok(Some(it)))?
        {
            return self.go_on_in(at, found);
        }
        let mark = self.known[at].mark.clone();
        let has_successor = self.listed.iter().any(|file| file.path == mark.path);
        if !has_successor && !is_pattern(&self.path) && mark.bytes > 0 {
            bail!("there is no such file");
        }
        let is_complete = mark.is_finished || mark.is_caught_up && (was_watched || !has_successor);
        if !is_complete && mark.bytes > 0 && !self.settings.is_whole {
            self.known[at].mark.is_finished = true;
            self.report(
                &mark.path,
                format!(
                    "the file is gone or written anew, and whatever it held after row {} is unread",
                    mark.rows
                ),
            )?;
        }
        self.finish(at, None)
    }

    fn report(&self, path: &str, reason: String) -> anyhow::Result<()> {
        self.send(vec![Item::Fault { place: path.into(), reason, bytes: Vec::new() }])
    }

    fn go_on_in(&mut self, at: usize, (file, opened): (Listed, File)) -> anyhow::Result<()> {
        let (mark, is_listed) = (self.known[at].mark.clone(), self.by_inode.contains_key(&file.inode));
        if is_listed {
            self.known[at].mark =
                Mark { path: file.path.clone(), inode: file.inode, is_finished: false, ..mark.clone() };
        }
        if self.settings.is_whole {
            return self.read_whole(at, opened);
        }
        let (is_packed, mut last) = (unpacked_name(&file.path).is_some(), [b'\n']);
        if !self.settings.is_tailing
            && !is_packed
            && mark.is_caught_up
            && (1..file.stamp.bytes).contains(&mark.bytes)
        {
            opened.read_at(&mut last, mark.bytes - 1)?;
        }
        if !b"\n\r\0".contains(&last[0]) {
            self.report(
                &file.path,
                format!("row {} was taken for the file's last, but has been written on since", mark.rows),
            )?;
        }
        self.known[at].tail = Some(Tail::new(opened));
        if is_listed {
            // A file that was whole before it was packed is not waited for.
            return self.drain(at, is_packed && mark.path != file.path);
        } else if file.inode == mark.inode && !mark.is_finished && !is_packed && self.settings.is_tailing {
            self.drain(at, false)?;
            return self.see_off(at, Duration::ZERO);
        }
        self.drain(at, true)?;
        self.finish(at, Some(&file))
    }

    /// Decides what becomes of an open file that the source's path no longer names. It has been the same for `quiet`.
    pub fn see_off(&mut self, at: usize, quiet: Duration) -> anyhow::Result<()> {
        let (beside, mark) = (self.beside(at), self.known[at].mark.clone());
        let renamed = beside.iter().find(|file| file.inode == mark.inode && file.path != mark.path);
        if renamed.is_none()
            && !mark.is_finished
            && let Some(found) = self.search(at)?
        {
            return self.go_on_in(at, found);
        }
        // A logger may go on writing to the old file, so an empty new one does not count yet.
        let is_replaced =
            self.listed.iter().find(|file| file.path == mark.path).map(|successor| successor.stamp.bytes > 0);
        let is_over =
            quiet > FAREWELL && (mark.is_finished || is_replaced.is_none() && is_pattern(&self.path));
        if !is_over && (mark.is_finished || is_replaced != Some(true)) {
            return Ok(());
        }
        let ends_a_line = self.known[at].tail.as_ref().is_some_and(Tail::ends_a_line);
        if !is_over && renamed.is_some() && ends_a_line && self.later(at, renamed).is_empty() {
            self.known[at].mark.is_finished = true;
            return Ok(());
        }
        self.drain(at, true)?;
        self.finish(at, renamed)
    }

    /// Those that the source's path names are left out, since they are new files like any other.
    fn later(&mut self, at: usize, rotated: Option<&Listed>) -> Vec<Listed> {
        let (mut files, mark) = (self.beside(at), &self.known[at].mark);
        let is_unseen = mark.bytes > 0 && !self.settings.is_whole && !self.is_superseded(mark);
        files.retain(|file| is_unseen && !self.by_inode.contains_key(&file.inode));
        later_than(mark, rotated, files)
    }

    /// The known file is read to its end, and is now `rotated`. Goes on with those that have come and gone in its place since.
    fn finish(&mut self, at: usize, rotated: Option<&Listed>) -> anyhow::Result<()> {
        for file in self.later(at, rotated) {
            if unpacked_name(&file.path).is_some() && !file.path.ends_with(".gz") {
                self.report(&file.path, "its rows are unread, since only gzip is unpacked".into())?;
                continue;
            }
            let (opened, known) = (self.open(&file)?, &mut self.known[at]);
            let Mark { path, inode, heading, .. } = known.mark.clone();
            let before = std::mem::replace(&mut known.mark, Mark { path, inode, heading, ..Mark::default() });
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
}

#[cfg(test)]
mod tests {
    use super::super::listing::Stamp;
    use super::*;

    #[test]
    fn rotations_of_one_file_have_one_suffix_and_other_files_none() {
        let suffix = |other| suffix("/d/app1.log", other);
        assert_eq!(
            [suffix("/d/app1.log.1"), suffix("/d/app1.log.12.gz")],
            [Some(".log.".into()), Some(".log.".into())]
        );
        assert_eq!(suffix("/d/app1-20260304.log").unwrap(), "-.log");
        assert_eq!(["/d/app1.log", "/d/app12.log.1", "/d/app2.log.1"].map(suffix), [None, None, None]);
    }

    #[test]
    fn later_rotations_are_told_by_their_counters_and_their_times() {
        let mark = Mark { path: "a.log".into(), modified: 10, ..Mark::default() };
        // The first is the marked file, unless it is gone.
        let later = |is_gone: bool, files: &[(&str, i64)]| {
            let file = |&(path, modified): &(&str, i64)| Listed {
                stamp: Stamp { modified, bytes: 1 },
                path: path.into(),
                inode: 0,
            };
            let files = Vec::from_iter(files.iter().map(file));
            Vec::from_iter(
                later_than(&mark, files.first().filter(|_| !is_gone), files.clone())
                    .into_iter()
                    .map(|it| it.path),
            )
        };
        assert_eq!(
            later(false, &[("a.log.3.gz", 99), ("a.log.4", 5), ("a.log.1", 20), ("a.log.2.gz", 98)]),
            ["a.log.2.gz", "a.log.1"]
        );
        assert_eq!(
            later(false, &[("a.log.2", 11), ("a.log.1", 5), ("a.log.3", 20), ("a.log.bak", 30)]),
            ["a.log.3"]
        );
        assert_eq!(
            later(false, &[("a-0304.log", 11), ("a-0303.log", 5), ("a-0305.log", 20)]),
            ["a-0305.log"]
        );
        assert_eq!(later(true, &[("a.log.2", 5), ("a.log.1", 20), ("a-other.log", 30)]), ["a.log.1"]);
    }
}
