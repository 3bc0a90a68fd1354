//! Keeps a snapshot's large parts out of memory, in an unnamed temporary file.
//!
//! The file vanishes with the process, so there is nothing to clean up after a crash, and deleting
//! the folder that it was made in does no harm.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use towline_budget::{Exceeded, Meter};

use crate::Digest;

/// The most that one snapshot keeps on disk, in bytes.
const MAX_BYTES: u64 = 4 << 30;

/// A failure to keep a catalog, or to fetch its manifests from disk.
#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    /// The disk under this folder has failed.
    #[error("cannot keep manifests in {}: {}", .0.display(), .1)]
    Disk(PathBuf, io::Error),
    /// The catalog does not fit its guest's budget.
    #[error(transparent)]
    Budget(Exceeded),
}

/// The folder in which a catalog that is being read keeps its manifests, and what the reading is charged to.
#[derive(Clone, Debug)]
pub struct Scratch {
    /// The folder.
    pub dir: PathBuf,
    /// It has no limits if only a folder is given.
    pub meter: Meter,
}

impl<P: AsRef<Path> + ?Sized> From<&P> for Scratch {
    fn from(dir: &P) -> Self {
        Self { dir: dir.as_ref().to_owned(), meter: Meter::default() }
    }
}

/// A file to which lists of byte strings are added, and from which they are read back.
#[derive(Debug)]
pub struct Spool {
    dir: PathBuf,
    pub(crate) meter: Meter,
    /// It is created on first use, because a catalog without inline data needs no file.
    file: OnceLock<File>,
    end: AtomicU64,
}

/// Where a list of byte strings lies in the spool.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Record {
    offset: u64,
    length: usize,
    /// A digest of the strings.
    pub digest: Digest,
}

impl Spool {
    /// There is no file yet.
    pub fn new(Scratch { dir, meter }: Scratch) -> Self {
        Self { dir, meter, file: OnceLock::new(), end: AtomicU64::new(0) }
    }

    /// A spool that was filled before, and lies in the first `bytes` of `file`. `dir` names it in messages.
    pub(crate) fn filled(dir: &Path, file: File, bytes: u64) -> Self {
        Self { file: file.into(), end: bytes.into(), ..Self::new(dir.into()) }
    }

    /// Writes all that it holds.
    pub(crate) fn copy_to(&self, out: &mut impl Write) -> io::Result<()> {
        let Some(mut file) = self.file.get() else { return Ok(()) };
        file.rewind()?;
        io::copy(&mut BufReader::with_capacity(1 << 16, file.take(self.bytes())), out).map(drop)
    }

    /// Ends the charges to the guest that has filled it, because other guests may share it and keep it longer.
    #[must_use]
    pub fn into_shared(self) -> Self {
        Self { meter: Meter::default(), ..self }
    }

    /// The size of the file.
    pub fn bytes(&self) -> u64 {
        self.end.load(Ordering::Relaxed)
    }

    /// Charges memory that the catalog takes while it is read.
    pub fn charge_memory(&self, bytes: usize) -> Result<(), SpoolError> {
        self.meter.memory(bytes).map_err(SpoolError::Budget)
    }

    /// Adds one list.
    pub fn append(&self, parts: &[impl AsRef<[u8]>]) -> Result<Record, SpoolError> {
        let parts = || parts.iter().map(AsRef::as_ref);
        let mut bytes = Vec::with_capacity(parts().map(|part| 8 + part.len()).sum());
        for part in parts() {
            bytes.extend_from_slice(&(part.len() as u64).to_be_bytes());
            bytes.extend_from_slice(part);
        }
        self.meter.disk(bytes.len() as u64).map_err(SpoolError::Budget)?;
        let offset = self.end.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.with_path(|| {
            if offset + bytes.len() as u64 > MAX_BYTES {
                let limit = MAX_BYTES >> 30;
                return Err(io::Error::other(format!("the catalog's exceed {limit} GiB")));
            }
            self.file()?.write_all_at(&bytes, offset)?;
            Ok(Record { offset, length: bytes.len(), digest: Digest::of(parts()) })
        })
    }

    /// Reads one list, and checks it against its digest.
    pub fn read(&self, record: &Record) -> Result<Vec<Bytes>, SpoolError> {
        self.with_path(|| {
            let mut bytes = vec![0; record.length];
            self.file()?.read_exact_at(&mut bytes, record.offset)?;
            let (mut bytes, mut parts) = (Bytes::from(bytes), Vec::new());
            while let Ok(length) = bytes.try_get_u64() {
                let length = usize::try_from(length).unwrap_or(usize::MAX).min(bytes.len());
                parts.push(bytes.split_to(length));
            }
            if Digest::of(parts.iter().map(|part| &**part)) != record.digest {
                return Err(io::Error::other("the disk returned other bytes than were written"));
            }
            Ok(parts)
        })
    }

    fn file(&self) -> io::Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        fs::create_dir_all(&self.dir)?;
        let file = tempfile::tempfile_in(&self.dir)?;
        Ok(self.file.get_or_init(|| file))
    }

    fn with_path<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Result<T, SpoolError> {
        work().map_err(|cause| SpoolError::Disk(self.dir.clone(), cause))
    }
}
