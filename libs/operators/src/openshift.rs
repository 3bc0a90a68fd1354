//! What OpenShift expects of whatever runs its operators.

use towline_catalog::Version;

use crate::Csv;

/// With this label, OpenShift sets a namespace's Pod Security level to suit the pods in it.
pub const LABEL_SYNC: &str = "security.openshift.io/scc.podSecurityLabelSync";
const MAX_VERSION: &str = "olm.maxOpenShiftVersion";

/// The platform's own namespaces, without their prefix `openshift-`.
const PLATFORM_NAMESPACES: &str = "apiserver apiserver-operator authentication authentication-operator cloud-controller-manager \
    cloud-controller-manager-operator cloud-credential-operator cloud-network-config-controller \
    cluster-csi-drivers cluster-machine-approver cluster-node-tuning-operator cluster-samples-operator \
    cluster-storage-operator cluster-version config config-managed config-operator console \
    console-operator console-user-settings controller-manager controller-manager-operator dns \
    dns-operator etcd etcd-operator host-network image-registry infra ingress ingress-canary \
    ingress-operator insights kni-infra kube-apiserver kube-apiserver-operator kube-controller-manager \
    kube-controller-manager-operator kube-scheduler kube-scheduler-operator \
    kube-storage-version-migrator kube-storage-version-migrator-operator machine-api \
    machine-config-operator marketplace monitoring multus network-diagnostics network-operator node \
    nutanix-infra oauth-apiserver openstack-infra operator-lifecycle-manager ovirt-infra sdn service-ca \
    service-ca-operator user-workload-monitoring vsphere-infra";

/// Whether a namespace needs [`LABEL_SYNC`] once it holds a CSV. OpenShift ignores these unless they have it.
pub fn needs_label_sync(namespace: &str) -> bool {
    namespace
        .strip_prefix("openshift-")
        .is_some_and(|rest| !PLATFORM_NAMESPACES.split(' ').any(|name| name == rest))
}

/// The major and minor number of a version, and whether it has nothing more. Release 4.23 is also called 5.0.
fn minor_release(version: &str) -> Option<((u64, u64), bool)> {
    let (major, minor, patch) = Version::parse_lenient(version).ok()?.numbers();
    Some((if (major, minor) == (4, 23) { (5, 0) } else { (major, minor) }, patch == 0))
}

/// Why a CSV keeps a cluster at `release` from its next minor release, if it does.
pub fn upgrade_blocker(csv: &Csv, release: &str) -> Option<String> {
    let cause = match csv.properties(MAX_VERSION).as_deref() {
        Ok([]) => return None,
        Ok([value]) => {
            let written = value.get().trim_matches('"');
            match (minor_release(written), minor_release(release)) {
                (Some((max, true)), Some((current, _))) if max > current => return None,
                (Some((_, true)), Some(_)) => format!("supports OpenShift only up to {written}"),
                (Some((_, true)), None) => format!(
                    "supports OpenShift only up to {written}, and the cluster's release is not known"
                ),
                _ => format!(
                    "has the {MAX_VERSION} \"{written:.63}\", which is not of the form major.minor"
                ),
            }
        }
        Ok(_) => format!("has more than one {MAX_VERSION}"),
        Err(_) => "has properties that cannot be read".to_owned(),
    };
    Some(format!("{}/{} {cause}", csv.home(), csv.name()))
}
