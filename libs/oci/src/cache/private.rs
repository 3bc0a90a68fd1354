//! Keeps a folder closed to other users. Whoever can write the cache chooses what is installed.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

const OWNER_ONLY: u32 = 0o700;
const OTHERS_WRITE: u32 = 0o022;

/// What [`claim`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    /// The folder is ours, and nobody else has been able to write in it.
    Private,
    /// Another user owns it, or may have left something in it that cannot be removed.
    Taken,
}

/// Makes `folder` if it is absent, and closes it to others. One that they could write in is emptied first.
pub(super) fn claim(folder: &Path) -> io::Result<Claim> {
    match inspect(folder)? {
        Some(mode) if mode & OTHERS_WRITE != 0 => {
            tracing::warn!(folder = %folder.display(), "emptying the cache, because others could write in it");
            if fs::remove_dir_all(folder).is_err() {
                return Ok(Claim::Taken);
            }
            let is_private = inspect(folder)?.is_some_and(|mode| mode & OTHERS_WRITE == 0);
            Ok(if is_private { Claim::Private } else { Claim::Taken })
        }
        Some(mode) if mode & !OWNER_ONLY != 0 => {
            fs::set_permissions(folder, Permissions::from_mode(mode & OWNER_ONLY))?;
            Ok(Claim::Private)
        }
        Some(_) => Ok(Claim::Private),
        None => Ok(Claim::Taken),
    }
}

/// Makes `folder` if it is absent. Returns its mode, or `None` if it or a link in its place is another user's.
fn inspect(folder: &Path) -> io::Result<Option<u32>> {
    let user = rustix::process::geteuid().as_raw();
    let made = DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(folder);
    if folder.symlink_metadata().is_ok_and(|entry| entry.uid() != user) {
        return Ok(None);
    }
    let target = made.and_then(|()| folder.metadata())?;
    Ok((target.uid() == user).then_some(target.mode() & 0o777))
}
