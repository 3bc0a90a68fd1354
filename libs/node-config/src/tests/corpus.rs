//! Agreement with what HyperShift's own code produced.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{World, now, pool, token_secret};
use crate::document::{join, unjoin};
use crate::janitor::{self, Pool, Verdict};
use crate::secret::{NODE_POOL, PUBLISHED, Role};
use crate::{ImageSource, Operator, Parser, Release, resolve, token};

fn path(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("TOWLINE_CORPUS").expect("TOWLINE_CORPUS"))
        .join("hypershift")
        .join(name)
}

fn read(path: PathBuf) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn world(input: &Value) -> World {
    let mut operator = Operator::from_env(|name| input["env"][name].as_str().map(str::to_owned));
    let overrides = input["registryOverrides"].as_object().unwrap();
    let overrides: Vec<_> =
        overrides.iter().map(|(source, mirror)| format!("{source}={}", text(mirror))).collect();
    operator.overrides = overrides.join(",").parse().unwrap();
    World { objects: input["objects"].as_array().unwrap().clone(), images: input.clone(), operator }
}

/// The vectors that succeed, or those that fail, by name.
fn vectors(failing: bool) -> BTreeMap<String, (World, Value)> {
    let all = std::fs::read_dir(path("vectors/generate"))
        .unwrap()
        .map(|entry| read(entry.unwrap().path()));
    let chosen = all.filter(|vector| vector["expected"]["error"].is_string() == failing);
    chosen
        .map(|vector| {
            (
                text(&vector["name"]).to_owned(),
                (world(&vector["input"]), vector["expected"].clone()),
            )
        })
        .collect()
}

