//! `towline status`.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};
use serde::Serialize;
use towline_fleet::{LOCAL, Verdict};
use towline_kube_types::olm::CRDS_MISSING;
use towline_kube_types::v1alpha1::{
    DEFAULT_CATALOGS_PULLED, Guest, GuestMode, PACKAGES_SERVED, WINDOWS_VALID,
};
use towline_proto::v1::catalogs_client::CatalogsClient;
use towline_proto::v1::{CatalogHealth, CatalogState, WatchCatalogsRequest};
use towline_server::ServiceName;

use super::contexts::{ContextFlags, Unanswered};
use super::operators::{Gathered, Operator, State, gather};
use super::{GuestSelector, Scope, guest_cell};
use crate::cluster::{condition, condition_is};
use crate::output::{Layout, OutputFlags, Report};
use crate::services::{Services, api_error, rpc_error};

const PARALLEL_GUESTS: usize = 64;
const CALL_LIMIT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// List what is healthy too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    selector: GuestSelector,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    contexts: ContextFlags,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Serialize)]
struct Status {
    failed: usize,
    waiting: usize,
    healthy: usize,
    /// The failures come first.
    items: Vec<Item>,
}

#[derive(Default, Serialize)]
pub(super) struct Item {
    #[serde(skip_serializing_if = "String::is_empty")]
    context: String,
    guest: String,
    kind: &'static str,
    namespace: String,
    name: String,
    pub(super) state: State,
    pub(super) reason: String,
    pub(super) message: String,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.output.show("Asking the services", async || ask(&args).await).await
}

async fn ask(args: &Args) -> anyhow::Result<Status> {
    let ask_one = async |cluster| items_of(&args.scope.in_cluster(cluster), &args.selector).await;
    let (answers, unanswered) = args.contexts.ask(&args.scope.services.cluster, ask_one).await?;
    let silent = unanswered.into_iter().map(|Unanswered { context, message }| Item {
        context,
        kind: "Cluster",
        state: State::Failed,
        reason: "NoAnswer".to_owned(),
        message,
        ..Item::default()
    });
    let mut items: Vec<_> = silent.collect();
    for (context, own) in answers {
        items.extend(own.into_iter().map(|item| Item { context: context.clone(), ..item }));
    }

    let count = |state| items.iter().filter(|item| item.state == state).count();
    let (failed, healthy) = (count(State::Failed), count(State::OK));
    let waiting = items.len() - failed - healthy;
    items.retain(|item| args.all || item.state != State::OK);
    items.sort_by_key(|item| (item.state != State::Failed, item.state == State::OK));
    Ok(Status { failed, waiting, healthy, items })
}

/// Everything in scope in one installation, healthy or not.
async fn items_of(scope: &Scope, selector: &GuestSelector) -> anyhow::Result<Vec<Item>> {
    let (services, only) = scope.open().await?;
    let guests = selector.guests(&services, only.as_deref()).await?;
    let mut items: Vec<Item> = guests.iter().map(|(id, guest)| guest_item(id, guest)).collect();
    items.extend(cluster(&services).await?);
    // The services are not asked about a guest that is down, so that it is reported only once.
    let one_cluster =
        !services.installation.fleet && items.iter().all(|item| item.reason != CRDS_MISSING);
    let live = guests.iter().filter(|(_, guest)| is_readable(guest)).map(|(id, _)| id.as_str());
    let live: Vec<&str> = live.chain(one_cluster.then_some(LOCAL)).collect();

    let request = scope.inventory_request(&services, only.as_deref());
    let unreadable = live.is_empty() && !request.guest.is_empty();
    let gathered =
        if unreadable { Gathered::default() } else { gather(&services, &request).await? };
    let mut faults: BTreeSet<(ServiceName, String)> = BTreeSet::new();
    let Gathered { guests: operators, mut errors, .. } = gathered;
    if errors.is_empty() {
        let unread = live.iter().filter(|id| !operators.contains_key(**id));
        errors.extend(unread.map(|id| format!("no replica has read the Subscriptions of {id}")));
    }
    faults.extend(errors.into_iter().map(|error| (ServiceName::Executor, error)));
    let mut inside: Vec<Item> = (operators.into_values().flatten())
        .filter(|operator| selector.covers(&guests, &operator.guest))
        .filter(|operator| !operator.subscription.is_empty() || operator.state == State::Failed)
        .map(operator_item)
        .collect();
    let mut answers =
        stream::iter(live).map(|id| catalogs(&services, id)).buffered(PARALLEL_GUESTS);
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(found) => inside.extend(found),
            Err(error) => drop(faults.insert((ServiceName::Catalog, format!("{error:#}")))),
        }
    }
    inside.retain(|item| scope.covers(&item.namespace));
    scope.warn_if_unmatched(&services, !inside.is_empty());
    items.extend(inside);

    for service in ServiceName::ALL {
        if !faults.iter().any(|(faulty, _)| *faulty == service) {
            let error = services.channel(service, None).await.err();
            faults.extend(error.map(|error| (service, format!("{error:#}"))));
        }
    }
    items.extend(faults.into_iter().map(|(service, message)| Item {
        kind: "Service",
        name: service.to_string(),
        state: State::Failed,
        reason: "NoAnswer".to_owned(),
        message,
        ..Item::default()
    }));
    if only.is_none() && selector.selector.is_none() {
        for kind in ["FleetSubscription", "UpgradePolicy", "NodeConfig"] {
            let found = own_kind(&services, kind).await?.into_iter();
            items.extend(
                found.filter(|item| item.namespace.is_empty() || scope.covers(&item.namespace)),
            );
        }
    }
    Ok(items)
}

