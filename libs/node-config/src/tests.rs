//! A management cluster held as JSON, which tests edit and resolve.

mod corpus;
mod history;
mod hostile;
mod previews;
mod reports;
mod secrets;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::publish::{self, Plan, Refusal, State, Write};
use crate::{
    Error, ImageInfo, Inputs, Kind, Name, Object, Objects, Operator, Parser, Resolved, resolve,
    token,
};

const TOKEN: &str = "00000000-0000-4000-8000-000000000000";

fn now() -> Timestamp {
    "2026-01-01T00:00:00Z".parse().unwrap()
}

fn pool() -> Name {
    Name::new("clusters", "workers")
}

#[derive(Clone)]
struct World {
    objects: Vec<Value>,
    images: Value,
    operator: Operator,
}

impl World {
    fn example() -> Self {
        let objects =
            serde_saphyr::from_multiple(include_str!("../../../examples/nodepool/objects.yaml"))
                .unwrap();
        let images =
            serde_json::from_str(include_str!("../../../examples/nodepool/image-info.json"))
                .unwrap();
        Self { objects, images, operator: Operator::default() }
    }

    /// Applies a merge patch to the first object of this kind or name.
    fn edit(mut self, which: &str, patch: &Value) -> Self {
        let found =
            self.objects.iter_mut().find(|o| o["kind"] == which || o["metadata"]["name"] == which);
        merge(found.unwrap(), patch);
        self
    }

    fn with(mut self, object: Value) -> Self {
        self.objects.push(object);
        self
    }

    fn without(mut self, which: &str) -> Self {
        self.objects
            .retain(|object| object["kind"] != which && object["metadata"]["name"] != which);
        self
    }

    fn annotated(self, image: &str) -> Self {
        self.edit("NodePool", &json!({"metadata": {"annotations": {crate::HAPROXY_IMAGE: image}}}))
    }

    fn configured(self, config: &str) -> Self {
        self.edit("max-pods", &json!({"data": {"config": config}}))
    }

    fn proxied(self, url: &str, no_proxy: &str) -> Self {
        let proxy = json!({"httpsProxy": url, "noProxy": no_proxy});
        self.edit("HostedCluster", &json!({"spec": {"configuration": {"proxy": proxy}}}))
    }

    fn on_shared_ingress(self) -> Self {
        let azure = json!({"azureAuthenticationConfig": {"azureAuthenticationConfigType": "ManagedIdentities"}});
        self.edit(
            "HostedCluster",
            &json!({"spec": {"platform": {"type": "Azure", "azure": azure}}}),
        )
        .with(json!({
            "kind": "Service",
            "metadata": {"namespace": "hypershift-sharedingress", "name": "router"},
            "status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.7"}]}},
        }))
    }

    fn with_release(mut self, version: &str) -> Self {
        let image = |name: &str| format!("registry.example.com/{name}:{version}");
        let images =
            json!({"haproxy-router": image("haproxy-router"), "hypershift": image("hypershift")});
        self.images["releases"][image("release")] = json!({"version": version, "images": images});
        self
    }

    /// Adds a token Secret as HyperShift would: the same meaning, in bytes that are not ours.
    fn running(self, source: &Self, created: &str) -> (Self, String) {
        let resolved = source.resolved();
        let texts: Vec<_> = crate::document::unjoin(&resolved.rendering.config)
            .into_iter()
            .map(|text| text.replacen("metadata:\n", "metadata:\n  creationTimestamp: null\n", 1))
            .collect();
        let config = crate::document::join(texts.iter().map(String::as_str).collect());
        let hash = resolved.context.version_hash(&config);
        let mut secret = token_secret("clusters-acme", &hash, &config, &resolved.version);
        secret["metadata"]["creationTimestamp"] = created.into();
        (self.with(secret), hash)
    }

    fn settled(self) -> Self {
        self.clone().running(&self, "2025-01-01T00:00:00Z").0
    }

    fn booting(self, kind: &str, name: &str, user_data: &str) -> Self {
        let spec = json!({"bootstrap": {"dataSecretName": user_data}});
        let spec = if kind == "Machine" { spec } else { json!({"template": {"spec": spec}}) };
        self.with(json!({"kind": kind, "metadata": {"namespace": "clusters-acme", "name": name}, "spec": spec}))
    }

    fn index(&self) -> Objects {
        let mut objects = Objects::default();
        objects.extend(
            self.objects.iter().map(|o| Object::read(Kind::of(o).unwrap(), o.clone(), "").unwrap()),
        );
        objects
    }

    fn inputs(&self) -> Inputs {
        self.index().inputs(&pool(), &self.operator).unwrap()
    }

    fn image_info(&self) -> ImageInfo {
        serde_json::from_value(self.images.clone()).unwrap()
    }

    fn resolve(&self) -> Result<Resolved, Error> {
        resolve(&self.inputs(), &self.image_info(), &Parser::default())
    }

    fn resolved(&self) -> Resolved {
        self.resolve().unwrap()
    }

    fn error(&self) -> String {
        self.resolve().err().expect("an error").to_string()
    }

    fn hash(&self) -> String {
        self.resolved().rendering.config_version_hash
    }

    fn reasons(&self) -> Vec<&'static str> {
        self.resolved().live.unwrap().changes.iter().map(|change| change.reason).collect()
    }

    fn plan(
        &self,
        recorded: Option<&str>,
        memory: Option<&publish::LastPublished>,
    ) -> Result<Plan, Refusal> {
        let state = State { secrets: &self.index().published(&pool()), recorded, memory };
        publish::plan(&self.inputs(), &self.resolved(), state, &Parser::default(), TOKEN, now())
    }

    fn written(self, writes: &[Write]) -> Self {
        writes.iter().fold(self, |world, write| match write {
            Write::Create(_, object) => world.with(object.clone()),
            Write::Patch(name, patch) => world.edit(&name.name, patch),
        })
    }

    /// The world once its Secrets are written, and their hash.
    fn published(self, recorded: Option<&str>) -> (Self, String) {
        let plan = self.plan(recorded, None).unwrap();
        (self.written(&plan.writes), plan.hash)
    }
}

fn token_secret(namespace: &str, hash: &str, config: &str, version: &str) -> Value {
    let config = String::from_utf8(token::pack(config, true)).unwrap();
    json!({
        "kind": "Secret",
        "metadata": {"namespace": namespace, "name": format!("token-workers-{hash}")},
        "stringData": {"config": config, "release-version": version},
    })
}

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else { return *target = patch.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in patch {
        if value.is_null() {
            target.as_object_mut().unwrap().remove(key);
        } else {
            merge(&mut target[key], value);
        }
    }
}
