//! `olm.catalogImageTemplate`: an image that follows the cluster's Kubernetes version.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use towline_kube_types::olm::IMAGE_TEMPLATE_ANNOTATION;

const VARIABLES: [&str; 3] =
    ["{kube_major_version}", "{kube_minor_version}", "{kube_patch_version}"];

/// The image for a `gitVersion` such as `v1.33.2+k3s1`; or, as an error, as much of it as could be filled in.
pub(super) fn resolve(template: &str, git_version: &str) -> Result<String, String> {
    let numbers = git_version.trim_start_matches('v').split(['.', '-', '+']);
    let numbers = numbers.take_while(|number| number.parse::<u32>().is_ok());
    let image = VARIABLES
        .iter()
        .zip(numbers)
        .fold(template.trim().to_owned(), |image, (name, n)| image.replace(name, n));
    if image.is_empty() || image.contains(['{', '}']) { Err(image) } else { Ok(image) }
}

pub(super) fn conditions(resolved: &Result<String, String>) -> Vec<Condition> {
    let (Ok(image) | Err(image)) = resolved;
    let (status, reason, summary) = if resolved.is_ok() {
        ("True", "AllTemplatesResolved", "catalog image reference was successfully resolved".into())
    } else {
        let summary = format!("{IMAGE_TEMPLATE_ANNOTATION} may use only {}", VARIABLES.join(", "));
        ("False", "UnableToResolve", summary)
    };
    let condition = |kind: &str, message: String| Condition {
        type_: kind.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: None,
        // The status writer sets it.
        last_transition_time: Time(jiff::Timestamp::UNIX_EPOCH),
    };
    vec![
        condition("TemplatesHaveResolved", summary),
        condition("ResolvedImage", format!("{image:.1000}")),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_filled_in() {
        let template = "r.test/c:{kube_major_version}.{kube_minor_version}.{kube_patch_version}";
        for version in ["v1.33.2", "v1.33.2+k3s1", "1.33.2-eks-4"] {
            assert_eq!(resolve(template, version).unwrap(), "r.test/c:1.33.2");
        }
        assert_eq!(resolve(template, "v1.33").unwrap_err(), "r.test/c:1.33.{kube_patch_version}");
        assert!(resolve("r.test/c:{ocp}", "v1.33.2").is_err());
    }
}
