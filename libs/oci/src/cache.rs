//! A bounded folder of files named by their content.
//!
//! ```text
//! DIR/v1/blobs/<sha256 of the content>     DIR/v1/links/<sha256 of a key>     DIR/v1/scratch/
//! ```
//!
//! Files arrive by rename and are hashed again on every read, so a crash or a bad disk causes at worst a miss. Any part
//! of the cache may be deleted at any time.
//!
//! A link cannot be verified in that way, so the owner and mode of `DIR` are checked on every use.

mod private;

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use lru::LruCache;
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use towline_budget::Meter;
use towline_weak_map::WeakMap;

use self::private::{Claim, claim};
use crate::digest::Hasher;
use crate::{Digest, ErrorKind, PullError};

const FORMAT: &str = "v1";
/// What the smallest file takes on disk.
const BLOCK: u64 = 4096;

fn disk_error(folder: &Path, cause: &io::Error) -> PullError {
    let folder = folder.display();
    let message =
        format!("cannot write to the cache in {folder}: {cause}; give it free, writable space");
    PullError::new(ErrorKind::Storage, message)
}

/// The cache. Its methods block, and clones share it.
#[derive(Clone)]
pub struct Cache(Arc<Shared>, Meter);

struct Shared {
    /// The folder that was asked for.
    wanted: PathBuf,
    /// The folder in use, which is another one once `wanted` has been found to belong to another user.
    folder: Mutex<PathBuf>,
    limit: u64,
    usage: Mutex<Usage>,
    fill_locks: WeakMap<String, AsyncMutex<()>>,
    /// Tells another process that the scratch files are in use.
    lock: OnceLock<File>,
}

struct Usage {
    /// The size of each file, in the order of last use.
    files: LruCache<PathBuf, u64>,
    bytes: u64,
}

impl Usage {
    fn new() -> Self {
        Self { files: LruCache::unbounded(), bytes: 0 }
    }

    fn forget(&mut self, path: &Path) {
        self.bytes -= self.files.pop(path).unwrap_or(0);
    }

    fn touch(&mut self, path: PathBuf, size: u64, limit: u64) {
        self.forget(&path);
        let size = size.max(1).next_multiple_of(BLOCK);
        if size > limit {
            // A file that exceeds the limit by itself is dropped at once, so that it evicts no others.
            let _ = fs::remove_file(path);
            return;
        }
        self.bytes += size;
        self.files.put(path, size);
        while self.bytes > limit
            && let Some((oldest, size)) = self.files.pop_lru()
        {
            self.bytes -= size;
            let _ = fs::remove_file(oldest);
        }
    }
}

impl Cache {
    /// Opens the cache in `folder`, which is closed to other users and made again whenever it is absent. Files used
    /// longest ago go once the total passes `limit` bytes.
    pub fn open(folder: &Path, limit: u64) -> Self {
        let cache = Self(
            Arc::new(Shared {
                wanted: folder.to_owned(),
                folder: Mutex::new(folder.to_owned()),
                limit,
                usage: Mutex::new(Usage::new()),
                fill_locks: WeakMap::default(),
                lock: OnceLock::new(),
            }),
            Meter::default(),
        );
        // If the folder cannot be made now, each pull says why.
        if let Ok(root) = cache.root() {
            cache.take_over(&root);
        }
        cache
    }

    /// Counts the files that an earlier process left, and removes its scratch files.
    fn take_over(&self, root: &Path) {
        if let Ok(lock) = fs::create_dir_all(root).and_then(|()| File::create(root.join("lock"))) {
            if lock.try_lock().is_ok() {
                let _ = fs::remove_dir_all(root.join("scratch"));
            }
            let _ = self.0.lock.get_or_init(|| lock).lock_shared();
        }
        let mut found: Vec<_> = ["blobs", "links"]
            .into_iter()
            .flat_map(|kind| fs::read_dir(root.join(kind)).into_iter().flatten().flatten())
            .filter_map(|entry| {
                entry
                    .metadata()
                    .ok()
                    .map(|metadata| (metadata.modified().ok(), entry.path(), metadata.len()))
            })
            .collect();
        found.sort();
        let mut usage = self.0.usage.lock();
        for (_, path, size) in found {
            usage.touch(path, size, self.0.limit);
        }
    }

