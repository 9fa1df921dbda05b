//! Finds the files that a source's path names.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use glob::{MatchOptions, Pattern};

use crate::connect::Context;

/// Each has a mark in every position that the source saves.
const MAX_FILES: usize = 4_096;

/// Changes whenever the file does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp {
    /// In nanoseconds.
    pub modified: i64,
    pub bytes: u64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            modified: metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec()),
            bytes: metadata.len(),
        }
    }
}

/// They are ordered by age.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Listed {
    pub stamp: Stamp,
    pub path: String,
    pub inode: u64,
}

impl Listed {
    fn new(path: &Path, metadata: &Metadata) -> Self {
        Self { stamp: Stamp::of(metadata), path: path.to_string_lossy().into(), inode: metadata.ino() }
    }
}

pub(super) fn is_pattern(path: &str) -> bool {
    path.contains(['*', '?'])
}

fn is_missing(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    matches!(kind, Some(ErrorKind::NotFound | ErrorKind::NotADirectory))
}

/// The oldest comes first.
pub(super) fn matching(context: &Context, path: &str) -> anyhow::Result<Vec<Listed>> {
    if !is_pattern(path) {
        return match context.permits.open(Path::new(path), false) {
            Ok(file) => Ok(vec![Listed::new(Path::new(path), &file.metadata()?)]),
            Err(error) if is_missing(&error) => Ok(Vec::new()),
            Err(error) => Err(error),
        };
    }
    let (mut found, mut is_wild) = (vec![PathBuf::from("/")], false);
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let is_link = |path: &Path| {
        let is_link = path.is_symlink();
        is_link.then(|| context.monitor.note_shortfall("it passes over symbolic links"));
        is_link
    };
    for step in path.split('/').filter(|step| !step.is_empty()) {
        if !is_pattern(step) {
            found.iter_mut().for_each(|place| place.push(step));
            found.retain(|place| !is_wild || !is_link(place));
            continue;
        }
        let pattern = Pattern::new(step)?;
        for folder in std::mem::take(&mut found) {
            let names = match context.permits.list(&folder) {
                Err(error) if is_wild && is_missing(&error) => continue,
                names => names?,
            };
            let paths =
                names.iter().filter(|name| pattern.matches_with(name, options)).map(|name| folder.join(name));
            found.extend(paths.filter(|path| !is_link(path)));
            ensure!(
                found.len() <= MAX_FILES,
                "more than {MAX_FILES} files match; move away those that have been read"
            );
        }
        is_wild = true;
    }
    Ok(regular(found))
}

fn regular(paths: impl IntoIterator<Item = PathBuf>) -> Vec<Listed> {
    let listed =
        |path: PathBuf| Some(Listed::new(&path, &path.symlink_metadata().ok().filter(Metadata::is_file)?));
    let mut listed: Vec<_> = paths.into_iter().filter_map(listed).collect();
    // A file that is being packed is there twice until that is done.
    let paths: foldhash::HashSet<_> = listed.iter().map(|file| file.path.clone()).collect();
    listed.retain(|file| unpacked_name(&file.path).is_none_or(|name| !paths.contains(name)));
    listed.sort();
    listed
}

/// All the files of a folder, the oldest first. A folder that cannot be listed has none.
pub(super) fn in_folder(context: &Context, folder: &Path) -> Vec<Listed> {
    regular(context.permits.list(folder).unwrap_or_default().iter().map(|name| folder.join(name)))
}

/// The name without the ending that packing has given it, if it has one.
pub(super) fn unpacked_name(path: &str) -> Option<&str> {
    [".gz", ".xz", ".bz2", ".zst", ".lz4", ".zip"].iter().find_map(|ending| path.strip_suffix(ending))
}
