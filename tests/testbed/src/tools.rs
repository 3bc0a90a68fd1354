//! Fetches a program when a test first needs it, so that one test does not demand the programs of all the others.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use parking_lot::Mutex;

use crate::{repository, succeed};

/// Makes sure that `program` is there, if `$TOWLINE_FETCH_TOOLS` is set. A path is taken as it is.
pub(crate) fn require(program: &OsStr) {
    static PRESENT: Mutex<BTreeSet<OsString>> = Mutex::new(BTreeSet::new());
    let is_name = Path::new(program).file_name() == Some(program);
    if !is_name || env::var_os("TOWLINE_FETCH_TOOLS").is_none() {
        return;
    }
    // The lock is held throughout, because package managers do not run side by side.
    let mut present = PRESENT.lock();
    if !present.contains(program) {
        succeed(Command::new(repository("scripts/tools.sh")).arg(program));
        present.insert(program.to_owned());
    }
}
