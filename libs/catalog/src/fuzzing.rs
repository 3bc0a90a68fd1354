//! Private parsers, opened to the fuzz targets.

/// Whether a catalog may name this image.
pub fn is_image(reference: &str) -> bool {
    crate::fbc::is_image(reference)
}
