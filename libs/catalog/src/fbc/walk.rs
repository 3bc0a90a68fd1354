//! Finds a catalog's files, under its `.indexignore` rules.
//!
//! The patterns are git's, but opm applies them to each file alone: the last pattern that matches
//! the file or one of its folders decides. So, unlike in git, `!*.yaml` brings back files from an
//! ignored folder, and the `.indexignore` that opm's manual recommends depends on that.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::Problem;
use crate::files::{MACOS_ATTRIBUTES, Root, list};

pub(super) const IGNORE_FILE: &str = ".indexignore";
const MAX_IGNORE_FILE_BYTES: usize = 1 << 20;
const MAX_PATTERNS: usize = 1_000;
const MAX_FILES: usize = 100_000;

struct Walk<'a> {
    root: &'a Root,
    /// A stack of the folders that are yet to be read.
    pending: Vec<PathBuf>,
    patterns: Vec<Gitignore>,
    /// The canonical paths of the files and folders found so far, so that none is read twice.
    seen: HashSet<PathBuf>,
    entries: usize,
    files: Vec<PathBuf>,
    problems: Vec<Problem>,
}

pub(super) fn find_files(root: &Root) -> (Vec<PathBuf>, Vec<Problem>) {
    if !root.path().is_dir() {
        return (vec![root.path().to_owned()], Vec::new());
    }
    let (patterns, seen, files, problems) = Default::default();
    let pending = vec![root.path().to_owned()];
    let mut walk = Walk { root, pending, patterns, seen, entries: 0, files, problems };
    while let Some(dir) = walk.pending.pop() {
        if let Err(error) = walk.read(&dir) {
            walk.problems.push(Problem::new(&root.name(&dir), "", error));
        }
        if walk.entries > MAX_FILES {
            let message = format!("it has more than {MAX_FILES} files and folders");
            return (Vec::new(), vec![Problem::new(&root.name(root.path()), "", message)]);
        }
    }
    walk.files.sort();
    (walk.files, walk.problems)
}

impl Walk<'_> {
    fn read(&mut self, dir: &Path) -> io::Result<()> {
        let mut paths = list(dir, MAX_FILES + 1)?;
        self.entries += paths.len();
        paths.retain(|path| !path.file_name().is_some_and(is_skipped));
        if let Ok(position) = paths.binary_search(&dir.join(IGNORE_FILE)) {
            let path = paths.remove(position);
            if let Err(cause) = read_patterns(self.root, &path, &mut self.patterns) {
                self.problems.push(Problem::new(&self.root.name(&path), "", cause));
            }
        }
        for path in paths {
            match self.root.resolve(&path) {
                // A link to a folder is followed only if the walk would not reach that folder anyway.
                Ok(real) if real.is_dir() => {
                    let inside = real.strip_prefix(self.root.path()).unwrap_or(&real);
                    let is_needed = !path.is_symlink() || inside.iter().any(is_skipped);
                    if is_needed && self.seen.insert(real) {
                        self.pending.push(path);
                    }
                }
                _ if is_ignored(&self.patterns, &path) => {}
                Ok(real) => self.files.extend(self.seen.insert(real).then_some(path)),
                Err(error) => self.problems.push(Problem::new(&self.root.name(&path), "", error)),
            }
        }
        Ok(())
    }
}

/// Names that start with two dots are skipped: a mounted ConfigMap links to its files under them.
fn is_skipped(name: &OsStr) -> bool {
    name == ".git" || name == MACOS_ATTRIBUTES || name.as_encoded_bytes().starts_with(b"..")
}

fn read_patterns(
    root: &Root,
    path: &Path,
    patterns: &mut Vec<Gitignore>,
) -> Result<(), Box<dyn std::error::Error>> {
    let text = root.text(path, MAX_IGNORE_FILE_BYTES)?;
    let dir = path.parent().unwrap_or(root.path());
    // The other patterns belong to folders that the walk has finished.
    patterns.retain(|pattern| dir.starts_with(pattern.path()));
    for line in towline_documents::lines(&text) {
        let pattern = GitignoreBuilder::new(dir).add_line(None, line)?.build()?;
        patterns.extend((!pattern.is_empty()).then_some(pattern));
        if patterns.len() > MAX_PATTERNS {
            return Err(format!("more than {MAX_PATTERNS} patterns apply to its folder").into());
        }
    }
    Ok(())
}

fn is_ignored(patterns: &[Gitignore], file: &Path) -> bool {
    let applying = patterns.iter().rev().filter(|pattern| file.starts_with(pattern.path()));
    let mut matches = applying.map(|pattern| pattern.matched_path_or_any_parents(file, false));
    matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_last_pattern_that_matches_a_file_or_its_folder_decides() {
        let dir = tempfile::tempdir().unwrap();
        let files = [
            (".indexignore", "# note\n**/*\n!*.yaml\n**/objects/*.yaml\ndrafts/\n"),
            ("-early/.indexignore", "!/index\n"),
            ("-early/index", ""),
            ("a/catalog.yaml", ""),
            ("a/drafts/catalog.yaml", ""),
            ("a/index", ""),
            ("a/objects/csv.yaml", ""),
            ("..data/catalog.yaml", ""),
        ];
        for (path, text) in files.map(|(path, text)| (dir.path().join(path), text)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let root = Root::new(dir.path()).unwrap();
        let (found, problems) = find_files(&root);
        assert_eq!(problems, []);
        assert_eq!(
            found.iter().map(|path| root.name(path)).collect::<Vec<_>>(),
            ["-early/index", "a/catalog.yaml"]
        );
    }
}
