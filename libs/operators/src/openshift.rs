//! What OpenShift expects of whatever runs its operators.

use towline_catalog::Version;
use towline_catalog::platform::{self, Release};
use towline_catalog::property::MAX_OPENSHIFT_VERSION;

use crate::Csv;

/// With this label, OpenShift sets a namespace's Pod Security level to suit the pods in it.
pub const LABEL_SYNC: &str = "security.openshift.io/scc.podSecurityLabelSync";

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

/// Why a CSV keeps a cluster at `release` from its next minor release, if it does.
pub fn upgrade_blocker(csv: &Csv, release: &str) -> Option<String> {
    let release = Version::parse_lenient(release).ok().as_ref().map(Release::of_openshift);
    let cause = match csv.properties(MAX_OPENSHIFT_VERSION) {
        Ok(maxima) => platform::upgrade_blocker(maxima.iter().map(|max| max.get()), release)?,
        Err(_) => "has properties that cannot be read".to_owned(),
    };
    Some(format!("{}/{} {cause}", csv.home(), csv.name()))
}