/// What keeps Towline from managing its own cluster. In a fleet, each Guest's status says that.
async fn cluster(services: &Services) -> anyhow::Result<Vec<Item>> {
    let item = |kind, state, reason: &str, message| Item {
        guest: LOCAL.to_owned(),
        kind,
        state,
        reason: reason.to_owned(),
        message,
        ..Item::default()
    };
    let missing = services.missing_crds().await?;
    let mut items = Vec::from_iter(
        missing.map(|message| item("Cluster", State::Failed, CRDS_MISSING, message)),
    );
    for (replica, degradation) in services.installation.degraded() {
        let item = item("Replica", State::Failed, &degradation.reason, degradation.message.clone());
        items.push(Item { name: replica.to_owned(), ..item });
    }
    for installation in std::iter::once(&services.installation).chain(&services.observers) {
        let Some(Verdict { reason, message }) = installation.unmanaged() else { continue };
        let state = if reason.is_managed().is_some() { State::Observing } else { State::Failed };
        let namespace = installation.namespace.clone();
        items.push(Item {
            namespace,
            ..item("Installation", state, reason.as_str(), message.clone())
        });
    }
    Ok(items)
}

fn is_readable(guest: &Guest) -> bool {
    let conditions = guest.status.as_ref().map_or(&[][..], |status| &status.conditions);
    condition_is(conditions, "APIServerReachable", "True").is_some()
        && conditions.iter().all(|condition| condition.reason != CRDS_MISSING)
}

pub(super) fn guest_item(id: &str, guest: &Guest) -> Item {
    let conditions = guest.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let name = guest.name_any();
    let item = Item { guest: id.to_owned(), kind: "Guest", name, ..by_ready(conditions) };
    let optional = [PACKAGES_SERVED, DEFAULT_CATALOGS_PULLED, WINDOWS_VALID];
    let unmet = optional
        .into_iter()
        .filter_map(|kind| condition(conditions, kind))
        .find(|found| found.status != "True");
    match condition_is(conditions, "Managed", "False") {
        _ if guest.spec.paused => Item { state: State::Paused, ..item },
        _ if let Some(Condition { reason, message, .. }) =
            unmet.filter(|_| item.state == State::OK) =>
        {
            Item { state: State::Failed, reason: reason.clone(), message: message.clone(), ..item }
        }
        Some(Condition { reason, message, .. })
            if item.state == State::OK && guest.spec.mode == GuestMode::Manage =>
        {
            Item {
                state: State::Observing,
                reason: reason.clone(),
                message: message.clone(),
                ..item
            }
        }
        _ => item,
    }
}

fn by_ready(conditions: &[Condition]) -> Item {
    let Some(ready) = condition(conditions, "Ready") else {
        let message = "it has no status yet".to_owned();
        return Item { message, ..Item::default() };
    };
    let state = match &*ready.status {
        "True" => State::OK,
        "False" if ready.reason == "Paused" => State::Paused,
        "False" => State::Failed,
        _ if ready.reason == "Progressing" => State::Progressing,
        _ => State::Unknown,
    };
    Item { state, reason: ready.reason.clone(), message: ready.message.clone(), ..Item::default() }
}

