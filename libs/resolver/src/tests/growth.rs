//! Ten times the input costs about ten times the work.

use std::time::Duration;

use serde_json::json;
use towline_catalog::{BundleBuilder, GraphBuilder, property};

use super::{K, names, request};
use crate::{Request, Resolution, resolve, work};

const SMALL: usize = 60;
/// Bisection and the halving of lists add a logarithm. Quadratic work would give 100.
const MAX_GROWTH: usize = 16;

/// `case` builds a request of a given size, and `check` gets that size and the resolution.
#[track_caller]
fn grows_with_its_input(
    what: &str,
    case: impl Fn(usize) -> Request,
    check: impl Fn(usize, &Resolution),
) {
    let [small, large] = [SMALL, 10 * SMALL].map(|size| {
        let request = Request { time_limit: Some(Duration::from_hours(1)), ..case(size) };
        work::DONE.set(0);
        check(size, &resolve(&request));
        work::DONE.get()
    });
    assert!(small >= SMALL && large <= MAX_GROWTH * small, "{what}: {small} grows to {large}");
}

/// How many Subscriptions install, fail and are held.
fn outcome(resolution: &Resolution) -> [usize; 3] {
    [resolution.install.len(), resolution.failed.len(), resolution.held.len()]
}

/// Version `n` of a package, which replaces the one before it.
fn version<'c>(c: &'c mut GraphBuilder, package: &str, n: usize) -> &'c mut BundleBuilder {
    c.bundle(package, &format!("{n}.0.0")).replaces(&format!("{package}.v{}.0.0", n - 1))
}

/// Adds properties or edges to the bundle that has this number.
type Fill = fn(&mut BundleBuilder, usize);

/// Ways in which version `n` of `a` can need version `n` of `b`.
const TIES: [(&str, Fill); 6] = [
    ("exact", |a, n| _ = a.requires_package("b", &format!("{n}.0.0"))),
    ("at least", |a, n| _ = a.requires_package("b", &format!(">={n}.0.0"))),
    ("window", |a, n| _ = a.requires_package("b", &format!(">={n}.0.0 <={}.0.0", 2 * n))),
    ("API", |a, n| _ = a.requires(&format!("g/v1/K{n}"))),
    ("label", |a, n| _ = a.property(property::LABEL_REQUIRED, &json!({"label": n.to_string()}))),
    ("constraint", |a, n| {
        let package = json!({"package": {"packageName": "b", "versionRange": format!("{n}.0.0")}});
        a.property(property::CONSTRAINT, &json!({"all": {"constraints": [package]}}));
    }),
];

#[test]
fn a_channel_whose_versions_each_need_their_own_of_another_package() {
    for (tie, need) in TIES {
        let channel = |size: usize, packages: &[&str], first_broken: usize| {
            request(packages, |c| {
                for n in 1..=size {
                    need(version(c, "a", n).skip_range(&format!("<{n}.0.0")), n);
                    let b = version(c, "b", n).provides(K).provides(&format!("g/v1/K{n}"));
                    b.property(property::LABEL, &json!({"label": n.to_string()}));
                    if n >= first_broken {
                        b.requires("g/v1/Gone");
                    }
                }
                (1..=2).for_each(|n| _ = version(c, "z", n).requires_package("b", "<2.0.0"));
                (1..=2).for_each(|n| _ = version(c, "clash", n).provides(K));
            })
        };
        let sound = |size, packages: &[&str]| channel(size, packages, usize::MAX);
        let gives = |what: &str, case: &dyn Fn(usize) -> Request, install: &[&str], rest| {
            grows_with_its_input(&format!("{tie}, {what}"), case, |_, answer| {
                assert_eq!(names(answer), install, "{tie}, {what}");
                assert_eq!([answer.failed.len(), answer.held.len()], rest, "{tie}, {what}");
            });
        };
        let (first, second) = (["a.v1.0.0", "b.v1.0.0"], ["a.v2.0.0", "b.v2.0.0"]);
        gives("installed", &|size| sound(size, &["a"]).with("b", "1.0.0"), &first[..1], [0, 0]);
        gives("pinned", &|size| sound(size, &["a"]).limited("b", Some("1"), None), &first, [0, 0]);
        gives("one hop", &|size| sound(size, &["a", "b"]).with("b", "1.0.0"), &second, [0, 0]);
        let both = |size| sound(size, &["a", "b"]).with("a", "1.0.0").with("b", "1.0.0");
        gives("both installed", &both, &second, [0, 0]);
        gives("held", &|size| both(size).with("z", "1.0.0"), &[], [0, 2]);
        let with_z = ["a.v1.0.0", "b.v1.0.0", "z.v2.0.0"];
        gives("a dependent", &|size| sound(size, &["a", "z"]), &with_z, [0, 0]);
        gives("a clash", &|size| sound(size, &["a", "clash"]), &[], [2, 0]);
        gives("mostly broken", &|size| channel(size, &["a"], 2), &first, [0, 0]);
        gives("broken", &|size| channel(size, &["a"], 1), &[], [1, 0]);
        gives("banned", &|size| sound(size, &["a"]).limited("b", None, Some(">0")), &[], [1, 0]);
    }
}

