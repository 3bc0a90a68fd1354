//! Which operators block an upgrade of their cluster, and the nearest version of each that would not.

use towline_catalog::platform::{Release, upgrade_blocker};
use towline_catalog::property::MAX_OPENSHIFT_VERSION;
use towline_catalog::{Bundle, Property};
use towline_install_plan::CsvFacts;
use towline_kube_types::olm::ClusterServiceVersion;
use towline_proto::v1::PlatformBlocker;
use towline_resolver::Upgrades;
use towline_upgrade_policy::{NoPath, shortest_path};

use crate::view::{self, View, name};

/// Why a CSV keeps its cluster from an upgrade to `target`, if it does.
pub fn cause(csv: &ClusterServiceVersion, target: Release) -> Option<String> {
    match view::installed(csv) {
        (installed, None) => cause_in(&installed.properties, target),
        (_, Some(_)) => Some("has properties that cannot be read".to_owned()),
    }
}

/// The same, with the way out for a CSV of this Subscription. `view` is `None` if its catalogs are not known.
pub fn blocker(
    view: Option<&View>,
    subscription: &str,
    csv: &ClusterServiceVersion,
    target: Release,
) -> Option<PlatformBlocker> {
    let cause = cause(csv, target)?;
    Some(match path(view, subscription, csv, target) {
        Ok(path) => PlatformBlocker { cause, path, obstacle: String::new() },
        Err(obstacle) => PlatformBlocker { cause, path: Vec::new(), obstacle },
    })
}

fn cause_in(properties: &[Property], target: Release) -> Option<String> {
    let maxima = properties.iter().filter(|property| &*property.kind == MAX_OPENSHIFT_VERSION);
    upgrade_blocker(maxima.map(|property| &*property.value), Some(target.previous()))
}

/// Bans bind the path. A pin does not, because whoever upgrades the cluster can move it.
fn path(
    view: Option<&View>,
    subscription: &str,
    csv: &ClusterServiceVersion,
    target: Release,
) -> Result<Vec<String>, String> {
    let view = view.ok_or("its catalog has not been read")?;
    let subscription = view.subscriptions.iter().find(|own| name(own.as_ref()) == subscription);
    let subscription = subscription.ok_or("no Subscription upgrades it")?;
    let package =
        view.package(subscription).ok_or("its catalog has not been read, or lacks its package")?;
    let (spec, server) =
        (&subscription.spec, format!("1.{}.{}", target.previous().kubernetes_minor(), u16::MAX));
    // The operator is upgraded before its cluster, so it has to run on the release before too.
    let supports = |bundle: &Bundle| {
        let min_kube_version = bundle.min_kube_version.as_deref().unwrap_or_default().to_owned();
        cause_in(&bundle.properties, target).is_none()
            && !CsvFacts { min_kube_version, ..CsvFacts::default() }.needs_newer_than(&server)
    };
    let upgrades = Upgrades::new(package, Some(&*spec.channel).filter(|name| !name.is_empty()));
    let bans: Vec<_> = view.limits.iter().filter(|ban| ban.package == spec.name).collect();
    let installed = view::installed(csv).0;
    // An old bundle that declares no maximum is no way out.
    let is_goal = |bundle: &Bundle| bundle.version > installed.version && supports(bundle);
    match shortest_path(&upgrades, &installed, &bans, &is_goal) {
        Ok(path) => Ok(path.iter().map(ToString::to_string).collect()),
        Err(NoPath::NotOffered) => {
            let mut channels = package.channels.iter().filter(|channel| {
                let mut bundles =
                    channel.entries.iter().filter_map(|entry| package.bundle(&entry.name));
                bundles.any(is_goal)
            });
            Err(channels.next().map_or(
                "its catalog has no version for that release".to_owned(),
                |other| {
                    format!(
                        "its channel has no version for that release, but the channel {:.253} has",
                        other.name
                    )
                },
            ))
        }
        Err(no_path) => Err(format!("a newer version would not block, but {no_path}")),
    }
}
