//! `towline search` and `towline info`: reads packages from a cluster, a catalog folder or a catalog image.

pub(crate) mod info;
pub(crate) mod search;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use catalog_registry_proxy::{RegistrySettings, load_image};
use towline_catalog::Snapshot;
use towline_documents::read_file;
use towline_oci::{Keyring, Reference};
use towline_packages::{Index, Overview};
use towline_proto::v1::DescribePackagesRequest;
use towline_proto::v1::catalogs_client::CatalogsClient;
use towline_server::ServiceName;

use crate::catalog::load_sound_packages;
use crate::cluster::block_on;
use crate::output::{eprint_line, suggestion, with_progress};
use crate::services::{ServiceFlags, Services, rpc_error};

const NO_PACKAGE: &str = "there is no package";
const MAX_AUTH_FILE_BYTES: usize = 1 << 20;
/// A message has one package with its whole graph.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// Where the packages come from.
#[derive(clap::Args)]
#[command(next_help_heading = "Source")]
#[command(mut_arg("namespace", |flag| flag.help("Only the catalogs that this namespace sees [default: all catalogs]")))]
struct Source {
    /// Read this catalog folder, and no cluster
    #[arg(long, value_name = "DIR", conflicts_with_all = ["image", "guest"])]
    catalog: Option<PathBuf>,
    /// Pull and read this catalog image, and no cluster
    #[arg(long, value_name = "REFERENCE", conflicts_with = "guest")]
    image: Option<Reference>,
    /// The logins for --image [default: ~/.docker/config.json]
    #[arg(long, value_name = "FILE", env = "REGISTRY_AUTH_FILE", hide_env_values = true)]
    authfile: Option<PathBuf>,
    /// The mirrors for --image: a registries.conf, or a folder of such files
    #[arg(long, value_name = "FILE", env = "CONTAINERS_REGISTRIES_CONF", hide_env_values = true)]
    registries_conf: Vec<String>,
    /// A PEM file of further CAs for --image
    #[arg(long, value_name = "FILE")]
    ca_file: Vec<String>,
    /// In a fleet, the Guest, as NAME or NAMESPACE/NAME. -n then means a namespace inside it
    #[arg(long, short)]
    guest: Option<String>,
    #[command(flatten)]
    services: ServiceFlags,
}

/// A package, and in a cluster its CatalogSource as `namespace/name`.
pub(crate) struct Found {
    pub(crate) catalog: String,
    pub(crate) overview: Overview,
}

impl Source {
    /// Every package, or those named `only` with their graphs, of which there must be one. What is left out is named on
    /// stderr.
    fn read(&self, only: Option<&str>) -> anyhow::Result<Vec<Found>> {
        match (&self.catalog, &self.image) {
            (Some(dir), _) => describe(&load_sound_packages(dir)?, only),
            (None, Some(image)) => {
                let (scratch, keyrings) = (tempfile::tempdir()?, self.keyrings()?);
                let (conf, ca_files) = (self.registries_conf.clone(), self.ca_file.clone());
                let registries = RegistrySettings { conf, ca_files, ..RegistrySettings::default() };
                let pull = load_image(image, keyrings, &registries, scratch.path());
                let snapshot = block_on(with_progress(&format!("pulling {image}"), pull)).map_err(
                    |error| {
                        anyhow!(
                            "{error:#}\nHere, --authfile gives the logins and --ca-file the CAs."
                        )
                    },
                )?;
                if let Some(omitted) = snapshot.omissions_of(only) {
                    eprint_line!("warning: {image} is read without its invalid parts: {omitted}");
                }
                describe(&snapshot, only)
            }
            (None, None) => block_on(with_progress("reading the catalogs", self.ask_cluster(only))),
        }
    }

    fn keyrings(&self) -> anyhow::Result<Vec<Keyring>> {
        let usual =
            || Some(std::env::home_dir()?.join(".docker/config.json")).filter(|path| path.exists());
        let keyring = |path: &Path| {
            let text = read_file(path, MAX_AUTH_FILE_BYTES)?;
            anyhow::Ok(Keyring::parse(&path.display().to_string(), text.as_bytes())?)
        };
        let path = self.authfile.clone().or_else(usual);
        let keyring = path.map(|path| {
            keyring(&path).with_context(|| {
                format!(
                    "cannot read the logins in {}, which `docker login` or `podman login` writes",
                    path.display()
                )
            })
        });
        Ok(Vec::from_iter(keyring.transpose()?))
    }

