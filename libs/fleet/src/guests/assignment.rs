//! A Guest as a worker sees it, and the way to connect to it.

use std::sync::Arc;
use std::time::Duration;

use kube::Resource;
use towline_budget::{Budget, Degradations};
use towline_controller::{Fence, Informers, Link};
use towline_kube_types::v1alpha1::{self, GuestMode, GuestSpec};
use towline_server::Tasks;

use super::credentials::{Credentials, Reason, Unusable};
use super::{kubeconfig, route};
use crate::reports::GuestReport;
use crate::supervisor::Supervisor;
use crate::worker::Context;
use crate::{Audit, ManagedCluster, ManagedReason, RunOperators, Verdict};

/// A Guest that a worker runs for. The worker is restarted when this no longer compares equal.
#[derive(Clone)]
pub(crate) struct Assignment {
    pub(crate) id: String,
    pub(super) guest: Arc<v1alpha1::Guest>,
    pub(super) olm_runs: bool,
    pub(super) run_operators: RunOperators,
}

impl PartialEq for Assignment {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.guest.metadata, &other.guest.metadata);
        (&ours.uid, ours.generation, self.olm_runs, self.run_operators)
            == (&theirs.uid, theirs.generation, other.olm_runs, other.run_operators)
    }
}

impl Assignment {
    /// The verdict, if the management cluster alone decides it.
    pub(super) fn fixed_verdict(&self) -> Option<Verdict> {
        match self.guest.spec.mode {
            GuestMode::Observe => {
                Some(Verdict::new(ManagedReason::Observing, "spec.mode is Observe"))
            }
            GuestMode::Manage if self.olm_runs => Some(Verdict::new(
                ManagedReason::OlmIsRunning,
                "Towline only observes, because OLM's catalog-operator runs in the Guest's namespace. \
                 It stops once `towline guest adopt` has had it scaled to zero",
            )),
            GuestMode::Manage => None,
        }
    }

    /// A supervisor with the Guest's budget. The API server has checked the form of its fields.
    pub(super) fn supervisor(&self, context: &Context) -> Supervisor {
        let (mut settings, own) =
            (context.settings.budget, self.guest.spec.budget.clone().unwrap_or_default());
        for (setting, size) in [(&mut settings.memory, own.memory), (&mut settings.disk, own.disk)]
        {
            *setting = size.and_then(|size| size.parse().ok()).unwrap_or(*setting);
        }
        for (setting, count) in
            [(&mut settings.streams, own.streams), (&mut settings.concurrency, own.concurrency)]
        {
            *setting =
                count.and_then(|count| count.unsigned_abs().try_into().ok()).unwrap_or(*setting);
        }
        let degradations = Degradations::default();
        Supervisor::new(
            Budget::of_guest(&context.totals, &settings, degradations.clone()),
            degradations,
        )
    }

    pub(super) fn is_proxied(&self) -> bool {
        self.guest.spec.proxy.as_ref().is_some_and(|proxy| !proxy.url.is_empty())
    }

    pub(super) fn link(
        &self,
        context: &Context,
        credentials: &Credentials,
    ) -> anyhow::Result<Link> {
        let host = self.guest.spec.api_server_host.as_deref();
        Link::new(kubeconfig::parse(&credentials.kubeconfig, host)?, &context.agent)
    }

    pub(super) fn connect(
        &self,
        context: &Context,
        credentials: &Credentials,
        fence: Fence,
        facts: Arc<GuestReport>,
        supervisor: &Supervisor,
        ping_interval: Duration,
    ) -> Result<ManagedCluster, Unusable> {
        let spec: &GuestSpec = &self.guest.spec;
        let connect = || {
            let mut link = self.link(context, credentials)?.fenced(fence);
            link.ping_interval = ping_interval;
            anyhow::Ok((link.client()?, link))
        };
        let (client, link) = connect().map_err(|error| {
            let secret = &spec.kubeconfig_secret_ref.name;
            let message = format!("the kubeconfig in Secret {secret}: {error:#}");
            Unusable { reason: Reason::KubeconfigRefused, message }
        })?;
        let proxy = spec.proxy.clone().unwrap_or_default();
        let dialers = route::dialers(context, &proxy, credentials, &client);
        let (dialer, registry_dialer) = dialers.map_err(|error| Unusable {
            reason: Reason::ProxyInvalid,
            message: format!("spec.proxy: {error:#}"),
        })?;
        Ok(ManagedCluster {
            id: self.id.clone(),
            object: Some(Arc::clone(&self.guest)),
            informers: Informers::new(
                &link,
                client.clone(),
                &self.id,
                Tasks::new(supervisor.budget.clone()),
            ),
            client,
            dialer,
            registry_dialer,
            global_catalog_namespace: spec.global_catalog_namespace.clone(),
            cluster_operator: spec.cluster_operator.clone(),
            run_operators: self.run_operators,
            audit: Audit {
                guest: self.id.clone(),
                object: Some((context.client.clone(), self.guest.object_ref(&()))),
            },
            degradations: supervisor.degradations.clone(),
            link,
            gate: context.gate.clone(),
            share: None,
            facts,
        })
    }
}
