//! How far a file has been read. A source's position is one such mark for each of its files.
//!
//! A file may be packed, or in UTF-16, or one JSON array, so there is no byte to resume at. A mark counts rows instead, good
//! and bad alike, and a new owner reads past them. A checksum of all that had been read tells the file from any other, under
//! whatever name it has by then.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, Read, Seek};

use flate2::read::MultiGzDecoder;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

const RESERVED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b';');

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Mark {
    /// Where the source has found the file. A rotation that takes it out of the source's sight leaves this as it was.
    pub path: String,
    pub inode: u64,
    pub rows: u64,
    pub bytes: u64,
    pub checksum: u32,
    /// When the file had last been written to, in nanoseconds.
    pub modified: i64,
    /// The file held no more at the time.
    pub is_caught_up: bool,
    /// The file has been rotated away, and read to its end.
    pub is_finished: bool,
    /// A table's header, with the lines above it.
    pub heading: Vec<u8>,
    /// The file itself lacks the heading, since it was cut short under its writer.
    pub is_headless: bool,
}

impl Mark {
    /// Earlier releases saved only the three numbers, and read only those. `path` stands in for the one that they left out.
    pub fn parse_all(position: &str, path: &str) -> Vec<Self> {
        let parse = |text: &str| {
            let numbers: Vec<u64> = text.split(' ').filter_map(|word| word.parse().ok()).collect();
            let [rows, bytes, checksum] = numbers[..] else { return None };
            let value =
                |key: &str| text.split(' ').find_map(|word| word.strip_prefix(key)).map(percent_decode_str);
            let says = |flag| text.split(' ').any(|word| word == flag);
            Some(Self {
                path: value("path=").map_or(path.into(), |it| it.decode_utf8_lossy().into()),
                inode: value("inode=").and_then(|it| it.decode_utf8_lossy().parse().ok()).unwrap_or(0),
                modified: value("modified=").and_then(|it| it.decode_utf8_lossy().parse().ok()).unwrap_or(0),
                rows,
                bytes,
                checksum: checksum as u32,
                is_caught_up: !says("behind"),
                is_finished: says("finished"),
                heading: value("heading=").map(Vec::from_iter).unwrap_or_default(),
                is_headless: says("headless"),
            })
        };
        position.split(';').filter_map(parse).collect()
    }

    /// Leaves out the files of which nothing has been taken.
    pub fn spell_all<'a>(marks: impl Iterator<Item = &'a Self>) -> String {
        let mut out = String::new();
        for mark @ Self { rows, bytes, checksum, inode, modified, .. } in marks.filter(|mark| mark.bytes > 0)
        {
            let (gap, path) =
                (if out.is_empty() { "" } else { "; " }, percent_encode(mark.path.as_bytes(), RESERVED));
            _ = write!(
                out,
                "{gap}{rows} rows within {bytes} bytes of checksum {checksum} path={path} inode={inode} modified={modified}"
            );
            let flags = [
                (!mark.is_caught_up, " behind"),
                (mark.is_finished, " finished"),
                (mark.is_headless, " headless"),
            ];
            out.extend(flags.into_iter().filter_map(|(is_set, word)| is_set.then_some(word)));
            if !mark.heading.is_empty() {
                _ = write!(out, " heading={}", percent_encode(&mark.heading, RESERVED));
            }
        }
        out
    }

    /// Whether the file begins with all that has been read, as it is or once it is unpacked.
    pub fn is_of(&self, mut file: &File) -> io::Result<bool> {
        file.rewind()?;
        if file.metadata()?.len() >= self.bytes && begins_with(file, self.bytes, self.checksum)? {
            return Ok(true);
        }
        file.rewind()?;
        Ok(begins_with(MultiGzDecoder::new(file), self.bytes, self.checksum).unwrap_or(false))
    }
}

pub(super) fn begins_with(input: impl Read, bytes: u64, checksum: u32) -> io::Result<bool> {
    let (mut rest, mut buffer, mut hasher) = (input.take(bytes), vec![0; 1 << 16], crc32fast::Hasher::new());
    while let length @ 1.. = rest.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(rest.limit() == 0 && hasher.finalize() == checksum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_read_as_they_were_saved_by_this_release_and_by_earlier_ones() {
        let old = Mark {
            path: "/in".into(),
            rows: 3,
            bytes: 40,
            checksum: 7,
            is_caught_up: true,
            ..Mark::default()
        };
        assert_eq!(
            Mark::parse_all("3 rows within 40 bytes of checksum 7", "/in"),
            std::slice::from_ref(&old)
        );
        let odd = Mark {
            path: "/a 1; é%".into(),
            heading: b"x 2;\xff\r\n".into(),
            is_headless: true,
            inode: 9,
            modified: 5,
            ..old.clone()
        };
        let marks = [odd, Mark { is_caught_up: false, is_finished: true, ..old }];
        assert_eq!(Mark::parse_all(&Mark::spell_all(marks.iter()), "/other"), marks);
    }
}
