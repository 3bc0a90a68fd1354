//! The commands that ask a running Towline.

use towline_testbed::prelude::*;

pub(crate) fn cli(plane: &ControlPlane, namespace: &str, args: &[&str]) -> Output {
    capture(
        towline()
            .args(args)
            .args(["-n", namespace, "--kubeconfig"])
            .arg(plane.kubeconfig_for("operator")),
    )
}

/// The hops of the catalog `name`, with a `!` after the one that failed.
fn hops(output: &Output, name: &str) -> String {
    let check = output.json();
    let own = check["hops"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|hop| text(hop, "/object").ends_with(&format!("/{name}")));
    let hops =
        own.map(|hop| format!("{}{}", text(hop, "/hop"), if hop["ok"] == true { "" } else { "!" }));
    hops.collect::<Vec<_>>().join(" ")
}

#[test]
fn status_explain_and_approve_take_a_manual_subscription_to_its_end() {
    let namespace = shared().namespace("operate");
    let run = |args: &[&str]| cli(shared(), &namespace.name, args);
    let _server = namespace.serve(&Catalog::of(&[Bundle::new("app", "1.0.0")]));
    namespace.subscribe_with("app", json!({"installPlanApproval": "Manual"}));
    let plan = namespace.wait_plan("app.v1.0.0", "RequiresApproval");
    namespace.wait_field(
        "Subscription",
        "app",
        "/status/installPlanRef/name",
        text(&plan, "/metadata/name"),
    );

    let explained = run(&["explain", "app"]).stdout;
    assert!(
        explained.contains(&format!("towline approve app -n {}", namespace.name)),
        "{explained}"
    );
    assert_eq!(
        parse_yaml(&run(&["explain", "app", "-o", "yaml"]).stdout)[0]["nextCSV"],
        "app.v1.0.0"
    );
    let status = run(&["status"]);
    assert!(
        status.code == 0 && status.stdout.contains("AwaitingApproval"),
        "{}{}",
        status.stdout,
        status.stderr
    );
    assert!(!status.stdout.contains('\x1b'));

    let wrong = run(&["approve", "app", "--csv", "app.v9.0.0"]);
    assert!(
        wrong.code == 1 && wrong.stderr.contains("installs app.v1.0.0, not app.v9.0.0"),
        "{}",
        wrong.stderr
    );
    let approved = run(&["approve", "app", "--wait"]);
    assert!(
        approved.stdout.ends_with("app.v1.0.0 succeeded\n"),
        "{}{}",
        approved.stdout,
        approved.stderr
    );
    for (args, error) in [
        (["approve", "app"], "has no plan that awaits approval"),
        (["approve", "../../secrets/x"], "has no Subscription"),
        (["explain", "nobody"], "has no Subscription"),
        (["status", "--guest=acme"], "manages one cluster"),
    ] {
        let refused = run(&args);
        assert!(
            refused.code == 1 && refused.stderr.contains(error),
            "{args:?}: {}",
            refused.stderr
        );
    }

    let mut watch = towline();
    watch
        .args(["status", "--watch", "-n", &namespace.name, "--kubeconfig"])
        .arg(shared().kubeconfig_for("operator"));
    let watch = Process::spawn("status", watch);
    watch.wait_for_log("0 failed");
    namespace.subscribe("typo");
    watch.wait_for_log("has no package typo");
    let status = run(&["status", "-o", "json"]);
    assert_eq!((status.code, text(&status.json(), "/items/0/name")), (1, "typo"));
    eventually_eq("Stalled", || {
        text(
            &run(&["gate", "explain", &namespace.name, "-c", "subscriptions", "-o", "json"]).json(),
            "/states/0/reason",
        )
        .to_owned()
    });
}

#[test]
fn a_namespace_or_package_that_does_not_exist_is_named() {
    let namespace = shared().namespace("misspelt");
    let _server = namespace.serve(&Catalog::of(&[Bundle::new("offered", "1.0.0")]));
    namespace.wait_catalog("catalog", "READY");
    let empty = shared().empty_namespace("unused");
    for command in ["status", "inventory", "check"] {
        let refused = cli(shared(), "no-such-namespace", &[command]);
        let cause = r#"there is no namespace "no-such-namespace""#;
        assert!(refused.code == 1 && refused.stderr.contains(cause), "{command}: {refused:?}");
        let answered = cli(shared(), &empty.name, &[command]);
        assert_eq!(answered.code, 0, "{command}: {answered:?}");
    }
    let inventory = |package| cli(shared(), &namespace.name, &["inventory", "-p", package]);
    eventually_eq("No operator matches.\n", || inventory("offered").stdout);
    for command in [&["inventory", "-p"][..], &["info"], &["install"]] {
        let misspelt = cli(shared(), &namespace.name, &[command, &["ofered"]].concat());
        let words = r#""ofered"; did you mean offered?"#;
        assert!(misspelt.code == 1 && misspelt.stderr.contains(words), "{misspelt:?}");
    }
}

