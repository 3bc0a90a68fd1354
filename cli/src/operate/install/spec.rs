//! Works out what to declare for a package, from its catalog and the flags.

use anyhow::{Context, bail, ensure};
use towline_catalog::VersionFilter;
use towline_fleet_subscription::object_name;
use towline_kube_types::olm::VERSION_ANNOTATION;
use towline_kube_types::v1alpha1::{
    FleetSubscriptionSpec, OperatorGroupTemplate, SubscriptionTemplateSpec,
};
use towline_proto::v1::DescribePackagesRequest;

use crate::browse::{Found, package_names, packages_in, unknown_package};
use crate::catalog::split_channel;
use crate::services::Services;

const SUGGESTED_NAMESPACE: &str = "operatorframework.io/suggested-namespace";

#[derive(clap::Args)]
pub(super) struct Choices {
    /// The package, and a channel other than its default one
    #[arg(value_name = "PACKAGE[/CHANNEL]")]
    package: String,
    /// The CatalogSource, as NAME or NAMESPACE/NAME [default: the one that has the package]
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Stay within these versions, such as "1.2.x" or "<2.0.0"
    #[arg(long, short, value_name = "RANGE")]
    range: Option<String>,
    /// Have each plan wait for approval, the first one too
    #[arg(long)]
    manual: bool,
    /// The namespaces that it serves [default: all if it can, or else its own]
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',')]
    target_namespaces: Vec<String>,
}

impl Choices {
    /// The declaration, by the catalogs of one guest.
    pub(super) async fn spec(
        &self,
        services: &Services,
        guest: &str,
        namespace: Option<&str>,
    ) -> anyhow::Result<FleetSubscriptionSpec> {
        let (package, channel) = split_channel(&self.package);
        ensure!(!package.is_empty(), "name a package; `towline search` lists them");
        let assumed = namespace.map_or_else(|| object_name(package), str::to_owned);
        let request = DescribePackagesRequest {
            guest: guest.to_owned(),
            namespace: assumed.clone(),
            package: package.to_owned(),
        };
        let mut found = packages_in(services, request).await?;
        if found.is_empty() {
            let what = format!("no catalog that namespace {assumed} sees has a package");
            return Err(unknown_package(
                &what,
                package,
                package_names(services, guest, &assumed).await,
            ));
        }
        if let Some(wanted) = &self.source {
            Found::retain_source(&mut found, wanted, package)?;
        }
        let Found { catalog, overview } = Found::only(&found, package)?;
        let (status, (source_namespace, source)) =
            (&overview.status, catalog.split_once('/').unwrap_or_default());
        let head = match channel {
            Some(wanted) => status.channels.iter().find(|channel| channel.name == wanted),
            None => status.channel_by_default(),
        };
        let head = head.with_context(|| {
            let known: Vec<_> = status.channels.iter().map(|channel| &channel.name).collect();
            format!(
                "package {package:?} has no channel {:?}: choose one of {known:?}",
                channel.unwrap_or_default()
            )
        })?;

        let mut spec = FleetSubscriptionSpec::default();
        let suggested = head.description.annotations.get(SUGGESTED_NAMESPACE);
        // A catalog that is not global can be used only in its own namespace.
        let suggested = suggested
            .filter(|name| namespace.is_none() && source_namespace != assumed && !name.is_empty());
        spec.namespace.name = suggested.cloned().unwrap_or(assumed);
        let modes = head.description.install_modes.iter().filter(|mode| mode.supported);
        let modes: Vec<_> = modes.map(|mode| mode.type_.as_str()).collect();
        let targets: Vec<_> = self
            .target_namespaces
            .iter()
            .map(|name| name.trim().to_owned())
            .filter(|name| !name.is_empty())
            .collect();
        let targets = fitting_targets(&modes, &spec.namespace.name, targets)
            .with_context(|| format!("cannot install {}", head.current_csv))?;
        spec.operator_group = targets.map(|target_namespaces| OperatorGroupTemplate {
            target_namespaces,
            ..OperatorGroupTemplate::default()
        });
        spec.subscription.spec = SubscriptionTemplateSpec {
            name: package.to_owned(),
            channel: head.name.clone(),
            source: source.to_owned(),
            source_namespace: source_namespace.to_owned(),
            install_plan_approval: if self.manual { "Manual" } else { "Automatic" }.to_owned(),
            ..SubscriptionTemplateSpec::default()
        };
        if let Some(range) = &self.range {
            range.parse::<VersionFilter>().context("--range")?;
            spec.subscription.annotations.insert(VERSION_ANNOTATION.to_owned(), range.clone());
        }
        Ok(spec)
    }
}

/// The targets that the OperatorGroup must have, where none means all. It is `None` if an existing group will do too.
fn fitting_targets(
    modes: &[&str],
    own: &str,
    wanted: Vec<String>,
) -> anyhow::Result<Option<Vec<String>>> {
    let has = |mode: &str| modes.contains(&mode);
    let needed = match &wanted[..] {
        [] if modes.is_empty() || (has("AllNamespaces") && has("OwnNamespace")) => return Ok(None),
        [] if has("AllNamespaces") => return Ok(Some(wanted)),
        [] if has("OwnNamespace") => return Ok(Some(vec![own.to_owned()])),
        [] => bail!(
            "it supports only {}, so name what it serves with --target-namespaces",
            modes.join(", ")
        ),
        [only] if only == own => "OwnNamespace",
        [_] => "SingleNamespace",
        _ if has("MultiNamespace") && wanted.iter().any(|name| name == own) => "OwnNamespace",
        _ => "MultiNamespace",
    };
    ensure!(
        modes.is_empty() || has(needed),
        "--target-namespaces needs the install mode {needed}, and it supports only {}",
        modes.join(", ")
    );
    Ok(Some(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_group_fits_the_install_modes() {
        for (modes, wanted, expected) in [
            ("AllNamespaces OwnNamespace", "", "any"),
            ("AllNamespaces", "", ""),
            ("OwnNamespace SingleNamespace", "", "own"),
            ("SingleNamespace", "", "it supports only SingleNamespace, so name"),
            ("SingleNamespace", "apps", "apps"),
            ("SingleNamespace", "own", "--target-namespaces needs the install mode OwnNamespace"),
            ("AllNamespaces", "a b", "--target-namespaces needs the install mode MultiNamespace"),
            ("MultiNamespace", "a own", "--target-namespaces needs the install mode OwnNamespace"),
            ("MultiNamespace", "a b", "a b"),
        ] {
            let supported: Vec<_> = modes.split(' ').collect();
            match fitting_targets(
                &supported,
                "own",
                wanted.split_whitespace().map(String::from).collect(),
            ) {
                Ok(targets) => assert_eq!(
                    targets.map_or("any".to_owned(), |all| all.join(" ")),
                    expected,
                    "{modes}"
                ),
                Err(error) => assert!(
                    expected.len() > 9 && error.to_string().starts_with(expected),
                    "{error}"
                ),
            }
        }
    }
}
