mod growth;
mod time_limit;
mod upgrades;

use std::sync::Arc;

use serde_json::{Value, json};
use towline_catalog::{GraphBuilder, property};

use crate::*;

const K: &str = "example.com/v1/K";

fn loaded(name: &str, priority: i64, fill: impl FnOnce(&mut GraphBuilder)) -> Catalog {
    let mut builder = GraphBuilder::new();
    fill(&mut builder);
    let content = Content::Loaded(Arc::new(Index::new(builder.build())));
    Catalog { name: CatalogName::new("olm", name), priority, content }
}

fn dead(name: &str, priority: i64) -> Catalog {
    let content = Content::Unreadable("connection refused".to_owned());
    Catalog { name: CatalogName::new("olm", name), priority, content }
}

/// Subscribes to `packages` in the catalog `c`.
fn request(packages: &[&str], fill: impl FnOnce(&mut GraphBuilder)) -> Request {
    let subscribe = |&package: &&str| Subscription {
        name: package.to_owned(),
        catalog: CatalogName::new("olm", "c"),
        package: package.to_owned(),
        ..Subscription::default()
    };
    Request {
        namespace: "apps".to_owned(),
        catalogs: vec![loaded("c", 0, fill)],
        subscriptions: packages.iter().map(subscribe).collect(),
        ..Request::default()
    }
}

impl Request {
    /// Installs a bundle of the first catalog, for its package's Subscription if there is one.
    fn with(mut self, package: &str, version: &str) -> Self {
        let name = format!("{package}.v{version}");
        let graph = self.catalogs[0].content.index().unwrap().graph();
        let bundle = graph.package(package).unwrap().bundle(&name).unwrap();
        self.installed.push(Installed::from_bundle(package, bundle));
        for subscription in self.subscriptions.iter_mut().filter(|other| other.package == package) {
            subscription.installed_csv = Some(name.clone());
        }
        self
    }

    fn limited(mut self, package: &str, allowed: Option<&str>, banned: Option<&str>) -> Self {
        self.limits.push(VersionLimit {
            package: package.to_owned(),
            allowed: allowed.map(|range| range.parse().unwrap()),
            banned: banned.map(|range| range.parse().unwrap()),
            source: "the pin".to_owned(),
        });
        self
    }
}

fn names(resolution: &Resolution) -> Vec<&str> {
    resolution.install.iter().map(|selection| &*selection.bundle.name).collect()
}

fn failed(resolution: &Resolution) -> Vec<&str> {
    resolution.failed.keys().map(String::as_str).collect()
}

fn chain(c: &mut GraphBuilder) {
    c.bundle("a", "1.0.0");
    c.bundle("a", "2.0.0").replaces("a.v1.0.0");
    c.bundle("a", "3.0.0").replaces("a.v2.0.0");
}

#[test]
fn an_upgrade_takes_one_hop_and_replaces_the_installed_csv() {
    assert_eq!(names(&resolve(&request(&["a"], chain))), ["a.v3.0.0"]);
    assert_eq!(names(&resolve(&request(&["a"], chain).with("a", "1.0.0"))), ["a.v2.0.0"]);
    assert_eq!(resolve(&request(&["a"], chain).with("a", "3.0.0")), Resolution::default());

    let leap = request(&["a"], |c| {
        chain(c);
        c.bundle("a", "4.0.0").replaces("a.v3.0.0").skip_range("<=4.0.0");
    });
    let resolution = resolve(&leap.clone().with("a", "1.0.0"));
    assert_eq!(names(&resolution), ["a.v4.0.0"]);
    assert_eq!(resolution.install[0].replaces(), Some("a.v1.0.0"));
    assert_eq!(resolve(&leap.with("a", "4.0.0")), Resolution::default());
}

#[test]
fn a_skipped_entry_is_reached_only_as_the_starting_csv() {
    let mut request = request(&["a"], |c| {
        c.bundle("a", "1.0.0");
        c.bundle("a", "2.0.0").replaces("a.v1.0.0");
        c.bundle("a", "3.0.0").replaces("a.v1.0.0").skips("a.v2.0.0");
    });
    assert_eq!(failed(&resolve(&request.clone().limited("a", Some("2.0.0"), None))), ["a"]);
    request.subscriptions[0].starting_csv = Some("a.v2.0.0".to_owned());
    assert_eq!(names(&resolve(&request)), ["a.v2.0.0"]);
    assert_eq!(names(&resolve(&request.with("a", "2.0.0"))), ["a.v3.0.0"]);
}