    /// The same cache, whose scratch files are charged to `meter`.
    #[must_use]
    pub fn metered(&self, meter: Meter) -> Self {
        Self(Arc::clone(&self.0), meter)
    }

    /// Charges scratch space that is about to be used.
    pub(crate) fn charge(&self, bytes: u64) -> Result<(), PullError> {
        let blocks = bytes.max(1).next_multiple_of(BLOCK);
        self.1
            .disk(blocks)
            .map_err(|refusal| PullError::new(ErrorKind::Storage, refusal.to_string()))
    }

    /// The bytes held, scratch files aside.
    pub fn size(&self) -> u64 {
        self.0.usage.lock().bytes
    }

    /// Starts a new file.
    pub(crate) fn writer(&self) -> Result<CacheWriter, PullError> {
        let file =
            NamedTempFile::new_in(self.folder("scratch")?).map_err(|error| self.failed(&error))?;
        Ok(CacheWriter { cache: self.clone(), file, hasher: Hasher::sha256() })
    }

    /// The file with this content, verified and rewound. It stays readable if it is evicted later.
    pub fn get(&self, digest: &Digest) -> Option<File> {
        let path = self.root().ok()?.join("blobs").join(digest.hex());
        let Ok(mut file) = File::open(&path) else {
            self.0.usage.lock().forget(&path);
            return None;
        };
        match hash(&mut file) {
            Ok((actual, size)) if actual == *digest => {
                let _ = file.set_modified(SystemTime::now());
                self.0.usage.lock().touch(path, size, self.0.limit);
                Some(file)
            }
            _ => {
                tracing::warn!(file = %path.display(), "dropping a corrupt cache file; it will be fetched again");
                let _ = fs::remove_file(&path);
                self.0.usage.lock().forget(&path);
                None
            }
        }
    }

    /// Records that `key` leads to `digest`.
    pub fn link(&self, key: &str, digest: &Digest) -> Result<(), PullError> {
        let mut writer = self.writer()?;
        writer.write_all(digest.as_str().as_bytes()).map_err(|error| self.failed(&error))?;
        self.publish(writer.file, "links", &Digest::of(key.as_bytes())).map(drop)
    }

    /// The digest that `key` was linked to. Its file may be gone.
    pub fn lookup(&self, key: &str) -> Option<Digest> {
        let path = self.root().ok()?.join("links").join(Digest::of(key.as_bytes()).hex());
        let digest = io::read_to_string(File::open(&path).ok()?.take(BLOCK)).ok()?.parse().ok()?;
        self.0.usage.lock().touch(path, BLOCK, self.0.limit);
        Some(digest)
    }

    /// Counts as a use of the file that `key` leads to, without reading it. Returns its digest if the file is there.
    pub fn refresh(&self, key: &str) -> Option<Digest> {
        let digest = self.lookup(key)?;
        let path = self.root().ok()?.join("blobs").join(digest.hex());
        let size = path.metadata().ok()?.len();
        self.0.usage.lock().touch(path, size, self.0.limit);
        Some(digest)
    }

    /// Adds what `write` writes under `key`. It is left out if `bytes`, its rough size, is over a quarter of the cache.
    pub fn put_if_small(
        &self,
        key: &str,
        bytes: u64,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), PullError> {
        if bytes > self.0.limit / 4 {
            return Ok(());
        }
        let mut out = BufWriter::with_capacity(1 << 16, self.writer()?);
        let written = write(&mut out).and_then(|()| Ok(out.into_inner()?));
        let (digest, _) = written.map_err(|error| self.failed(&error))?.commit()?;
        self.link(key, &digest)
    }