fn operator_item(operator: Operator) -> Item {
    let Operator { guest, namespace, subscription, installed_csv, state, reason, message, .. } =
        operator;
    let (kind, name) = if subscription.is_empty() {
        ("ClusterServiceVersion", installed_csv)
    } else {
        ("Subscription", subscription)
    };
    let state = if state == State::Current { State::OK } else { state };
    Item { guest, kind, namespace, name, state, reason, message, ..Item::default() }
}

async fn catalogs(services: &Services, guest: &str) -> anyhow::Result<Vec<Item>> {
    let mut client =
        CatalogsClient::new(services.channel(ServiceName::Catalog, Some(guest)).await?);
    let request = WatchCatalogsRequest { guest: guest.to_owned() };
    let first = async { client.watch(request).await?.into_inner().message().await };
    let first = tokio::time::timeout(CALL_LIMIT, first).await.ok();
    let first = first.with_context(|| {
        format!("the catalogs of {guest} were not listed within {CALL_LIMIT:?}")
    })?;
    let item = |catalog: CatalogState| {
        let (state, reason) = match catalog.health() {
            CatalogHealth::Ready if catalog.error.is_empty() => (State::OK, ""),
            CatalogHealth::Ready => (State::Failed, "UpdateRefused"),
            CatalogHealth::Failing => (State::Failed, "Unhealthy"),
            CatalogHealth::Invalid => (State::Failed, "InvalidSpec"),
            CatalogHealth::Loading | CatalogHealth::Unspecified => (State::Progressing, "Loading"),
        };
        let CatalogState { namespace, name, error: message, .. } = catalog;
        Item {
            guest: guest.to_owned(),
            kind: "CatalogSource",
            namespace,
            name,
            state,
            reason: reason.to_owned(),
            message,
            ..Item::default()
        }
    };
    Ok(first.map_err(rpc_error)?.unwrap_or_default().catalogs.into_iter().map(item).collect())
}

/// Judges the objects of one of our optional kinds by their Ready condition.
async fn own_kind(services: &Services, kind: &'static str) -> anyhow::Result<Vec<Item>> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("towline.dev", "v1alpha1", kind));
    let api = Api::<DynamicObject>::all_with(services.client.clone(), &resource);
    let objects = match api.list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(Vec::new()),
        Err(kube::Error::Api(status)) if status.code == 403 => {
            let (reason, message) = (status.reason, status.message);
            return Ok(vec![Item { kind, reason, message, ..Item::default() }]);
        }
        listed => listed.map_err(api_error)?,
    };
    let item = |object: DynamicObject| {
        let conditions = object.data.pointer("/status/conditions").cloned().unwrap_or_default();
        let conditions: Vec<Condition> = serde_json::from_value(conditions).unwrap_or_default();
        Item {
            kind,
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            ..by_ready(&conditions)
        }
    };
    Ok(objects.into_iter().map(item).collect())
}

impl Report for Status {
    fn text(&self, layout: Layout) -> String {
        let Self { failed, waiting, healthy, items } = self;
        let summary = format!("{failed} failed, {waiting} waiting, {healthy} healthy\n");
        if items.is_empty() {
            return if layout.has_headers { summary } else { String::new() };
        }
        let rows = items.iter().map(|item| {
            let Item { context, guest, kind, namespace, name, state, reason, message } = item;
            [context, guest_cell(guest), kind, namespace, name, &state.to_string(), reason, message]
                .map(String::from)
        });
        let header =
            ["CONTEXT", "GUEST", "KIND", "NAMESPACE", "NAME", "STATE", "REASON", "MESSAGE"];
        let table = layout.table(header, rows);
        if layout.has_headers { table + "\n" + &summary } else { table }
    }

    fn is_good(&self) -> bool {
        self.failed == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_fits_its_terminal() {
        let item = |kind, name: &str, state, reason: &str, message: &str| Item {
            context: String::new(),
            guest: "clusters-acme/acme".into(),
            kind,
            namespace: "openshift-operators".into(),
            name: name.into(),
            state,
            reason: reason.into(),
            message: message.into(),
        };
        let cause =
            "the proxy cannot reach community.olm.svc:50051, because the connection was refused";
        let items = vec![
            item("CatalogSource", "community", State::Failed, "Unhealthy", cause),
            item(
                "Subscription",
                "cert-manager",
                State::Held,
                "Soaking",
                "wave 1 soaks until 14:30",
            ),
            item("Subscription", "etcd", State::OK, "", ""),
        ];
        crate::output::assert_snapshot(
            "status",
            &Status { failed: 1, waiting: 1, healthy: 1, items },
        );
    }
}
