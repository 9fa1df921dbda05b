//! Record batches, the form in which Kafka stores and sends messages (format 2).
//!
//! `kafka-protocol` has a reader too, but that unpacks without bound, keeps one header of each name, and does not tell
//! where a batch ends once compaction has removed its last records.

use std::borrow::Cow;

use anyhow::{Context as _, ensure};
use bytes::{Buf, BufMut};
use dunlin_query::connector::Compression;

use super::compression::{codec_number, pack, unpack};

const FORMAT: u8 = 2;
/// Where the bytes begin that a batch's length counts, and those that its checksum covers.
const COUNTED_FROM: usize = 12;
const CHECKED_FROM: usize = 21;
const FORMAT_AT: usize = 16;
const HEADER_BYTES: usize = 61;

const CODEC_BITS: i16 = 0b111;
const HAS_BROKER_TIME: i16 = 1 << 3;
const IS_TRANSACTIONAL: i16 = 1 << 4;
const IS_CONTROL: i16 = 1 << 5;

pub(super) struct Batch<'a> {
    /// All of it, as it was sent.
    pub bytes: &'a [u8],
    pub base_offset: i64,
    /// The offset after the last record that it was written with.
    pub end_offset: i64,
    pub producer_id: i64,
    attributes: i16,
    base_time: i64,
    max_time: i64,
    count: i32,
}

pub(super) struct Record<'a> {
    pub offset: i64,
    pub ts: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Not yet taken apart, since most sources use none.
    headers: &'a [u8],
}

pub(super) type Header<'a> = (&'a [u8], Option<&'a [u8]>);

impl<'a> Batch<'a> {
    /// Takes the next batch. A fetch may end in a part of one, which counts as none.
    pub fn take(rest: &mut &'a [u8]) -> anyhow::Result<Option<Self>> {
        let Some(mut header) = rest.get(..=FORMAT_AT) else { return Ok(None) };
        let (base_offset, length, format) = (header.get_i64(), header.get_u32() as usize, rest[FORMAT_AT]);
        ensure!(
            format == FORMAT,
            "offset {base_offset} is in format {format}; only that of Kafka 0.11 and later is read"
        );
        ensure!(COUNTED_FROM + length >= HEADER_BYTES, "the batch at offset {base_offset} is too short");
        let Some(bytes) = rest.split_off(..COUNTED_FROM + length) else { return Ok(None) };
        let mut header = &bytes[FORMAT_AT + 1..HEADER_BYTES];
        let is_intact = header.get_u32() == crc_fast::crc32_iscsi(&bytes[CHECKED_FROM..]);
        ensure!(is_intact, "the batch at offset {base_offset} does not match its checksum");
        let (attributes, last_delta) = (header.get_i16(), header.get_u32());
        let end_offset =
            base_offset.checked_add(i64::from(last_delta) + 1).context("an offset is too large")?;
        let (base_time, max_time, producer_id) = (header.get_i64(), header.get_i64(), header.get_i64());
        let (_epoch, _sequence, count) = (header.get_i16(), header.get_i32(), header.get_i32());
        Ok(Some(Self { bytes, base_offset, end_offset, producer_id, attributes, base_time, max_time, count }))
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & IS_TRANSACTIONAL != 0
    }

    /// Such a batch holds no message, but the marker that ends a transaction.
    pub fn is_control(&self) -> bool {
        self.attributes & IS_CONTROL != 0
    }

    /// Compaction may have left a control batch without its marker.
    pub fn is_abort_marker(&self) -> anyhow::Result<bool> {
        let body = self.unpack()?;
        let marker = self.records(&body).next().transpose()?;
        Ok(marker.and_then(|marker| marker.key?.get(2..4)) == Some(&[0, 0]))
    }

    pub fn unpack(&self) -> anyhow::Result<Cow<'a, [u8]>> {
        match self.count {
            0 => Ok(Cow::default()),
            _ => unpack(self.attributes & CODEC_BITS, &self.bytes[HEADER_BYTES..]),
        }
    }

    /// `body` is what [`Batch::unpack`] has returned.
    pub fn records<'b>(&self, mut body: &'b [u8]) -> impl Iterator<Item = anyhow::Result<Record<'b>>> {
        (0..self.count as u32).map(move |_| self.record(&mut body).context("a record is malformed"))
    }

    fn record<'b>(&self, body: &mut &'b [u8]) -> Option<Record<'b>> {
        let mut rest = take_bytes(body)??;
        let (_attributes, time_delta) = (rest.split_off_first()?, take_varint(&mut rest)?);
        let offset = self.base_offset.checked_add(take_varint(&mut rest)?)?;
        let ts = match self.attributes & HAS_BROKER_TIME {
            0 => self.base_time.wrapping_add(time_delta),
            _ => self.max_time,
        };
        let (key, value) = (take_bytes(&mut rest)?, take_bytes(&mut rest)?);
        let record = Record { offset, ts, key, value, headers: rest };
        (self.base_offset..self.end_offset).contains(&offset).then_some(record)
    }
}

