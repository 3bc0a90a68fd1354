//! The bytes of one layer. The input is tar blocks with `|` between them, and without their zeros.
//!
//! `@124 ` continues at byte 124 of a block. A block with a size there is a header, and gets a
//! correct checksum, which random mutation would never produce.

use std::io::Read;

use flate2::{Compression, read::GzEncoder};

use crate::disk::unpack;

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let input = crate::stretch(input);
    let mut layer: Vec<u8> = input.split(|&byte| byte == b'|').take(32).flat_map(block).collect();
    // The last block is cut short by as many bytes as there are `$` at the end.
    layer.truncate(
        layer.len().saturating_sub(input.iter().rev().take_while(|&&b| b == b'$').count()),
    );
    let unpacked = unpack(std::slice::from_ref(&layer), "c").ok()?;
    if !layer.first().is_some_and(|first| b"c./".contains(first)) {
        // The layer may be compressed, so it cannot be compared with a plain archive.
        return Some(());
    }

    let mut archive = tar::Archive::new(layer.as_slice());
    let entries = archive.entries().unwrap().map_while(Result::ok);
    let contents: Vec<_> = entries
        .map(|entry| {
            let mut content = Vec::new();
            entry.take(1 << 16).read_to_end(&mut content).unwrap();
            content
        })
        .collect();
    for (name, content) in &unpacked.files {
        assert!(
            content.iter().all(|bytes| contents.contains(bytes)),
            "no entry holds what {name:?} does"
        );
    }

    if !unpacked.files.is_empty() {
        let mut packed = Vec::new();
        if input.len().is_multiple_of(2) {
            GzEncoder::new(layer.as_slice(), Compression::none()).read_to_end(&mut packed).unwrap();
        } else {
            packed = zstd::bulk::compress(&layer, 1).unwrap();
        }
        assert_eq!(unpack(&[packed], "c"), Ok(unpacked), "compression changed the files");
    }
    Some(())
}

fn block(text: &[u8]) -> [u8; 512] {
    let mut block = [0; 512];
    let (mut at, mut rest) = (0, text);
    loop {
        match rest {
            [b'@', a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', b' ', tail @ ..] => {
                at = [a, b, c].iter().fold(0, |sum, digit| sum * 10 + usize::from(**digit - b'0'));
                rest = tail;
            }
            [byte, tail @ ..] if at < block.len() => {
                block[at] = *byte;
                (at, rest) = (at + 1, tail);
            }
            _ => break,
        }
    }
    if block[124] != 0 && block[148] == 0 {
        block[148..156].fill(b' ');
        let sum: u32 = block.iter().copied().map(u32::from).sum();
        block[148..154].copy_from_slice(format!("{sum:06o}").as_bytes());
    }
    block
}