/// What Bash offers for the last word of `line`.
fn completions(plane: &ControlPlane, line: &str) -> Vec<String> {
    let script = r#"
        eval "$(towline completion bash)"
        COMP_WORDS=(towline "$@") COMP_CWORD=$#
        function=$(complete -p towline | sed 's/.* -F \([^ ]*\) .*/\1/')
        "$function" towline "${!#}"
        printf '%s\n' "${COMPREPLY[@]}"
    "#;
    let path = format!(
        "{}:{}",
        binary("towline").parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut bash = command("bash");
    bash.env("PATH", path).env("KUBECONFIG", plane.kubeconfig_for("operator"));
    let offered = succeed(bash.args(["-c", script, "bash"]).args(line.split(' ')));
    offered.split_whitespace().map(String::from).collect()
}

#[test]
fn bash_completes_commands_flags_and_the_names_in_a_fleet() {
    let fleet = Fleet::take("complete");
    let _towline = fleet.run();
    fleet.add_guest(0, "acme", |_| {});
    let namespace = fleet.namespace(0);
    let _server =
        namespace.serve(&Catalog::of(&["apple", "apricot"].map(|name| Bundle::new(name, "1.0.0"))));
    namespace.subscribe("apple");
    for (line, expected) in [
        ("hand-", "hand-back"),
        ("status --no-h", "--no-headers"),
        ("status --context te", "test"),
        ("status --towline-namespace NS -g ac", "acme"),
        ("-n NS -g acme explain --towline-namespace NS a", "apple"),
        ("approve --towline-namespace = NS -n NS a", "apple"),
        ("info --towline-namespace NS -g acme -n NS ap", "apple apricot"),
        ("explain --kubeconfig absent a", ""),
    ] {
        eventually_eq(expected, || {
            completions(fleet.management, &line.replace("NS", &fleet.name)).join(" ")
        });
    }
}

#[test]
fn approve_prints_one_document_whether_or_not_its_wait_succeeds() {
    let namespace = shared().namespace("approve-output");
    let packages = [("good", "Succeeded"), ("slow", "Installing")];
    let bundles = packages.map(|(package, phase)| Bundle::new(package, "1.0.0").phase(phase));
    let _server = namespace.serve(&Catalog::of(&bundles));
    for (package, format, timeout, code, succeeded) in
        [("good", "json", "90s", 0, json!("good.v1.0.0")), ("slow", "yaml", "1s", 1, Value::Null)]
    {
        let csv = format!("{package}.v1.0.0");
        namespace.subscribe_with(package, json!({"installPlanApproval": "Manual"}));
        let plan = namespace.wait_plan(&csv, "RequiresApproval");
        let plan = text(&plan, "/metadata/name");
        namespace.wait_field("Subscription", package, "/status/installPlanRef/name", plan);
        let args = ["approve", package, "--wait", "--timeout", timeout, "-o", format];
        let output = cli(shared(), &namespace.name, &args);
        let expected = json!({"installPlan": plan, "csvs": [csv], "alreadyApproved": false, "succeeded": succeeded});
        assert_eq!((output.code, parse_yaml(&output.stdout)), (code, vec![expected]), "{output:?}");
        assert_eq!(output.stdout.starts_with('{'), format == "json");
        // On a busy machine, the first look can outlast the timeout.
        let says_why = output.stderr.starts_with("Waiting for ")
            || output.stderr.contains("no answer has come");
        assert!(code == 0 || says_why, "{output:?}");
    }
}

#[test]
fn check_names_the_hop_that_fails_for_a_guest() {
    let fleet = Fleet::take("check");
    let run = |args: &[&str]| {
        cli(fleet.management, &fleet.name, &[args, &["--towline-namespace", &fleet.name]].concat())
    };
    let towline = fleet.run();
    fleet.add_guest(0, "acme", |_| {});
    let (namespace, proxy) = (fleet.namespace(0), &fleet.guests[0].proxy);
    let source = |name: &str, address: &str| {
        namespace.catalog_source(name, json!({"sourceType": "grpc", "address": address}))
    };
    let _good = namespace.serve_as("good", &Catalog::of(&[Bundle::new("app", "1.0.0")]));
    let closed = proxy.expose(&format!("closed.{}.svc", fleet.name), free_address());
    source("closed", &closed);
    source("web", &proxy.expose(&format!("web.{}.svc", fleet.name), towline.http()));
    let _images = namespace.serve_as(
        "images",
        &Catalog::of(&[Bundle::new("app", "1.0.0").image(&format!("{closed}/app:1"))]),
    );
    for name in ["good", "images"] {
        namespace.wait_catalog(name, "READY");
    }
    fleet.home.wait_condition("Guest", "acme", "Ready", "True");

    let check = || run(&["check", "-g", "acme", "-o", "json"]);
    let output = check();
    assert_eq!(output.code, 1);
    assert_eq!(hops(&output, "acme"), "api-server");
    assert_eq!(hops(&output, "good"), "dns proxy connect catalog");
    assert_eq!(hops(&output, "closed"), "dns proxy connect!");
    assert_eq!(hops(&output, "web"), "dns proxy connect catalog!");
    assert_eq!(hops(&output, "images"), "dns proxy connect catalog dns proxy connect!");
    assert!(run(&["check", "good", "-g", "acme"]).stdout.ends_with("Every hop passed.\n"));
    let status = run(&["status"]).stdout;
    assert!(
        status.lines().any(|line| line.contains("/acme")
            && line.contains("closed")
            && line.contains("Failed")),
        "{status}"
    );

    for (url, expected) in
        [(format!("socks5://{}", free_address()), "dns proxy!"), (String::new(), "route!")]
    {
        fleet.add_guest(0, "acme", |guest| guest["spec"]["proxy"]["url"] = url.into());
        eventually_eq(expected, || {
            Some(check())
                .filter(|output| !output.stdout.is_empty())
                .map(|output| hops(&output, "good"))
                .unwrap_or_default()
        });
    }
}

#[test]
fn run_and_the_commands_find_their_cluster_as_kubectl_does() {
    let (plane, dir) = (ControlPlane::start(), scratch("contexts"));
    let closed = json!({"server": format!("https://{}", free_address())});
    let elsewhere = json!({
        "current-context": "elsewhere",
        "contexts": [{"name": "elsewhere", "context": {"cluster": "elsewhere"}}],
        "clusters": [{"name": "elsewhere", "cluster": closed}],
    });
    let (absent, broken) = (dir.join("absent"), write(dir.join("broken"), "token: [hunter2, }"));
    let files =
        [absent.clone(), write(dir.join("first"), elsewhere.to_string()), plane.kubeconfig()];
    let list = std::env::join_paths(files).unwrap();
    let command = |kubeconfig: &std::ffi::OsStr, args: &[&str]| {
        let mut command = towline();
        command.env("KUBECONFIG", kubeconfig).args(args);
        command
    };

    let run = Process::spawn("towline", command(&list, &["run", "--context", "test"]));
    run.wait_for_log("holding a guest");
    eventually_eq(0, || capture(&mut command(&list, &["status", "--context", "test"])).code);
    assert_eq!(capture(&mut command(&list, &["status"])).code, 1);

    for verb in ["run", "status"] {
        for (kubeconfig, flags, expected) in [
            (&*list, &["--context=typo"][..], r#"give --context one of ["elsewhere", "test"]"#),
            (absent.as_os_str(), &[], "absent, and no such file exists"),
            (broken.as_os_str(), &[], "broken: it is not a kubeconfig: invalid YAML at line 1"),
            ("".as_ref(), &[], "found no cluster"),
        ] {
            let Output { code, stderr, .. } = capture(command(kubeconfig, &[verb]).args(flags));
            assert!(code == 1 && stderr.contains(expected), "{verb}: {stderr}");
            assert!(!stderr.contains("hunter2"), "{verb}: {stderr}");
        }
    }
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    for args in [&["completions", "bash"][..], &["crds"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = capture(towline().args(args).stdout(writer));
        assert_eq!((output.code, &*output.stderr), (0, ""), "{args:?}");
    }
}
