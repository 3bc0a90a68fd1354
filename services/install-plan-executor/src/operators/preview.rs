//! Reports, before Towline takes a cluster's operators over, where it would differ from olm-operator.

use std::time::Duration;

use futures::FutureExt;
use futures::future::select_all;
use towline_controller::UNTRACKED;
use towline_fleet::ManagedCluster;
use towline_kube_types::olm::CsvPhase;
use towline_kube_types::reasons::{
    CERTIFICATE_WOULD_CHANGE, OPERATORS_CHECKED, OPERATORS_UNCHECKED, WOULD_FAIL,
};
use towline_operators::deployment;
use towline_operators::serving::{Server, servers};
use towline_operators::{Csv, Facts, Kind, groups, validate};
use towline_proto::internal::v1::GuestFinding;

use super::caches::Caches;

/// The changes within this time share one report.
const BATCH: Duration = Duration::from_secs(1);
const CLUSTER: &str = "Cluster";
const CSV: &str = "ClusterServiceVersion ";

/// Keeps the findings current. It never ends.
pub(super) async fn run(caches: &Caches, report: &mut Report<'_>) {
    loop {
        let stores = [Kind::Deployment, Kind::Proxy, Kind::Secret, Kind::Subscription]
            .map(|kind| caches.of(kind).changes());
        let mut changes =
            Vec::from(stores.map(|mut changes| async move { _ = changes.changed().await }.boxed()));
        let (mut csvs, mut groups) = (caches.csvs.changes(), caches.groups.changes());
        changes.extend([
            async move { _ = csvs.changed().await }.boxed(),
            async move { _ = groups.changed().await }.boxed(),
        ]);

        let running: Vec<_> = caches
            .csvs
            .list(UNTRACKED)
            .into_iter()
            .filter(|csv| *csv.phase() == CsvPhase::Succeeded)
            .collect();
        let mut findings = Vec::new();
        for csv in &running {
            let finding = |(reason, message): (&str, String)| GuestFinding {
                object: format!("{CSV}{}/{}", csv.home(), csv.name()),
                reason: reason.to_owned(),
                message,
            };
            findings.extend(differences(caches, csv).into_iter().map(finding));
            tokio::task::coop::consume_budget().await;
        }
        let message = format!(
            "{} running CSVs were compared with what Towline would write, with {} findings",
            running.len(),
            findings.len()
        );
        findings.insert(
            0,
            GuestFinding {
                object: CLUSTER.to_owned(),
                reason: OPERATORS_CHECKED.to_owned(),
                message,
            },
        );
        report.set(findings);
        select_all(changes).await;
        tokio::time::sleep(BATCH).await;
    }
}

/// The findings about a guest's operators.
pub(super) struct Report<'a> {
    guest: &'a ManagedCluster,
    findings: Vec<GuestFinding>,
}

impl<'a> Report<'a> {
    /// Starts with a finding that keeps `guest adopt` from taking an empty report for a takeover.
    pub(super) fn new(guest: &'a ManagedCluster) -> Self {
        let [object, reason, message] =
            [CLUSTER, OPERATORS_UNCHECKED, "its CSVs and their objects are being read"]
                .map(str::to_owned);
        let mut report = Self { guest, findings: Vec::new() };
        report.set(vec![GuestFinding { object, reason, message }]);
        report
    }

    pub(super) fn set(&mut self, findings: Vec<GuestFinding>) {
        let guest = self.guest;
        for GuestFinding { object, reason, message } in
            findings.iter().filter(|finding| !self.findings.contains(finding))
        {
            tracing::info!(
                guest = guest.id,
                object,
                reason,
                finding = message,
                "before operators are taken over"
            );
        }
        guest.report(|facts| {
            facts
                .findings
                .retain(|finding| !finding.object.starts_with(CSV) && finding.object != CLUSTER);
            facts.findings.splice(0..0, findings.iter().cloned());
        });
        self.findings = findings;
    }
}

/// The reason and the message of each finding about a running CSV.
fn differences(caches: &Caches, csv: &Csv) -> Vec<(&'static str, String)> {
    let settings = match validate(csv).and_then(|()| caches.settings(UNTRACKED, csv)) {
        Ok(settings) => settings,
        Err(state) => return vec![(WOULD_FAIL, state.message)],
    };
    let mut found = Vec::new();
    for entry in &csv.spec.install.spec.deployments {
        let secret =
            servers(csv).find(|server| server.deployment == entry.name).map(Server::secret);
        let live = secret
            .as_ref()
            .and_then(|name| caches.of(Kind::Secret).get(UNTRACKED, csv.home(), name));
        let serving = match (&secret, live.as_ref().map(|live| &live.facts)) {
            (Some(name), Some(Facts::Certificate(certificate))) => {
                Some((name.as_str(), certificate))
            }
            (Some(name), _) => {
                found.push((
                    CERTIFICATE_WOULD_CHANGE,
                    format!(
                        "Secret {name} has no sound certificate, so Deployment {} would roll",
                        entry.name
                    ),
                ));
                continue;
            }
            (None, _) => None,
        };
        let (manifest, live) = (
            deployment::manifest(csv, entry, &settings, serving),
            caches.of(Kind::Deployment).get(UNTRACKED, csv.home(), &entry.name),
        );
        if let Some(fields) = live.map_or(Some("its existence".to_owned()), |live| {
            deployment::differing_fields(&manifest, &live)
        }) {
            found.push(("DeploymentDiffers", format!("Towline would write Deployment {} differently, once its inputs change: {fields}", entry.name)));
        }
    }
    for group in caches.groups.in_namespace(UNTRACKED, csv.home()) {
        let account = &group.spec.service_account_name;
        if groups::is_global(groups::targets(&group))
            && !account.is_empty()
            && !csv.spec.install.spec.permissions.is_empty()
        {
            found.push(("AccountMustExtendRoles", format!("wherever the operator lacks its permissions in all namespaces, as after an upgrade, ServiceAccount {account:.253} must be able to grant them")));
        }
    }
    found
}
