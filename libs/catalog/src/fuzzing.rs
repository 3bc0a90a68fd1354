//! Private parsers, opened to the fuzz targets.

use crate::documents::{self, DocumentError};

/// The objects that the streaming reader finds, each as JSON.
pub fn objects(input: &[u8]) -> Result<Vec<String>, DocumentError> {
    let mut objects = Vec::new();
    documents::for_each_object(input, |object| objects.extend(serde_json::to_string(object)))?;
    Ok(objects)
}

/// Whether a catalog may name this image.
pub fn is_image(reference: &str) -> bool {
    crate::fbc::is_image(reference)
}
