//! What the commands that use a cluster share: kubectl's flags, a runtime and condition lookups.

use std::path::PathBuf;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};

/// The group, the version and the name of HyperShift's kind.
pub(crate) const HOSTED_CLUSTER: (&str, &str, &str) =
    ("hypershift.openshift.io", "v1beta1", "HostedCluster");

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterFlags {
    /// The kubeconfig [default: as kubectl finds it]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true)]
    context: Vec<String>,
    /// The namespace [default: that of the context]
    #[arg(long, short, global = true)]
    namespace: Option<String>,
}

impl ClusterFlags {
    /// The namespace, if `-n` names one.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The contexts in the kubeconfig.
    pub(crate) fn known_contexts(&self) -> anyhow::Result<Vec<String>> {
        towline_fleet::kubeconfig_contexts(self.kubeconfig.as_deref())
    }

    /// The contexts that `--context` names.
    pub(crate) fn contexts(&self) -> &[String] {
        &self.context
    }

    /// The same flags for one of several contexts.
    pub(crate) fn in_context(&self, context: &str) -> Self {
        Self { context: vec![context.to_owned()], ..self.clone() }
    }

    /// A client whose default namespace is the one that the flags choose.
    pub(crate) async fn client(&self) -> anyhow::Result<kube::Client> {
        connect(self.config().await?).await
    }

    pub(crate) async fn config(&self) -> anyhow::Result<kube::Config> {
        anyhow::ensure!(
            self.context.len() < 2,
            "give --context once; only status, inventory and rollout status ask several clusters"
        );
        let context = self.context.first().map(String::as_str).filter(|name| !name.is_empty());
        let mut config =
            towline_fleet::load_kubeconfig(self.kubeconfig.as_deref(), context).await?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Ok(config)
    }
}

/// Makes a client on a thread of its own, because a kubeconfig's login program blocks, and may wait for the user.
pub(crate) async fn connect(config: kube::Config) -> anyhow::Result<kube::Client> {
    tokio::task::spawn_blocking(move || towline_controller::connect(&config)).await?
}

/// The names of a kind's objects, in one namespace or else in all.
pub(crate) async fn object_names(
    client: &kube::Client,
    (group, version, kind): (&str, &str, &str),
    namespace: Option<&str>,
) -> anyhow::Result<Vec<String>> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let api: Api<DynamicObject> = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    Ok(api.list_metadata(&ListParams::default()).await?.iter().map(ResourceExt::name_any).collect())
}

/// Runs a command that speaks to a cluster.
pub(crate) fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    towline_server::tls::install_provider();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}

/// The condition of this type.
pub(crate) fn condition<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// The condition of this type, if it has this status.
pub(crate) fn condition_is<'a>(
    list: &'a [Condition],
    type_: &str,
    status: &str,
) -> Option<&'a Condition> {
    condition(list, type_).filter(|condition| condition.status == status)
}
