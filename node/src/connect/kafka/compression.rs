//! The codecs of record batches. Unpacking is bounded, since a few bytes can stand for gigabytes.

use std::borrow::Cow;
use std::io::{Read, Write};

use anyhow::{Context as _, bail, ensure};
use dunlin_query::connector::Compression;

const MAX_UNPACKED_BYTES: usize = 128 << 20;
/// The Java client cuts Snappy into blocks, each after its length, and puts this and two version numbers first.
const SNAPPY_BLOCKS: &[u8] = b"\x82SNAPPY\0";
/// By their numbers in a batch's attributes.
const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

pub(super) fn codec_number(codec: Compression) -> i16 {
    CODECS.iter().position(|&known| known == codec).unwrap_or(0) as i16
}

pub(super) fn unpack(codec_number: i16, packed: &[u8]) -> anyhow::Result<Cow<'_, [u8]>> {
    let (mut bytes, limit) = (Vec::new(), MAX_UNPACKED_BYTES as u64 + 1);
    match CODECS.get(codec_number as usize) {
        Some(Compression::None) => return Ok(packed.into()),
        Some(Compression::Gzip) => {
            flate2::bufread::MultiGzDecoder::new(packed).take(limit).read_to_end(&mut bytes)?
        }
        Some(Compression::Lz4) => lz4::Decoder::new(packed)?.take(limit).read_to_end(&mut bytes)?,
        Some(Compression::Zstd) => zstd::Decoder::with_buffer(packed)?.take(limit).read_to_end(&mut bytes)?,
        Some(Compression::Snappy) => return unpack_snappy(packed).map(Cow::Owned),
        None => bail!("its compression has the unknown number {codec_number}"),
    };
    fits(bytes.len()).map(|()| bytes.into())
}

fn fits(bytes: usize) -> anyhow::Result<()> {
    ensure!(bytes <= MAX_UNPACKED_BYTES, "it unpacks to more than {MAX_UNPACKED_BYTES} bytes");
    Ok(())
}

fn unpack_snappy(packed: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut append = |block: &[u8]| {
        let (start, length) = (bytes.len(), snap::raw::decompress_len(block)?);
        fits(start + length)?;
        bytes.resize(start + length, 0);
        anyhow::Ok(snap::raw::Decoder::new().decompress(block, &mut bytes[start..]).map(drop)?)
    };
    match packed.strip_prefix(SNAPPY_BLOCKS).and_then(|rest| rest.get(8..)) {
        None => append(packed)?,
        Some(mut rest) => {
            while let Some((length, after)) = rest.split_first_chunk() {
                let block;
                (block, rest) = after
                    .split_at_checked(u32::from_be_bytes(*length) as usize)
                    .context("a block is cut off")?;
                append(block)?;
            }
        }
    }
    Ok(bytes)
}

pub(super) fn pack(codec: Compression, bytes: &[u8], out: &mut Vec<u8>) -> anyhow::Result<()> {
    match codec {
        Compression::None => out.extend_from_slice(bytes),
        Compression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::fast());
            encoder.write_all(bytes)?;
            encoder.finish()?;
        }
        Compression::Snappy => out.extend(snap::raw::Encoder::new().compress_vec(bytes)?),
        Compression::Lz4 => {
            // Kafka reads only blocks that do not depend on each other.
            let mut encoder =
                lz4::EncoderBuilder::new().block_mode(lz4::BlockMode::Independent).build(out)?;
            encoder.write_all(bytes)?;
            encoder.finish().1?;
        }
        Compression::Zstd => out.extend(zstd::bulk::compress(bytes, 1)?),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_bytes_that_stand_for_too_many_are_refused() {
        let frames = zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap().repeat(4_096);
        let four_gigabytes = [0xff, 0xff, 0xff, 0xff, 0x0f];
        for (codec, packed) in [(Compression::Zstd, &frames[..]), (Compression::Snappy, &four_gigabytes)] {
            let error = unpack(codec_number(codec), packed).unwrap_err();
            assert!(error.to_string().contains("unpacks to more than"), "{error}");
        }
    }
}
