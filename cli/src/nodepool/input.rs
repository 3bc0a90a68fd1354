//! The files that `towline nodepool` reads.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Context;
use towline_node_config::{FileError, ImageInfo, MAX_FILE_BYTES};

/// The text of a file, or of standard input for `-`.
pub(super) fn text(path: &Path) -> anyhow::Result<String> {
    let read = || {
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(std::io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        anyhow::ensure!(bytes.len() <= MAX_FILE_BYTES, FileError::TooLarge);
        String::from_utf8(bytes).context("save it as UTF-8")
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub(super) fn image_info(path: &Path) -> anyhow::Result<ImageInfo> {
    let text = text(path)?;
    let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    serde_path_to_error::deserialize(&mut json).with_context(|| {
        format!(r#"{} must hold {{"releases": {{IMAGE: {{"version", "images"}}}}, "cpoImageLabels": {{}}}}"#, path.display())
    })
}
