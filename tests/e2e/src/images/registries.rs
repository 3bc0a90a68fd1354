//! Mirrors, CAs and image policy from Towline's own settings, on a cluster with none of OpenShift's APIs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use towline_testbed::prelude::*;

use super::keyless::{EMAIL, ISSUER, Sigstore};
use super::{image_catalog, up_to, wait_message, wait_refused};
use crate::files::{FILE_VARIANTS, try_variants};
use crate::shipping::chart::render_file;

/// Writes the files of the chart's ConfigMap to a folder, and returns the settings file among them.
fn settings_of(values: &Value) -> std::path::PathBuf {
    let (objects, dir) = (render_file(values), scratch("settings"));
    let map = objects.iter().find(|object| object["data"]["towline.toml"].is_string()).unwrap();
    for (name, encoded) in map["binaryData"].as_object().unwrap() {
        write(dir.join(name), STANDARD.decode(encoded.as_str().unwrap()).unwrap());
    }
    let settings =
        text(map, "/data/towline.toml").replace("/etc/towline/settings", dir.to_str().unwrap());
    // The other tables are for a pod.
    let is_ours =
        |table: &&str| table.trim_start_matches([' ', '[']).starts_with("catalog.registries");
    let mut keeps = false;
    let lines = settings.lines().filter(|line| {
        keeps = if line.trim_start().starts_with('[') { is_ours(line) } else { keeps };
        keeps
    });
    write(dir.join("towline.toml"), lines.collect::<Vec<_>>().join("\n"))
}

#[test]
fn the_charts_values_install_from_mirrors_under_a_private_ca_and_a_policy() {
    let (private, open, sigstore) = (Registry::start(), MockRegistry::start(), Sigstore::new());
    // Nothing listens at either source.
    let [catalogs, bundles] = [(); 2].map(|()| free_address().to_string());
    let publish = |package: &str, signer: &str| {
        let bundle = Bundle::new(package, "1.0.0");
        let (image, name) = (OciImage::bundle(&bundle), format!("{bundles}/{package}"));
        let repository = format!("copy/{package}");
        open.push(&format!("{repository}:1"), &image);
        sigstore.sign(&name, &image.digest(), signer).push(&open, &repository, &image.digest());
        bundle.image(&format!("{name}:1"))
    };
    let elsewhere = Bundle::new("elsewhere", "1.0.0");
    let elsewhere =
        elsewhere.clone().image(&open.push("elsewhere:1", &OciImage::bundle(&elsewhere)));
    let catalog = Catalog::of(&[
        publish("signed", EMAIL),
        publish("foreign", "intern@example.test"),
        elsewhere,
    ]);
    private.push("copy/catalog:1", &OciImage::catalog(&catalog), &[]);

    let [fulcio, rekor] = sigstore.pems();
    let settings = settings_of(&json!({"registries": {
        "conf": format!("[[registry]]\nlocation = '{catalogs}'\n[[registry.mirror]]\nlocation = '{}/copy'", private.address),
        "ca": private.ca.pem,
        "mirrors": [{"source": bundles, "mirrors": [format!("{}/copy", open.address)], "neverContactSource": true}],
        "allowed": [catalogs, bundles],
        "blocked": [format!("{catalogs}/old")],
        "signatures": [{"scopes": [bundles], "issuer": ISSUER, "subject": EMAIL, "fulcioCA": fulcio, "rekorKey": rekor}],
    }}));
    let cluster = Cluster::on(ControlPlane::start(), |run| {
        run.arg("--config").arg(&settings);
    });
    let ns = cluster.namespace("disconnected");
    ns.apply(pull_secret(
        "login",
        &private.address.to_string(),
        Registry::USER,
        Registry::PASSWORD,
    ));
    image_catalog(
        &ns,
        "catalog",
        "direct",
        &format!("{catalogs}/catalog:1"),
        json!({"secrets": ["login"]}),
    );
    for package in ["signed", "foreign", "elsewhere"] {
        ns.subscribe(package);
    }
    ns.wait_installed("signed", "signed.v1.0.0");
    wait_refused(&ns, "foreign", "catalog.registries.signatures[0] refuses it: it was signed by");
    wait_refused(&ns, "elsewhere", "is not among catalog.registries.allowed");
    image_catalog(&ns, "old", "direct", &format!("{catalogs}/old:1"), json!({}));
    wait_message(&ns, "old", "is among catalog.registries.blocked");
    for (name, mode, image, words) in [
        (
            "by-default",
            "",
            format!("{}/catalog:1", open.address),
            "is not among catalog.registries.allowed",
        ),
        ("as-a-pod", "pod", format!("{bundles}/signed:1"), "which a node would not check"),
    ] {
        image_catalog(&ns, name, mode, &image, json!({}));
        wait_message(&ns, name, words);
    }
    assert_eq!(ns.list("Pod"), Vec::<Value>::new());

    // A check blames the mirror, and dials no source.
    image_catalog(&ns, "absent", "direct", &format!("{bundles}/absent:1"), json!({}));
    wait_message(&ns, "absent", "mirror");
    let mut check = towline();
    let check = capture(
        check
            .args(["check", "absent", "-o", "wide", "-n", &ns.name, "--kubeconfig"])
            .arg(cluster.kubeconfig()),
    );
    let names_mirror = check.stdout.contains(&format!("mirror {}/copy/absent", open.address));
    assert!(names_mirror && !check.stdout.contains(" connect "), "{check:?}");
}

