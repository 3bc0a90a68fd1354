//! The faults that a CSV has by itself, whatever the cluster holds.

use std::collections::BTreeSet;

use towline_kube_types::olm::{GROUP, WebhookDefinition, WebhookType};

use crate::phase::{Reason, State};
use crate::{Csv, rules};

/// Kubernetes' limit on a label's value, which the CSV's name becomes.
const MAX_NAME: usize = 63;

/// Fails a CSV that cannot be run as it is written, and names the field.
pub fn validate(csv: &Csv) -> Result<(), State> {
    strategy(csv).map_err(|fault| State::failed(Reason::InvalidInstallStrategy, fault))?;
    let mut seen = BTreeSet::new();
    for (index, definition) in csv.spec.webhookdefinitions.iter().enumerate() {
        let is_new = seen.insert((definition.type_.as_str(), &definition.generate_name));
        webhook(csv, definition, is_new).map_err(|(reason, fault)| {
            State::failed(reason, format!("spec.webhookdefinitions[{index}].{fault}"))
        })?;
    }
    Ok(())
}

fn strategy(csv: &Csv) -> Result<(), String> {
    let install = &csv.spec.install;
    if csv.name().len() > MAX_NAME {
        return Err(format!(
            "metadata.name is longer than {MAX_NAME} characters, so no label can name this CSV"
        ));
    }
    if install.strategy != "deployment" {
        return Err(format!(
            "spec.install.strategy is \"{:.63}\", and must be \"deployment\"",
            install.strategy
        ));
    }
    let mut names = BTreeSet::new();
    for (index, deployment) in install.spec.deployments.iter().enumerate() {
        let field = format!("spec.install.spec.deployments[{index}]");
        if deployment.name.is_empty() || !names.insert(&deployment.name) {
            return Err(format!(
                "{field}.name is empty or repeated; give each Deployment a name of its own"
            ));
        }
        if !deployment.spec.value()["template"]["spec"]["containers"].is_array() {
            return Err(format!("{field}.spec.template.spec.containers is missing"));
        }
    }
    for (list, permissions) in [
        ("permissions", &install.spec.permissions),
        ("clusterPermissions", &install.spec.cluster_permissions),
    ] {
        for (index, permission) in permissions.iter().enumerate() {
            let mut faults = permission.rules.iter().map(rules::fault).enumerate();
            if let Some((rule, fault)) = faults.find_map(|(rule, fault)| Some((rule, fault?))) {
                return Err(format!(
                    "spec.install.spec.{list}[{index}].rules[{rule}] is no rule, because {fault}"
                ));
            }
        }
    }
    Ok(())
}

fn webhook(
    csv: &Csv,
    definition: &WebhookDefinition,
    is_new: bool,
) -> Result<(), (Reason, String)> {
    let invalid = |fault: &str| Err((Reason::InvalidWebhookDescription, fault.to_owned()));
    let is_conversion = definition.type_ == WebhookType::ConversionWebhook;
    if !is_new && !is_conversion {
        return invalid("generateName repeats that of an earlier webhook");
    }
    if csv.deployment(&definition.deployment_name).is_none() {
        return invalid("deploymentName names none of the CSV's Deployments");
    }
    for rule in &definition.rules {
        let has = |list: &Option<Vec<String>>, names: &[&str]| {
            list.iter().flatten().any(|name| names.contains(&name.as_str()))
        };
        if has(&rule.api_groups, &["*", GROUP]) {
            return invalid("rules may name neither all API groups nor operators.coreos.com");
        }
        let configurations =
            ["*", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
        if has(&rule.api_groups, &["admissionregistration.k8s.io"])
            && has(&rule.resources, &configurations)
        {
            return invalid("rules may not cover the configurations of webhooks");
        }
    }
    let is_singleton = || {
        csv.spec.install_modes.iter().all(|mode| mode.supported == (mode.type_ == "AllNamespaces"))
    };
    let fault = match &definition.conversion_crds[..] {
        _ if !is_conversion => return Ok(()),
        _ if !is_singleton() => {
            "type is ConversionWebhook, so spec.installModes must support only AllNamespaces"
                .to_owned()
        }
        [] => "conversionCRDs is empty".to_owned(),
        crds => match crds.iter().find(|crd| !csv.owns_crd(crd)) {
            Some(crd) => format!("conversionCRDs names {crd:.253}, which the CSV does not own"),
            None => return Ok(()),
        },
    };
    Err((Reason::InstallComponentFailed, fault))
}
