//! `towline hand-back`: prepares a cluster for OLM.
//!
//! It makes Manual the Subscriptions that Towline holds back, and removes the unfinished plans whose steps OLM cannot
//! read, so that OLM plans them afresh.

mod stopped;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use kube::api::{DeleteParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use towline_catalog::Version;
use towline_controller::{Pager, Precondition, Watch, replace_status};
use towline_install_plan::Source;
use towline_kube_types::olm::{
    COPIED_FROM_LABEL, ClusterServiceVersion, InstallPlan, InstallPlanPhase, RECORD_ANNOTATIONS,
    Subscription, SubscriptionState, TOWLINE_CONDITIONS, TOWLINE_PREFIX, UNINSTALL_FINALIZER,
    has_uninstall_finalizer,
};
use towline_kube_types::v1alpha1::UpgradePolicy;
use towline_upgrade_policy::Policy;

use crate::cluster::{ClusterFlags, block_on};
use crate::output::print_line;

/// The conditions that OLM also writes, and will keep up to date, apart from those about a plan.
const KEPT_CONDITIONS: [&str; 5] = [
    "CatalogSourcesUnhealthy",
    "Deprecated",
    "PackageDeprecated",
    "ChannelDeprecated",
    "BundleDeprecated",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only say what would be changed
    #[arg(long)]
    dry_run: bool,
    /// Go on although Towline seems to run, or an operator is half installed
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    ensure!(args.cluster.namespace().is_none(), "hand-back works on every namespace; leave out -n");
    block_on(async {
        let client = args.cluster.client().await?;
        hand_back(&client, args).await.map_err(|error| match error.downcast_ref() {
            Some(kube::Error::Api(status)) => anyhow::anyhow!("{error}: {}", status.message),
            _ => error,
        })?;
        Ok(ExitCode::SUCCESS)
    })
}

async fn hand_back(client: &Client, args: &Args) -> anyhow::Result<()> {
    if !args.dry_run && !args.force {
        stopped::ensure(client).await?;
    }
    let mut subscriptions = list::<Subscription>(client, "").await?;
    let mut plans = list::<InstallPlan>(client, "").await?;
    plans.retain(|plan| {
        let unreadable = |step| matches!(Source::of(step), Ok(Source::Catalog(_)) | Err(_));
        *plan.phase() != InstallPlanPhase::Complete
            && (plan.steps().is_empty() || plan.steps().iter().any(unreadable))
    });
    let plan_of = |subscription: &Subscription| {
        let name = subscription.status.as_ref()?.install_plan_ref.as_ref()?.name.as_ref()?;
        plans
            .iter()
            .find(|plan| plan.namespace() == subscription.namespace() && plan.name_any() == *name)
    };

    for plan in subscriptions.iter().filter_map(plan_of).filter(|_| !args.force) {
        ensure_no_csv(client, plan).await?;
    }
    if let Some(own) = subscriptions.iter().find(|own| own.is_uninstalling() && !args.force) {
        bail!(
            "Subscription {} is being uninstalled. Let Towline finish that, or give --force and delete its CSV yourself.",
            name(own)
        );
    }
    // This comes first, because the next step erases the conditions that show a hold.
    hold(client, &mut subscriptions, args.dry_run).await?;
    let (clear, delete) =
        if args.dry_run { ("would reset", "would delete") } else { ("reset", "deleted") };
    // Subscriptions are reset before plans are deleted, so that an interrupted run can be repeated.
    for subscription in &subscriptions {
        if reset(client, subscription, plan_of(subscription).is_some(), args.dry_run).await? {
            print_line(&format!("{clear} the status of Subscription {}", name(subscription)))?;
        }
        let is_setting = |key: &&String| {
            key.starts_with(TOWLINE_PREFIX) && !RECORD_ANNOTATIONS.contains(&key.as_str())
        };
        for key in subscription.annotations().keys().filter(is_setting) {
            let name = name(subscription);
            eprintln!("warning: OLM ignores the annotation {key} of Subscription {name}");
        }
    }
    // They are read again, because the writes above have changed their versions.
    if subscriptions.iter().any(|own| has_uninstall_finalizer(&own.metadata)) {
        release::<Subscription>(client, "", args.dry_run).await?;
    }
    release::<ClusterServiceVersion>(client, &format!("!{COPIED_FROM_LABEL}"), args.dry_run)
        .await?;
    for plan in &plans {
        if !args.dry_run {
            let preconditions = Preconditions { uid: plan.uid(), resource_version: None };
            let outcome = beside::<InstallPlan>(client, plan)
                .delete(&plan.name_any(), &DeleteParams::default().preconditions(preconditions))
                .await;
            if !matches!(&outcome, Err(kube::Error::Api(status)) if status.is_not_found()) {
                outcome.with_context(|| format!("cannot delete InstallPlan {}", name(plan)))?;
            }
        }
        let csvs = plan.spec.cluster_service_version_names.join(", ");
        print_line(&format!("{delete} InstallPlan {} ({csvs})", name(plan)))?;
    }
    print_line(if args.dry_run {
        "That was a dry run. Only what is listed above, if anything, would change."
    } else {
        "OLM's catalog-operator can be started."
    })?;
    Ok(())
}

/// Makes Manual the Subscriptions that OLM would upgrade although Towline holds them back.
async fn hold(
    client: &Client,
    subscriptions: &mut [Subscription],
    dry_run: bool,
) -> anyhow::Result<()> {
    let policies = local_policies(client).await?;
    for subscription in subscriptions {
        let covered = policies.iter().any(|policy| policy.covers(&subscription.spec.name));
        let installed = if covered { installed_version(client, subscription).await? } else { None };
        let Some(cause) =
            towline_upgrade_policy::reason_to_hold(subscription, installed.as_ref(), &policies)
        else {
            continue;
        };
        if !dry_run {
            let changed = install_plan_executor::make_manual(client, subscription).await;
            *subscription = changed.with_context(|| {
                format!("cannot make Subscription {} Manual", name(subscription))
            })?;
        }
        say_manual(if dry_run { "would make" } else { "made" }, &name(subscription), &cause)?;
    }
    Ok(())
}

/// Removes the finalizer of uninstalls, which would keep an object for ever under OLM.
async fn release<K>(client: &Client, labels: &str, dry_run: bool) -> anyhow::Result<()>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static,
{
    for object in
        list::<K>(client, labels).await?.iter().filter(|own| has_uninstall_finalizer(own.meta()))
    {
        let what =
            format!("the finalizer {UNINSTALL_FINALIZER} from {} {}", K::kind(&()), name(object));
        if !dry_run {
            let released =
                install_plan_executor::release_finalizer(client, &K::plural(&()), object.meta())
                    .await;
            released.map_err(|failure| anyhow::anyhow!("cannot remove {what}: {failure}"))?;
        }
        print_line(&format!("{} {what}", if dry_run { "would remove" } else { "removed" }))?;
    }
    Ok(())
}

/// Prints that a Subscription becomes Manual, and why.
pub(crate) fn say_manual(verb: &str, subscription: &str, cause: &str) -> std::io::Result<()> {
    print_line(&format!("{verb} Subscription {subscription} Manual ({cause})"))
}

/// The policies in this cluster that select it. A fleet's policies are elsewhere.
async fn local_policies(client: &Client) -> anyhow::Result<Vec<Policy>> {
    let listed = match Pager::new(client, &Watch::<UpgradePolicy>::all()).collect().await {
        Err(error) if error.is_not_served() => Vec::new(),
        listed => listed.context("cannot list upgradepolicies")?,
    };
    let no_labels = BTreeMap::new();
    Ok(listed.iter().map(Policy::new).filter(|policy| policy.selects(&no_labels)).collect())
}

async fn installed_version(
    client: &Client,
    subscription: &Subscription,
) -> anyhow::Result<Option<Version>> {
    let status = subscription.status.as_ref();
    let Some(csv) = status.map(|status| &status.installed_csv).filter(|csv| !csv.is_empty()) else {
        return Ok(None);
    };
    let csvs = beside::<ClusterServiceVersion>(client, subscription);
    let found = csvs.get_opt(csv).await.with_context(|| format!("cannot read {csv}"))?;
    Ok(found.and_then(|csv| Version::parse_lenient(&csv.spec.version).ok()))
}

/// Fails if the plan has created a CSV, because OLM would never add the rest of that CSV's objects.
async fn ensure_no_csv(client: &Client, plan: &InstallPlan) -> anyhow::Result<()> {
    let csvs = beside::<ClusterServiceVersion>(client, plan);
    for csv in &plan.spec.cluster_service_version_names {
        if csvs.get_metadata_opt(csv).await.with_context(|| format!("cannot read {csv}"))?.is_some()
        {
            let cause = plan.status.as_ref().map_or("", |status| &status.message);
            bail!(
                "InstallPlan {} has created {csv} and is not complete, so OLM would leave that half installed. \
                 Let Towline finish it, or give --force and reinstall the operator afterwards. {cause}",
                name(plan)
            );
        }
    }
    Ok(())
}

/// Drops the conditions that OLM would never clear and, with `unlink`, the link to the plan. Returns whether it did.
async fn reset(
    client: &Client,
    subscription: &Subscription,
    unlink: bool,
    dry_run: bool,
) -> anyhow::Result<bool> {
    let Some(status) = &subscription.status else { return Ok(false) };
    let mut types = status.conditions.iter().map(|condition| condition.type_.as_str());
    if !unlink && !types.any(|type_| TOWLINE_CONDITIONS.contains(&type_)) {
        return Ok(false);
    }
    let mut status = status.clone();
    status.conditions.retain(|condition| KEPT_CONDITIONS.contains(&condition.type_.as_str()));
    if unlink {
        status.current_csv.clone_from(&status.installed_csv);
        status.state = if status.installed_csv.is_empty() {
            SubscriptionState::Unset
        } else {
            SubscriptionState::AtLatestKnown
        };
        (status.install_plan_ref, status.installplan) = (None, None);
    }
    if !dry_run {
        let (path, metadata) = (
            Subscription::url_path(&(), subscription.metadata.namespace.as_deref()),
            &subscription.metadata,
        );
        let outcome =
            replace_status(client, &path, metadata, &status, Precondition::ResourceVersion).await;
        let failed = || format!("cannot reset Subscription {}", name(subscription));
        return Ok(outcome.with_context(failed)?.is_some());
    }
    Ok(true)
}

async fn list<K>(client: &Client, labels: &str) -> anyhow::Result<Vec<K>>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static,
{
    let listed = Pager::new(client, &Watch::<K>::all().labels(labels)).collect().await;
    listed.with_context(|| format!("cannot list {}", K::plural(&())))
}

/// The API of a kind in the namespace of `object`.
fn beside<K>(client: &Client, object: &impl ResourceExt) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
{
    Api::namespaced(client.clone(), &object.namespace().unwrap_or_default())
}

fn name(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}
