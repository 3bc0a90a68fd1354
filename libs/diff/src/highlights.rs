//! What a plan changes about CRDs, webhooks and images, in words.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use towline_documents::difference::differences;
use towline_documents::json::{items, text};
use towline_install_plan::crd::storage_version;

pub(crate) fn crd(desired: &Value, live: Option<&Value>, previous: &Value) -> Option<String> {
    let name = text(&desired["metadata"]["name"]);
    let Some(live) = live else { return Some(format!("{name} is new")) };
    let [new, old] = [desired, live].map(|crd| {
        let served =
            items(&crd["spec"]["versions"]).iter().filter(|version| version["served"] == true);
        served.map(|version| (text(&version["name"]), version)).collect::<BTreeMap<_, _>>()
    });
    let mut changes = Vec::new();
    for version in new.keys().chain(old.keys()).collect::<BTreeSet<_>>() {
        match (new.get(version), old.get(version)) {
            (Some(_), None) => changes.push(format!("adds version {version}")),
            (None, _) => changes.push(format!("stops serving version {version}")),
            (Some(new), Some(old)) => {
                let found = differences(&new["schema"], &old["schema"], &old["schema"]);
                let rules = found.iter().filter(|found| !found.path.ends_with(".description"));
                let removed = rules.clone().filter(|found| found.desired.is_null()).count();
                changes.extend((rules.count() > 0).then(|| match removed {
                    0 => format!("changes the schema of {version}"),
                    _ => format!("changes the schema of {version}, and removes parts of it"),
                }));
            }
        }
    }
    let moved = storage_version(desired).filter(|new| Some(*new) != storage_version(live));
    changes.extend(moved.map(|version| format!("stores objects as {version}")));
    let [conversion, live_conversion, old_conversion] =
        [desired, live, previous].map(|crd| &crd["spec"]["conversion"]["strategy"]);
    if !differences(conversion, live_conversion, old_conversion).is_empty() {
        changes.push("changes its conversion".to_owned());
    }
    (!changes.is_empty()).then(|| format!("{name} {}", changes.join("; ")))
}

/// `live` is the CSV that is replaced, or null.
pub(crate) fn webhooks(desired: &Value, live: &Value) -> Vec<String> {
    fn served(csv: &Value) -> BTreeMap<String, &Value> {
        let webhooks = items(&csv["spec"]["webhookdefinitions"]).iter();
        let webhooks = webhooks
            .map(|hook| (format!("{} {}", text(&hook["type"]), text(&hook["generateName"])), hook));
        let apis = items(&csv["spec"]["apiservicedefinitions"]["owned"]).iter();
        webhooks
            .chain(apis.map(|api| {
                (format!("APIService {}.{}", text(&api["version"]), text(&api["group"])), api)
            }))
            .collect()
    }
    let (new, old) = (served(desired), served(live));
    let changed = new.iter().filter_map(|(name, hook)| {
        let Some(before) = old.get(name) else { return Some(format!("{name} is new")) };
        // The server fills in a port that the CSV leaves out.
        let found = differences(hook, before, before).into_iter();
        let fields: Vec<_> = found
            .filter(|found| found.path != "containerPort" || !found.desired.is_null())
            .map(|found| found.path)
            .collect();
        (!fields.is_empty()).then(|| format!("{name} changes {}", fields.join(", ")))
    });
    changed
        .chain(
            old.keys().filter(|name| !new.contains_key(*name)).map(|name| format!("{name} goes")),
        )
        .collect()
}

/// `live` is the CSV that is replaced, or null.
pub(crate) fn images(desired: &Value, live: &Value) -> Vec<String> {
    fn used(csv: &Value) -> BTreeMap<String, &str> {
        let mut images = BTreeMap::new();
        for deployment in items(&csv["spec"]["install"]["spec"]["deployments"]) {
            let pod = &deployment["spec"]["template"]["spec"];
            for container in items(&pod["initContainers"]).iter().chain(items(&pod["containers"])) {
                let name = format!("{}/{}", text(&deployment["name"]), text(&container["name"]));
                images.insert(name, text(&container["image"]));
            }
        }
        let related = items(&csv["spec"]["relatedImages"]).iter();
        images.extend(related.map(|image| {
            (format!("related image {}", text(&image["name"])), text(&image["image"]))
        }));
        images
    }
    let (new, old) = (used(desired), used(live));
    let changed = new
        .keys()
        .chain(old.keys())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter(|name| old.get(*name) != new.get(*name));
    let show = |image: Option<&&str>| image.map_or("none", |image| image).to_owned();
    changed
        .map(|name| format!("{name}: {} → {}", show(old.get(name)), show(new.get(name))))
        .collect()
}