#[test]
fn no_channel_means_every_channel_with_the_default_first() {
    let request = request(&["a"], |c| {
        c.bundle("a", "1.0.0").channels(&["stable"]);
        c.bundle("a", "2.0.0").channels(&["fast"]).replaces("a.v1.0.0");
    });
    assert_eq!(names(&resolve(&request)), ["a.v1.0.0"]);
    assert_eq!(names(&resolve(&request.with("a", "1.0.0"))), ["a.v2.0.0"]);
}

#[test]
fn a_dependency_prefers_its_own_catalog_then_priority_then_the_namespace_then_the_name() {
    let provider = |namespace: &str, name: &str, priority| Catalog {
        name: CatalogName::new(namespace, name),
        ..loaded(name, priority, |c| _ = c.bundle(name, "1.0.0").provides(K))
    };
    let mut request = request(&["a"], |c| _ = c.bundle("a", "1.0.0").requires(K));
    for (namespace, name, priority) in
        [("olm", "x", 0), ("olm", "w", 0), ("apps", "y", 0), ("olm", "z", 1)]
    {
        request.catalogs.push(provider(namespace, name, priority));
        let resolution = resolve(&request);
        assert_eq!(&*resolution.install[1].package, name);
        assert_eq!(resolution.install[1].needed_by.as_deref(), Some("a"));
    }
    request.catalogs[0] = loaded("c", -5, |c| {
        c.bundle("a", "1.0.0").requires(K);
        c.bundle("own", "1.0.0").provides(K);
    });
    assert_eq!(names(&resolve(&request)), ["a.v1.0.0", "own.v1.0.0"]);
}

#[test]
fn a_typo_fails_alone_and_names_the_mend() {
    let mut request = request(&["a", "catalog", "channel", "missing", "start"], chain);
    request.subscriptions[1].catalog.name = "d".to_owned();
    request.subscriptions[2].channel = Some("stabel".to_owned());
    request.subscriptions[4].starting_csv = Some("a.v9".to_owned());
    request.subscriptions[2].package = "a".to_owned();
    request.subscriptions[4].package = "a".to_owned();
    let resolution = resolve(&request);
    assert_eq!(names(&resolution), ["a.v3.0.0"]);
    for (name, cause, text) in [
        ("catalog", Cause::CatalogMissing, "catalog olm/d does not exist"),
        ("channel", Cause::Unsatisfiable, "no channel stabel. Choose among stable."),
        ("missing", Cause::Unsatisfiable, "catalog olm/c has no package missing"),
        ("start", Cause::Unsatisfiable, "startingCSV a.v9 is not in channel stable"),
    ] {
        let failure = &resolution.failed[name];
        assert!(failure.cause == cause && failure.message.contains(text), "{failure:?}");
    }
}

#[test]
fn a_conflict_names_both_objects_and_the_mend_and_nothing_else() {
    let request = request(&["a", "b"], |c| {
        c.bundle("a", "1.0.0").provides(K);
        c.bundle("b", "1.0.0");
        c.bundle("x", "1.0.0").provides(K);
    });
    let resolution = resolve(&request.with("x", "1.0.0"));
    assert_eq!(names(&resolution), ["b.v1.0.0"]);
    assert_eq!(
        resolution.failed["a"].message,
        "constraints not satisfiable: ClusterServiceVersion x.v1.0.0 is installed and belongs to \
         no Subscription; Subscription a needs a.v1.0.0; API example.com/v1/K can have only one \
         provider among x.v1.0.0 and a.v1.0.0. To mend it, delete ClusterServiceVersion x.v1.0.0 \
         if it is left over."
    );
}

#[test]
fn a_newcomer_gives_way_to_a_running_operator() {
    let request = request(&["a", "z"], |c| {
        c.bundle("a", "1.0.0").provides(K);
        c.bundle("z", "1.0.0").provides(K);
        c.bundle("z", "2.0.0").provides(K).replaces("z.v1.0.0");
    });
    assert_eq!(failed(&resolve(&request)), ["a", "z"]);
    let resolution = resolve(&request.with("z", "1.0.0"));
    assert_eq!((names(&resolution), failed(&resolution)), (vec!["z.v2.0.0"], vec!["a"]));
}

#[test]
fn a_newcomer_that_gives_way_takes_no_other_newcomer_down() {
    let request = request(&["a", "b", "z"], |c| {
        c.bundle("a", "1.0.0").provides("example.com/v1/L").requires_package("z", "2.0.0");
        c.bundle("b", "1.0.0").provides("example.com/v1/L");
        c.bundle("z", "1.0.0");
        c.bundle("z", "2.0.0").channels(&["other"]);
    });
    let resolution = resolve(&request.with("z", "1.0.0"));
    assert_eq!((names(&resolution), failed(&resolution)), (vec!["b.v1.0.0"], vec!["a"]));
}

