//! The errors of loading settings.

use std::path::PathBuf;
use std::time::Duration;

use config::ConfigError;

/// Why the settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file is missing, is not text or is too large.
    #[error("cannot read the settings file {}", .0.display())]
    Read(PathBuf, #[source] towline_documents::Error),
    /// The file is not TOML, or not of a form that settings can have.
    #[error("the settings file {} is not valid: {}", .0.display(), .1)]
    Syntax(PathBuf, String),
    /// The key of a flag or a variable is past a limit.
    #[error("bad setting {0}: {1}")]
    Key(String, String),
    /// A `--set` has no `=`.
    #[error("--set {0}: write it as KEY=VALUE")]
    Assignment(String),
    /// A key is unknown, or its value has the wrong type.
    #[error(
        "bad {scope}: {cause}; correct it in the settings file, the TOWLINE_* variables or the flags"
    )]
    #[expect(missing_docs, reason = "the message describes the fields")]
    Invalid { scope: String, cause: Box<ConfigError> },
    /// The Lease is too short to renew or too long to be of use.
    #[error("bad settings: lease.duration is {0:?}; give from 2s to 1h")]
    LeaseDuration(Duration),
}
