//! A snapshot as one file, which opens much faster than its catalog is parsed.
//!
//! ```text
//! the spool's bytes │ the Index, as JSON │ the offset of the Index, in 8 bytes
//! ```
//!
//! The format has no version, because only the build that wrote a file may open it. Another might parse the catalog
//! differently.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Snapshot, Stored, StoredBundle};
use crate::spool::{Record, Spool};
use crate::{Digest, Graph, Omissions, Package, Text};

/// What a snapshot keeps in memory.
#[derive(Serialize, Deserialize)]
struct Index<'a> {
    digest: Digest,
    graph: Cow<'a, [Package]>,
    omissions: Option<Omissions>,
    packages: BTreeMap<Text, Record>,
    bundles: Vec<((Text, Text), StoredBundle)>,
    custom: Vec<((Text, Text), Vec<Record>)>,
}

impl Snapshot {
    /// Writes the whole snapshot. It blocks.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let index = Index {
            digest: self.digest,
            graph: self.graph.packages().into(),
            omissions: self.omissions.clone(),
            packages: self.stored.packages.clone(),
            bundles: self.stored.bundles.clone().into_iter().collect(),
            custom: self.stored.custom.clone().into_iter().collect(),
        };
        self.spool.copy_to(out)?;
        serde_json::to_writer(&mut *out, &index)?;
        out.write_all(&self.spool.bytes().to_be_bytes())
    }

    /// Opens what [`Self::write`] of this build wrote, and goes on reading manifests from it. `dir` names it in messages.
    pub fn open(file: File, dir: &Path) -> io::Result<Self> {
        let (mut offset, end) = ([0; 8], file.metadata()?.len().saturating_sub(8));
        file.read_exact_at(&mut offset, end)?;
        let offset = u64::from_be_bytes(offset);
        let mut json =
            vec![0; usize::try_from(end.saturating_sub(offset)).map_err(io::Error::other)?];
        file.read_exact_at(&mut json, offset)?;
        let Index { digest, graph, omissions, packages, bundles, custom } =
            serde_json::from_slice(&json)?;
        let stored = Stored {
            packages,
            bundles: bundles.into_iter().collect(),
            custom: custom.into_iter().collect(),
        };
        let snapshot =
            Self::new(Graph::new(graph.into_owned()), Spool::filled(dir, file, offset), stored);
        let snapshot = snapshot.with_omissions(omissions);
        if snapshot.digest != digest {
            return Err(io::Error::other("it holds another catalog than was written"));
        }
        Ok(snapshot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{GraphBuilder, SnapshotWriter};

    #[test]
    fn a_snapshot_opens_as_it_was_written_and_a_cut_file_does_not() {
        let dir = std::env::temp_dir();
        for manifests in [&[][..], &[r#"{"kind":"ConfigMap"}"#]] {
            let (mut catalog, mut writer) = (GraphBuilder::new(), SnapshotWriter::new(&dir));
            catalog.bundle("a", "1.0.0+build").provides("example.com/v1/K").skip_range("<1.0.0");
            if !manifests.is_empty() {
                writer.inline(&"a".into(), &"a.v1.0.0+build".into(), manifests).unwrap();
            }
            let omissions =
                Omissions { message: "b is invalid".into(), packages: ["b".into()].into() };
            let written = writer.finish(catalog.build()).with_omissions(Some(omissions));
            let mut file = tempfile::tempfile().unwrap();
            written.write(&mut file).unwrap();

            let opened = Snapshot::open(file.try_clone().unwrap(), &dir).unwrap();
            assert_eq!(
                (opened.graph(), opened.omissions()),
                (written.graph(), written.omissions())
            );
            let package = &opened.graph().packages()[0];
            let read = opened.manifests(package, &package.bundles[0]).unwrap();
            assert_eq!(
                read.iter().map(|manifest| &manifest.json).collect::<Vec<_>>(),
                manifests.iter().collect::<Vec<_>>()
            );
            for length in (0..file.metadata().unwrap().len()).rev() {
                file.set_len(length).unwrap();
                assert!(Snapshot::open(file.try_clone().unwrap(), &dir).is_err(), "{length} bytes");
            }
        }
    }
}
