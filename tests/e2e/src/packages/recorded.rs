//! The requests that were made of the real packageserver, and its answers.

use super::*;

/// The public etcd bundles, in one channel `stable`.
fn etcd() -> Catalog {
    let dir = scratch("etcd");
    for version in ["0.9.2", "0.9.4"] {
        succeed(
            command("cp").arg("-R").arg(corpus("operators/bundles/etcd").join(version)).arg(&dir),
        );
    }
    let mut catalog = Catalog::render(dir);
    let has_both =
        |blob: &Value| blob["entries"].as_array().is_none_or(|entries| entries.len() == 2);
    catalog.blobs.retain(has_both);
    for blob in &mut catalog.blobs {
        match text(blob, "/schema") {
            "olm.package" => blob["defaultChannel"] = "stable".into(),
            "olm.channel" => blob["name"] = "stable".into(),
            _ => blob["image"] = "localhost/etcd-bundle".into(),
        }
    }
    catalog
}

fn local() -> Catalog {
    let bundle = |package: &str, version: &str| {
        Bundle::new(package, version).edit_csv(|csv| {
            let pod =
                &mut csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"];
            pod["containers"][0]["image"] = format!("registry.invalid/{package}:{version}").into();
        })
    };
    Catalog::of(&[
        bundle("demo", "1.0.0").channels(&["stable", "fast"]),
        bundle("demo", "1.1.0").replaces("1.0.0"),
        bundle("etcd", "1.0.0"),
    ])
}

/// Gives `ours` the placeholders that `theirs` has, and sorts the lists whose order packageserver leaves to chance.
fn align(ours: &mut Value, theirs: &mut Value) {
    match (ours, theirs) {
        (ours, Value::String(cut)) if ["<cut>", "<time>", "<age>"].contains(&cut.as_str()) => {
            *ours = json!(cut)
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            for list in [&mut *ours, &mut *theirs] {
                list.sort_by_key(|item| {
                    let metadata = &item.get("object").unwrap_or(item)["metadata"];
                    format!("{} {}", metadata["labels"]["catalog"], metadata["name"])
                });
            }
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| align(ours, theirs));
        }
        (Value::Object(ours), Value::Object(theirs)) => {
            // It gives the server's own address, which is of no use behind an API server.
            theirs.remove("serverAddressByClientCIDRs");
            for (key, ours) in ours {
                align(ours, theirs.get_mut(key).unwrap_or(&mut Value::Null));
            }
        }
        _ => {}
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_the_recorded_requests_get_the_same_answers() {
    let (plane, address) = (ControlPlane::start(), free_address());
    let [global, team, _] = ["olm", "team", "other"].map(|name| Namespace::empty(&plane, name));
    let _servers = [global.serve(&etcd()), team.serve_as("local", &local())];
    let source = json!({"metadata": {"labels": {"from-source": "yes"}}, "spec": {"displayName": "Example", "publisher": "Us"}});
    global.patch("CatalogSource", "catalog", source);
    let _towline =
        Towline::run_with(&plane, |run| _ = run.arg(format!("--packages-listen={address}")));
    let administrator = with_certificate(&plane.ca.issue_user("admin", "system:masters"));
    eventually_eq(3, || {
        names(&ask(address, &format!("{ROOT}/packagemanifests"), &administrator).json()).len()
    });

    let nobody = flags(&["-k", "--oauth2-bearer", &token(&team, "nobody")]);
    let recorded = std::fs::read(corpus("olm-recorded/csv/packageserver.json")).unwrap();
    let recorded: Vec<Value> = serde_json::from_slice(&recorded).unwrap();
    assert_eq!(recorded.len(), 26);
    for mut theirs in recorded {
        let request = text(&theirs, "/request").to_owned();
        let (method, path) = request.split_once(' ').unwrap();
        let mut caller = match text(&theirs, "/as") {
            "" => administrator.clone(),
            "anonymous" => flags(&["-k"]),
            _ => nobody.clone(),
        };
        for (name, value) in theirs["headers"].as_object().into_iter().flatten() {
            caller.extend(flags(&["-H", &format!("{name}: {}", value.as_str().unwrap())]));
        }
        let reply = ask(address, path, &[caller, flags(&["-X", method])].concat());
        assert_eq!(theirs["status"], reply.status, "{request}: {}", reply.json());
        // packageserver writes this refusal itself in protobuf.
        if reply.status == 406 {
            continue;
        }
        assert_eq!(reply.header("content-type"), theirs["contentType"].as_str(), "{request}");
        if let Some(tag) = theirs["etag"].as_str() {
            assert!(
                reply.header("etag").is_some_and(|ours| tag == "<cut>" || ours.trim() == tag),
                "{request}: {reply:?}"
            );
        }
        let mut ours = reply.json();
        if text(&theirs, "/body").ends_with(" bytes>") {
            ours = format!("<{} bytes>", reply.body.len()).into();
        }
        align(&mut ours, &mut theirs["body"]);
        // The placeholder icon is our own drawing.
        assert!(
            ours == theirs["body"] || theirs["etag"] == "",
            "{request}\n{ours}\n{}",
            theirs["body"]
        );
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_every_published_package_is_described() {
    let dir = scratch("rendered");
    let rendered = capture(towline().args(["catalog", "render"]).arg(corpus("operators/bundles")));
    write(dir.join("catalog.json"), &rendered.stdout);
    let found = capture(towline().args(["search", "-o", "json", "--catalog"]).arg(dir));
    assert!(!found.stderr.contains("is left out"), "{}", found.stderr);
    let folders = std::fs::read_dir(corpus("operators/bundles")).unwrap().flatten();
    let folders = folders.filter(|entry| entry.path().is_dir()).count();
    assert_eq!(found.json()["packages"].as_array().unwrap().len(), folders, "{}", rendered.stderr);
}
