//! Two guests and two replicas.

use std::sync::Arc;

use super::*;

struct Guest {
    name: &'static str,
    plane: ControlPlane,
    ca: Ca,
    home: Api,
    port: u16,
    catalog: CatalogServer,
    _kube_proxy: KubeProxy,
}

/// Each replica has an address of its own, since both listen on the same ports.
fn replica_ip(number: u8) -> IpAddr {
    let [.., high, low] = std::process::id().to_be_bytes();
    [127, 100 + number, high, low].into()
}

impl Guest {
    /// Its catalog has one package, of its own name.
    fn add(
        management: &ControlPlane,
        proxy: &Arc<Proxy>,
        name: &'static str,
        mut packages: Value,
    ) -> Self {
        let (plane, ca, home) = (
            ControlPlane::start().with_controllers(),
            Ca::generate(),
            management.create_namespace(name),
        );
        let source = Namespace::empty(&plane, "olm").behind(proxy);
        let catalog = source.serve_as(name, &published(&[Bundle::new(name, "1.0.0")]));
        let slices = home.clone();
        let kube_proxy = KubeProxy::start(register(&plane, &ca, Some(proxy)), move || {
            slice_backends(&slices, replica_ip)
        });
        let kubeconfig = plane.kubeconfig_text("towline", &format!("https://{}", plane.address));
        home.apply(object(
            "v1",
            "Secret",
            "access",
            json!({"stringData": {"kubeconfig": kubeconfig}}),
        ));
        (packages["tlsSecretRef"], packages["joinService"]) =
            (json!({"name": "serving"}), true.into());
        let spec = json!({"kubeconfigSecretRef": {"name": "access"}, "proxy": {"url": proxy.url}, "mode": "Observe", "packages": packages});
        home.apply(object("towline.dev/v1alpha1", "Guest", name, json!({"spec": spec})));

        // Until it has a certificate, no request is led to Towline.
        home.wait("Guest", name, |guest| {
            condition(guest, "PackagesServed")["reason"] == "CertificateUnusable"
        });
        assert_eq!(home.find("EndpointSlice", "towline-packageserver"), None);
        home.apply(ca.issue(&[SERVER_NAME]).secret("serving"));
        home.wait_condition("Guest", name, "PackagesServed", "True");
        let port =
            home.get("Guest", name)["status"]["packagesPort"].as_u64().unwrap().try_into().unwrap();
        Self { name, plane, ca, home, port, catalog, _kube_proxy: kube_proxy }
    }

    /// The flags with which its API server passes on a request of an administrator.
    fn as_api_server(&self) -> Vec<String> {
        let headers =
            flags(&["-H", "X-Remote-User: admin", "-H", "X-Remote-Group: system:masters"]);
        [with_certificate(&self.plane.front_proxy), headers].concat()
    }

    fn list(&self, replica: u8, flags: &[String]) -> Reply {
        ask((replica_ip(replica), self.port).into(), &format!("{ROOT}/packagemanifests"), flags)
    }
}

