//! Keeps the bundles that were parsed most recently.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use towline_catalog::bundle::Folder;
use towline_oci::Digest;

const MAX_PARSED_BYTES: usize = 16 << 20;
const MIN_BUNDLE_BYTES: usize = 16 << 10;

/// The bundles parsed last, by the digest of their files.
#[derive(Default)]
pub(super) struct Parsed(Mutex<VecDeque<(Digest, usize, Arc<Folder>)>>);

impl Parsed {
    pub(super) fn get(&self, files: &Digest) -> Option<Arc<Folder>> {
        let recent = self.0.lock();
        recent.iter().find(|(digest, ..)| digest == files).map(|(.., folder)| Arc::clone(folder))
    }

    pub(super) fn keep(&self, files: Digest, folder: &Arc<Folder>) {
        let size: usize = folder.manifests.iter().map(|manifest| manifest.json.len()).sum();
        let mut recent = self.0.lock();
        recent.push_front((files, size.max(MIN_BUNDLE_BYTES), Arc::clone(folder)));
        let mut total = 0;
        recent.retain(|(_, size, _)| {
            total += size;
            total <= MAX_PARSED_BYTES
        });
    }
}