    async fn ask_cluster(&self, only: Option<&str>) -> anyhow::Result<Vec<Found>> {
        let services = Services::find(&self.services).await?;
        let guest = services.guest(self.guest.as_deref()).await?;
        let [namespace, package] = [self.services.cluster.namespace(), only]
            .map(|name| name.unwrap_or_default().to_owned());
        let request =
            DescribePackagesRequest { guest: guest.clone(), namespace: namespace.clone(), package };
        let found = packages_in(&services, request).await?;
        if let Some(package) = only.filter(|_| found.is_empty()) {
            return Err(unknown_package(
                NO_PACKAGE,
                package,
                package_names(&services, &guest, &namespace).await,
            ));
        }
        Ok(found)
    }
}

impl Found {
    /// Keeps those of the CatalogSource with this NAME or NAMESPACE/NAME, of which there must be one.
    pub(crate) fn retain_source(
        found: &mut Vec<Self>,
        wanted: &str,
        package: &str,
    ) -> anyhow::Result<()> {
        let catalogs = Self::catalogs(found);
        found.retain(|found| {
            found.catalog == wanted || found.catalog.ends_with(&format!("/{wanted}"))
        });
        ensure!(
            !found.is_empty(),
            "no CatalogSource {wanted:?} has the package {package:?}; these do: {catalogs}"
        );
        Ok(())
    }

    /// The package of the one catalog that has it.
    pub(crate) fn only<'f>(found: &'f [Self], package: &str) -> anyhow::Result<&'f Self> {
        match found {
            [only] => Ok(only),
            _ => bail!(
                "several CatalogSources have the package {package:?}; choose one with --source: {}",
                Self::catalogs(found)
            ),
        }
    }

    fn catalogs(found: &[Self]) -> String {
        found.iter().map(|found| found.catalog.as_str()).collect::<Vec<_>>().join(", ")
    }
}

/// The packages of a cluster's catalogs. What is left out is named on stderr.
pub(crate) async fn packages_in(
    services: &Services,
    request: DescribePackagesRequest,
) -> anyhow::Result<Vec<Found>> {
    ask(services, request, |catalog, warning| {
        eprint_line!("warning: CatalogSource {catalog}: {warning}")
    })
    .await
}

/// The names of the packages that a namespace sees, or with none of all in the guest. A failure gives no names.
pub(crate) async fn package_names(
    services: &Services,
    guest: &str,
    namespace: &str,
) -> Vec<String> {
    let (guest, namespace) = (guest.to_owned(), namespace.to_owned());
    let request =
        DescribePackagesRequest { guest, namespace, ..DescribePackagesRequest::default() };
    let found = ask(services, request, |_, _| {}).await.unwrap_or_default();
    found.into_iter().map(|found| found.overview.status.package_name).collect()
}

/// The error for a package that is not among the `known`.
pub(crate) fn unknown_package(
    what: &str,
    package: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> anyhow::Error {
    let nearest = suggestion(package, known);
    let mend = if nearest.is_empty() { "; `towline search` lists them" } else { &nearest };
    anyhow!("{what} {package:?}{mend}")
}

/// `warn` takes a CatalogSource, and what is left out of it.
async fn ask(
    services: &Services,
    request: DescribePackagesRequest,
    warn: impl Fn(&str, &str),
) -> anyhow::Result<Vec<Found>> {
    let channel = services.channel(ServiceName::Catalog, Some(&request.guest)).await?;
    let mut client = CatalogsClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let replies = client.describe_packages(request).await;
    let (mut replies, mut found) = (replies.map_err(rpc_error)?.into_inner(), Vec::new());
    while let Some(reply) = replies.message().await.map_err(rpc_error)? {
        let catalog = format!("{}/{}", reply.catalog_namespace, reply.catalog_name);
        if !reply.warning.is_empty() {
            warn(&catalog, &reply.warning);
        }
        if !reply.json.is_empty() {
            found.push(Found { catalog, overview: serde_json::from_slice(&reply.json)? });
        }
    }
    Ok(found)
}

fn describe(snapshot: &Snapshot, only: Option<&str>) -> anyhow::Result<Vec<Found>> {
    let (index, graph) = (Index::of(snapshot, &std::env::temp_dir())?, snapshot.graph());
    for problem in index.problems(only) {
        eprint_line!("warning: {problem}");
    }
    let mut found = Vec::new();
    for package in
        graph.packages().iter().filter(|package| only.is_none_or(|only| *only == *package.name))
    {
        let overview = Overview::of(&index, graph, &package.name, only.is_some())?;
        found.extend(overview.map(|overview| Found { catalog: String::new(), overview }));
    }
    if let Some(package) = only.filter(|_| found.is_empty()) {
        return Err(unknown_package(
            NO_PACKAGE,
            package,
            graph.packages().iter().map(|known| &*known.name),
        ));
    }
    Ok(found)
}

/// The one sentence by which a CSV describes itself.
fn summary(csv: &towline_kube_types::package_manifest::CsvDescription) -> String {
    let text = csv
        .annotations
        .get("description")
        .filter(|text| !text.trim().is_empty())
        .unwrap_or(&csv.display_name);
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
