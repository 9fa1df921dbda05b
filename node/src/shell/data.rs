//! A peer's data directory: locked against a second process, and marked with its format.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use dunlin_dispatcher::store::FORMAT_VERSION;
use dunlin_dispatcher::{Disk, FileDisk};
use dunlin_protocol::{UnitId, hash};

use crate::runner::{CrashMarker, Lane, MarkerWriter};

const FORMAT_FILE: &str = "FORMAT";
const FORMAT_PREFIX: &str = "dunlin data format ";
const LOCK_FILE: &str = "LOCK";
const CRASH_MARKER_FILE: &str = "crumb";
const NO_UNIT: u64 = u64::MAX;

pub struct DataDirectory {
    path: PathBuf,
    disk: Arc<dyn Disk>,
    _lock: File,
}

impl DataDirectory {
    /// Creates it if need be.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        let unusable = || format!("cannot use the data directory {shown}");
        fs::create_dir_all(path).with_context(unusable)?;
        let disk: Arc<dyn Disk> = Arc::new(FileDisk::new(path.to_owned()));
        let names = disk.list().with_context(unusable)?;
        let is_ours = names.iter().any(|name| name == FORMAT_FILE || name == LOCK_FILE);
        if let Some(name) =
            names.iter().find(|name| !is_ours && *name != "lost+found" && !name.starts_with('.'))
        {
            bail!(
                "{shown} is not a data directory, and holds other files ({name:?}); name an empty one with --data"
            );
        }
        let lock = File::create(path.join(LOCK_FILE)).with_context(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "the data directory {shown} is in use by another process; give each peer its own with --data"
            ),
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
            Ok(()) => {}
        }
        let text = disk.read_all(FORMAT_FILE).with_context(unusable)?;
        let format =
            text.map(|text| format_in(&String::from_utf8_lossy(&text))).transpose().with_context(unusable)?;
        // An earlier release must not open what this one is about to write.
        if format != Some(FORMAT_VERSION.into()) {
            disk.replace(FORMAT_FILE, format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n").as_bytes())
                .with_context(unusable)?;
        }
        Ok(Self { path: path.to_owned(), disk, _lock: lock })
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.disk.clone()
    }

    /// The crash marker that the last process left for a lane, and the means to leave others. One is an offset, a unit
    /// and a hash of both, and anything else is none.
    pub(super) fn crash_marker(&self, lane: Lane) -> io::Result<(Option<CrashMarker>, MarkerWriter)> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.path.join(CRASH_MARKER_FILE))?;
        let mut words = [[0; 8]; 3];
        let position = (lane.0 * size_of_val(&words)) as u64;
        _ = file.read_exact_at(words.as_flattened_mut(), position);
        let [offset, unit, check] = words.map(u64::from_le_bytes);
        let last = (check == hash::mix(offset, unit))
            .then(|| CrashMarker { offset, unit: (unit != NO_UNIT).then_some(UnitId(unit)) });
        let writer = move |crash_marker: Option<CrashMarker>| {
            let words = crash_marker.map_or([0; 3], |CrashMarker { offset, unit }| {
                let unit = unit.map_or(NO_UNIT, |unit| unit.0);
                [offset, unit, hash::mix(offset, unit)]
            });
            // Without its crash marker a crash is only slower to be explained.
            _ = file.write_all_at(words.map(u64::to_le_bytes).as_flattened(), position);
        };
        Ok((last, Box::new(writer)))
    }
}

fn format_in(text: &str) -> anyhow::Result<u64> {
    match text.trim().strip_prefix(FORMAT_PREFIX).and_then(|version| version.parse::<u64>().ok()) {
        Some(version) if version <= u64::from(FORMAT_VERSION) => Ok(version),
        Some(version) => bail!(
            "it has format {version}, and this release reads formats up to {FORMAT_VERSION}; use the newer release that wrote it"
        ),
        None => bail!("its file {FORMAT_FILE} does not name a format of Dunlin's"),
    }
}