fn live_secret(expected: &Value) -> Value {
    let version = text(&expected["secrets"][0]["data"]["release-version"]);
    token_secret(
        "clusters-demo",
        text(&expected["configVersionHash"]),
        text(&expected["joinedConfig"]),
        version,
    )
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_a_live_secret_gives_hypershifts_bytes_and_hashes() {
    let vectors = vectors(false);
    assert_eq!(vectors.len(), 57);
    for (name, (world, expected)) in vectors {
        assert_eq!(world.resolved().rollout(), None, "{name}");
        let resolved = world.with(live_secret(&expected)).resolved();
        assert_eq!(resolved.context.global, expected["globalConfig"], "{name}");
        assert_eq!(resolved.rendering.config, expected["joinedConfig"], "{name}");
        assert_eq!(resolved.rendering.config_hash, expected["configHash"], "{name}");
        assert_eq!(resolved.rendering.config_version_hash, expected["configVersionHash"], "{name}");
        assert_eq!(resolved.rollout(), Some(false), "{name}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_the_haproxy_image_and_its_source() {
    for (name, (world, expected)) in vectors(false) {
        let resolved = world.resolved();
        let source = match name.as_str() {
            name if name.starts_with("annotation-") || name == "shared-ingress-annotation" => {
                ImageSource::Annotation
            }
            "shared-ingress-default-image" => ImageSource::Default,
            name if name.starts_with("shared-ingress-") => ImageSource::Environment,
            _ => ImageSource::Release,
        };
        assert_eq!(resolved.haproxy_image_source, source, "{name}");
        let pod = expected["haproxyFiles"]["/etc/kubernetes/manifests/kube-apiserver-proxy.yaml"]
            .as_str();
        let runs_it =
            pod.is_some_and(|pod| pod.contains(&format!("image: {}\n", resolved.haproxy_image)));
        assert_eq!(runs_it, resolved.variant() == "HAProxy", "{name}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_errors_name_the_object() {
    let errors: Vec<_> = vectors(true).into_values().map(|(world, _)| world.error()).collect();
    let objects = [
        "clusters/absent",
        "mine",
        "clusters-demo",
        "hypershift-sharedingress/router",
        "clusters/user-ca",
    ];
    assert_eq!(errors.len(), objects.len());
    for (error, object) in errors.iter().zip(objects) {
        assert!(error.contains(object), "{error}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_between_any_two_vectors_a_rollout_is_a_moved_hash() {
    let (vectors, parser) = (vectors(false), Parser::default());
    let secrets = vectors.iter().map(|(name, (_, expected))| {
        let object = crate::Object::read(crate::Kind::Secret, live_secret(expected), "").unwrap();
        (name, object, &expected["configVersionHash"])
    });
    let secrets: Vec<_> = secrets.collect();
    for (to, (world, expected)) in &vectors {
        let (objects, images) = (world.index(), world.image_info());
        for (from, secret, hash) in &secrets {
            let mut objects = objects.clone();
            objects.insert(secret.clone());
            let resolved =
                resolve(&objects.inputs(&pool(), &world.operator).unwrap(), &images, &parser)
                    .unwrap();
            let moves = **hash != expected["configVersionHash"];
            assert_eq!(resolved.rollout(), Some(moves), "{from} to {to}");
            assert_eq!(resolved.live.unwrap().changes.is_empty(), !moves, "{from} to {to}");
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_documents_agree_in_meaning() {
    let (cases, parser) = (read(path("vectors/documents.json")), Parser::default());
    assert_eq!(cases.as_array().unwrap().len(), 31);
    for case in cases.as_array().unwrap() {
        let budget = towline_documents::Budget::new(crate::yaml::LIMITS);
        let (name, ours) =
            (&case["name"], parser.config(text(&case["input"]["document"]), &budget, &mut 0));
        let Some(joined) = case["expected"]["joinedConfig"].as_str() else {
            assert!(ours.is_err(), "{name}");
            continue;
        };
        let ours = ours.unwrap();
        let ours = join(ours.iter().map(|document| &*document.meaning).collect());
        let meanings = |joined| {
            let mut all: Vec<_> = unjoin(joined)
                .into_iter()
                .map(|text| parser.document(text, &budget).unwrap().meaning.clone())
                .collect();
            all.sort();
            all
        };
        assert_eq!(meanings(&ours), meanings(joined), "{name}");
        assert_eq!(
            meanings(&ours).iter().map(|text| &**text).collect::<Vec<_>>(),
            unjoin(&ours),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_published_secrets_hold_what_hypershifts_do() {
    for (name, (world, expected)) in vectors(false) {
        let (world, hash) = world.with(live_secret(&expected)).published(None);
        assert_eq!(hash, expected["configVersionHash"], "{name}");
        let secrets = world.index().published(&pool());
        for (ours, theirs) in secrets.iter().zip(expected["secrets"].as_array().unwrap()) {
            for (key, value) in
                theirs["data"].as_object().unwrap().iter().filter(|(key, _)| *key != "config")
            {
                let value = text(value)
                    .replace("clusters/workers", "clusters/towline-workers")
                    .replace("\\u0026", "&");
                assert_eq!(ours.text(key), value, "{name}: {key}");
            }
            let keys = theirs["annotations"].as_object().unwrap().keys();
            let missing: Vec<_> = keys.filter(|key| !ours.annotations.contains_key(*key)).collect();
            assert_eq!(missing, ["hypershift.openshift.io/nodePool"], "{name}");
        }
        assert_eq!(secrets.len(), 2, "{name}");
        assert_eq!(
            secrets[0].token.as_ref().unwrap().config().unwrap(),
            expected["joinedConfig"],
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_the_janitor_agrees_except_where_it_is_safer() {
    let cases = read(path("vectors/janitor.json"));
    assert_eq!(cases.as_array().unwrap().len(), 19);
    let mut safer = Vec::new();
    for case in cases.as_array().unwrap() {
        let name = text(&case["input"]["secret"]).split_once('/').unwrap().1;
        let all = world(&case["input"]);
        let mut secret =
            all.objects.iter().find(|object| object["metadata"]["name"] == name).unwrap().clone();
        let rest = all.without(name);
        let renamed = name
            .replace("token-", Role::Token.prefix())
            .replace("user-data-", Role::UserData.prefix());
        let owner = secret["metadata"]["annotations"]["hypershift.openshift.io/nodePool"].clone();
        let marks = json!({"name": renamed, "labels": {PUBLISHED: "true"}, "annotations": {NODE_POOL: owner}});
        super::merge(&mut secret["metadata"], &marks);

        let inputs = rest.index().inputs(&pool(), &rest.operator);
        let resolved = inputs.as_ref().and_then(|_| rest.resolve().ok());
        let state = inputs.as_ref().map_or(Pool::Missing, |inputs| Pool::Present {
            inputs,
            resolved: resolved.as_ref(),
            published: Some("a1955b8c"),
        });
        let ours = rest.with(secret).index().published(&pool());
        let verdict =
            ours.first().map_or(Verdict::Keep, |secret| janitor::judge(secret, state, [], now()));
        let expiry = match &verdict {
            Verdict::Patch(patch) => patch["metadata"]["annotations"][token::EXPIRY].as_str(),
            _ => ours
                .first()
                .and_then(|secret| secret.annotations.get(token::EXPIRY))
                .map(String::as_str),
        };
        let outcome = match verdict {
            Verdict::Delete => "deleted",
            _ if expiry.is_some() => "expiry-set",
            _ => "kept",
        };
        assert_eq!(expiry, case["expected"]["expiresAt"].as_str(), "{}", case["name"]);
        if outcome != case["expected"]["outcome"] {
            assert_eq!(outcome, "kept", "{}", case["name"]);
            safer.push(text(&case["name"]));
        }
    }
    assert_eq!(safer, ["prefix-without-dash-other-namespace", "paused-stale-user-data"]);
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_a_real_release_is_read() {
    let json = std::fs::read(path("release/4.10-image-references.json")).unwrap();
    let release = Release::from_image_references(&json).unwrap();
    assert!(release.version.starts_with("4.10."));
    assert_eq!(release.images.keys().collect::<Vec<_>>(), ["haproxy-router"]);
}
