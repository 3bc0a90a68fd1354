//! Runs operators, in place of olm-operator. `towline-operators` makes the decisions.
//!
//! ```text
//! OperatorGroup ─▶ groups, provided_apis, namespaces
//!                     ▼
//! CSV ─────────────▶ csvs ─▶ Deployments, certificates, webhooks, roles ─▶ its status ─▶ copies, operator_api
//! ```
//!
//! Nothing is written while an olm-operator runs. Then, as in an observed guest, `preview` says what would differ.

mod api_services;
mod caches;
mod clean_up;
mod conditions;
mod copies;
mod csvs;
mod groups;
mod metrics;
mod namespaces;
mod olm_config;
mod openshift;
mod operator_api;
mod preview;
mod provided_apis;
mod writer;

use std::sync::Arc;

use towline_budget::Degradation;
use towline_fleet::{Olm, PerGuest, RunOperators};
use towline_kube_types::olm_workload::OLM_OPERATOR;

use self::caches::Caches;
pub use self::clean_up::finish_deletion;
pub(crate) use self::clean_up::finish_uninstall;
use crate::guest::Cluster;

/// Runs the operators of each guest that asks for it.
pub(crate) struct Runner {
    /// The namespaces that keep their copies when an OLMConfig disables them.
    protected: Arc<[String]>,
    running: Arc<PerGuest<Caches>>,
}

impl Runner {
    pub(crate) fn new(protected: Vec<String>, fleet: bool) -> Self {
        let running = Arc::default();
        metrics::observe(&running, fleet);
        Self { protected: protected.into(), running }
    }

    /// Works on one guest until this future is dropped.
    pub(crate) async fn run(&self, cluster: &Arc<Cluster>) {
        let guest = &cluster.guest;
        if guest.run_operators == RunOperators::No {
            return;
        }
        let mut report = preview::Report::new(guest);
        let caches = Arc::new(Caches::new(Arc::clone(cluster), Arc::clone(&self.protected)));
        let olm = Olm::watch(guest, OLM_OPERATOR);
        tokio::join!(caches.ready(), olm.ready());
        if guest.observing() || guest.run_operators == RunOperators::Yielding {
            return preview::run(&caches, &mut report).await;
        }
        loop {
            let running = olm.running();
            let work = async {
                let Some(cause) = &running else {
                    report.set(Vec::new());
                    return self.control(&caches).await;
                };
                let message = format!("Towline runs no operator, because {cause}");
                tracing::warn!(guest = guest.id, cause, "operators are left to olm-operator");
                let _raised = guest
                    .degradations
                    .raise(Degradation { reason: "OLMOperatorIsRunning".to_owned(), message });
                preview::run(&caches, &mut report).await;
            };
            tokio::select! {
                () = work => return,
                () = olm.until_other_than(running.as_deref()) => {}
            }
        }
    }

    async fn control(&self, caches: &Arc<Caches>) {
        let guest = caches.guest();
        let _registration = self.running.register(&guest.id, caches);
        let shared = || Arc::clone(caches);
        tokio::join!(
            guest.run(Arc::new(groups::Groups(shared()))),
            guest.run(Arc::new(provided_apis::ProvidedApis(shared()))),
            guest.run(Arc::new(namespaces::NamespaceLabels(shared()))),
            guest.run(Arc::new(csvs::Csvs(shared()))),
            guest.run(Arc::new(conditions::OperatorConditions(shared()))),
            guest.run(Arc::new(copies::Copies(shared()))),
            guest.run(Arc::new(olm_config::OlmConfigs(shared()))),
            guest.run(Arc::new(operator_api::Operators(shared()))),
            guest.run(Arc::new(api_services::OrphanedApiServices(shared()))),
            openshift::run(caches),
        );
    }
}
