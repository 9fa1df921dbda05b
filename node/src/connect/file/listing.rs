//! Finds the files that a source's path names, and those that rotations have made of them.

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
    pub modified: (i64, i64),
    pub bytes: u64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self { modified: (metadata.mtime(), metadata.mtime_nsec()), bytes: metadata.len() }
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
    listed.sort();
    listed
}

/// All the files of a folder, the oldest first. A folder that cannot be listed has none.
pub(super) fn in_folder(context: &Context, folder: &Path) -> Vec<Listed> {
    regular(context.permits.list(folder).unwrap_or_default().iter().map(|name| folder.join(name)))
}

/// What a rotation has added to the name of `path` to make `other`, without numbers and `.gz`.
/// It is `.log.` for `app.log.2.gz`, and `-.log` for `app-20260304.log`.
pub(super) fn rotation_suffix(path: &str, other: &str) -> Option<String> {
    let extension = Path::new(path).extension().map_or(0, |extension| 1 + extension.len());
    let added =
        other.strip_prefix(&path[..path.len() - extension]).filter(|it| it.starts_with(['.', '-', '_']))?;
    (other != path).then(|| added.trim_end_matches(".gz").replace(|it: char| it.is_ascii_digit(), ""))
}

#[cfg(test)]
mod tests {
    use super::rotation_suffix;

    #[test]
    fn rotations_of_one_file_have_one_suffix_and_other_files_none() {
        let suffix = |other| rotation_suffix("/d/app1.log", other);
        assert_eq!(
            [suffix("/d/app1.log.1"), suffix("/d/app1.log.12.gz")],
            [Some(".log.".into()), Some(".log.".into())]
        );
        assert_eq!(suffix("/d/app1-20260304.log").unwrap(), "-.log");
        assert_eq!(["/d/app1.log", "/d/app12.log.1", "/d/app2.log.1"].map(suffix), [None, None, None]);
    }
}
