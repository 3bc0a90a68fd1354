//! A HostedCluster's `spec.configuration`, in the two encodings that HyperShift hashes.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use towline_kube_types::hypershift::HostedCluster;

use crate::shape::Field::{Always, NonEmpty, Optional};
use crate::shape::Shape::{self, Flag, Integer, List, Struct, Text};
use crate::shape::{LABELS, Mismatch, NAMED, SELECTOR, TEXTS, TLS_PROFILE};

fn configuration(cluster: &HostedCluster) -> &Value {
    cluster.spec.configuration.as_ref().unwrap_or(&Value::Null)
}

pub(crate) fn uses_shared_ingress(cluster: &HostedCluster) -> bool {
    let platform = &cluster.spec.platform;
    platform.r#type == "Azure"
        && platform.azure.azure_authentication_config.azure_authentication_config_type
            == "ManagedIdentities"
        && platform.azure.topology != "Private"
}

/// One field of the proxy settings; empty when unset.
pub(crate) fn proxy<'a>(cluster: &'a HostedCluster, field: &str) -> &'a str {
    configuration(cluster)["proxy"][field].as_str().unwrap_or_default()
}

/// Everything that nodes reach without the proxy, sorted. Empty when there is no proxy.
pub(crate) fn no_proxy(cluster: &HostedCluster) -> Vec<String> {
    if proxy(cluster, "httpProxy").is_empty() && proxy(cluster, "httpsProxy").is_empty() {
        return Vec::new();
    }
    let (networks, platform) = (&cluster.spec.networking, &cluster.spec.platform);
    let networks = networks
        .machine_network
        .iter()
        .chain(&networks.cluster_network)
        .chain(&networks.service_network);
    let region = match platform.aws.region.as_str() {
        "us-east-1" => ".ec2.internal".to_owned(),
        region => format!(".{region}.compute.internal"),
    };
    let mut entries =
        BTreeSet::from(["127.0.0.1", "localhost", ".svc", ".cluster.local", ".local"]);
    entries.extend(networks.map(|network| network.cidr.as_str()));
    entries
        .extend(matches!(platform.r#type.as_str(), "AWS" | "Azure").then_some("169.254.169.254"));
    entries.extend((platform.r#type == "AWS").then_some(region.as_str()));
    // The entries are not trimmed, because HyperShift hashes them with their spaces.
    entries.extend(proxy(cluster, "noProxy").split(',').filter(|entry| !entry.is_empty()));
    entries.into_iter().map(str::to_owned).collect()
}

/// The settings that roll nodes when they change: proxy, image and, from 4.23, the TLS profile. One line each.
pub(crate) fn global(
    cluster: &HostedCluster,
    version: &semver::Version,
) -> Result<String, Mismatch> {
    const STATUS: Shape = Struct(&[
        NonEmpty("httpProxy", Text),
        NonEmpty("httpsProxy", Text),
        NonEmpty("noProxy", Text),
    ]);
    let settings = configuration(cluster);
    let line = |spec: String, status: String| {
        format!(
            r#"{{"metadata":{{"name":"cluster","creationTimestamp":null}},"spec":{spec},"status":{status}}}"#
        ) + "\n"
    };
    let status = json!({
        "httpProxy": proxy(cluster, "httpProxy"),
        "httpsProxy": proxy(cluster, "httpsProxy"),
        "noProxy": no_proxy(cluster).join(","),
    });
    let mut text = line(PROXY.encode(&settings["proxy"])?, STATUS.encode(&status)?);
    text += &line(IMAGE.encode(&settings["image"])?, "{}".to_owned());
    if (version.major, version.minor) >= (4, 23) {
        text += &match &settings["apiServer"]["tlsSecurityProfile"] {
            Value::Null => "null".to_owned(),
            profile => TLS_PROFILE.encode(profile)?,
        };
        text.push('\n');
    }
    Ok(text)
}

/// The hash by which ignition-server checks that it renders from current settings.
///
/// `None` when a field is set whose encoding we do not know: a wrong hash would stop machines from booting.
pub(crate) fn check_hash(cluster: &HostedCluster) -> Option<String> {
    let text = match configuration(cluster) {
        Value::Null => "null".to_owned(),
        settings if CONFIGURATION.covers(settings) => CONFIGURATION.encode(settings).ok()?,
        _ => return None,
    };
    Some(crate::hash([text]))
}

const CONFIGURATION: Shape = Struct(&[
    Optional("apiServer", API_SERVER),
    Optional("authentication", AUTHENTICATION),
    Optional("featureGate", FEATURE_GATE),
    Optional("image", IMAGE),
    Optional("ingress", INGRESS),
    Optional("network", NETWORK),
    Optional("oauth", OAUTH),
    Optional("operatorhub", OPERATOR_HUB),
    Optional("scheduler", SCHEDULER),
    Optional("proxy", PROXY),
]);

const PROXY: Shape = Struct(&[
    NonEmpty("httpProxy", Text),
    NonEmpty("httpsProxy", Text),
    NonEmpty("noProxy", Text),
    NonEmpty("readinessEndpoints", TEXTS),
    Always("trustedCA", NAMED),
]);

const IMAGE: Shape = Struct(&[
    NonEmpty(
        "allowedRegistriesForImport",
        List(&Struct(&[Always("domainName", Text), NonEmpty("insecure", Flag)])),
    ),
    NonEmpty("externalRegistryHostnames", TEXTS),
    Always("additionalTrustedCA", NAMED),
    Always(
        "registrySources",
        Struct(&[
            NonEmpty("insecureRegistries", TEXTS),
            NonEmpty("blockedRegistries", TEXTS),
            NonEmpty("allowedRegistries", TEXTS),
            NonEmpty("containerRuntimeSearchRegistries", TEXTS),
        ]),
    ),
    NonEmpty("imageStreamImportMode", Text),
]);

const CERTIFICATE: Shape = Struct(&[NonEmpty("names", TEXTS), Always("servingCertificate", NAMED)]);
const AUDIT_RULE: Shape = Struct(&[Always("group", Text), Always("profile", Text)]);
const API_SERVER: Shape = Struct(&[
    Always("servingCerts", Struct(&[NonEmpty("namedCertificates", List(&CERTIFICATE))])),
    Always("clientCA", NAMED),
    NonEmpty("additionalCORSAllowedOrigins", TEXTS),
    Always("encryption", Struct(&[NonEmpty("type", Text)])),
    Optional("tlsSecurityProfile", TLS_PROFILE),
    Always(
        "audit",
        Struct(&[NonEmpty("profile", Text), NonEmpty("customRules", List(&AUDIT_RULE))]),
    ),
]);

// `oidcProviders` is left out: its encoding differs from one OpenShift release to the next.
const WEBHOOK: Shape = Struct(&[Always("kubeConfig", NAMED)]);
const AUTHENTICATION: Shape = Struct(&[
    Always("type", Text),
    Always("oauthMetadata", NAMED),
    NonEmpty("webhookTokenAuthenticators", List(&WEBHOOK)),
    Optional("webhookTokenAuthenticator", WEBHOOK),
    Always("serviceAccountIssuer", Text),
]);

const FEATURE_GATE: Shape = Struct(&[
    NonEmpty("featureSet", Text),
    Optional("customNoUpgrade", Struct(&[NonEmpty("enabled", TEXTS), NonEmpty("disabled", TEXTS)])),
]);

const ROUTE: Shape = Struct(&[
    Always("namespace", Text),
    Always("name", Text),
    Always("hostname", Text),
    Always("servingCertKeyPairSecret", NAMED),
]);
const HSTS: Shape = Struct(&[
    Optional("namespaceSelector", SELECTOR),
    Always("domainPatterns", TEXTS),
    Always(
        "maxAge",
        Struct(&[Optional("largestMaxAge", Integer), Optional("smallestMaxAge", Integer)]),
    ),
    NonEmpty("preloadPolicy", Text),
    NonEmpty("includeSubDomainsPolicy", Text),
]);
const BALANCER: Shape =
    Struct(&[Always("type", Text), Optional("aws", Struct(&[Always("type", Text)]))]);
const INGRESS: Shape = Struct(&[
    Always("domain", Text),
    NonEmpty("appsDomain", Text),
    NonEmpty("componentRoutes", List(&ROUTE)),
    NonEmpty("requiredHSTSPolicies", List(&HSTS)),
    Always("loadBalancer", Struct(&[Always("platform", BALANCER)])),
]);

const TOLERATION: Shape = Struct(&[
    NonEmpty("key", Text),
    NonEmpty("operator", Text),
    NonEmpty("value", Text),
    NonEmpty("effect", Text),
    Optional("tolerationSeconds", Integer),
]);
const PLACEMENT: Shape =
    Struct(&[Always("nodeSelector", LABELS), Always("tolerations", List(&TOLERATION))]);
const IP_POLICY: Shape =
    Struct(&[NonEmpty("allowedCIDRs", TEXTS), NonEmpty("rejectedCIDRs", TEXTS)]);
const NETWORK: Shape = Struct(&[
    Always(
        "clusterNetwork",
        List(&Struct(&[Always("cidr", Text), NonEmpty("hostPrefix", Integer)])),
    ),
    Always("serviceNetwork", TEXTS),
    Always("networkType", Text),
    Optional(
        "externalIP",
        Struct(&[Optional("policy", IP_POLICY), NonEmpty("autoAssignCIDRs", TEXTS)]),
    ),
    NonEmpty("serviceNodePortRange", Text),
    Always(
        "networkDiagnostics",
        Struct(&[
            Always("mode", Text),
            Always("sourcePlacement", PLACEMENT),
            Always("targetPlacement", PLACEMENT),
        ]),
    ),
]);

// Identity providers and the inactivity timeout are left out, having no recorded encoding to be tested against.
const OAUTH: Shape = Struct(&[
    Always("tokenConfig", Struct(&[NonEmpty("accessTokenMaxAgeSeconds", Integer)])),
    Always(
        "templates",
        Struct(&[
            Always("login", NAMED),
            Always("providerSelection", NAMED),
            Always("error", NAMED),
        ]),
    ),
]);

const OPERATOR_HUB: Shape = Struct(&[
    NonEmpty("disableAllDefaultSources", Flag),
    NonEmpty("sources", List(&Struct(&[Always("name", Text), Always("disabled", Flag)]))),
]);

const SCHEDULER: Shape = Struct(&[
    Always("policy", NAMED),
    NonEmpty("profile", Text),
    Always("profileCustomizations", Struct(&[Always("dynamicResourceAllocation", Text)])),
    NonEmpty("defaultNodeSelector", Text),
    Always("mastersSchedulable", Flag),
]);