#[test]
fn broken_csvs_hold_up_nobody_and_keep_their_apis() {
    let request = request(&["a", "b"], |c| {
        c.bundle("a", "1.0.0");
        c.bundle("b", "1.0.0").provides(K);
        c.bundle("x", "1.0.0").provides(K).requires("example.com/v1/Gone");
        c.bundle("y", "1.0.0").provides(K);
    });
    let resolution = resolve(&request.with("x", "1.0.0").with("y", "1.0.0"));
    assert_eq!((names(&resolution), failed(&resolution)), (vec!["a.v1.0.0"], vec!["b"]));
    assert_eq!(resolution.warnings.len(), 2, "{resolution:?}");
}

#[test]
fn an_unreadable_catalog_blocks_only_a_choice_that_it_could_change() {
    let base = request(&["a", "b"], |c| {
        c.bundle("a", "1.0.0").requires(K);
        c.bundle("b", "1.0.0").requires_package("own", ">=1.0.0");
        c.bundle("own", "1.0.0");
    });
    let with = |priority| {
        let mut request = base.clone();
        request.catalogs.push(dead("d", priority));
        request.catalogs.push(loaded("e", 0, |c| _ = c.bundle("k", "1.0.0").provides(K)));
        resolve(&request)
    };
    assert_eq!(names(&with(-1)), ["a.v1.0.0", "b.v1.0.0", "k.v1.0.0", "own.v1.0.0"]);
    let outranked = with(10);
    assert_eq!(names(&outranked), ["b.v1.0.0", "own.v1.0.0"]);
    let failure = &outranked.failed["a"];
    assert_eq!(failure.cause, Cause::CatalogUnreadable(1));
    assert!(failure.message.contains("olm/d, and that cannot be read: connection refused"));
}

#[test]
fn an_unreadable_catalog_does_not_make_an_older_version_win() {
    let mut request = request(&["a"], |c| {
        c.bundle("a", "1.0.0");
        c.bundle("a", "2.0.0").replaces("a.v1.0.0").requires(K);
    });
    assert_eq!(names(&resolve(&request)), ["a.v1.0.0"]);
    request.catalogs.push(dead("d", -10));
    assert_eq!(failed(&resolve(&request)), ["a"]);
    request.catalogs[1].content = Content::Loading;
    assert_eq!(resolve(&request).failed["a"].cause, Cause::CatalogLoading);
}

