//! HyperShift's default catalogs, pulled once for all guests.

use super::*;

#[test]
fn one_pull_serves_every_guest_whose_own_secret_opens_the_image() {
    let (fleet, registry) = (Fleet::take("defaults"), MockRegistry::start());
    registry.state().login = Some("me:right".into());
    let chain = Bundle::chain("a", &["1.0.0", "2.0.0", "3.0.0"]);
    let (first, login) = (push_catalog(&registry, &chain[..1]), |password| {
        pull_secret("pull-secret", &registry.address.to_string(), "me", password)
    });
    let deployment = |image: &str| olm_workload("redhat-operators-catalog", image, 0, 420);
    let towline = fleet.run();
    let [(one, in_one), (two, in_two), (three, in_three)] =
        [(0, "right"), (1, "right"), (2, "wrong")].map(|(index, password)| {
            let (home, plane) = (
                fleet.management.create_namespace(&format!("{}-{index}", fleet.name)),
                &fleet.guests[index].plane,
            );
            let kubeconfig =
                plane.kubeconfig_text("towline", &format!("https://{}", plane.address));
            let spec = json!({
                "kubeconfigSecretRef": {"name": "access"}, "runOperators": true,
                "defaultCatalogs": {"pullSecretRef": {"name": "pull-secret"}},
            });
            home.apply_all([
                object("v1", "Secret", "access", json!({"stringData": {"kubeconfig": kubeconfig}})),
                login(password),
                deployment(&first),
                object("towline.dev/v1alpha1", "Guest", "guest", json!({"spec": spec})),
            ]);
            (home, Namespace::new(plane, &fleet.name))
        });
    let says = |home: &Api, reason: &str| {
        let guest = home.wait("Guest", "guest", |guest| {
            condition(guest, "DefaultCatalogsPulled")["reason"] == reason
        });
        text(condition(&guest, "DefaultCatalogsPulled"), "/message").to_owned()
    };
    assert!(says(&one, "NoDefaultCatalogs").contains("olmCatalogPlacement: management"));
    for namespace in [&in_one, &in_two, &in_three] {
        namespace.catalog_source(
            "catalog",
            json!({"sourceType": "grpc", "address": "redhat-operators:50051"}),
        );
        namespace.subscribe("a");
    }
    for (home, namespace) in [(&one, &in_one), (&two, &in_two)] {
        says(home, "Pulled");
        namespace.wait_installed("a", "a.v1.0.0");
        assert_eq!(
            namespace.wait_catalog("catalog", "READY")["status"]["connectionState"]["address"],
            "redhat-operators:50051"
        );
    }
    let refusal = says(&three, "PullFailed");
    assert!(refusal.contains("pull-secret") && !towline.log().contains("wrong"), "{refusal}");
    assert_eq!(in_three.list("InstallPlan"), Vec::<Value>::new());
    three.apply(login("right"));
    in_three.wait_installed("a", "a.v1.0.0");
    let layers =
        &serde_json::from_slice::<Value>(&registry.state().content["/v2/index/manifests/latest"])
            .unwrap()["layers"];
    let layer = text(layers.as_array().unwrap().last().unwrap(), "/digest");
    assert_eq!(
        registry.take_requests().iter().filter(|request| request.contains(layer)).count(),
        1
    );

    // Each guest follows its own image. An ImageStream's import wins over the Deployment.
    one.apply(deployment(&push_catalog(&registry, &chain[..2])));
    in_one.wait_installed("a", "a.v2.0.0");
    let image_streams = crd("image.openshift.io", "ImageStream");
    fleet.management.apply_all([image_streams]);
    let tags = json!([{"tag": "redhat-operators", "items": [{"dockerImageReference": push_catalog(&registry, &chain)}, {"dockerImageReference": first}]}]);
    two.apply(object(
        "image.openshift.io/v1",
        "ImageStream",
        "catalogs",
        json!({"status": {"tags": tags}}),
    ));
    in_two.wait_installed("a", "a.v3.0.0");
    assert_eq!([&in_one, &in_three].map(|namespace| namespace.list("InstallPlan").len()), [2, 1]);
}