#[test]
fn any_replica_answers_each_guest_alone_and_discovery_outlives_replicas_and_catalogs() {
    let (management, proxy) = (ControlPlane::bare(), Arc::new(Proxy::socks5()));
    management.install_towline_crds();
    management.create_namespace("fleet");
    let fleet = |run: &mut std::process::Command| _ = run.args(["--fleet", "--namespace", "fleet"]);
    let _others =
        [SERVICES[1], SERVICES[3]].map(|service| Towline::service(service, &management, fleet));
    let replicas = [1, 2].map(|number| {
        Towline::service(SERVICES[0], &management, |run| {
            fleet(run.arg(format!("--listen={}:0", replica_ip(number))));
            run.args([
                format!("--set=catalog.packages.advertise=192.0.2.{number}"),
                "--set=catalog.packages.linger=3s".into(),
            ]);
        })
    });
    let one = Guest::add(
        &management,
        &proxy,
        "one",
        json!({"ciphers": ["ECDHE-ECDSA-AES256-GCM-SHA384"]}),
    );
    let two = Guest::add(&management, &proxy, "two", json!({"minTLSVersion": "VersionTLS13"}));
    eventually_eq(2, || slice_backends(&one.home, replica_ip).len());

    for (guest, other) in [(&one, &two), (&two, &one)] {
        assert_eq!(guest.plane.list("PackageManifest").len(), 1);
        let account = other.plane.within("default");
        let foreign = [
            other.as_api_server(),
            with_certificate(&other.plane.ca.issue_user("admin", "system:masters")),
            flags(&["-k", "--oauth2-bearer", &token(&account, "visitor")]),
        ];
        for replica in [1, 2] {
            let trusting = |ca: &Ca| {
                [&guest.as_api_server()[1..], &flags(&["--cacert", ca.file.to_str().unwrap()])]
                    .concat()
            };
            assert_eq!(names(&guest.list(replica, &trusting(&guest.ca)).json()), [guest.name]);
            assert_eq!(guest.list(replica, &trusting(&other.ca)).status, 0);
            assert_eq!(
                foreign.each_ref().map(|caller| guest.list(replica, caller).status),
                [401; 3]
            );
        }
        let writes = guest.plane.audit().rewind().writes_by("towline");
        assert!(writes.is_empty(), "an observed guest got {writes:?}");
    }
    let with_tls12 = |guest: &Guest, cipher: &str| {
        guest
            .list(
                1,
                &[guest.as_api_server(), flags(&["--tls-max", "1.2", "--ciphers", cipher])]
                    .concat(),
            )
            .status
    };
    let (allowed, other) = ("ECDHE-ECDSA-AES256-GCM-SHA384", "ECDHE-ECDSA-AES128-GCM-SHA256");
    assert_eq!(
        [with_tls12(&one, allowed), with_tls12(&one, other), with_tls12(&two, allowed)],
        [200, 0, 0]
    );

    // A certificate that the API server does not trust is served at once, and the Guest says what that leads to.
    two.home.apply(Ca::generate().issue(&[SERVER_NAME]).secret("serving"));
    let broken = two.home.wait_condition("Guest", "two", "PackagesServed", "False");
    assert!(
        broken["reason"] == "NotRouted" && text(&broken, "/message").contains("certificate"),
        "{broken}"
    );

    // Whichever replica holds the guest, the other answers discovery while that one is frozen.
    for (frozen, other) in [(0, 2), (1, 1)] {
        replicas[frozen].freeze();
        let discovery = ask((replica_ip(other), one.port).into(), ROOT, &one.as_api_server());
        replicas[frozen].thaw();
        assert_eq!(discovery.json()["kind"], "APIResourceList");
    }

    // A replica that is told to stop leaves the slice while it still answers.
    succeed(command("kill").arg(replicas[0].id().to_string()));
    eventually_eq(1, || slice_backends(&one.home, replica_ip).len());
    assert_eq!(one.list(1, &one.as_api_server()).status, 200);
    eventually("the replica to stop", || {
        assert_eq!(one.plane.try_get(ROOT).unwrap()["kind"], "APIResourceList");
        replicas[0].exit_status()
    });
    assert!(replicas[0].wait().success());
    replicas[0].restart();
    eventually_eq(2, || slice_backends(&one.home, replica_ip).len());

    // The survivor has never read a catalog that it now lacks.
    let Guest { plane, catalog, home, .. } = &one;
    catalog.kill();
    replicas[1].kill();
    replicas[0].restart();
    plane.create_namespace("doomed").apply(object("v1", "ConfigMap", "content", json!({})));
    plane.delete("Namespace", "doomed");
    plane.wait_gone("Namespace", "doomed");
    eventually_eq(Some(0), || {
        plane.try_get(&format!("{ROOT}/packagemanifests")).ok().map(|list| names(&list).len())
    });

    home.patch("Guest", "one", json!({"spec": {"paused": true}}));
    home.wait("Guest", "one", |guest| condition(guest, "PackagesServed")["reason"] == "Paused");
    assert_eq!(ask((replica_ip(1), one.port).into(), ROOT, &one.as_api_server()).status, 200);
    home.patch("Guest", "one", json!({"spec": {"packages": null}}));
    home.wait_gone("EndpointSlice", "towline-packageserver");
    eventually_eq(0, || one.list(1, &one.as_api_server()).status);
}
