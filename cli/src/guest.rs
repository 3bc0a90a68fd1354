//! `towline guest adopt` and `release`: the handover of a HostedCluster's operators, and the way back.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use towline_kube_types::adoption::{
    DEBUG_DEPLOYMENTS, LABEL, MANAGE, OBSERVE, RUN_OPERATORS_LABEL,
};
use towline_kube_types::hypershift::control_plane_namespace;
use towline_kube_types::olm_workload::{CATALOG_OPERATOR, OLM_OPERATOR};
use towline_kube_types::reasons::{
    CERTIFICATE_WOULD_CHANGE, OPERATORS_CHECKED, OPERATORS_UNCHECKED, WOULD_FAIL,
};
use towline_kube_types::v1alpha1::{Guest, GuestMode, GuestStatus};
use towline_proto::v1::handovers_client::HandoversClient;
use towline_proto::v1::{HoldSubscriptionsRequest, HoldSubscriptionsResponse};
use towline_server::ServiceName;
use towline_server::settings::parse_duration;

use crate::cluster::{block_on, condition, condition_is};
use crate::hand_back::say_manual;
use crate::output::{eprint_line, print_line};
use crate::services::{ServiceFlags, Services, rpc_error};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Observe a HostedCluster and, if all is well, take its operators over from OLM
    Adopt {
        #[command(flatten)]
        args: Args,
        /// Also run its operators, in place of olm-operator
        #[arg(long)]
        run_operators: bool,
    },
    /// Give a HostedCluster's operators back to OLM
    Release(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The HostedCluster
    name: String,
    /// Go on although the checks fail
    #[arg(long)]
    force: bool,
    /// How long to wait for each step
    #[arg(long, default_value = "2m", value_name = "DURATION")]
    #[arg(value_parser = parse_duration, allow_hyphen_values = true)]
    timeout: Duration,
    #[command(flatten)]
    services: ServiceFlags,
}