    /// A nameless file on the cache's disk, outside its limit.
    pub(crate) fn scratch_file(&self) -> Result<File, PullError> {
        tempfile::tempfile_in(self.folder("scratch")?).map_err(|error| self.failed(&error))
    }

    /// A temporary folder on the cache's disk, outside its limit. If the process is killed, the next start removes it.
    pub(crate) fn scratch_dir(&self) -> Result<TempDir, PullError> {
        TempDir::new_in(self.folder("scratch")?).map_err(|error| self.failed(&error))
    }

    /// Waits until nobody else is filling `key`, so that many callers cause one download.
    pub(crate) async fn lock_key(&self, key: String) -> OwnedMutexGuard<()> {
        self.0.fill_locks.get_or_insert_with(key, AsyncMutex::default).lock_owned().await
    }

    pub(crate) fn failed(&self, cause: &io::Error) -> PullError {
        disk_error(&self.0.folder.lock().join(FORMAT), cause)
    }

    /// The folder for this format of the cache, after checking that no other user can write in its parent.
    fn root(&self) -> Result<PathBuf, PullError> {
        let mut folder = self.0.folder.lock();
        let claim = |folder: &Path| claim(folder).map_err(|cause| disk_error(folder, &cause));
        if claim(&folder)? == Claim::Taken {
            let suffix = format!("{:032x}", fastrand::u128(..));
            let spare = self.0.wanted.with_added_extension(suffix);
            if claim(&spare)? == Claim::Taken {
                let _ = fs::remove_dir(&spare);
                let cause =
                    io::Error::other("its file system cannot close a folder to other users");
                return Err(disk_error(&folder, &cause));
            }
            tracing::warn!(taken = %folder.display(), folder = %spare.display(), "the cache moves, because its folder is not ours alone");
            *self.0.usage.lock() = Usage::new();
            *folder = spare;
        }
        Ok(folder.join(FORMAT))
    }

    fn folder(&self, kind: &str) -> Result<PathBuf, PullError> {
        let folder = self.root()?.join(kind);
        fs::create_dir_all(&folder).map(|()| folder).map_err(|error| self.failed(&error))
    }

    fn publish(&self, file: NamedTempFile, kind: &str, name: &Digest) -> Result<File, PullError> {
        let path = self.folder(kind)?.join(name.hex());
        let mut file = match file.persist(&path) {
            Ok(file) => file,
            // The cache was deleted meanwhile. The open file is still good.
            Err(error) if error.error.kind() == io::ErrorKind::NotFound => error.file.into_file(),
            Err(error) => return Err(self.failed(&error.error)),
        };
        let size = file
            .stream_position()
            .and_then(|size| file.rewind().map(|()| size))
            .map_err(|error| self.failed(&error))?;
        self.0.usage.lock().touch(path, size, self.0.limit);
        Ok(file)
    }
}

fn hash(file: &mut File) -> io::Result<(Digest, u64)> {
    let (mut hasher, mut buffer, mut size) = (Hasher::sha256(), vec![0; 1 << 16], 0);
    loop {
        match file.read(&mut buffer)? {
            0 => return file.rewind().map(|()| (hasher.finish(), size)),
            count => {
                hasher.update(&buffer[..count]);
                size += count as u64;
            }
        }
    }
}

/// A file on its way into the [`Cache`]. Dropping it leaves nothing behind.
pub(crate) struct CacheWriter {
    cache: Cache,
    file: NamedTempFile,
    hasher: Hasher,
}

impl CacheWriter {
    /// Adds the file, and returns its digest and the file itself, rewound.
    pub(crate) fn commit(self) -> Result<(Digest, File), PullError> {
        let digest = self.hasher.finish();
        self.cache.publish(self.file, "blobs", &digest).map(|file| (digest, file))
    }
}

impl Write for CacheWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.as_file_mut().write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests;
