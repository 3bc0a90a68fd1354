//! `PackageManifest`: how consoles see one package of one CatalogSource. An aggregated API serves it, and nothing stores it.

use std::collections::BTreeMap;

use crate::api_structs::Always;
use crate::olm::{InstallMode, Link, Maintainer};

/// The API group.
pub const GROUP: &str = "packages.operators.coreos.com";
/// The APIService that leads to its server.
pub const API_SERVICE: &str = "v1.packages.operators.coreos.com";

api_structs! {
    /// The part of a PackageManifest's status that comes from its CatalogSource.
    pub struct CatalogReference {
        /// The name of the CatalogSource.
        pub catalog_source: Always<String>,
        /// Its name for people.
        pub catalog_source_display_name: Always<String>,
        /// Its publisher.
        pub catalog_source_publisher: Always<String>,
        /// Its namespace.
        pub catalog_source_namespace: Always<String>,
    }

    /// The part of a PackageManifest's status that comes from the catalog's content.
    pub struct PackageStatus {
        /// Who offers the head of the default channel.
        pub provider: Link,
        /// The name that a Subscription gives.
        pub package_name: Always<String>,
        /// It is set if the whole package is deprecated.
        pub deprecation: Option<Deprecation>,
        /// The channels, by name.
        pub channels: Always<Vec<PackageChannel>>,
        /// The channel of a Subscription that names none.
        pub default_channel: Always<String>,
    }

    /// A sequence of upgrades that a Subscription can follow.
    pub struct PackageChannel {
        /// Its name.
        pub name: Always<String>,
        /// The ClusterServiceVersion at its head.
        #[serde(rename = "currentCSV")]
        pub current_csv: Always<String>,
        /// What that says about itself.
        #[serde(rename = "currentCSVDesc")]
        pub description: CsvDescription,
        /// It is set if the channel is deprecated.
        pub deprecation: Option<Deprecation>,
        /// Its versions, from the highest down.
        pub entries: Always<Vec<ChannelEntry>>,
    }

    /// One version in a channel.
    pub struct ChannelEntry {
        /// The name of its ClusterServiceVersion.
        pub name: Always<String>,
        /// Its version.
        pub version: String,
        /// It is set if this version is deprecated.
        pub deprecation: Option<Deprecation>,
    }

    /// A warning to those who use a package, a channel or a version.
    pub struct Deprecation {
        /// The publisher's words.
        pub message: Always<String>,
    }

    /// What a ClusterServiceVersion says about itself, without its icon.
    pub struct CsvDescription {
        /// The operator's name for people.
        pub display_name: String,
        /// Its version.
        pub version: Always<String>,
        /// Who offers it.
        pub provider: Link,
        /// The annotations, which hold examples, categories and a short description.
        pub annotations: BTreeMap<String, String>,
        /// Words to find it by.
        pub keywords: Vec<String>,
        /// Where to read more.
        pub links: Vec<Link>,
        /// Who looks after it.
        pub maintainers: Vec<Maintainer>,
        /// How mature it is, such as alpha or stable.
        pub maturity: String,
        /// A long description, in Markdown.
        pub description: String,
        /// The sets of namespaces that it can serve.
        pub install_modes: Vec<InstallMode>,
        /// The CRDs that it provides and needs.
        pub customresourcedefinitions: Definitions,
        /// The aggregated APIs that it provides and needs.
        pub apiservicedefinitions: Definitions,
        /// The built-in APIs that it needs.
        pub native_apis: Vec<NativeKind>,
        /// The oldest Kubernetes that it runs on.
        pub min_kube_version: String,
        /// The images that it runs.
        pub related_images: Vec<String>,
    }

    /// The APIs of one sort that an operator provides and needs.
    pub struct Definitions {
        /// Those that it provides.
        pub owned: Vec<Definition>,
        /// Those that it needs.
        pub required: Vec<Definition>,
    }

    /// One version of one kind.
    pub struct Definition {
        /// The name of the CRD, or the plural of an aggregated API.
        pub name: Always<String>,
        /// The group of an aggregated API.
        pub group: String,
        /// The version.
        pub version: Always<String>,
        /// The kind.
        pub kind: Always<String>,
        /// Its name for people.
        pub display_name: String,
        /// What it is for.
        pub description: String,
    }

    /// A kind that Kubernetes itself serves.
    pub struct NativeKind {
        /// The group.
        pub group: Always<String>,
        /// The version.
        pub version: Always<String>,
        /// The kind.
        pub kind: Always<String>,
    }
}

impl PackageStatus {
    /// The channel that `default_channel` names.
    pub fn channel_by_default(&self) -> Option<&PackageChannel> {
        self.channels.iter().find(|channel| channel.name == self.default_channel)
    }
}