impl<'a> Record<'a> {
    pub fn headers(&self) -> anyhow::Result<Vec<Header<'a>>> {
        let rest = &mut { self.headers };
        let headers = take_varint(rest)
            .and_then(|count| (0..count).map(|_| Some((take_bytes(rest)??, take_bytes(rest)?))).collect());
        headers.context("a record's headers are malformed")
    }
}

#[inline]
fn take_varint(rest: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

/// The inner none is null.
#[inline]
fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_varint(rest)? {
        -1 => Some(None),
        length => rest.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// What makes a producer idempotent. A broker stores the records of each id in the order of their sequence, and once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ProducerId {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Default)]
pub(super) struct BatchWriter {
    body: Vec<u8>,
    count: i32,
    /// Kept for its allocation.
    record: Vec<u8>,
}

impl BatchWriter {
    /// Adds a record, unless it is not the first and would take the batch past `max_bytes`. Its value comes in two parts.
    pub fn push<'h>(
        &mut self,
        key: Option<&[u8]>,
        value: [&[u8]; 2],
        headers: impl Iterator<Item = (&'h str, &'h str)> + Clone,
        max_bytes: usize,
    ) -> bool {
        let record = &mut self.record;
        record.clear();
        // It has no attributes, and the batch's time.
        record.extend([0, 0]);
        put_varint(record, self.count.into());
        match key {
            Some(key) => put_bytes(record, key),
            None => put_varint(record, -1),
        }
        put_varint(record, (value[0].len() + value[1].len()) as i64);
        value.iter().for_each(|part| record.extend_from_slice(part));
        put_varint(record, headers.clone().count() as i64);
        for (name, value) in headers {
            put_bytes(record, name.as_bytes());
            put_bytes(record, value.as_bytes());
        }
        let fits = self.count == 0 || self.len() + self.record.len() <= max_bytes;
        if fits {
            put_bytes(&mut self.body, &self.record);
            self.count += 1;
        }
        fits
    }

    /// Before compression.
    pub fn len(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    pub fn finish(
        self,
        ts: i64,
        codec: Compression,
        sequence: Option<(ProducerId, i32)>,
    ) -> anyhow::Result<Vec<u8>> {
        let (producer, sequence) = sequence.unwrap_or((ProducerId { id: -1, epoch: -1 }, -1));
        let mut bytes = Vec::with_capacity(self.len());
        // The broker gives it an offset and the leader's epoch. The length and the checksum are filled in below.
        bytes.put_bytes(0, COUNTED_FROM);
        bytes.put_i32(-1);
        bytes.put_u8(FORMAT);
        bytes.put_u32(0);
        bytes.put_i16(codec_number(codec));
        bytes.put_i32(self.count - 1);
        [ts, ts, producer.id].into_iter().for_each(|number| bytes.put_i64(number));
        bytes.put_i16(producer.epoch);
        bytes.put_i32(sequence);
        bytes.put_i32(self.count);
        pack(codec, &self.body, &mut bytes)?;
        let (length, checksum) =
            (i32::try_from(bytes.len() - COUNTED_FROM)?, crc_fast::crc32_iscsi(&bytes[CHECKED_FROM..]));
        bytes[COUNTED_FROM - 4..COUNTED_FROM].copy_from_slice(&length.to_be_bytes());
        bytes[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(codec: Compression) -> Vec<u8> {
        let (mut writer, headers) = (BatchWriter::default(), [("h", "1"), ("h", "2")].into_iter());
        assert!(writer.push(Some(b"key"), [b"a\n", &[b'b'; 200]], headers.clone(), 1));
        assert!(!writer.push(None, [b"", b""], headers.clone(), 100));
        assert!(writer.push(None, [b"", b""], headers, 1_000));
        writer.finish(7, codec, None).unwrap()
    }

    fn read(mut bytes: &[u8]) -> anyhow::Result<Vec<String>> {
        let Some(batch) = Batch::take(&mut bytes)? else { return Ok(Vec::new()) };
        let spell = |it: Record<'_>| {
            let lengths = [it.key, it.value].map(|bytes| bytes.map(<[u8]>::len));
            Ok(format!("{} {} {lengths:?} {}", it.offset, it.ts, it.headers()?.len()))
        };
        batch.records(&batch.unpack()?).map(|record| spell(record?)).collect()
    }

    #[test]
    fn a_batch_is_read_whole_or_not_at_all_and_no_damage_causes_a_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for codec in
            [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd]
        {
            let bytes = written(codec);
            assert_eq!(read(&bytes).unwrap(), ["0 7 [Some(3), Some(202)] 2", "1 7 [None, Some(0)] 2"]);
            assert!((0..bytes.len()).all(|end| read(&bytes[..end]).unwrap().is_empty()));
            for _ in 0..2_000 {
                let mut damaged = bytes.clone();
                damaged[rng.usize(CHECKED_FROM..bytes.len())] ^= rng.u8(1..);
                assert!(read(&damaged).is_err());
                let checksum = crc_fast::crc32_iscsi(&damaged[CHECKED_FROM..]);
                damaged[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
                assert!(read(&damaged).unwrap_or_default().len() <= 2);
            }
        }
    }
}
