//! HyperShift's default catalogs, pulled here in place of the pods that it runs beside each control plane.
//!
//! The management cluster names their images, so they are pulled from there, with its nodes' mirrors and image policy,
//! and not through the guest's tunnel. The CAs and the proxy are those of this process. Each guest's own pull secret must open the image. Only then does it get the copy that all share.

use std::sync::{Arc, OnceLock};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Map, Value};
use tokio::time::timeout;
use towline_controller::{Informers, Reads, Scope, Store, UNTRACKED, Watch};
use towline_documents::json::{items, text};
use towline_fleet::ManagedCluster;
use towline_kube_types::hypershift::{DEFAULT_CATALOGS, catalog_deployment};
use towline_oci::{Client, Keyring, Reference};
use towline_proto::internal::v1::GuestCheck;
use towline_proxy_dialer::Dialer;

use super::node_settings::{NodeSettings, kind};
use super::pullers::{Puller, READY_LIMIT};
use super::shared::Shared;
use crate::state::{Catalog, Origin};

/// The port in the address of each.
pub(crate) const PORT: u16 = 50051;
const IMAGE_STREAM: &str = "catalogs";
const HAS_PODS: &str = "hasPods";
const SECRET_KEY: &str = ".dockerconfigjson";

/// Gives the image of each catalog that an object names.
type Summary = dyn Fn(&Value) -> Map<String, Value> + Send + Sync;

/// What all guests share of the management cluster. Its watches start with the first guest that needs them.
pub(crate) struct Management {
    informers: Arc<Informers>,
    dialer: Dialer,
    watches: OnceLock<Watches>,
}

struct Watches {
    /// These two hold only a map from the name of a catalog to its image. A Deployment's has [`HAS_PODS`] too.
    image_streams: Store<DynamicObject>,
    deployments: [Store<DynamicObject>; DEFAULT_CATALOGS.len()],
    nodes: NodeSettings,
}

/// One guest's access to its default catalogs.
pub(crate) struct DefaultCatalogs {
    management: Arc<Management>,
    guest: String,
    /// The Guest's namespace, and the name of its pull secret there.
    namespace: String,
    secret_name: String,
    secret: Store<Secret>,
}

/// The default catalog that a CatalogSource with this address stands for, if any.
pub(crate) fn named_by(address: &str) -> Option<&'static str> {
    DEFAULT_CATALOGS.into_iter().find(|name| address == format!("{name}:{PORT}"))
}

/// Whether the default catalogs among a guest's have been pulled. It is `None` while that is undecided.
pub(crate) fn check(catalogs: &[Arc<Catalog>]) -> Option<GuestCheck> {
    let check =
        |ok, reason: &str, message| Some(GuestCheck { ok, reason: reason.to_owned(), message });
    let defaults = catalogs.iter().filter(|catalog| matches!(catalog.origin, Origin::Default(_)));
    let pulls: Vec<_> =
        defaults.map(|catalog| (&catalog.key, catalog.state(UNTRACKED).pull)).collect();
    match pulls.iter().find_map(|(key, pull)| Some((key, pull.as_ref()?.as_ref().err()?))) {
        Some((key, error)) => check(false, "PullFailed", format!("CatalogSource {key}: {error}")),
        None if pulls.is_empty() => {
            let message = "no CatalogSource has the address of a default catalog; that needs olmCatalogPlacement: management, and the default sources";
            check(false, "NoDefaultCatalogs", message.to_owned())
        }
        None if pulls.iter().any(|(_, pull)| pull.is_none()) => None,
        None => check(true, "Pulled", "every default catalog is served from its image".to_owned()),
    }
}

impl Management {
    pub(crate) fn new(informers: Arc<Informers>, dialer: Dialer) -> Arc<Self> {
        Arc::new(Self { informers, dialer, watches: OnceLock::new() })
    }

    fn watches(&self) -> &Watches {
        let start = |watch: Watch<DynamicObject>| self.informers.watch(watch.metadata_keys(&[]));
        let summarise = |watch: Watch<DynamicObject>, images: Box<Summary>| {
            start(watch.shape(move |object: &mut DynamicObject| {
                object.data = serde_json::json!({"spec": images(&object.data)});
                true
            }))
        };
        self.watches.get_or_init(|| Watches {
            image_streams: summarise(
                kind("image.openshift.io", "v1", "ImageStream").name(IMAGE_STREAM),
                Box::new(imported_images),
            ),
            deployments: DEFAULT_CATALOGS.map(|catalog| {
                let watch = kind("apps", "v1", "Deployment").name(&catalog_deployment(catalog));
                summarise(
                    watch,
                    Box::new(move |deployment| {
                        let has_pods = deployment["spec"]["replicas"] != 0;
                        Map::from_iter([
                            (catalog.to_owned(), served_image(deployment)),
                            (HAS_PODS.to_owned(), has_pods.into()),
                        ])
                    }),
                )
            }),
            nodes: NodeSettings::start(start),
        })
    }
}