/// Subscribes to `size` packages. `fill` completes version 2 of each, which replaces a plain one.
fn subscriptions(size: usize, fill: impl Fn(&mut BundleBuilder, usize)) -> Request {
    let packages: Vec<String> = (0..size).map(|n| format!("p{n}")).collect();
    request(&packages.iter().map(String::as_str).collect::<Vec<_>>(), |c| {
        (1..=2).for_each(|n| _ = version(c, "lib", n));
        for (n, package) in packages.iter().enumerate() {
            version(c, package, 1);
            fill(version(c, package, 2), n);
        }
    })
}

fn only_heads(size: usize, request: Request) -> Request {
    (0..size).fold(request, |request, n| request.limited(&format!("p{n}"), Some("2"), None))
}

fn installed(size: usize, request: Request) -> Request {
    (0..size).fold(request, |request, n| request.with(&format!("p{n}"), "1.0.0"))
}

#[test]
fn subscriptions_that_are_sound_conflicting_failing_or_held() {
    type Setting = fn(usize, Request) -> Request;
    let (free, gone): (Setting, Fill) = (|_, request| request, |p, _| _ = p.requires("g/v1/Gone"));
    let pairs: Fill = |p, n| _ = p.provides(&format!("g/v1/K{}", n / 2));
    let new_lib: Fill = |p, _| _ = p.requires_package("lib", "2.0.0");
    let old_lib: Setting = |size, request| installed(size, request).with("lib", "1.0.0");
    // The last column gives the outcome for every two Subscriptions.
    let cases: [(&str, Fill, Setting, [usize; 3]); 11] = [
        ("sound", |_, _| (), free, [2, 0, 0]),
        ("falling back", gone, free, [2, 0, 0]),
        ("failing", gone, only_heads, [0, 2, 0]),
        ("held", gone, installed, [0, 0, 2]),
        ("falling back in pairs", pairs, free, [2, 0, 0]),
        ("conflicting in pairs", pairs, only_heads, [0, 2, 0]),
        ("held in pairs", pairs, installed, [1, 0, 1]),
        ("all conflicting", |p, _| _ = p.provides(K), only_heads, [0, 2, 0]),
        ("held by one CSV", new_lib, old_lib, [0, 0, 2]),
        ("failing on one CSV", new_lib, |n, r| only_heads(n, r).with("lib", "1.0.0"), [0, 2, 0]),
        ("broken CSVs", gone, broken_csvs, [0, 2, 0]),
    ];
    for (what, fill, setting, per_pair) in cases {
        let case = |size| setting(size, subscriptions(size, fill));
        grows_with_its_input(what, case, |size, answer| {
            assert_eq!(outcome(answer), per_pair.map(|count| count * size / 2), "{what}");
        });
    }
}

fn broken_csvs(size: usize, request: Request) -> Request {
    (0..size).fold(request, |request, n| request.with(&format!("p{n}"), "2.0.0"))
}

#[test]
fn a_chain_of_dependencies() {
    // Whether the newer version of each link, and whether the last link, cannot be installed.
    for (newer_is_broken, last_is_broken) in [(false, false), (true, false), (false, true)] {
        let case = |size: usize| {
            request(&["p0"], |c| {
                for (link, n) in (0..size).flat_map(|link| [(link, 1), (link, 2)]) {
                    let bundle = version(c, &format!("p{link}"), n);
                    if link + 1 < size {
                        bundle.requires_package(&format!("p{}", link + 1), ">0.0.0");
                    }
                    if (newer_is_broken && n == 2) || (last_is_broken && link + 1 == size) {
                        bundle.requires("g/v1/Gone");
                    }
                }
            })
        };
        let what = format!("chain, {newer_is_broken}, {last_is_broken}");
        grows_with_its_input(&what, case, |size, answer| {
            assert_eq!(outcome(answer), if last_is_broken { [0, 1, 0] } else { [size, 0, 0] });
        });
    }
}

#[test]
fn what_is_out_of_reach_costs_nothing() {
    let request = request(&["p0"], |c| {
        for (package, n) in (0..300).flat_map(|package| (1..=17).map(move |n| (package, n))) {
            let bundle = version(c, &format!("p{package}"), n);
            bundle.provides(&format!("g/v1/K{package}"));
            if package % 4 != 3 {
                bundle.requires(&format!("g/v1/K{}", package + 1));
            } else if n == 17 {
                bundle.requires("g/v1/Gone");
            }
        }
    });
    work::DONE.set(0);
    assert_eq!(names(&resolve(&request)), ["p0.v17.0.0", "p1.v17.0.0", "p2.v17.0.0", "p3.v16.0.0"]);
    assert!(work::DONE.get() < 300 * 17, "{}", work::DONE.get());
}
