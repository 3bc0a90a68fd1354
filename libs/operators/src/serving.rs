//! The objects through which the API server reaches an operator's webhooks and aggregated APIs.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};
use towline_documents::json::{items, text};
use towline_install_plan::olm_hash;
use towline_kube_types::olm::{ApiDefinition, OperatorGroup, WebhookDefinition, WebhookType};

use crate::certificate::Certificate;
use crate::deployment::CA_HASH_ANNOTATION;
use crate::roles::{account, binding};
use crate::{Chain, Component, Csv, Kind, Manifest, digest, groups, phase};

/// On a webhook's configuration: the `generateName` of its definition.
const DEFINITION_LABEL: &str = "olm.webhook-description-generate-name";
const CSV: Kind = Kind::ClusterServiceVersion;
const DEFAULT_PORT: i32 = 443;

/// One Deployment that serves a webhook or an aggregated API.
#[derive(Clone, Copy)]
pub struct Server<'a> {
    csv: &'a Csv,
    /// The Deployment's name.
    pub deployment: &'a str,
}

/// The name of the APIService of a group and version.
pub fn api_service_name(group: &str, version: &str) -> String {
    format!("{version}.{group}")
}

/// The Deployments of a CSV that need a serving certificate.
pub fn servers(csv: &Csv) -> impl Iterator<Item = Server<'_>> {
    let all = csv
        .spec
        .install
        .spec
        .deployments
        .iter()
        .map(|deployment| Server { csv, deployment: &deployment.name });
    all.filter(|server| server.apis().next().is_some() || server.webhooks().next().is_some())
}

/// The CRDs that a predecessor converts and the CSV does not, each with that predecessor's server.
pub fn dropped_conversions(chain: &Chain) -> Vec<(&str, Server<'_>)> {
    let kept: BTreeSet<_> =
        servers(&chain.csv).flat_map(Server::converted_crds).map(|(crd, _)| crd).collect();
    let older = chain.predecessors.iter().flat_map(|csv| servers(csv));
    older
        .flat_map(|server| server.converted_crds().map(move |(crd, _)| (crd, server)))
        .filter(|(crd, _)| !kept.contains(crd))
        .collect()
}

impl<'a> Server<'a> {
    /// The name of its Service.
    pub fn service(self) -> String {
        format!("{}-service", self.deployment.replace('.', "-"))
    }

    /// The name of the Secret with its certificate.
    pub fn secret(self) -> String {
        format!("{}-cert", self.service())
    }

    /// The name of the ClusterRoleBinding that lets it ask who its callers are. It omits the namespace, so it is shared.
    pub fn auth_delegator(self) -> String {
        format!("{}-system:auth-delegator", self.service())
    }

    /// The name of the RoleBinding in `kube-system` that lets it read the API server's CAs. It is shared too.
    pub fn auth_reader(self) -> String {
        format!("{}-auth-reader", self.service())
    }

