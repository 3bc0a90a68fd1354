//! The operators that would break if some CSVs were uninstalled or rolled back.

use std::sync::Arc;

use towline_catalog::property;
use towline_kube_types::olm::ClusterServiceVersion;
use towline_resolver::{Installed, Unmet, newly_unmet};

use crate::view::{self, name};

const MAX_NAMED: usize = 5;

/// A change to the CSVs of one namespace.
pub struct Replacement {
    /// Every CSV of the cluster.
    pub csvs: Vec<Arc<ClusterServiceVersion>>,
    /// The namespace.
    pub namespace: String,
    /// The CSVs that go.
    pub leaving: Vec<String>,
    /// The one that comes in their place, in a rollback.
    pub arriving: Option<Installed>,
}

impl Replacement {
    /// The requirements that would no longer be met, in words. It may evaluate CEL rules, and so take seconds.
    ///
    /// In the namespace every requirement counts. Elsewhere only required APIs do, if no other CSV provides them.
    pub fn unmet_requirements(&self) -> Option<String> {
        let (mut leaving, mut neighbours, mut distant) = (Vec::new(), Vec::new(), Vec::new());
        for csv in &self.csvs {
            let (mut installed, home) = (view::installed(csv).0, csv.metadata.namespace.as_deref());
            // olm-operator goes by the spec, and a catalog need not repeat that.
            installed.properties.extend(view::declared_apis(csv));
            if home != Some(&self.namespace) {
                installed
                    .properties
                    .retain(|own| [property::GVK, property::GVK_REQUIRED].contains(&&*own.kind));
                installed.name = format!("{}/{}", home.unwrap_or_default(), installed.name);
                distant.push(installed);
            } else if self.leaving.iter().any(|other| other == name(&**csv)) {
                leaving.push(installed);
            } else if self.arriving.as_ref().is_none_or(|arriving| arriving.name != installed.name)
            {
                neighbours.push(installed);
            }
        }
        let leaving: Vec<_> = leaving.iter().collect();
        if leaving.is_empty() {
            return None;
        }
        let here: Vec<_> = neighbours.iter().chain(&self.arriving).collect();
        let anywhere: Vec<_> = here.iter().copied().chain(&distant).collect();
        let mut unmet = newly_unmet(&neighbours, &leaving, &here);
        unmet.extend(newly_unmet(&distant, &leaving, &anywhere));
        unmet.extend(newly_unmet(&self.arriving, &[], &here));
        let mut named: Vec<_> = unmet.iter().take(MAX_NAMED).map(Unmet::to_string).collect();
        named.extend(
            (unmet.len() > MAX_NAMED).then(|| format!("and {} more", unmet.len() - MAX_NAMED)),
        );
        (!named.is_empty()).then(|| named.join("; "))
    }
}
