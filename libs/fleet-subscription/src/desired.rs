//! What is declared for one cluster.

use serde_json::{Value, json};
use towline_documents::json::{entries, section, text};
use towline_install_plan::olm_hash;
use towline_kube_types::v1alpha1::{
    Adopt, DesiredState, FLEET_SUBSCRIPTION_LABEL, FleetOverride, FleetSubscriptionSpec,
    INSTALLED_FOR_LABEL, NamespaceTemplate, OperatorGroupTemplate,
};

/// One operator in one cluster, with any override merged in.
#[derive(Clone, Debug, PartialEq)]
pub struct Desired {
    /// The FleetSubscription that declares it. Without one, no existing Subscription is changed.
    pub owner: Option<String>,
    /// Its namespace.
    pub namespace: NamespaceTemplate,
    /// Its package.
    pub package: String,
    /// Whether it should be installed.
    pub state: DesiredState,
    /// A hash of all that is declared. A guest has to wait for its turn only when that changes.
    pub revision: String,
    pub(crate) adopt: Adopt,
    pub(crate) group: Option<OperatorGroupTemplate>,
    /// The CatalogSource's `name` and `spec`.
    pub(crate) catalog: Option<Value>,
    /// The Subscription's `annotations` and `spec`.
    pub(crate) subscription: Value,
}

impl Desired {
    /// `global` is the namespace of the cluster's global catalogs.
    pub fn new(
        owner: Option<&str>,
        spec: &FleetSubscriptionSpec,
        own: Option<&FleetOverride>,
        global: &str,
    ) -> Self {
        let (mut subscription, mut catalog) =
            (json!(spec.subscription), json!(spec.catalog_source));
        if let Some(own) = own {
            merge(&mut subscription, &json!(own.subscription));
            merge(&mut catalog, &json!(own.catalog_source));
        }
        let fields = section(&mut subscription, "spec");
        if fields["source"].is_null() {
            fields["source"] = catalog["name"].clone();
        }
        if fields["sourceNamespace"].is_null() {
            fields["sourceNamespace"] =
                if fields["source"] == catalog["name"] { &*spec.namespace.name } else { global }
                    .into();
        }
        let state = own.and_then(|own| own.state).unwrap_or(spec.state);
        Self {
            owner: owner.map(str::to_owned),
            namespace: spec.namespace.clone(),
            package: spec.subscription.spec.name.clone(),
            state,
            revision: olm_hash(
                &json!([spec.namespace, spec.operator_group, catalog, subscription, state]),
                "",
            ),
            adopt: spec.adopt,
            group: spec.operator_group.clone(),
            catalog: Some(catalog).filter(|catalog| !catalog.is_null()),
            subscription,
        }
    }

    /// The name of its CatalogSource, if it declares one.
    pub fn catalog_name(&self) -> Option<&str> {
        self.catalog.as_ref().map(|catalog| text(&catalog["name"]))
    }

    /// The keys of the annotations that it declares.
    pub fn annotations(&self) -> impl Iterator<Item = &String> {
        entries(&self.subscription["annotations"]).map(|(key, _)| key)
    }

    /// The name that a new Subscription gets.
    pub fn subscription_name(&self) -> String {
        object_name(&self.package)
    }

    /// The label on what is made for it.
    pub(crate) fn label(&self) -> Value {
        match &self.owner {
            Some(owner) => json!({FLEET_SUBSCRIPTION_LABEL: owner}),
            None => {
                json!({INSTALLED_FOR_LABEL: self.subscription_name()})
            }
        }
    }
}

/// A package's name in a form that any object and any label can have.
pub fn object_name(package: &str) -> String {
    let legal = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    package.chars().take(63).map(legal).collect::<String>().trim_matches('-').to_owned()
}

/// Merges maps, and replaces anything else.
fn merge(base: &mut Value, change: &Value) {
    match (base, change) {
        (Value::Object(base), Value::Object(change)) => {
            for (key, value) in change {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (_, Value::Null) => {}
        (base, _) => base.clone_from(change),
    }
}