    fn apis(self) -> impl Iterator<Item = &'a ApiDefinition> {
        self.csv
            .spec
            .apiservicedefinitions
            .owned
            .iter()
            .filter(move |api| api.deployment_name == self.deployment)
    }

    fn webhooks(self) -> impl Iterator<Item = &'a WebhookDefinition> {
        self.csv
            .spec
            .webhookdefinitions
            .iter()
            .filter(move |webhook| webhook.deployment_name == self.deployment)
    }

    fn owned(self, manifest: Manifest) -> Manifest {
        manifest.owned_by(CSV, &self.csv.metadata).component_of(self.csv)
    }

    /// Its Secret. Without `data`, the Secret exists and only its owner may have to change.
    pub fn secret_manifest(self, certificate: &Certificate, data: Option<&Value>) -> Manifest {
        let mut secret = Manifest::new(
            Kind::Secret,
            self.csv.home(),
            &self.secret(),
            json!({"type": "kubernetes.io/tls", "data": data}),
        );
        secret.object["metadata"]["annotations"] = json!({
            CA_HASH_ANNOTATION: certificate.ca_hash(),
            "openshift.io/owning-component": "Operator Framework / operator-lifecycle-manager",
        });
        self.owned(secret)
    }

    /// Its Service, and the roles that its pods need.
    pub fn supporting_manifests(self) -> [Manifest; 5] {
        let (home, secret) = (self.csv.home(), self.secret());
        let spec = self
            .csv
            .deployment(self.deployment)
            .map(towline_kube_types::unparsed::JsonText::value)
            .unwrap_or_default();
        let subjects = account(
            home,
            Some(text(&spec["template"]["spec"]["serviceAccountName"]))
                .filter(|name| !name.is_empty())
                .unwrap_or("default"),
        );
        let of_apis = self.apis().map(|api| (port(api.container_port), None));
        let (all, mut seen) = (
            of_apis.chain(
                self.webhooks()
                    .map(|webhook| (port(webhook.container_port), webhook.target_port.as_ref())),
            ),
            BTreeSet::new(),
        );
        let ports: Value = all
            .filter(|(port, _)| seen.insert(*port))
            .map(|(port, target)| json!({"name": port.to_string(), "port": port, "targetPort": target.map_or(json!(port), |target| json!(target))}))
            .collect();
        let service =
            json!({"spec": {"selector": spec["selector"]["matchLabels"], "ports": ports}});
        let rule = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": [secret], "verbs": ["get"]});
        let delegator = binding(
            Kind::ClusterRoleBinding,
            "",
            &self.auth_delegator(),
            (Kind::ClusterRole, "system:auth-delegator"),
            &subjects,
        );
        let reader = (Kind::Role, "extension-apiserver-authentication-reader");
        [
            self.owned(Manifest::new(Kind::Service, home, &self.service(), service)),
            self.owned(Manifest::new(Kind::Role, home, &secret, json!({"rules": [rule]}))),
            self.owned(binding(Kind::RoleBinding, home, &secret, (Kind::Role, &secret), &subjects)),
            delegator.labelled_for(CSV, &self.csv.metadata).component_of(self.csv).shared(),
            binding(Kind::RoleBinding, "kube-system", &self.auth_reader(), reader, &subjects)
                .shared(),
        ]
    }

    /// Its APIServices. `annotations` are those of the Subscription's config.
    pub fn api_services(self, certificate: &Certificate, annotations: &Value) -> Vec<Manifest> {
        let mut seen = BTreeSet::new();
        let manifest = |api: &ApiDefinition| {
            let spec = json!({
                "group": api.group, "version": api.version, "groupPriorityMinimum": 2000, "versionPriority": 15,
                "service": {"namespace": self.csv.home(), "name": self.service(), "port": port(api.container_port)},
                "caBundle": certificate.encoded_ca(),
            });
            let mut manifest = Manifest::new(
                Kind::ApiService,
                "",
                &api_service_name(&api.group, &api.version),
                json!({"spec": spec}),
            );
            manifest.object["metadata"]["annotations"] = annotations.clone();
            manifest.labelled_for(CSV, &self.csv.metadata).component_of(self.csv)
        };
        self.apis().filter(|api| seen.insert((&api.group, &api.version))).map(manifest).collect()
    }

    /// The configurations of its admission webhooks. `live` has the CSV's own, whose names are kept.
    pub fn configurations(
        self,
        certificate: &Certificate,
        group: &OperatorGroup,
        live: &[(Kind, Component)],
    ) -> Vec<Manifest> {
        let manifest = |definition: &WebhookDefinition| {
            let (kind, name) = (configuration_kind(definition)?, &definition.generate_name);
            let mut webhook = json!({
                "name": name, "rules": definition.rules, "clientConfig": self.client_config(definition, None, certificate),
                "namespaceSelector": groups::webhook_selector(group), "objectSelector": definition.object_selector,
                "failurePolicy": definition.failure_policy, "matchPolicy": definition.match_policy,
                "sideEffects": definition.side_effects, "timeoutSeconds": definition.timeout_seconds,
                "admissionReviewVersions": definition.admission_review_versions,
            });
            if kind == Kind::MutatingWebhookConfiguration {
                webhook["reinvocationPolicy"] = json!(definition.reinvocation_policy);
            }
            // The suffix is not random, so that a create whose answer is lost can be repeated.
            let new_name =
                || format!("{name}-{:.5}", digest(&self.csv.metadata.uid).to_lowercase());
            let found = live
                .iter()
                .find(|(other, live)| *other == kind && live.label(DEFINITION_LABEL) == Some(name));
            let object_name = found.map_or_else(new_name, |(_, live)| live.name().to_owned());
            let mut manifest =
                Manifest::new(kind, "", &object_name, json!({"webhooks": [webhook]}));
            manifest.object["metadata"]["generateName"] = format!("{name}-").into();
            let manifest =
                manifest.labelled_for(CSV, &self.csv.metadata).label(DEFINITION_LABEL, name);
            Some(
                manifest
                    .label("olm.webhook-description-hash", &definition_hash(definition))
                    .following_inputs(self.csv.has_worked()),
            )
        };
        self.webhooks().filter_map(manifest).collect()
    }

    /// The name of each CRD whose objects it converts, and that CRD's `spec.conversion`.
    pub fn conversions(self, certificate: &Certificate) -> Vec<(&'a str, Value)> {
        let conversion = |definition: &WebhookDefinition| {
            let client = self.client_config(definition, Some("/"), certificate);
            json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": definition.admission_review_versions}})
        };
        self.converted_crds().map(|(crd, definition)| (crd, conversion(definition))).collect()
    }

    fn converted_crds(self) -> impl Iterator<Item = (&'a str, &'a WebhookDefinition)> {
        let converters =
            self.webhooks().filter(|definition| definition.type_ == WebhookType::ConversionWebhook);
        // Of two definitions for one CRD, the last is written.
        let all = converters.flat_map(|definition| {
            definition.conversion_crds.iter().map(move |crd| (crd.as_str(), definition))
        });
        all.collect::<std::collections::BTreeMap<_, _>>().into_iter()
    }

    fn client_config(
        self,
        definition: &WebhookDefinition,
        default_path: Option<&str>,
        certificate: &Certificate,
    ) -> Value {
        let path = definition.webhook_path.as_deref().or(default_path);
        let service = json!({"namespace": self.csv.home(), "name": self.service(), "port": port(definition.container_port), "path": path});
        json!({"service": service, "caBundle": certificate.encoded_ca()})
    }

    /// The CRDs whose conversion must end when the CSV goes, if it still points at this server.
    pub fn conversions_to_reset(self, chain: &Chain) -> Vec<&'a str> {
        // A predecessor's webhook still answers only if this CSV never took its pods over.
        let heirs = || {
            chain.successors.iter().chain(
                chain
                    .predecessors
                    .iter()
                    .filter(|csv| !csv.is_terminating() && !phase::has_started(self.csv)),
            )
        };
        let is_inherited = |crd: &str| {
            heirs()
                .flat_map(|csv| servers(csv))
                .flat_map(Server::converted_crds)
                .any(|(other, _)| other == crd)
        };
        self.converted_crds().map(|(crd, _)| crd).filter(|crd| !is_inherited(crd)).collect()
    }

    /// Whether a CRD's `spec.conversion` points at it.
    pub fn converts(self, conversion: &Value) -> bool {
        let service = &conversion["webhook"]["clientConfig"]["service"];
        service["namespace"] == self.csv.home() && service["name"] == self.service()
    }

    /// The subjects that stay in one of its shared bindings when the CSV goes. It is `None` if the binding stays as it is.
    pub fn remaining_subjects(self, chain: &Chain, binding: &Value) -> Option<Vec<Value>> {
        let is_inherited = chain
            .relatives()
            .flat_map(|csv| servers(csv))
            .any(|server| server.deployment == self.deployment);
        let is_managed = Component::of(Kind::ClusterRoleBinding, binding)
            .label(towline_kube_types::olm::MANAGED_LABEL)
            .is_some();
        let subjects = items(&binding["subjects"]);
        let others: Vec<_> = subjects
            .iter()
            .filter(|subject| subject["namespace"] != self.csv.home())
            .cloned()
            .collect();
        (is_managed && !is_inherited && others.len() < subjects.len()).then_some(others)
    }
}

