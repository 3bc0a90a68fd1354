//! A Subscription that takes too long fails alone.

use std::time::Duration;

use serde_json::json;
use towline_catalog::{GraphBuilder, property};

use super::{failed, names, request};
use crate::{Cause, Request, Resolution, resolve};

/// Adds the packages `p0` to `p15`, which each need one of fifteen APIs to itself. This pigeonhole
/// problem has no solution, and a SAT solver cannot prove that in any reasonable time.
fn pigeonhole_packages(c: &mut GraphBuilder) {
    for (package, n) in (0..16).flat_map(|package| (1..16).map(move |n| (package, n))) {
        let bundle = c.bundle(&format!("p{package}"), &format!("{n}.0.0"));
        bundle.replaces(&format!("p{package}.v{}.0.0", n - 1)).provides(&format!("g/v1/K{n}"));
    }
}

/// `hard` 2.0.0 needs all those packages. It shares `lib` with `easy`, which needs the solver too.
fn hard_and_easy(c: &mut GraphBuilder) {
    pigeonhole_packages(c);
    c.bundle("lib", "1.0.0");
    c.bundle("lib", "2.0.0").replaces("lib.v1.0.0");
    for package in ["easy", "light"] {
        c.bundle(package, "1.0.0").requires_package("lib", "1.0.0");
        c.bundle(package, "2.0.0").replaces(&format!("{package}.v1.0.0")).requires("g/v1/Gone");
    }
    c.bundle("hard", "1.0.0");
    let hard = c.bundle("hard", "2.0.0").replaces("hard.v1.0.0");
    hard.requires_package("lib", ">=1.0.0");
    for package in 0..16 {
        hard.requires_package(&format!("p{package}"), ">0.0.0");
    }
}

fn in_limited_time(mut request: Request) -> Resolution {
    request.time_limit = Some(Duration::from_secs(8));
    let resolution = resolve(&request);
    assert!(resolution.failed.values().all(|failure| failure.cause == Cause::TimeLimit));
    resolution
}

#[test]
fn a_hard_subscription_fails_alone_even_if_it_shares_a_dependency() {
    let all = request(&["easy", "hard", "light"], hard_and_easy);
    for request in
        [all.clone(), all.clone().limited("hard", Some("2.0.0"), None), all.with("hard", "1.0.0")]
    {
        let resolution = in_limited_time(request);
        assert_eq!(failed(&resolution), ["hard"]);
        assert_eq!(names(&resolution), ["easy.v1.0.0", "lib.v1.0.0", "light.v1.0.0"]);
    }
}

#[test]
fn of_subscriptions_that_are_hard_only_together_the_last_gives_way() {
    let packages: Vec<String> = (0..16).map(|n| format!("p{n}")).chain(["easy".into()]).collect();
    let packages: Vec<&str> = packages.iter().map(String::as_str).collect();
    let resolution = in_limited_time(request(&packages, hard_and_easy));
    assert_eq!((failed(&resolution), resolution.install.len()), (vec!["p9"], 17));
}

#[test]
fn a_slow_rule_fails_only_the_subscription_that_would_install_it() {
    let digits = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    let rule = format!(
        "{digits}.exists(a, {digits}.exists(b, {digits}.exists(c, {digits}.exists(d, a < 0))))"
    );
    let request = request(&["easy", "hard", "light"], |c| {
        c.bundle("easy", "1.0.0");
        c.bundle("hard", "1.0.0").property(property::CONSTRAINT, &json!({"cel": {"rule": rule}}));
        c.bundle("light", "1.0.0");
        (0..10_000).for_each(|n| _ = c.bundle("filler", &format!("1.0.{n}")));
    });
    let resolution = in_limited_time(request.clone());
    assert_eq!(failed(&resolution), ["hard"]);
    assert_eq!(names(&resolution), ["easy.v1.0.0", "light.v1.0.0"]);

    let mut running = request.with("hard", "1.0.0");
    running.subscriptions[1].paused = true;
    let resolution = in_limited_time(running);
    assert_eq!(names(&resolution), ["easy.v1.0.0", "light.v1.0.0"]);
    assert!(resolution.warnings[0].contains("in time for what hard.v1.0.0 requires"));
}