#[test]
fn a_mistake_in_the_settings_stops_towline_and_is_named() {
    let dir = scratch("settings");
    write(dir.join("words"), "not a key");
    for (body, words) in [
        ("conf = 'absent.conf'", "cannot read absent.conf"),
        ("conf = 'words'", "words is not valid: line 1"),
        ("ca_files = 'words'", "words holds no valid PEM certificate"),
        (
            "blocked = 'https://r.test'",
            "catalog.registries.blocked: \"https://r.test\" covers no image",
        ),
        (&*format!("blocked = 'r.test/a:1@sha256:{:064}'", 0), "covers no image"),
        ("mirrors = [{source = 'r.test', mirrors = []}]", "mirrors[0] lists no mirror"),
        (
            "signatures = [{scopes = ['r.test'], issuer = 'i'}]",
            "signatures[0]: give either a public key",
        ),
        ("signatures = [{scopes = ['r.test'], issuer = 'i', subject = '*'}]", "must name both"),
        (
            "signatures = [{scopes = ['r.test'], public_key_file = 'words'}]",
            "is not a PEM public key",
        ),
        (
            "signatures = [{scopes = ['r.test'], issuer = 'i', subject = 's', fulcio_ca_file = 'words'}]",
            "or neither",
        ),
    ] {
        write(dir.join("towline.toml"), format!("[catalog.registries]\n{body}"));
        let mut run = towline();
        run.current_dir(&dir).args(["run", "--config", "towline.toml", "--kubeconfig"]);
        let output = capture(run.arg(shared().kubeconfig()));
        assert!(output.code == 1 && output.stderr.contains(words), "{body}: {output:?}");
    }
}

#[test]
fn registries_conf_leads_where_it_leads_skopeo() {
    let registry = MockRegistry::start();
    registry.state().canned.insert("GET /v2/".into(), (200, String::new(), Vec::new()));
    let (host, digest) = (registry.address, OciImage::catalog(&up_to(1)).digest());
    let conf = format!(
        r#"
        [[registry]]
        location = "{host}/a"
        insecure = true
        mirror = [
          {{location = "{host}/tags", insecure = true, pull-from-mirror = "tag-only"}},
          {{location = "{host}/shut/copy", insecure = true}},
          {{location = "{host}/digests", insecure = true, pull-from-mirror = "digest-only"}},
        ]
        [[registry]]
        prefix = "{host}/a/moved"
        location = "{host}/new"
        insecure = true
        [[registry]]
        location = "{host}/shut"
        insecure = true
        blocked = true
        mirror-by-digest-only = true
        mirror = [{{location = "{host}/open", insecure = true}}]
        "#
    );
    let conf = write(scratch("conf").join("registries.conf"), conf);
    let asked = |command: &mut std::process::Command| {
        assert_ne!(capture(command).code, 0);
        let mut paths = registry.take_requests();
        paths.retain(|request| request.contains("/manifests/"));
        paths.dedup();
        paths
    };
    let mut total = 0;
    for repository in ["a/x", "a/moved/x", "shut/x"] {
        for image in [format!("{host}/{repository}:1"), format!("{host}/{repository}@{digest}")] {
            let ours = asked(
                towline().args(["search", "--image", &image, "--registries-conf"]).arg(&conf),
            );
            let mut skopeo = command("skopeo");
            skopeo.arg("--registries-conf").arg(&conf).args([
                "inspect",
                "--raw",
                &format!("docker://{image}"),
            ]);
            assert_eq!(ours, asked(&mut skopeo), "{image}");
            total += ours.len();
        }
    }
    assert_eq!(total, 7);
}

#[test]
fn the_files_read_the_same_however_they_were_saved() {
    let (registry, dir, source) = (Registry::start(), scratch("conf"), free_address());
    registry.push("catalog:1", &OciImage::catalog(&up_to(1)), &[]);
    let conf = write(
        dir.join("10-mirror.conf"),
        format!("[[registry]]\nprefix = '{source}'\nlocation = '{}'\n", registry.address),
    );
    write(dir.join("._10-mirror.conf"), b"\0\x05\x16");
    let ca = write(dir.join("ca.pem"), &registry.ca.pem);
    let login = json!({"auths": {registry.address.to_string(): {"username": Registry::USER, "password": Registry::PASSWORD}}});
    let logins = write(dir.join("auth.json"), format!("{login:#}"));
    let search = || {
        let mut search = towline();
        search
            .args(["search", "--image", &format!("{source}/catalog:1"), "--registries-conf"])
            .arg(&dir);
        capture(search.arg("--ca-file").arg(&ca).arg("--authfile").arg(&logins))
    };
    let mut faults = try_variants(&conf, &FILE_VARIANTS[..6], search);
    faults.extend(try_variants(&ca, &FILE_VARIANTS[..6], search));
    faults.extend(try_variants(&logins, &[0, 1, 3, 4].map(|index| FILE_VARIANTS[index]), search));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
