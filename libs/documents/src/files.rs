//! The files that a path stands for, and their text.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::{Error, read_text};

const MAX_FILES: usize = 1000;

/// The path itself or, for a folder, those of its files that have one of these extensions, in order of name.
///
/// Subfolders and hidden files are left out. The second are what editors and macOS leave beside a file.
pub fn files_of(path: &Path, extensions: &[&str]) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir()? {
        let file = entry?.path();
        let extension = file.extension().unwrap_or_default();
        let is_hidden =
            file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if !is_hidden
            && file.is_file()
            && extensions.iter().any(|known| extension.eq_ignore_ascii_case(known))
        {
            files.push(file);
        }
        if files.len() > MAX_FILES {
            return Err(io::Error::other(format!(
                "it has more than {MAX_FILES} files; name those that you mean"
            )));
        }
    }
    files.sort();
    Ok(files)
}

/// Reads the whole text of a file of at most `limit` bytes.
pub fn read_file(path: &Path, limit: usize) -> Result<String, Error> {
    read_text(File::open(path)?, limit)
}
