//! Estimates the memory that a cached object takes, from the JSON that it would give.

use std::io;

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// The object's entry in its cache, and the state that controllers keep for it.
const ENTRY_BYTES: u64 = 2048;
/// These two lie between what a struct takes and what an untyped map does, since JSON does not tell them apart.
const MAP_BYTES: u64 = 320;
const VALUE_BYTES: u64 = 40;

pub(super) fn footprint(object: &impl Serialize) -> u64 {
    let (mut text, mut structure) = (Count(ENTRY_BYTES), Count(0));
    let _ = object.serialize(&mut Serializer::with_formatter(&mut text, &mut structure));
    text.0 + structure.0
}

struct Count(u64);

impl io::Write for Count {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Formatter for &mut Count {
    fn begin_object<W: ?Sized + io::Write>(&mut self, _: &mut W) -> io::Result<()> {
        self.0 += MAP_BYTES;
        Ok(())
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, _: &mut W, _: bool) -> io::Result<()> {
        self.0 += VALUE_BYTES;
        Ok(())
    }

    fn begin_array_value<W: ?Sized + io::Write>(&mut self, _: &mut W, _: bool) -> io::Result<()> {
        self.0 += VALUE_BYTES;
        Ok(())
    }
}
