//! The sizes of the budgets.

use std::num::NonZeroU32;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

/// The files in which version 2 and version 1 of cgroups give a container's limit on memory.
const CGROUP_LIMITS: [&str; 2] =
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
/// The total of a replica that has no limit on its memory.
const UNCONFINED_MEMORY: ByteSize = ByteSize::gib(4);

/// The settings under `[budget]`. The first four are for each guest, and a Guest may override them.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The memory for one guest's cached objects, catalogs and bundles.
    #[schemars(with = "String")]
    pub memory: ByteSize,
    /// The disk space for one guest's catalogs' manifests, and for the images that are being unpacked for it.
    #[schemars(with = "String")]
    pub disk: ByteSize,
    /// How many watches and connections to catalog servers one guest may have.
    pub streams: NonZeroU32,
    /// How many resolutions and other long computations one guest may have at once.
    pub concurrency: NonZeroU32,
    /// The memory of all guests together. It defaults to half of the container's limit, or else to 4 GiB.
    #[schemars(with = "Option<String>")]
    pub replica_memory: Option<ByteSize>,
    /// The disk space of all guests together.
    #[schemars(with = "String")]
    pub replica_disk: ByteSize,
}

impl Default for Settings {
    fn default() -> Self {
        let count = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            memory: ByteSize::mib(512),
            disk: ByteSize::gib(8),
            streams: count(256),
            concurrency: count(8),
            replica_memory: None,
            replica_disk: ByteSize::gib(16),
        }
    }
}

impl Settings {
    pub(crate) fn replica_memory(&self) -> u64 {
        let of_container =
            || CGROUP_LIMITS.iter().find_map(|path| half_of(&std::fs::read_to_string(path).ok()?));
        self.replica_memory.or_else(of_container).unwrap_or(UNCONFINED_MEMORY).as_u64()
    }
}

/// With no limit, version 2 says `max`, and version 1 gives a number near the largest.
pub(crate) fn half_of(limit: &str) -> Option<ByteSize> {
    limit
        .trim()
        .parse::<u64>()
        .ok()
        .filter(|limit| *limit < 1 << 60)
        .map(|limit| ByteSize::b(limit / 2))
}
