//! Gathers the operators of every guest from the replicas that hold them.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use serde::Serialize;
use tonic::Code;
use towline_kube_types::olm::CsvPhase;
use towline_proto::v1::installs_client::InstallsClient;
use towline_proto::v1::{self, InventoryRequest, OperatorState};
use towline_server::ServiceName;

use crate::services::{ServiceFlags, Services, rpc_error};

pub(super) const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The state that the commands print for an operator or any other object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
pub(super) enum State {
    #[default]
    Unknown,
    OK,
    Current,
    Progressing,
    AwaitingApproval,
    Held,
    Failed,
    Unmanaged,
    Observing,
    Paused,
}

/// [`v1::Operator`], as scripts see it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Operator {
    /// Empty unless several contexts were asked.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) context: String,
    pub(super) guest: String,
    pub(super) namespace: String,
    pub(crate) subscription: String,
    pub(super) package: String,
    pub(super) channel: String,
    pub(super) catalog: String,
    #[serde(rename = "installedCSV")]
    pub(super) installed_csv: String,
    pub(super) version: String,
    pub(super) phase: String,
    #[serde(rename = "nextCSV")]
    pub(super) next_csv: String,
    pub(super) install_plan: String,
    pub(super) manual: bool,
    pub(super) state: State,
    pub(super) reason: String,
    pub(super) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) blocker: Option<Blocker>,
}

/// [`v1::PlatformBlocker`], as scripts see it.
#[derive(Default, Serialize)]
pub(super) struct Blocker {
    pub(super) cause: String,
    pub(super) nearest: Option<String>,
    pub(super) path: Vec<String>,
    pub(super) obstacle: String,
}

impl Operator {
    pub(super) fn new(guest: &str, operator: v1::Operator) -> Self {
        let state = match operator.state() {
            OperatorState::Unspecified => State::Unknown,
            OperatorState::Current => State::Current,
            OperatorState::Progressing => State::Progressing,
            OperatorState::AwaitingApproval => State::AwaitingApproval,
            OperatorState::Held => State::Held,
            OperatorState::Failed => State::Failed,
            OperatorState::Unmanaged => State::Unmanaged,
        };
        let catalog = format!("{}/{}", operator.catalog_namespace, operator.catalog_name);
        Self {
            context: String::new(),
            guest: guest.to_owned(),
            namespace: operator.namespace,
            subscription: operator.subscription,
            package: operator.package,
            channel: operator.channel,
            catalog: catalog.trim_matches('/').to_owned(),
            installed_csv: operator.installed_csv,
            version: operator.version,
            phase: operator.phase,
            next_csv: operator.next_csv,
            install_plan: operator.install_plan,
            manual: operator.manual,
            state,
            reason: operator.reason,
            message: operator.message,
            blocker: operator.blocker.map(|v1::PlatformBlocker { cause, path, obstacle }| {
                Blocker { cause, nearest: path.last().cloned(), path, obstacle }
            }),
        }
    }
}

/// A guest that could not be read, and why.
#[derive(Serialize)]
pub(super) struct Unknown {
    pub(super) guest: String,
    pub(super) message: String,
}

#[derive(Default)]
pub(super) struct Gathered {
    /// The operators of each guest. A guest that no replica answered for is absent.
    pub(super) guests: BTreeMap<String, Vec<Operator>>,
    /// One message for each replica that did not answer.
    pub(super) errors: Vec<String>,
    /// Whether any guest has the package that was asked for, installed or in a catalog.
    pub(super) package_known: bool,
}

impl Operator {
    /// Whether its CSV has succeeded.
    pub(super) fn runs(&self) -> bool {
        CsvPhase::from(&*self.phase) == CsvPhase::Succeeded
    }

    /// Its state and the cause, in one line.
    pub(super) fn standing(&self) -> String {
        format!(
            "{}: {}",
            if self.reason.is_empty() { self.state.to_string() } else { self.reason.clone() },
            self.message
        )
    }
}

/// The operators of one namespace. The services are found afresh, so that a wait outlasts their restart.
pub(crate) async fn in_namespace(
    flags: &ServiceFlags,
    guest: &str,
    namespace: &str,
) -> anyhow::Result<Vec<Operator>> {
    let request = InventoryRequest {
        guest: guest.to_owned(),
        namespace: namespace.to_owned(),
        ..InventoryRequest::default()
    };
    let mut gathered = gather(&Services::find(flags).await?, &request).await?;
    let cause =
        gathered.errors.pop().unwrap_or_else(|| "no replica has read its Subscriptions".to_owned());
    gathered.guests.remove(guest).context(cause)
}

/// Fails only if the request itself is refused, or names a namespace that its guest lacks.
pub(super) async fn gather(
    services: &Services,
    request: &InventoryRequest,
) -> anyhow::Result<Gathered> {
    const SERVICE: ServiceName = ServiceName::Executor;
    let installation = &services.installation;
    let addresses: Vec<String> = if request.guest.is_empty() {
        installation.replicas(SERVICE).map(str::to_owned).collect()
    } else {
        Vec::from_iter(installation.locate(SERVICE, Some(&request.guest)))
    };
    let (mut gathered, mut denial) = (Gathered::default(), None);
    for address in addresses {
        let mut client = match services.replica(SERVICE, &address).await {
            Ok(channel) => {
                InstallsClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
            }
            Err(error) => {
                gathered.errors.push(format!("{error:#}"));
                continue;
            }
        };
        let pages = async {
            client.inventory(request.clone()).await?.into_inner().try_collect::<Vec<_>>().await
        };
        match pages.await {
            Ok(pages) => {
                for page in pages {
                    let place = installation.fleet.then(|| format!(" in guest {}", page.guest));
                    ensure!(
                        !page.namespace_missing,
                        "there is no namespace {:?}{}; correct -n, or leave it out",
                        request.namespace,
                        place.unwrap_or_default()
                    );
                    gathered.package_known |= !page.package_unknown;
                    let operators = page.operators.into_iter();
                    let operators = operators.map(|operator| Operator::new(&page.guest, operator));
                    gathered.guests.insert(page.guest.clone(), operators.collect());
                }
            }
            Err(status)
                if matches!(status.code(), Code::InvalidArgument | Code::Unauthenticated) =>
            {
                return Err(rpc_error(status));
            }
            // Another replica may hold the guests that the user may see.
            Err(status) if status.code() == Code::PermissionDenied => denial = Some(status),
            Err(status) => {
                gathered.errors.push(format!("{SERVICE} at {address}: {}", rpc_error(status)))
            }
        }
    }
    match denial {
        Some(status) if gathered.guests.is_empty() && gathered.errors.is_empty() => {
            Err(rpc_error(status))
        }
        _ => Ok(gathered),
    }
}
