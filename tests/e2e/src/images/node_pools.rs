//! A hosted cluster's pulls follow what its NodePools give to the nodes.

use towline_testbed::prelude::*;

use super::{image_catalog, up_to, wait_message};
use crate::nodepool::fixture::install_crds;

#[test]
fn pulls_obey_the_mirrors_and_signature_policies_of_their_clusters_node_pools() {
    let (fleet, mirror) = (Fleet::take("pool-config"), MockRegistry::start());
    install_crds(fleet.management);
    let catalog = OciImage::catalog(&up_to(1));
    mirror.push("copy/c:1", &catalog);
    let image = format!("source.test/c@{}", catalog.digest());
    let _towline = fleet.run();
    fleet.add_guest(0, "hosted", |_| {});
    let ns = fleet.namespace(0);

    // The Guest's namespace is that of the control plane of this HostedCluster.
    let (namespace, cluster) = fleet.name.rsplit_once('-').unwrap();
    let clusters = fleet.management.create_namespace(namespace);
    let configure = |name: &str, config: &str| {
        clusters.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"config": config}}));
    };
    let add_pool = |name: &str, cluster: &str| {
        clusters.apply(json!({
            "apiVersion": "hypershift.openshift.io/v1beta1", "kind": "NodePool", "metadata": {"name": name},
            "spec": {"clusterName": cluster, "config": [{"name": "absent"}, {"name": name}]},
        }));
    };
    let mirrors = format!(
        "kind: ImageDigestMirrorSet\nspec:\n  imageDigestMirrors: [{{source: source.test, mirrors: ['{}/copy']}}]\n",
        mirror.address
    );
    let policy = "kind: ClusterImagePolicy\nmetadata: {name: signed}\n\
        spec: {scopes: [source.test], policy: {rootOfTrust: {policyType: PKI}}}\n";
    configure("of-another-cluster", policy);
    add_pool("of-another-cluster", "another");
    image_catalog(&ns, "mirrored", "direct", &image, json!({}));
    wait_message(&ns, "mirrored", "source.test:443");

    configure("workers", &mirrors);
    add_pool("workers", cluster);
    ns.wait_catalog("mirrored", "READY");

    configure("workers", &format!("{mirrors}---\n{policy}"));
    wait_message(&ns, "mirrored", "ClusterImagePolicy signed in a NodePool's ConfigMap");
    configure("workers", &format!("{policy}status: ["));
    wait_message(&ns, "mirrored", "the nodes' image policy is not known");
    configure("workers", &mirrors);
    ns.wait("CatalogSource", "mirrored", |source| condition(source, "Degraded").is_null());
    for name in ["workers", "of-another-cluster"] {
        clusters.delete("NodePool", name);
    }
}
