//! `towline search` and `towline info`.

use super::*;

fn catalog() -> Catalog {
    let describe = |bundle: Bundle| {
        bundle.annotation("description", "Keeps \x1b[31mwidgets\n in shape").edit_csv(|csv| {
            csv["spec"]["keywords"] = json!(["Database"]);
            csv["spec"]["provider"] = json!({"name": "Example"});
            csv["spec"]["installModes"][2]["supported"] = false.into();
        })
    };
    let mut catalog = published(&[
        describe(Bundle::new("widget", "1.0.0").channels(&["stable", "old"])),
        describe(Bundle::new("widget", "1.1.0").replaces("1.0.0"))
            .owns("browse.test", "Widget")
            .requires("other.test", "Gear")
            .requires_package("gear", ">=1.0.0")
            .property(
                "olm.constraint",
                json!({"failureMessage": "See the docs.", "cel": {"rule": "true"}}),
            ),
        Bundle::new("gear", "1.0.0"),
        Bundle::new("broken", "1.0.0").edit_csv(|csv| csv["spec"]["links"] = 1.into()),
    ]);
    catalog.blobs.push(json!({"schema": "olm.deprecations", "package": "widget", "entries": [
        {"reference": {"schema": "olm.channel", "name": "old"}, "message": "Use stable."},
        {"reference": {"schema": "olm.bundle", "name": "widget.v1.0.0"}, "message": "It loses data."},
    ]}));
    catalog
}

const INFO: &str = "\
Package:          widget
Provider:         Example
Description:      Keeps  [31mwidgets in shape

Channel:          old
  Head:           widget.v1.0.0
  Versions:       1.0.0
  Install modes:  OwnNamespace, SingleNamespace, AllNamespaces
  Deprecated:     Use stable.
                  1.0.0: It loses data.

Channel:          stable (default)
  Head:           widget.v1.1.0
  Versions:       1.1.0, 1.0.0
  Install modes:  OwnNamespace, SingleNamespace, AllNamespaces
  Provides:       browse.test/v1/Widget
  Requires:       API other.test/v1/Gear
                  constraint {\"cel\":{\"rule\":\"true\"}} See the docs.
                  package gear >=1.0.0
  Deprecated:     1.0.0: It loses data.
";

#[test]
fn a_folder_an_image_and_a_cluster_say_the_same() {
    let (dir, registry, ns) =
        (scratch("catalog"), MockRegistry::start(), shared().empty_namespace("browse"));
    catalog().write(&dir);
    registry.state().login = Some("me:right".into());
    let image = registry.push("index:1", &OciImage::catalog(&catalog()));
    let logins = json!({"auths": {registry.address.to_string(): {"auth": BASE64_STANDARD.encode("me:right")}}});
    let logins = write(
        scratch("logins").join("auth.json"),
        format!("\u{feff}{logins:#}").replace('\n', "\r\n"),
    );
    let _server = ns.serve(&catalog());
    ns.wait_catalog("catalog", "READY");
    let kubeconfig = shared().kubeconfig_for("operator");
    let [dir, logins, kubeconfig] = [&dir, &logins, &kubeconfig].map(|path| path.to_str().unwrap());
    let drawn = succeed(towline().args(["catalog", "graph", dir, "widget/stable", "-o", "dot"]));

    for source in [
        &["--catalog", dir][..],
        &["--image", &image, "--authfile", logins],
        &["--kubeconfig", kubeconfig, "-n", &ns.name],
    ] {
        let run = |line: &str| capture(towline().args(line.split(' ')).args(source));
        let found = |line: &str| {
            let packages = run(&format!("{line} -o json")).json()["packages"].take();
            packages
                .as_array()
                .unwrap()
                .iter()
                .map(|package| package["name"].clone())
                .collect::<Value>()
        };
        assert_eq!(found("search"), json!(["gear", "widget"]), "{source:?}");
        assert_eq!(
            [found("search DATABASE example"), found("search database gear")],
            [json!(["widget"]), json!([])]
        );
        let table = run("search");
        assert!(
            table.stdout.contains("stable (+1)") && !table.stdout.contains('\x1b'),
            "{table:?}"
        );
        assert!(
            table.stderr.contains("package broken is left out of listings: spec.links"),
            "{table:?}"
        );
        let info = run("info widget").stdout;
        assert_eq!(info.replace(&format!("Catalog:          {}/catalog\n", ns.name), ""), INFO);
        assert_eq!(run("info widget/stable --graph=dot").stdout, drawn);
        let undescribed = run("info broken");
        assert!(
            undescribed.stdout.contains("broken.v1.0.0")
                && undescribed.stderr.contains("spec.links"),
            "{undescribed:?}"
        );
        assert!(!run("info gear").stderr.contains("warning"));
        for (line, words) in [
            ("info gadget", "no package \"gadget\""),
            ("info widget/fast", "[\"old\", \"stable\"]"),
        ] {
            let refused = run(line);
            assert!(refused.code == 1 && refused.stderr.contains(words), "{refused:?}");
        }
    }
    let refused = capture(towline().args(["search", "--image", &image]));
    assert!(refused.code == 1 && refused.stderr.contains(&image), "{refused:?}");

    let _second = ns.serve_as("second", &Catalog::of(&[Bundle::new("widget", "9.0.0")]));
    ns.wait_catalog("second", "READY");
    let graph = |more: &[&str]| {
        crate::operate::cli(shared(), &ns.name, &[&["info", "widget", "--graph"], more].concat())
    };
    assert!(graph(&[]).stderr.contains("choose one with --source"));
    assert!(graph(&["--source", "second"]).stdout.contains("9.0.0"));
}
