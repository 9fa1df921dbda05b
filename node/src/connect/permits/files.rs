//! Opens only the files below the folders that the operator allows.

use std::fs::File;
use std::path::{Component, Path};

use anyhow::{Context, bail, ensure};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::Permits;

const MAX_LISTED: usize = 100_000;

impl Permits {
    /// The allowed folder that holds the path, and the path relative to it.
    pub(super) fn locate<'a>(
        &'a self,
        path: &'a Path,
        to_write: bool,
    ) -> anyhow::Result<(&'a Path, &'a Path)> {
        let (folders, flag) = if to_write { (&self.writable, "write") } else { (&self.readable, "read") };
        let relatives =
            folders.iter().filter_map(|folder| Some((&**folder, path.strip_prefix(folder).ok()?)));
        let downward = relatives
            .filter(|(_, relative)| relative.components().all(|step| matches!(step, Component::Normal(_))));
        downward.min_by_key(|(_, relative)| relative.as_os_str().len()).with_context(|| {
            format!("{} is not allowed; peers need --allow-{flag} with a folder above it", path.display())
        })
    }

    /// To write, it creates the file, and the folders that lead to it.
    pub(in crate::connect) fn open(&self, path: &Path, to_write: bool) -> anyhow::Result<File> {
        let file = self.descend(path, to_write)?;
        ensure!(file.metadata()?.is_file(), "{} is not a regular file", path.display());
        Ok(file)
    }

    /// The names in a folder that may be read. Those that are not UTF-8 are left out.
    pub(in crate::connect) fn list(&self, folder: &Path) -> anyhow::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::new(self.descend(folder, false)?).map_err(std::io::Error::from)? {
            names.extend(
                entry
                    .map_err(std::io::Error::from)?
                    .file_name()
                    .to_str()
                    .ok()
                    .filter(|name| !matches!(*name, "." | ".."))
                    .map(String::from),
            );
            ensure!(names.len() <= MAX_LISTED, "{} has more than {MAX_LISTED} entries", folder.display());
        }
        Ok(names)
    }

    /// Goes down from the allowed folder step by step and follows no link, so nothing can lead out of it.
    fn descend(&self, path: &Path, to_write: bool) -> anyhow::Result<File> {
        let (folder, relative) = self.locate(path, to_write)?;
        let failure = || format!("cannot open {}", path.display());
        let mut place = File::open(folder).with_context(failure)?;
        let mut steps = relative.components().peekable();
        while let Some(step) = steps.next() {
            let is_target = to_write && steps.peek().is_none();
            if to_write
                && !is_target
                && rustix::fs::mkdirat(&place, step.as_os_str(), Mode::from_raw_mode(0o777)).is_ok()
            {
                place.sync_all().with_context(failure)?;
            }
            let access =
                if is_target { OFlags::RDWR | OFlags::APPEND | OFlags::CREATE } else { OFlags::RDONLY };
            // Opening a pipe would wait for its other end.
            let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            place = match rustix::fs::openat(&place, step.as_os_str(), flags, Mode::from_raw_mode(0o666)) {
                Err(Errno::LOOP) => {
                    bail!("{} leads through a symbolic link, which is not followed", path.display())
                }
                opened => opened.map_err(std::io::Error::from).with_context(failure)?.into(),
            };
        }
        Ok(place)
    }
}
