//! One folder of an image, with its layers applied.
//!
//! File contents go to one spool file, and names stay in memory. The result is a canonical tar archive of regular
//! files, so equal content has one digest, whichever images and layers it came from.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use crate::error::excerpt;
use crate::layer::{self, Change, within};
use crate::{Cache, Digest, PullError};

const MAX_FILES: usize = 100_000;
/// Folders have a limit of their own, because one path can imply hundreds of them.
const MAX_FOLDERS: usize = 100_000;
/// The limit for all paths and link targets together, which stay in memory.
const MAX_NAMES_BYTES: usize = 32 << 20;
/// What Linux's file systems take for one part of a path.
const MAX_NAME_BYTES: usize = 255;
const MAX_LINK_HOPS: usize = 16;

#[derive(Clone)]
enum Node {
    File { offset: u64, size: u64 },
    Link(Option<String>),
}

pub(crate) struct Flattener {
    cache: Cache,
    folder: String,
    limit: u64,
    spool: File,
    spooled: u64,
    named: usize,
    /// The result of the finished layers. It is kept separate because a whiteout removes only from lower layers.
    lower: Nodes,
    /// What the layer being applied has written. No path is in both.
    upper: Nodes,
}

/// By path from the image's root.
type Nodes = BTreeMap<String, Node>;

/// Removes `path` and all below it.
fn remove(nodes: &mut Nodes, path: &str) {
    if path.is_empty() {
        return nodes.clear();
    }
    // `0` follows `/` in ASCII, so this range holds exactly the paths below `path`.
    nodes.extract_if(format!("{path}/")..format!("{path}0"), |_, _| true).for_each(drop);
    nodes.remove(path);
}

impl Flattener {
    pub(crate) fn new(cache: Cache, folder: String, limit: u64) -> Result<Self, PullError> {
        let spool = cache.scratch_file()?;
        let (lower, upper) = (Nodes::new(), Nodes::new());
        Ok(Self { cache, folder, limit, spool, spooled: 0, named: 0, lower, upper })
    }

    /// Applies the next layer, and says whether it could touch the folder whatever lay below it.
    pub(crate) fn apply(&mut self, layer: impl Read, budget: &mut u64) -> Result<bool, PullError> {
        let mut relevant = false;
        layer::read(layer, budget, |path, change| {
            let inside = within(path, &self.folder).is_some();
            let above = within(&self.folder, path).is_some() && !matches!(change, Change::Folder);
            relevant |= inside || above;
            if inside || above { self.change(path, change, inside) } else { Ok(()) }
        })?;
        self.lower.append(&mut self.upper);
        Ok(relevant)
    }

    fn change(&mut self, path: &str, change: Change<'_>, inside: bool) -> Result<(), PullError> {
        let node = match change {
            Change::Folder => {
                self.unlink(path);
                self.make_parents(path);
                return Ok(());
            }
            Change::Whiteout | Change::Opaque => {
                remove(&mut self.lower, path);
                return Ok(());
            }
            _ if !inside => None,
            Change::File(content, size) => Some(self.spool(content, size)?),
            Change::HardLink(target) => {
                let node = self.upper.get(&target).or_else(|| self.lower.get(&target));
                Some(node.cloned().unwrap_or(Node::Link(None)))
            }
            Change::SymbolicLink(target) => Some(Node::Link(target)),
            Change::Special => None,
        };
        remove(&mut self.lower, path);
        remove(&mut self.upper, path);
        self.make_parents(path);
        node.map_or(Ok(()), |node| self.insert(path, node))
    }

    fn insert(&mut self, path: &str, node: Node) -> Result<(), PullError> {
        if path.split('/').any(|name| name.len() > MAX_NAME_BYTES) {
            let path = excerpt(path);
            return Err(self.excess(&format!("a name of over {MAX_NAME_BYTES} bytes, in {path:?}")));
        }
        self.named +=
            path.len() + if let Node::Link(Some(target)) = &node { target.len() } else { 0 };
        if self.named > MAX_NAMES_BYTES {
            return Err(self.excess(&format!("over {} MiB of paths", MAX_NAMES_BYTES >> 20)));
        }

        self.upper.insert(path.to_owned(), node);
        if self.lower.len() + self.upper.len() > MAX_FILES {
            return Err(self.excess(&format!("over {MAX_FILES} files")));
        }
        Ok(())
    }

    /// Removes any file or link at a parent of `path`, since each parent is now a folder.
    fn make_parents(&mut self, path: &str) {
        for (end, _) in path.match_indices('/') {
            self.unlink(&path[..end]);
        }
    }

    /// Makes way for a folder at `path`.
    fn unlink(&mut self, path: &str) {
        self.lower.remove(path);
        self.upper.remove(path);
    }

    fn excess(&self, what: &str) -> PullError {
        PullError::too_large(format!("/{} has {what}", self.folder))
    }