/// The newest import of each tag. A Deployment names the internal registry's copy, which a pull secret does not open.
fn imported_images(stream: &Value) -> Map<String, Value> {
    let newest = |tag: &Value| {
        (text(&tag["tag"]).to_owned(), tag["items"][0]["dockerImageReference"].clone())
    };
    items(&stream["status"]["tags"]).iter().map(newest).collect()
}

/// The image of a catalog's Deployment. It is a name in the ImageStream until that has been imported.
fn served_image(deployment: &Value) -> Value {
    let mut containers = items(&deployment["spec"]["template"]["spec"]["containers"]).iter();
    let image = containers
        .find(|container| container["name"] == "registry")
        .map(|server| text(&server["image"]));
    image.filter(|image| image.contains('/')).into()
}

impl DefaultCatalogs {
    /// It is `None` unless the Guest asks for them.
    pub(crate) fn start(management: &Arc<Management>, guest: &ManagedCluster) -> Option<Self> {
        let object = guest.object.as_ref()?;
        let (namespace, spec) = (object.namespace()?, object.spec.default_catalogs.as_ref()?);
        let secret_name = spec.pull_secret_ref.name.clone();
        let secret = Watch::all().namespace(&namespace).name(&secret_name).metadata_keys(&[]);
        let (secret, management) = (management.informers.watch(secret), Arc::clone(management));
        Some(Self { management, guest: guest.id.clone(), namespace, secret_name, secret })
    }

    /// Whether HyperShift is still asked to run a catalog's pod.
    pub(crate) fn has_pod(&self, read: &Reads, catalog: &str) -> bool {
        let name = catalog_deployment(catalog);
        let has_pods =
            |object: &DynamicObject| (object.data["spec"][HAS_PODS] == true).then_some(());
        let mut deployments = self.management.watches().deployments.iter();
        deployments.any(|store| {
            !store.pick(read, Scope::Object(&self.namespace, &name), has_pods).is_empty()
        })
    }

    /// The image that a catalog has now, and what it is pulled with.
    pub(crate) async fn source(
        &self,
        read: &Reads,
        catalog: &'static str,
        shared: &Shared,
    ) -> Result<(Reference, Puller), String> {
        let Self { namespace, secret_name, .. } = self;
        let Watches { image_streams, deployments, nodes } = self.management.watches();
        let holders = || std::iter::once(image_streams).chain(deployments);
        let ready = async {
            tokio::join!(join_all(holders().map(Store::ready)), nodes.ready(), self.secret.ready())
        };
        timeout(READY_LIMIT, ready).await.map_err(|_| {
            "the management cluster's catalog images and pull secret cannot be read; Towline's log names the watch that fails"
        })?;
        let image =
            move |object: &DynamicObject| object.data["spec"][catalog].as_str().map(str::to_owned);
        let image =
            holders().find_map(|store| store.pick(read, Scope::Namespace(namespace), image).pop());
        let image = image.ok_or_else(|| {
            let deployment = catalog_deployment(catalog);
            format!("neither ImageStream {IMAGE_STREAM} nor Deployment {deployment} names its image in the Guest's namespace")
        })?;
        let reference = image
            .parse()
            .map_err(|error| format!("its image in the management cluster: {error}"))?;

        let origin = format!("Secret {secret_name} in the Guest's namespace");
        let secret = self.secret.get(read, namespace, secret_name);
        let json = secret.as_ref().and_then(|secret| secret.data.as_ref()?.get(SECRET_KEY));
        let json = json.ok_or_else(|| format!("{origin} is absent, or has no key {SECRET_KEY}"))?;
        let mut access = nodes.access(read, Vec::new());
        shared.registries.restrict(&mut access);
        access.keyrings.push(
            Keyring::parse(&origin, &json.0)
                .map_err(|error| format!("{origin} is unusable: {error}"))?,
        );
        let client = Client::new(
            &self.guest,
            self.management.dialer.clone(),
            shared.registries.trust.clone(),
            shared.settings.limits(),
        );
        Ok((reference, Puller::new(client, access)))
    }
}