pub(crate) fn run(command: Command) -> anyhow::Result<ExitCode> {
    block_on(async {
        match command {
            Command::Adopt { args, run_operators } => {
                Handover::of(args).await?.adopt(run_operators).await?
            }
            Command::Release(args) => Handover::of(args).await?.release().await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

struct Handover {
    args: Args,
    clusters: Api<DynamicObject>,
    guests: Api<Guest>,
    /// The value of our label when the command began.
    label: Option<String>,
    /// Whether OLM's catalog-operator was scaled to zero then.
    olm_stopped: bool,
    /// Whether Towline was asked to run its operators then.
    ran_operators: bool,
    guest_id: String,
}

impl Handover {
    async fn of(args: Args) -> anyhow::Result<Self> {
        let client = args.services.cluster.client().await?;
        let (namespace, name) = (client.default_namespace().to_owned(), &args.name);
        let kind = GroupVersionKind::gvk("hypershift.openshift.io", "v1beta1", "HostedCluster");
        let kind = ApiResource::from_gvk(&kind);
        let clusters: Api<DynamicObject> = Api::namespaced_with(client.clone(), &namespace, &kind);
        let cluster = clusters.get_opt(name).await?;
        let cluster = cluster.with_context(|| {
            format!("there is no HostedCluster {namespace}/{name}; name its namespace with -n")
        })?;
        let control_plane = control_plane_namespace(&namespace, name);
        Ok(Self {
            label: cluster.labels().get(LABEL).cloned(),
            olm_stopped: stopped_deployments(&cluster).any(|name| name.trim() == CATALOG_OPERATOR),
            ran_operators: cluster
                .labels()
                .get(RUN_OPERATORS_LABEL)
                .is_some_and(|value| value == "true"),
            guest_id: format!("{control_plane}/{name}"),
            guests: Api::namespaced(client, &control_plane),
            args,
            clusters,
        })
    }

    async fn adopt(&self, run_operators: bool) -> anyhow::Result<()> {
        let (is_managed, run_operators) =
            (self.label.as_deref() == Some(MANAGE), run_operators || self.ran_operators);
        let stopped = [CATALOG_OPERATOR, OLM_OPERATOR];
        let stopped = &stopped[..=usize::from(run_operators)];
        if !(self.args.force || is_managed && run_operators == self.ran_operators) {
            eprintln!("► observing {} beside OLM", self.args.name);
            self.mark(Some(if is_managed { MANAGE } else { OBSERVE }), run_operators, None).await?;
            if let Err(error) = self.check(run_operators).await {
                self.mark(self.label.as_deref(), self.ran_operators, None).await?;
                return Err(error.context("nothing was handed over; mend this, or give --force"));
            }
        }
        eprintln!("► scaling OLM's {} to zero", stopped.join(" and "));
        self.mark(Some(MANAGE), run_operators, Some(stopped)).await?;
        self.wait(run_operators, "Towline to take over", |status| {
            status.mode == Some(GuestMode::Manage)
                && is_ready(status)
                && count(status, &[OPERATORS_CHECKED, OPERATORS_UNCHECKED]) == 0
        })
        .await?;
        eprintln!("✔ Towline manages the operators of {}", self.args.name);
        Ok(())
    }

    async fn check(&self, run_operators: bool) -> anyhow::Result<()> {
        let is_checked = |status: &GuestStatus| {
            let tunnel = condition(&status.conditions, "TunnelReachable").is_some();
            let loaded = status.catalogs.is_some_and(|catalogs| catalogs.pending == 0);
            let pulled = status.findings.iter().all(|finding| finding.reason != "BundlePulling");
            let is_reported = status.subscriptions.is_some()
                && (!run_operators || count(status, &[OPERATORS_CHECKED]) > 0);
            is_ready(status) && tunnel && loaded && pulled && is_reported
        };
        let status = self.wait(run_operators, "the Guest to be Ready", is_checked).await?;
        for finding in &status.findings {
            print_line(&format!("{}: {}: {}", finding.object, finding.reason, finding.message))?;
        }
        let [catalogs, subscriptions] = [status.catalogs, status.subscriptions]
            .map(|counts| counts.unwrap_or_default().failing);
        ensure!(
            catalogs == 0 && subscriptions == 0,
            "{catalogs} catalogs and {subscriptions} Subscriptions would fail under Towline"
        );
        let pulls = count(&status, &["BundlePullFailed"]);
        ensure!(pulls == 0, "Towline cannot pull {pulls} of its bundles");
        let disturbed = count(&status, &[WOULD_FAIL, CERTIFICATE_WOULD_CHANGE]);
        ensure!(
            disturbed == 0,
            "{disturbed} of its running operators would fail or restart under Towline"
        );
        eprintln!("✔ its API server, tunnel, catalogs and bundles answer");
        Ok(())
    }

    async fn release(&self) -> anyhow::Result<()> {
        let checks_first = self.label.as_deref() == Some(MANAGE) && !self.args.force;
        let status = self.guests.get_opt(&self.args.name).await?.and_then(|guest| guest.status);
        // OLM may have been stopped by other means than our annotation.
        let managed = status.as_ref().is_some_and(|status| status.mode == Some(GuestMode::Manage));
        if checks_first {
            let counts = status.and_then(|status| status.subscriptions);
            ensure!(
                counts.is_some_and(|counts| counts.pending + counts.failing == 0),
                "not every Subscription is known to be healthy, and OLM cannot read an unfinished plan; let them \
                 finish, or give --force and then run `towline hand-back` on the guest"
            );
        }
        if (self.olm_stopped || managed)
            && let Err(error) = self.hold_subscriptions().await
        {
            let risk =
                "OLM ignores pins and UpgradePolicies, and would start the upgrades that they hold";
            ensure!(
                self.args.force,
                "{risk}: {error:#}. Mend this, or run `towline hand-back` on the guest once Towline has stopped \
                 and then give --force"
            );
            eprint_line!("warning: {risk}: {error:#}");
        }
        if checks_first {
            eprintln!("► stopping Towline's writes");
            self.mark(Some(OBSERVE), self.ran_operators, None).await?;
            self.wait(self.ran_operators, "Towline to stop", |status| {
                status.mode != Some(GuestMode::Manage)
            })
            .await?;
        }
        self.mark(None, false, Some(&[])).await?;
        eprintln!("✔ HyperShift may start OLM for {} again", self.args.name);
        Ok(())
    }

    /// Asks the executor to make Manual the Subscriptions that only Towline would hold back.
    async fn hold_subscriptions(&self) -> anyhow::Result<()> {
        let HoldSubscriptionsResponse { subscriptions, observed } = self.ask_executor().await?;
        let names = subscriptions.iter().map(|held| format!("{}/{}", held.namespace, held.name));
        if observed && !subscriptions.is_empty() {
            let names: Vec<_> = names.collect();
            bail!(
                "the guest is only observed, so these Subscriptions are still Automatic: {}",
                names.join(", ")
            );
        }
        for (name, held) in names.zip(&subscriptions) {
            say_manual("made", &name, &held.cause)?;
        }
        Ok(())
    }

    /// Tries every fleet in turn, because only the one that manages the guest can answer.
    async fn ask_executor(&self) -> anyhow::Result<HoldSubscriptionsResponse> {
        let mut outcome = Err(anyhow::anyhow!("Towline is not running here with --fleet"));
        for services in Services::all(&self.args.services).await? {
            if outcome.is_ok() || !services.installation.fleet {
                continue;
            }
            let request = HoldSubscriptionsRequest { guest: self.guest_id.clone() };
            let call = async {
                let channel = services.channel(ServiceName::Executor, Some(&self.guest_id)).await?;
                let answer = HandoversClient::new(channel).hold_subscriptions(request).await;
                Ok(answer.map_err(rpc_error)?.into_inner())
            };
            let answer = tokio::time::timeout(self.args.timeout, call).await;
            outcome = answer.context("install-plan-executor did not answer in time").flatten();
        }
        outcome
    }

    /// Sets or removes our labels. With `stopped`, it also stops those Deployments of OLM, and starts the others that
    /// Towline stood in for.
    async fn mark(
        &self,
        label: Option<&str>,
        run_operators: bool,
        stopped: Option<&[&str]>,
    ) -> anyhow::Result<()> {
        for _ in 0..10 {
            let cluster = self.clusters.get(&self.args.name).await?;
            let mut metadata = json!({"resourceVersion": cluster.resource_version(), "labels": {LABEL: label, RUN_OPERATORS_LABEL: run_operators.then_some("true")}});
            if let Some(stopped) = stopped {
                let is_ours = |name: &str| {
                    name == CATALOG_OPERATOR
                        || name == OLM_OPERATOR && (run_operators || self.ran_operators)
                };
                let others = stopped_deployments(&cluster).filter(|name| !is_ours(name.trim()));
                let names: Vec<&str> = others.chain(stopped.iter().copied()).collect();
                metadata["annotations"] =
                    json!({DEBUG_DEPLOYMENTS: (!names.is_empty()).then(|| names.join(","))});
            }
            let patch = Patch::Merge(json!({"metadata": metadata}));
            match self.clusters.patch(&self.args.name, &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {
                    tokio::time::sleep(POLL).await
                }
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        bail!("HostedCluster {} keeps changing; try again", self.args.name)
    }

    async fn wait(
        &self,
        run_operators: bool,
        what: &str,
        done: impl Fn(&GuestStatus) -> bool,
    ) -> anyhow::Result<GuestStatus> {
        let start = std::time::Instant::now();
        loop {
            let guest = self.guests.get_opt(&self.args.name).await?;
            let generation = guest.as_ref().and_then(|guest| guest.metadata.generation);
            let guest = guest.filter(|guest| guest.spec.run_operators == run_operators);
            let status = guest.and_then(|guest| guest.status);
            match status.filter(|status| Some(status.observed_generation) == generation) {
                Some(status) if done(&status) => return Ok(status),
                _ if start.elapsed() < self.args.timeout => tokio::time::sleep(POLL).await,
                None => bail!(
                    "timed out waiting for {what}: it has no status; check that Towline runs here with --fleet"
                ),
                Some(status) => {
                    let unmet =
                        status.conditions.iter().find(|condition| condition.status != "True");
                    let loading = "its catalogs or bundles are still loading";
                    let cause = unmet.map_or(loading, |condition| &condition.message);
                    bail!("timed out waiting for {what}: {cause}");
                }
            }
        }
    }
}

/// The Deployments that HyperShift scales to zero for this cluster.
fn stopped_deployments(cluster: &DynamicObject) -> impl Iterator<Item = &str> {
    let names = cluster.annotations().get(DEBUG_DEPLOYMENTS).map_or("", String::as_str);
    names.split(',').filter(|name| !name.is_empty())
}

/// The number of findings that have one of these reasons.
fn count(status: &GuestStatus, reasons: &[&str]) -> usize {
    status.findings.iter().filter(|finding| reasons.contains(&finding.reason.as_str())).count()
}

fn is_ready(status: &GuestStatus) -> bool {
    condition_is(&status.conditions, "Ready", "True").is_some()
}
