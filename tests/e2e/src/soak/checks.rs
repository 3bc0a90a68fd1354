//! What must hold in a namespace once the faults have stopped.
//!
//! Each check returns an error for a flaw that may still go away, and panics for one that cannot.

use super::*;

fn require(holds: bool, what: String) -> Result<(), String> {
    holds.then_some(()).ok_or(what)
}

/// Every Subscription is at its head.
pub(super) fn installed(namespace: &Namespace, heads: &Heads) -> Result<(), String> {
    let subscriptions = namespace.list("Subscription");
    let packages: Vec<_> =
        subscriptions.iter().map(|subscription| text(subscription, "/spec/name")).collect();
    let dependents = usize::from(packages.contains(&"gamma"));
    let dependencies = packages.iter().filter(|package| **package == DEPENDENCY).count();
    assert!(dependencies <= dependents, "{} has {packages:?}", namespace.name);
    require(dependencies == dependents, "the dependency has no Subscription".into())?;

    let mut planned = BTreeMap::new();
    for plan in namespace.list("InstallPlan") {
        let (name, phase) = (text(&plan, "/metadata/name"), text(&plan, "/status/phase"));
        require(phase == "Complete", format!("{name} is {phase:?}"))?;
        for csv in plan["spec"]["clusterServiceVersionNames"].as_array().unwrap() {
            let earlier = planned.insert(csv.to_string(), name.to_owned());
            assert_eq!(earlier, None, "{}: {name} is a second plan for {csv}", namespace.name);
        }
    }

    let csvs = namespace.list("ClusterServiceVersion");
    require(csvs.len() == packages.len(), format!("{} CSVs for {packages:?}", csvs.len()))?;
    for (subscription, package) in subscriptions.iter().zip(packages) {
        let (status, head) = (&subscription["status"], heads[package]);
        let csv = bundle(package, head).name();
        let done = status["installedCSV"] == csv && status["state"] == "AtLatestKnown";
        require(done, format!("{package} is not at {csv}: {status}"))?;
        runs(namespace, package, head)?;
    }
    Ok(())
}

/// This version of a package runs, with all its objects.
fn runs(namespace: &Namespace, package: &str, major: u32) -> Result<(), String> {
    let csv = bundle(package, major).name();
    let mut csvs = namespace.list("ClusterServiceVersion");
    csvs.retain(|found| text(found, "/metadata/name").starts_with(package));
    let has_succeeded = matches!(&csvs[..], [only] if only["metadata"]["name"] == csv && only["status"]["phase"] == "Succeeded");
    require(has_succeeded, format!("{csv} has not succeeded alone"))?;

    let owned = format!("olm.owner%3D{csv}");
    let counts =
        ["Role", "RoleBinding", "Deployment"].map(|kind| namespace.select(kind, &owned).len());
    assert_eq!(counts, [1, 1, 1], "{}: the role, binding and Deployment of {csv}", namespace.name);
    namespace.get("ServiceAccount", package);
    namespace.get("CustomResourceDefinition", &format!("widgets.{package}.soak.test"));
    let version = namespace.get("ConfigMap", package)["data"]["version"].take();
    assert_eq!(version, major.to_string(), "{}: the ConfigMap of {csv}", namespace.name);
    Ok(())
}

/// Every Subscription that has a version before its head is back at that one.
pub(super) fn rolled_back(namespace: &Namespace, heads: &Heads) -> Result<(), String> {
    for subscription in namespace.list("Subscription") {
        let (package, status) = (text(&subscription, "/spec/name"), &subscription["status"]);
        if heads[package] > 1 {
            let is_back = condition(&subscription, "RolledBack")["status"] == "True";
            require(is_back, format!("{package} is not rolled back: {status}"))?;
            runs(namespace, package, heads[package] - 1)?;
        }
    }
    Ok(())
}

/// Every operator is gone.
pub(super) fn uninstalled(namespace: &Namespace) -> Result<(), String> {
    for kind in ["Subscription", "ClusterServiceVersion"] {
        let left = namespace.list(kind);
        require(left.is_empty(), format!("{kind}s are left: {}", json!(left)))?;
    }
    Ok(())
}