#[test]
fn limits_stop_an_upgrade_and_report_it() {
    let pinned = |version| {
        resolve(&request(&["a"], chain).with("a", version).limited("a", Some("<=2.0.0"), None))
    };
    assert_eq!(names(&pinned("1.0.0")), ["a.v2.0.0"]);
    let stopped = pinned("2.0.0");
    assert!(stopped.install.is_empty() && stopped.failed.is_empty());
    assert_eq!(stopped.held["a"].by, HeldBy::Limit(0));
    assert_eq!(stopped.held["a"].message, r#"a.v3.0.0 is held: the pin keeps a within "<=2.0.0"."#);

    let dependent = request(&["b"], |c| {
        chain(c);
        c.bundle("b", "1.0.0").requires_package("a", ">=2.0.0");
    });
    let one_banned = dependent.clone().limited("a", None, Some("3.0.0"));
    assert_eq!(names(&resolve(&one_banned)), ["a.v2.0.0", "b.v1.0.0"]);
    let message = &resolve(&dependent.limited("a", None, Some(">1.0.0"))).failed["b"].message;
    assert!(
        message.ends_with("rules out a.v3.0.0 and a.v2.0.0. To mend it, change the pin."),
        "{message}"
    );
}

#[test]
fn an_upgrade_that_would_break_a_dependent_is_held_with_the_reason() {
    let request = request(&["a", "b"], |c| {
        chain(c);
        c.bundle("b", "1.0.0").requires_package("a", "1.0.0");
    });
    let resolution = resolve(&request.with("a", "1.0.0").with("b", "1.0.0"));
    assert!(resolution.install.is_empty() && resolution.failed.is_empty());
    let held = &resolution.held["a"];
    assert!(held.message.contains("b.v1.0.0 requires package a 1.0.0"), "{held:?}");
}

#[test]
fn a_dependency_is_left_to_its_own_subscription() {
    let mut request = request(&["a", "b"], |c| {
        chain(c);
        c.bundle("b", "1.0.0").requires_package("a", ">=1.0.0");
    });
    request.subscriptions[0].channel = Some("typo".to_owned());
    assert_eq!(failed(&resolve(&request)), ["a", "b"]);

    request.subscriptions[0].paused = true;
    let mut request = request.with("a", "1.0.0");
    assert_eq!(names(&resolve(&request)), ["b.v1.0.0"]);
    request.installed[0].incoming = true;
    assert_eq!(resolve(&request).failed["b"].cause, Cause::Waiting);
}

fn constrained(constraint: &Value) -> Resolution {
    resolve(&request(&["a", "other"], |c| {
        c.bundle("a", "1.0.0").property(property::CONSTRAINT, constraint);
        c.bundle("other", "1.0.0");
        c.bundle("p", "1.0.0").property("certified", &json!({"level": 2}));
        c.bundle("q", "4.8.1").property(property::LABEL, &json!({"label": "fast"}));
    }))
}

#[test]
fn cel_rules_test_one_bundle() {
    for (rule, provider) in [
        ("properties.exists(p, p.type == 'certified' && p.value.level >= 2)", "p.v1.0.0"),
        ("properties.exists(p, p.value.level == 2)", "p.v1.0.0"),
        ("properties.filter(p, has(p.value.label)).size() == 1", "q.v4.8.1"),
        (
            "properties.exists(p, p.type == 'olm.package' && semver_compare(p.value.version, 4.8) > 0)",
            "q.v4.8.1",
        ),
        ("properties.exists(p, p.type.startsWith('cert') && p.type.matches('^c.*d$'))", "p.v1.0.0"),
    ] {
        let resolution = constrained(&json!({"cel": {"rule": rule}}));
        assert_eq!(names(&resolution), ["a.v1.0.0", "other.v1.0.0", provider], "{rule}");
    }
    let unmet = constrained(&json!({"failureMessage": "buy one", "cel": {"rule": "false"}}));
    assert!(unmet.failed["a"].message.contains("(buy one), which no catalog offers"));
}

#[test]
fn a_label_is_required_like_an_api() {
    let resolution = resolve(&request(&["a"], |c| {
        c.bundle("a", "1.0.0").property(property::LABEL_REQUIRED, &json!({"label": "fast"}));
        c.bundle("p", "1.0.0").property(property::LABEL, &json!({"label": "slow"}));
        c.bundle("q", "1.0.0").property(property::LABEL, &json!({"label": "fast"}));
    }));
    assert_eq!(names(&resolution), ["a.v1.0.0", "q.v1.0.0"]);
}

#[test]
fn an_unusable_constraint_fails_only_its_bundle() {
    let cel = |rule: String| json!({"cel": {"rule": rule}});
    let nested =
        (0..40).fold(cel("true".to_owned()), |inner, _| json!({"all": {"constraints": [inner]}}));
    for (constraint, text) in [
        (json!({}), "none of gvk"),
        (json!({"gkv": {}}), "unknown field `gkv`"),
        (json!({"package": {"packageName": "p", "versionRange": "^1"}}), "is not a range"),
        (json!({"failureMessage": "x".repeat(200_000)}), "longer than 131072"),
        (nested, "nests deeper than 32"),
        (cel("properties.exists(".to_owned()), "does not compile"),
        (cel("propertys.size() > 0".to_owned()), "propertys is not defined"),
        (cel("1 + 1".to_owned()), "true or false"),
        (cel(format!("1{} > 0", "+1".repeat(2000))), "CEL rule"),
        (cel(format!("{}true{}", "(".repeat(2000), ")".repeat(2000))), "limit of 32 levels"),
        (cel("true || ".repeat(1000)), "longer than 4096"),
        (
            cel(format!("['{}']{}.size() > 0", "x".repeat(999), ".map(a, a+a+a+a)".repeat(20))),
            "reads more than",
        ),
    ] {
        let resolution = constrained(&constraint);
        assert_eq!(names(&resolution), ["other.v1.0.0"], "{text}");
        let failure = &resolution.failed["a"];
        assert!(
            failure.cause == Cause::Malformed && failure.message.contains(text),
            "{text}: {failure:?}"
        );
    }
}

#[test]
fn a_channel_without_an_order_fails_only_those_who_use_it() {
    let resolution = resolve(&request(&["cycle", "forked", "loop", "user", "sound"], |c| {
        c.bundle("cycle", "1.0.0").replaces("cycle.v2.0.0");
        c.bundle("cycle", "2.0.0").replaces("cycle.v1.0.0");
        c.bundle("cycle", "3.0.0").replaces("cycle.v2.0.0");
        c.bundle("forked", "1.0.0");
        c.bundle("forked", "2.0.0");
        c.bundle("loop", "1.0.0").replaces("loop.v1.0.0");
        c.bundle("user", "1.0.0").requires_package("forked", ">0.0.0");
        c.bundle("sound", "1.0.0");
    }));
    assert_eq!(names(&resolution), ["sound.v1.0.0"]);
    for (name, text) in [
        ("cycle", "returns to"),
        ("forked", "several heads"),
        ("loop", "no head"),
        ("user", "several heads"),
    ] {
        assert!(resolution.failed[name].message.contains(text), "{:?}", resolution.failed[name]);
    }
}
