//! Finds the bundle folders under a folder.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::files::{MACOS_ATTRIBUTES, Root, is_hidden, list};
use crate::{Problem, bundle};

const MAX_DEPTH: usize = 16;
const MAX_FOLDERS: usize = 200_000;

/// Finds each folder once, however many links lead to it, and prefers its real path to a link's.
pub(super) fn find_bundles(root: &Root, errors: &mut Vec<Problem>) -> Vec<PathBuf> {
    let (mut folders, mut links) = (VecDeque::from([(root.path().to_owned(), 0)]), VecDeque::new());
    let (mut seen, mut bundles) = (HashSet::new(), Vec::new());
    while let Some((dir, depth)) = folders.pop_front().or_else(|| links.pop_front()) {
        if !dir.canonicalize().is_ok_and(|real| seen.insert(real)) {
            continue;
        }
        if seen.len() > MAX_FOLDERS {
            let message = format!("it has more than {MAX_FOLDERS} folders: render fewer at a time");
            errors.push(Problem::new(&root.name(root.path()), "", message));
            return Vec::new();
        }
        let has_manifests = dir.join("manifests").is_dir();
        if has_manifests && dir.join("metadata").is_dir()
            || dir.join("metadata/annotations.yaml").is_file()
        {
            bundles.push(dir);
            continue;
        }
        // Many projects have an unrelated manifests/. One with a CSV is a bundle without metadata.
        if has_manifests && bundle::read(&dir).is_ok() {
            bundles.push(dir.clone());
        }
        if depth == MAX_DEPTH {
            continue;
        }
        let mut failed =
            |path: &Path, error| errors.push(Problem::new(&root.name(path), "", error));
        for path in list(&dir, usize::MAX).map_err(|error| failed(&dir, error)).unwrap_or_default()
        {
            let name = path.file_name().unwrap_or_default();
            match path.metadata() {
                _ if name == MACOS_ATTRIBUTES || is_hidden(name) => {}
                Ok(found) if !found.is_dir() => {}
                Ok(_) if path.is_symlink() => links.push_back((path, depth + 1)),
                Ok(_) => folders.push_back((path, depth + 1)),
                Err(error) => failed(&path, error),
            }
        }
    }
    bundles.sort();
    bundles
}
