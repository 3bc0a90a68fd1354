//! Unpacks layers for the `layer` and `tree` targets, and checks what that leaves on the disk.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use towline_oci::{Cache, Digest, ErrorKind, fuzzing};

/// The most that the folder's files may hold.
pub(crate) const LIMIT: usize = 2000;
/// The most that the layers may expand to.
const BUDGET: u64 = 4 << 20;

#[derive(Debug, PartialEq)]
pub(crate) struct Unpacked {
    /// A dangling link has no content.
    pub(crate) files: BTreeMap<String, Option<Vec<u8>>>,
    pub(crate) digest: Digest,
    /// Whether each layer could touch the folder.
    pub(crate) relevant: Vec<bool>,
}

pub(crate) fn unpack(layers: &[Vec<u8>], folder: &str) -> Result<Unpacked, ErrorKind> {
    // The paths are checked before anything is written, so that one which escapes does no harm.
    for layer in layers {
        let _ = fuzzing::paths(layer, BUDGET, |path| {
            let plain = path.split('/').all(|part| !matches!(part, "" | "." | ".."));
            assert!(path.is_empty() || plain && path.len() <= 1024, "{path:?}");
        });
    }

    let disk = tempfile::tempdir().unwrap();
    // The cache has a size of zero, so it must leave no files behind.
    let cache = Cache::open(disk.path(), 0);
    let outcome = fuzzing::flatten(&cache, layers, folder, LIMIT as u64, BUDGET).and_then(
        |(tree, relevant)| {
            let digest = tree.digest().clone();
            tree.with_files(|root, dangling| {
                let mut files = list(root, "");
                assert!(files.values().flatten().map(Vec::len).sum::<usize>() <= LIMIT);
                for link in dangling {
                    assert!(files.insert(link.clone(), None).is_none(), "{link:?} is there twice");
                }
                Unpacked { files, digest, relevant }
            })
        },
    );
    let left: Vec<_> = list(disk.path(), "").into_keys().collect();
    assert_eq!(left, ["v1/lock"], "files were left behind");
    outcome.map_err(|error| {
        assert_ne!(error.kind(), ErrorKind::Storage, "the disk is blamed for an image: {error}");
        error.kind()
    })
}

fn list(folder: &Path, prefix: &str) -> BTreeMap<String, Option<Vec<u8>>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = format!("{prefix}{}", entry.file_name().to_str().unwrap());
        let kind = entry.file_type().unwrap();
        if kind.is_dir() {
            files.extend(list(&entry.path(), &format!("{name}/")));
        } else {
            assert!(kind.is_file(), "{name:?} is a link or a device");
            files.insert(name, Some(fs::read(entry.path()).unwrap()));
        }
    }
    files
}
