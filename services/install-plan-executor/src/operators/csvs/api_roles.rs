//! Writes the ClusterRoles by which users may work with the APIs of a running operator.

use std::sync::Arc;

use towline_controller::Failure;
use towline_operators::ownership::Owners;
use towline_operators::requirements::{Alongside, Found};
use towline_operators::serving::api_service_name;
use towline_operators::{Kind, roles};

use super::super::writer::{WriteError, Writer};
use super::Pass;

impl Pass<'_> {
    /// Gives users their rights on the CSV's APIs. Returns a remark for each API where that is refused, which does not
    /// keep the operator from working.
    pub(super) async fn write_api_roles(
        &mut self,
        scoped: &Writer<'_>,
        found: &Found,
    ) -> Result<Vec<String>, Failure> {
        let (csv, own, mut wanted) =
            (Arc::clone(&self.chain.csv), Writer::own(self.caches, self.read), Vec::new());
        for api in &csv.spec.customresourcedefinitions.owned {
            let Some((crd, alongside)) = found.crds.get(&api.name) else { continue };
            // Anybody can claim to own a CRD, and these roles flow into those of every namespace's administrators.
            let writer = if *alongside == Alongside::This { &own } else { scoped };
            wanted
                .push((writer, roles::for_api(api, Kind::CustomResourceDefinition, &crd.metadata)));
        }
        // The same goes for any group and resource, once an APIService of a new version is made in that group.
        for api in &csv.spec.apiservicedefinitions.owned {
            let service = self.caches.of(Kind::ApiService).get(
                self.read,
                "",
                &api_service_name(&api.group, &api.version),
            );
            wanted.extend(
                service.map(|service| {
                    (scoped, roles::for_api(api, Kind::ApiService, &service.metadata))
                }),
            );
        }
        let mut remarks = Vec::new();
        for (writer, manifests) in wanted {
            for manifest in &manifests {
                match writer.put(manifest, &Owners::NO_CSV).await {
                    Ok(_) => continue,
                    Err(error @ WriteError::Transient(_)) => self.outcome = Err(error.into()),
                    Err(error) => {
                        remarks.push(format!("users get no role for one API: {error}"));
                        match error {
                            WriteError::Forbidden(_) => self.await_grants(),
                            WriteError::Refused(_) => self.outcome = Err(error.into()),
                            _ => {}
                        }
                    }
                }
                break;
            }
        }
        Ok(remarks)
    }
}
