//! One layer as a sequence of changes, read within a budget.

use std::cell::Cell;
use std::io::{self, Cursor, Read};

use tar::EntryType;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_frameParameter_windowTooLarge;

use crate::error::excerpt;
use crate::{ErrorKind, PullError};

/// The tar crate holds long names and PAX records in memory, whatever their size.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// The tar crate reads a sparse file in time that grows with the square of its holes, which the headers list.
const MAX_SPARSE_HEADER_BYTES: u64 = 8 << 10;
const MAX_PATH_BYTES: usize = 1024;
/// 32 MiB. A zstd frame chooses its window, and the decoder holds all of that in memory.
const MAX_WINDOW_LOG: u32 = 25;
/// An entry costs time however small it is, so it takes at least this from the budget.
pub(crate) const LEAST_ENTRY_BYTES: u64 = 16 << 10;

/// What an entry does to its path. Paths are relative to the image's root, which is `""`.
pub(crate) enum Change<'a> {
    File(&'a mut dyn Read, u64),
    Folder,
    HardLink(String),
    /// The target, if it lies within the image.
    SymbolicLink(Option<String>),
    /// A device or a pipe.
    Special,
    /// Removes the path, as lower layers had it.
    Whiteout,
    /// Empties the folder, as lower layers had it.
    Opaque,
}

/// `path` without `.`, `..` and extra slashes; `None` if it climbs out of the root.
pub(crate) fn normalize(path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

/// The rest of `path`, if it is `folder` or lies below it.
pub(crate) fn within<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder)?;
    if folder.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

pub(crate) fn unreadable(error: &io::Error) -> PullError {
    if let Some(cause) = error.get_ref() {
        if let Some(ours) = cause.downcast_ref::<PullError>() {
            return ours.clone();
        }
        let zstd = cause.downcast_ref::<zstd::Error>();
        if zstd.is_some_and(|error| error.is(ZSTD_error_frameParameter_windowTooLarge)) {
            return PullError::too_large(
                "its zstd window exceeds the limit of 32 MiB; compress it at level 20 or less, without --long",
            );
        }
    }
    PullError::new(
        ErrorKind::Corrupt,
        format!("it is not a readable tar archive: {}", excerpt(&error.to_string())),
    )
}

struct Metered<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
    ended: &'a Cell<bool>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buf)?;
        self.ended.set(count == 0 && !buf.is_empty());
        let left = self.allowance.get().checked_sub(count as u64);
        let exceeded = || PullError::too_large("an entry's headers exceed the limit of 1 MiB");
        self.allowance.set(left.ok_or_else(|| io::Error::other(exceeded()))?);
        Ok(count)
    }
}

/// Media types are often wrong, so compression is told by content, as container runtimes do.
fn decompress<'a>(mut layer: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    layer.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = Cursor::new(magic.clone()).chain(layer);
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            let mut decoder = zstd::Decoder::new(whole)?;
            decoder.window_log_max(MAX_WINDOW_LOG)?;
            Box::new(decoder)
        }
        _ => Box::new(whole),
    })
}

/// Hands each change to `visit`, and takes what the layer expands to out of `budget`. If that does not
/// suffice, it is left at zero.
pub(crate) fn read(
    layer: impl Read,
    budget: &mut u64,
    mut visit: impl FnMut(&str, Change<'_>) -> Result<(), PullError>,
) -> Result<(), PullError> {
    let (allowance, ended, mut padding) = (Cell::new(0), Cell::new(false), 0);
    let inner = decompress(layer).map_err(|error| unreadable(&error))?;
    let mut archive = tar::Archive::new(Metered { inner, allowance: &allowance, ended: &ended });
    let mut entries = archive.entries().map_err(|error| unreadable(&error))?;
    loop {
        allowance.set(MAX_HEADER_BYTES);
        let Some(entry) = entries.next() else { return Ok(()) };
        // `umoci insert` omits the last file's padding, and container runtimes accept that.
        if entry.is_err() && ended.get() && MAX_HEADER_BYTES - allowance.get() < padding {
            return Ok(());
        }
        let mut entry = entry.map_err(|error| unreadable(&error))?;
        let (size, headers) = (entry.size(), MAX_HEADER_BYTES - allowance.get());
        let left = budget.checked_sub(size.saturating_add(headers).max(LEAST_ENTRY_BYTES));
        *budget = left.unwrap_or(0);
        left.ok_or_else(|| PullError::too_large("the image's layers expand past the limit"))?;
        allowance.set(size);

        let raw = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let link = entry
            .link_name_bytes()
            .map(|link| String::from_utf8_lossy(&link).into_owned())
            .unwrap_or_default();
        let fault =
            |kind, why| PullError::new(kind, format!("the entry {:?} {why}", excerpt(&raw)));
        let refuse = |why| fault(ErrorKind::Invalid, why);
        if raw.len().max(link.len()) > MAX_PATH_BYTES {
            return Err(fault(ErrorKind::TooLarge, "has a path or a link of over 1024 bytes"));
        }
        if entry.header().entry_type().is_gnu_sparse() && headers > MAX_SPARSE_HEADER_BYTES {
            let why = "is a sparse file with over 8 KiB of headers; store it whole";
            return Err(fault(ErrorKind::TooLarge, why));
        }
        if raw.contains('\0') {
            return Err(refuse("has a NUL in its name"));
        }
        let path = normalize(&raw).ok_or_else(|| refuse("lies outside the image"))?;
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", &path));
        match (name.strip_prefix(".wh."), entry.header().entry_type()) {
            (_, EntryType::XGlobalHeader) => {}
            (Some(".wh..opq"), _) => visit(parent, Change::Opaque)?,
            (Some("" | "." | ".."), _) => return Err(refuse("is a whiteout of nothing")),
            (Some(hidden), _) => {
                visit(format!("{parent}/{hidden}").trim_start_matches('/'), Change::Whiteout)?
            }
            (None, EntryType::Directory) => visit(&path, Change::Folder)?,
            (None, _) if raw.ends_with('/') || path.is_empty() => visit(&path, Change::Folder)?,
            (None, EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse) => {
                visit(&path, Change::File(&mut entry, size))?;
            }
            (None, EntryType::Link) => {
                let target = normalize(&link).ok_or_else(|| refuse("links outside the image"))?;
                visit(&path, Change::HardLink(target))?;
            }
            (None, EntryType::Symlink) => {
                let base = if link.starts_with('/') { "" } else { parent };
                visit(&path, Change::SymbolicLink(normalize(&format!("{base}/{link}"))))?;
            }
            (None, _) => visit(&path, Change::Special)?,
        }
        // Skipped here, so that the next header's allowance is its own.
        io::copy(&mut entry, &mut io::sink()).map_err(|error| unreadable(&error))?;
        padding = if allowance.get() == 0 { size.wrapping_neg() % 512 } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_layer_may_end_in_its_last_padding_and_not_in_a_file() {
        let mut header = tar::Header::new_ustar();
        header.set_size(5);
        let mut archive = tar::Builder::new(Vec::new());
        archive.append_data(&mut header, "a", &b"hello"[..]).unwrap();
        let layer = archive.into_inner().unwrap();
        let readable =
            |length| super::read(&layer[..length], &mut (1 << 20), |_, _| Ok(())).is_ok();
        assert_eq!([516, 517, 600, 1024, 1030].map(readable), [false, true, true, true, false]);
    }
}
