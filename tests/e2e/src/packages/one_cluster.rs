//! `towline run --packages-listen`, behind a real API server's aggregation layer.

use super::*;
use crate::shipping::chart::render;

#[test]
fn a_viewer_lists_packages_through_the_api_server_and_others_are_refused() {
    let (plane, ca) = (ControlPlane::start().with_controllers(), Ca::generate());
    let (address, identity) = (register(&plane, &ca, None), ca.issue(&[SERVER_NAME]));
    let is_role = |object: &Value| text(object, "/metadata/name").ends_with("view-packages");
    plane.apply_all(render(&["packages.enabled=true"]).into_iter().filter(is_role));
    // Two replicas, of which only the older has the catalogs. The API server knows only the other.
    let replicas = [free_address(), address].map(|address| {
        let towline = Towline::run_with(&plane, |run| {
            run.args([format!("--packages-listen={address}"), "--set=log=debug".into()]);
            run.arg(format!("--set=catalog.packages.cert={}", identity.cert_file.display()));
            run.arg(format!("--set=catalog.packages.key={}", identity.key_file.display()));
        });
        towline.wait_ready();
        towline
    });
    let [global, team, other] = ["olm", "team", "other"].map(|name| Namespace::empty(&plane, name));
    let described = |words: &str| {
        Bundle::new("a", "1.0.0").edit_csv(|csv| csv["spec"]["description"] = words.into())
    };
    let broken =
        Bundle::new("broken", "1.0.0").edit_csv(|csv| csv["spec"]["keywords"] = "one".into());
    let server = global.serve(&published(&[described("first"), broken.clone()]));
    let _private = other.serve(&Catalog::of(&[Bundle::new("private", "1.0.0")]));
    team.catalog_source("down", json!({"sourceType": "grpc", "address": free_address()}));
    plane.wait_condition("APIService", API_SERVICE, "Available", "True");

    let (viewer, stranger) = (token(&team, "viewer"), token(&team, "stranger"));
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"},
        "subjects": [{"kind": "ServiceAccount", "name": "viewer", "namespace": "team"}],
    });
    team.apply(object("rbac.authorization.k8s.io/v1", "RoleBinding", "view", binding));
    let kubectl = |token: &str, line: &str| {
        let mut kubectl = command("kubectl");
        kubectl.env("HOME", scratch("home")).arg(format!("--server=https://{}", plane.address));
        capture(
            kubectl
                .arg("--certificate-authority")
                .arg(&plane.ca.file)
                .args(["--token", token])
                .args(line.split(' ')),
        )
    };
    let listed = eventually("the viewer's list", || {
        Some(kubectl(&viewer, "get packagemanifests -n team")).filter(|output| output.code == 0)
    });
    let first_words: Vec<_> =
        listed.stdout.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(first_words, ["NAME", "a"]);
    assert!(listed.stderr.contains("CatalogSource team/down has not been read"), "{listed:?}");
    for (token, line) in [(&stranger, "-n team"), (&viewer, "-n other"), (&viewer, "-A")] {
        let refused = kubectl(token, &format!("get packagemanifests {line}"));
        assert!(refused.code == 1 && refused.stderr.contains("Forbidden"), "{refused:?}");
    }
    for version in ["plaintext", "plaintext-openapiv2"] {
        eventually("the schema", || {
            let line = format!("explain packagemanifests.status.channels.currentCSV -o {version}");
            kubectl(&viewer, &line).stdout.find("at its head")
        });
    }

    // Past the API server, the same rights hold, and headers prove nothing.
    let direct = |namespace: &str, words: &[&str]| {
        ask(
            address,
            &format!("{ROOT}/namespaces/{namespace}/packagemanifests"),
            &flags(&[&["-k"], words].concat()),
        )
        .status
    };
    assert_eq!(
        ["team", "other"].map(|namespace| direct(namespace, &["--oauth2-bearer", &viewer])),
        [200, 403]
    );
    assert_eq!(direct("team", &["--http1.1", "--oauth2-bearer", &viewer]), 200);
    assert_eq!(direct("team", &["--oauth2-bearer", "not-a-token"]), 401);
    assert_eq!(
        direct("team", &["-H", "X-Remote-User: admin", "-H", "X-Remote-Group: system:masters"]),
        403
    );
    assert!(replicas.iter().all(|replica| !replica.log().contains(&viewer)));

    let reported =
        global.wait_condition("CatalogSource", "catalog", "PackageManifestsAvailable", "False");
    assert!(
        text(&reported, "/message")
            .contains("package broken is left out of listings: spec.keywords"),
        "{reported}"
    );
    // Only a description changes, which the server's listing does not show.
    server.publish(&published(&[described("second"), broken]));
    let description = "/status/channels/0/currentCSVDesc/description";
    team.wait_field("PackageManifest", "a", description, "second");
    drop(server);
    global.wait_catalog("catalog", "TRANSIENT_FAILURE");
    assert_eq!(text(&team.get("PackageManifest", "a"), description), "second");
    global.delete("CatalogSource", "catalog");
    team.wait_gone("PackageManifest", "a");
}