    /// Counts the folders. The paths are sorted, so each adds only those that the previous path does not share.
    fn check_folders(&self) -> Result<(), PullError> {
        let (mut folders, mut previous) = (0, "");
        for path in self.lower.keys().filter_map(|path| within(path, &self.folder)) {
            let shared = path.bytes().zip(previous.bytes()).take_while(|(a, b)| a == b).count();
            folders += path.bytes().skip(shared).filter(|byte| *byte == b'/').count();
            previous = path;
        }
        if folders > MAX_FOLDERS {
            return Err(self.excess(&format!("over {MAX_FOLDERS} folders")));
        }
        Ok(())
    }

    fn spool(&mut self, content: &mut dyn Read, size: u64) -> Result<Node, PullError> {
        let offset = self.spooled;
        self.spooled = offset.saturating_add(size);
        self.check_size(self.spooled)?;
        self.cache.charge(size)?;
        let mut buffer = [0; 16 * 1024];
        let mut copied = 0;
        loop {
            match content.read(&mut buffer).map_err(|error| layer::unreadable(&error))? {
                0 if copied == size => return Ok(Node::File { offset, size }),
                0 => return Err(layer::unreadable(&io::ErrorKind::UnexpectedEof.into())),
                count => {
                    self.spool
                        .write_all(&buffer[..count])
                        .map_err(|error| self.cache.failed(&error))?;
                    copied += count as u64;
                }
            }
        }
    }

    fn check_size(&self, size: u64) -> Result<(), PullError> {
        if size <= self.limit {
            return Ok(());
        }
        let message =
            format!("the files under /{} exceed the limit of {} bytes", self.folder, self.limit);
        Err(PullError::too_large(message))
    }

    fn content<'a>(&'a self, mut node: &'a Node) -> Option<(u64, u64)> {
        for _ in 0..MAX_LINK_HOPS {
            match node {
                Node::File { offset, size } => return Some((*offset, *size)),
                Node::Link(target) => node = self.lower.get(target.as_ref()?)?,
            }
        }
        None
    }

    pub(crate) fn finish(self) -> Result<Tree, PullError> {
        self.check_folders()?;
        let failed = |error| self.cache.failed(&error);
        let mut archive =
            tar::Builder::new(BufWriter::with_capacity(1 << 16, self.cache.writer()?));
        let mut total = 0;
        for (path, node) in &self.lower {
            let Some(name) = within(path, &self.folder).filter(|name| !name.is_empty()) else {
                continue;
            };
            let content = self.content(node);
            let (offset, size) = content.unwrap_or_default();
            // The size is checked again, because each link becomes a copy of its target.
            total += size;
            self.check_size(total)?;
            // The archive is written while the spool exists, and the files are extracted once that is gone.
            self.cache.charge(size)?;
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(if content.is_some() {
                tar::EntryType::Regular
            } else {
                tar::EntryType::Symlink
            });
            header.set_size(size);
            (&self.spool).seek(SeekFrom::Start(offset)).map_err(failed)?;
            archive.append_data(&mut header, name, (&self.spool).take(size)).map_err(failed)?;
        }
        let writer =
            archive.into_inner().and_then(|buffer| Ok(buffer.into_inner()?)).map_err(failed)?;
        let (digest, file) = writer.commit()?;
        Ok(Tree { cache: self.cache.clone(), digest, file })
    }
}

/// The files of one folder of an image. It stays readable if the cache drops it.
pub struct Tree {
    cache: Cache,
    digest: Digest,
    file: File,
}

impl Tree {
    /// The tree with this digest, if the cache still has it. It blocks, and the caller must check the right to read it.
    pub fn cached(cache: &Cache, digest: &Digest) -> Option<Self> {
        cache.get(digest).map(|file| Self { cache: cache.clone(), digest: digest.clone(), file })
    }

    /// A digest of the files' names and contents alone.
    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    /// Writes the files to a temporary folder, and hands that to `read`. Blocks.
    ///
    /// A link to a file in the tree becomes a copy. All other links are not written: `read` gets their paths.
    pub fn with_files<T>(
        mut self,
        read: impl FnOnce(&Path, &[String]) -> T,
    ) -> Result<T, PullError> {
        let failed = |error| self.cache.failed(&error);
        let folder = self.cache.scratch_dir()?;
        let (mut written, mut dangling) = (Vec::new(), Vec::new());
        self.file.rewind().map_err(failed)?;
        let archive = BufReader::with_capacity(1 << 16, &self.file);
        layer::read(archive, &mut { u64::MAX }, |name, change| {
            if let Change::File(content, _) = change {
                let path = folder.path().join(name);
                fs::create_dir_all(path.parent().unwrap_or(folder.path()))
                    .and_then(|()| io::copy(content, &mut File::create_new(&path)?))
                    .map_err(failed)?;
                written.push(path);
            } else {
                dangling.push(name.to_owned());
            }
            Ok(())
        })?;
        let outcome = read(folder.path(), &dangling);
        // The cache may be deleted at any time, so check that `read` saw all the files.
        written.iter().try_for_each(|path| fs::metadata(path).map(drop)).map_err(failed)?;
        Ok(outcome)
    }
}
