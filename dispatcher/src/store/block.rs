//! The framing of every file. All numbers are little-endian.
//!
//! ```text
//! file:  "DNLN" | version: u16 | !version: u16 | block…
//! block: length: u32 | offset: u64 | span: u32 | CRC of payload: u32 | CRC of the above: u32 | payload
//! ```
//!
//! The header's CRC is seeded with the block's position, so a block is valid only where it was written.

use std::io;

use dunlin_protocol::Offset;

use crate::Disk;

pub const FORMAT_VERSION: u16 = 3;
pub const FILE_HEADER_BYTES: usize = 8;
pub const HEADER_BYTES: usize = 24;
/// Copying a larger payload behind its header costs more than a second write.
const COPIED_BYTES: usize = 16 << 10;
const MAGIC: &[u8; 4] = b"DNLN";
/// Tells the payload of a sync marker from padding, which is zeros.
const NAMES_OFFSET: u8 = 1;

/// The payload of a sync marker that follows records which were appended while the sync ran.
pub fn marker_payload(synced_end: Offset) -> Vec<u8> {
    [&[NAMES_OFFSET][..], &synced_end.to_le_bytes()].concat()
}

pub fn file_header() -> Vec<u8> {
    [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &(!FORMAT_VERSION).to_le_bytes()].concat()
}

/// Refuses a file of another version. A damaged header passes, since each block has its own checksum.
pub fn check_version(name: &str, file: &[u8]) -> io::Result<()> {
    match file.first_chunk() {
        Some(&[_, _, _, _, low, high, not_low, not_high]) if (low, high) == (!not_low, !not_high) => {
            match u16::from_le_bytes([low, high]) {
                1..=FORMAT_VERSION => Ok(()),
                version => Err(super::invalid(format!(
                    "file '{name}' has format {version}, and this release reads formats up to {FORMAT_VERSION}; \
                     use the newer release that wrote it"
                ))),
            }
        }
        _ => Ok(()),
    }
}

pub struct Block<'a> {
    pub offset: Offset,
    /// How many offsets it takes. A block with none is a sync marker.
    pub span: u32,
    pub payload: &'a [u8],
}

impl<'a> Block<'a> {
    /// For a sync marker: the offset before which all had been synced. That is its own, unless it names another.
    pub fn synced_end(&self) -> Option<Offset> {
        let named = self.payload.strip_prefix(&[NAMES_OFFSET]).and_then(|bytes| bytes.try_into().ok());
        (self.span == 0).then(|| named.map_or(self.offset, Offset::from_le_bytes))
    }

    /// For a file whose entries have no offsets.
    pub fn entry(payload: &'a [u8]) -> Self {
        Self { offset: 0, span: 1, payload }
    }

    pub fn end(&self) -> Offset {
        self.offset.saturating_add(self.span.into())
    }

    pub fn size_bytes(&self) -> usize {
        HEADER_BYTES + self.payload.len()
    }

    pub fn encode(&self, position: u64) -> io::Result<Vec<u8>> {
        Ok([&self.header(position)?, self.payload].concat())
    }

    pub fn write(&self, disk: &dyn Disk, name: &str, position: u64) -> io::Result<()> {
        if self.payload.len() < COPIED_BYTES {
            return disk.write(name, position, &self.encode(position)?);
        }
        disk.write(name, position, &self.header(position)?)?;
        disk.write(name, position + HEADER_BYTES as u64, self.payload)
    }

    fn header(&self, position: u64) -> io::Result<Vec<u8>> {
        let length = u32::try_from(self.payload.len()).map_err(io::Error::other)?;
        let mut bytes = Vec::with_capacity(HEADER_BYTES);
        bytes.extend(length.to_le_bytes());
        bytes.extend(self.offset.to_le_bytes());
        bytes.extend(self.span.to_le_bytes());
        bytes.extend(crc32fast::hash(self.payload).to_le_bytes());
        bytes.extend(header_crc(&bytes, position).to_le_bytes());
        Ok(bytes)
    }

    /// The block at the start of `bytes`, which lie at `position` in their file, if it is whole.
    pub fn decode(bytes: &'a [u8], position: u64) -> Option<Self> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (offset, rest) = rest.split_first_chunk()?;
        let (span, rest) = rest.split_first_chunk()?;
        let (payload_crc, rest) = rest.split_first_chunk()?;
        let (crc, rest) = rest.split_first_chunk()?;
        let payload = rest.get(..u32::from_le_bytes(*length) as usize)?;
        let whole = header_crc(&bytes[..HEADER_BYTES - 4], position) == u32::from_le_bytes(*crc)
            && crc32fast::hash(payload) == u32::from_le_bytes(*payload_crc);
        whole.then(|| Self { offset: u64::from_le_bytes(*offset), span: u32::from_le_bytes(*span), payload })
    }
}

fn header_crc(header: &[u8], position: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(position as u32);
    hasher.update(header);
    hasher.finalize()
}

/// The whole blocks of a file with their positions, passing over whatever lies between them.
pub fn scan(file: &[u8]) -> impl Iterator<Item = (u64, Block<'_>)> {
    let mut next = FILE_HEADER_BYTES;
    std::iter::from_fn(move || {
        let (at, block) =
            (next..file.len()).find_map(|at| Some((at, Block::decode(&file[at..], at as u64)?)))?;
        next = at + block.size_bytes();
        Some((at as u64, block))
    })
}