fn port(declared: Option<i32>) -> i32 {
    declared.filter(|port| *port > 0).unwrap_or(DEFAULT_PORT)
}

fn configuration_kind(definition: &WebhookDefinition) -> Option<Kind> {
    match definition.type_ {
        WebhookType::ValidatingAdmissionWebhook => Some(Kind::ValidatingWebhookConfiguration),
        WebhookType::MutatingAdmissionWebhook => Some(Kind::MutatingWebhookConfiguration),
        _ => None,
    }
}

/// OLM's hash of a definition. Go writes the fields of rules and selectors in an order that is not the alphabet's.
pub(crate) fn definition_hash(definition: &WebhookDefinition) -> String {
    struct InGoOrder<'a>(&'a Value);

    impl Serialize for InGoOrder<'_> {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            const ORDER: &str = "generateName type deploymentName containerPort targetPort rules failurePolicy matchPolicy objectSelector \
                sideEffects timeoutSeconds admissionReviewVersions reinvocationPolicy webhookPath conversionCRDs \
                operations apiGroups apiVersions resources scope matchLabels matchExpressions key operator values";
            match self.0 {
                Value::Array(members) => serializer.collect_seq(members.iter().map(InGoOrder)),
                // The keys of `matchLabels` are the author's own, and are sorted.
                Value::Object(fields)
                    if fields.keys().all(|key| ORDER.split(' ').any(|known| known == key)) =>
                {
                    serializer.collect_map(
                        ORDER.split(' ').filter_map(|key| Some((key, InGoOrder(fields.get(key)?)))),
                    )
                }
                other => other.serialize(serializer),
            }
        }
    }
    olm_hash(&InGoOrder(&json!(definition)), "\n")
}
