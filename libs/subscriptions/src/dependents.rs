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
    /// The namespace and package of each Subscription that is being uninstalled.
    pub uninstalling: Vec<(String, String)>,
    /// The one that comes in their place, in a rollback.
    pub arriving: Option<Installed>,
}

impl Replacement {
    /// The requirements that would no longer be met, in words. It may evaluate CEL rules, and so take seconds.
    ///
    /// In the namespace every requirement counts. Elsewhere only required APIs do, if no other CSV provides them.
    pub fn unmet_requirements(&self) -> Option<String> {
        let (mut leaving, mut neighbours, mut distant) = (Vec::new(), Vec::new(), Vec::new());
        let mut going = Vec::new();
        for csv in &self.csvs {
            let (mut installed, home) = (view::installed(csv).0, csv.metadata.namespace.as_deref());
            let is_own = |(namespace, package): &(String, String)| {
                home == Some(namespace) && installed.package.as_ref() == Some(package)
            };
            let is_going =
                csv.metadata.deletion_timestamp.is_some() || self.uninstalling.iter().any(is_own);
            // olm-operator goes by the spec, and a catalog need not repeat that.
            installed.properties.extend(view::declared_apis(csv));
            if home != Some(&self.namespace) {
                installed
                    .properties
                    .retain(|own| [property::GVK, property::GVK_REQUIRED].contains(&&*own.kind));
                installed.name = format!("{}/{}", home.unwrap_or_default(), installed.name);
                going.extend(is_going.then(|| installed.name.clone()));
                distant.push(installed);
            } else if self.leaving.iter().any(|other| other == name(&**csv)) {
                leaving.push(installed);
            } else if self.arriving.as_ref().is_none_or(|arriving| arriving.name != installed.name)
            {
                going.extend(is_going.then(|| installed.name.clone()));
                neighbours.push(installed);
            }
        }
        if leaving.is_empty() {
            return None;
        }
        // An operator that is going too provides nothing. It goes first, unless each would wait for the other.
        let stays = |other: &&Installed| !going.contains(&other.name);
        for others in [&mut neighbours, &mut distant] {
            others.retain(|other| {
                stays(&other)
                    || self.arriving.is_some()
                    || newly_unmet(&leaving, &[other], &[]).is_empty()
            });
        }
        let leaving: Vec<_> = leaving.iter().collect();
        let here: Vec<_> = neighbours.iter().filter(stays).chain(&self.arriving).collect();
        let anywhere: Vec<_> = here.iter().copied().chain(distant.iter().filter(stays)).collect();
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each CSV is `NAMESPACE/PACKAGE`, with the kinds that it owns and requires.
    fn unmet(csvs: &[(&str, &str, &str)], uninstalling: &str) -> bool {
        let csv = |(id, owned, required): &(&str, &str, &str)| {
            let (namespace, package) = id.split_once('/').unwrap();
            let apis = |kinds: &str| {
                kinds.split_whitespace().map(|kind| json!({"name": format!("{kind}s.test"), "version": "v1", "kind": kind})).collect::<Vec<_>>()
            };
            let properties = json!({"properties": [{"type": "olm.package", "value": {"packageName": package, "version": "1.0.0"}}]});
            let metadata = json!({"name": package, "namespace": namespace, "annotations": {"operatorframework.io/properties": properties.to_string()}});
            let spec = json!({"version": "1.0.0", "customresourcedefinitions": {"owned": apis(owned), "required": apis(required)}});
            Arc::new(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
        };
        let uninstalling = uninstalling
            .split_once('/')
            .map(|(namespace, package)| (namespace.into(), package.into()));
        let change = Replacement {
            csvs: csvs.iter().map(csv).collect(),
            namespace: "x".into(),
            leaving: vec!["a".into()],
            uninstalling: Vec::from_iter(uninstalling),
            arriving: None,
        };
        change.unmet_requirements().is_some()
    }

    #[test]
    fn an_operator_stays_while_another_needs_what_only_it_provides() {
        for (csvs, uninstalling, stays) in [
            (&[("x/a", "A", ""), ("x/b", "", "")][..], "", false),
            (&[("x/a", "A", ""), ("x/b", "", "A")], "", true),
            (&[("x/a", "A", ""), ("x/b", "", "A")], "x/b", true),
            (&[("x/a", "A", "B"), ("x/b", "B", "A")], "", true),
            (&[("x/a", "A", "B"), ("x/b", "B", "A")], "x/b", false),
            (&[("x/a", "A", ""), ("y/b", "", "A")], "", true),
            (&[("x/a", "A", ""), ("y/b", "", "A"), ("z/a", "A", "")], "", false),
            (&[("x/a", "A", ""), ("y/b", "", "A"), ("z/a", "A", "")], "z/a", true),
            (&[("x/a", "A", ""), ("x/b", "", "A"), ("z/a", "A", "")], "", true),
        ] {
            assert_eq!(unmet(csvs, uninstalling), stays, "{csvs:?} while {uninstalling:?} goes");
        }
    }
}
