//! Finds a catalog's files, under its `.indexignore` rules.
//!
//! The patterns are git's, but opm applies them to each file alone: the last pattern that matches
//! the file or one of its folders decides. So, unlike in git, `!*.yaml` brings back files from an
//! ignored folder, and the `.indexignore` that opm's manual recommends depends on that.

use std::io::Read;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::Problem;
use crate::files::Root;

pub(super) const IGNORE_FILE: &str = ".indexignore";
const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;
const MAX_PATTERNS: usize = 1_000;
const MAX_FILES: usize = 100_000;

pub(super) fn find_files(root: &Root) -> (Vec<PathBuf>, Vec<Problem>) {
    let (mut files, mut patterns, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    let walk = WalkBuilder::new(root.path())
        .standard_filters(false)
        // A folder's rules must come before those of its subfolders, which override them.
        .sort_by_file_name(|a, b| (a != IGNORE_FILE, a).cmp(&(b != IGNORE_FILE, b)))
        // A mounted ConfigMap shows each file a second time, under a name that starts with two dots.
        .filter_entry(|entry| {
            entry.file_name() != ".git" && !entry.file_name().as_encoded_bytes().starts_with(b"..")
        })
        .build();
    let top = root.name(root.path());
    for (count, entry) in walk.enumerate() {
        match entry {
            _ if count > MAX_FILES => {
                return (
                    Vec::new(),
                    vec![Problem::new(
                        &top,
                        "",
                        format!("it has more than {MAX_FILES} files and folders"),
                    )],
                );
            }
            Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_dir()) => {}
            Ok(entry) if entry.file_name() == IGNORE_FILE => {
                if let Err(cause) = read_patterns(root, entry.path(), &mut patterns) {
                    problems.push(Problem::new(&root.name(entry.path()), "", cause));
                }
            }
            Ok(entry) if is_ignored(&patterns, entry.path()) => {}
            Ok(entry) => files.push(entry.into_path()),
            Err(error) => problems.push(Problem::new(&top, "", error)),
        }
    }
    (files, problems)
}

fn read_patterns(
    root: &Root,
    path: &Path,
    patterns: &mut Vec<Gitignore>,
) -> Result<(), Box<dyn std::error::Error>> {
    let mut text = String::new();
    root.open(path, MAX_IGNORE_FILE_BYTES)?.read_to_string(&mut text)?;
    let dir = path.parent().unwrap_or(root.path());
    // The walk has left the folders of any others for good.
    patterns.retain(|pattern| dir.starts_with(pattern.path()));
    for line in text.trim_start_matches('\u{feff}').lines() {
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
