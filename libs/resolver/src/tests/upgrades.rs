//! Where upgrades lead, and where they end.

use std::collections::BTreeSet;

use towline_catalog::{Channel, Entry, Graph, GraphBuilder, Package};

use super::{chain, names, request};
use crate::{
    Content, DeadEndKind, HeldBy, Index, Installed, Request, Resolution, Upgrades, resolve,
};

/// The versions that package `a` passes after `from`, and the last answer. None is visited twice.
fn path(request: &Request, from: &str) -> (Vec<String>, Resolution) {
    let mut hops = vec![from.to_owned()];
    loop {
        let resolution = resolve(&request.clone().with("a", &hops[hops.len() - 1]));
        assert!(resolution.failed.is_empty(), "{resolution:?}");
        let Some(next) = resolution.install.first() else { return (hops.split_off(1), resolution) };
        let next = next.bundle.version.as_ref().unwrap().to_string();
        assert!(!hops.contains(&next), "{hops:?} returns to {next} in {:#?}", package(request));
        hops.push(next);
    }
}

fn package(request: &Request) -> &Package {
    request.catalogs[0].content.index().unwrap().graph().package("a").unwrap()
}

fn in_channel(mut request: Request, channel: &str) -> Request {
    request.subscriptions[0].channel = Some(channel.to_owned());
    request
}

fn dead_end(resolution: &Resolution) -> (DeadEndKind, &str) {
    assert!(resolution.install.is_empty() && resolution.held.is_empty(), "{resolution:?}");
    (resolution.dead_ends["a"].kind, &resolution.dead_ends["a"].message)
}

#[test]
fn an_upgrade_never_moves_away_from_the_head() {
    let request = request(&["a"], |c| {
        c.bundle("a", "2.0.0");
        c.bundle("a", "2.2.0").replaces("a.v2.0.0").skip_range(">=2.0.0 <2.2.0");
        c.bundle("a", "2.1.0").replaces("a.v2.2.0");
    });
    let (hops, end) = path(&request, "2.0.0");
    assert_eq!(hops, ["2.2.0", "2.1.0"]);
    assert_eq!(end, Resolution::default());
}

#[test]
fn channels_that_lead_to_each_other_end_at_the_default_channels_head() {
    let request = request(&["a"], |c| {
        c.bundle("a", "1.0.0").skip_range(">1.0.0");
        c.bundle("a", "2.0.0").channels(&["fast"]).replaces("a.v1.0.0");
    });
    assert_eq!(path(&request, "2.0.0").0, ["1.0.0"]);
    assert_eq!(path(&in_channel(request, "fast"), "1.0.0").0, ["2.0.0"]);
}

/// Up to three valid channels over the same six bundles, each in an order of its own. With
/// `ascending`, every edge leads to a higher version, so there is no cycle.
fn random_catalog(rng: &mut fastrand::Rng, ascending: bool) -> Request {
    let name = |major: u8| format!("a.v{major}.0.0");
    let mut request =
        request(&["a"], |c| (1..=6).for_each(|major| _ = c.bundle("a", &format!("{major}.0.0"))));
    let mut package = package(&request).clone();
    package.channels.clear();
    for channel in ["stable", "beta", "fast"].into_iter().take(rng.usize(1..=3)) {
        let mut majors: Vec<u8> = (1..=6).collect();
        rng.shuffle(&mut majors);
        majors.truncate(rng.usize(1..=6));
        if ascending {
            majors.sort_unstable();
        }
        let mut entries: Vec<Entry> = Vec::new();
        for (place, &major) in majors.iter().enumerate() {
            let (low, high) = (rng.u8(1..=6), if ascending { major } else { rng.u8(1..=7) });
            let skip_range = rng.bool().then(|| format!(">={low}.0.0 <{high}.0.0").into());
            let mut entry = Entry { name: name(major).into(), skip_range, ..Entry::default() };
            match entries.last() {
                Some(last) if rng.u8(..4) == 0 && last.skips.is_empty() => {
                    entry.replaces.clone_from(&last.replaces);
                    entry.skips.push(last.name.clone());
                }
                Some(last) => entry.replaces = Some(last.name.clone()),
                None => {}
            }
            if place == 0 && !majors.contains(&low) && low < high {
                entry.replaces = Some(name(low).into());
            }
            entries.push(entry);
        }
        package.channels.push(Channel { name: channel.into(), deprecation: None, entries });
    }
    request.catalogs[0].content = Content::Loaded(Index::new(Graph::new(vec![package])).into());
    request
}

#[test]
fn every_upgrade_path_in_a_valid_catalog_ends() {
    let mut hops = 0;
    for seed in 0..400 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let open = random_catalog(rng, false);
        let [one, other] = [(); 2].map(|()| format!("{}.0.0", rng.u8(1..=6)));
        let limited = open.clone().limited("a", Some(&format!(">={one}")), Some(&other));
        let stable = in_channel(open.clone(), "stable");
        let head = &package(&open).channel("stable").unwrap().heads()[0].name;
        for from in (1..=6).map(|major| format!("{major}.0.0")) {
            hops += path(&open, &from).0.len() + path(&limited, &from).0.len();
            let (passed, end) = path(&stable, &from);
            let is_at_head = **head == format!("a.v{}", passed.last().unwrap_or(&from));
            let kind = end.dead_ends.get("a").map(|dead_end| dead_end.kind);
            assert_eq!(kind == Some(DeadEndKind::NoUpgradePath), !is_at_head, "seed {seed}");
        }
    }
    assert!(hops > 2000, "the generator has lost its variety: {hops} hops");
}

#[test]
fn no_choice_among_the_upgrades_closes_a_cycle_and_none_is_lost_without_one() {
    for (seed, ascending) in (0..1000).flat_map(|seed| [(seed, false), (seed, true)]) {
        let request = random_catalog(&mut fastrand::Rng::with_seed(seed), ascending);
        let package = package(&request);
        let upgrades = Upgrades::new(package, None);
        let mut edges = BTreeSet::new();
        for (from, to) in package
            .bundles
            .iter()
            .flat_map(|from| upgrades.targets().iter().map(move |to| (from, to)))
        {
            let leads = upgrades.leads(&from.name, from.version.as_ref(), to);
            edges.extend(leads.then_some((&from.name, &to.bundle.name)));
            let is_in_catalog = to.covers(&from.name, from.version.as_ref());
            assert!(leads == is_in_catalog || (is_in_catalog && !ascending), "seed {seed}");
        }
        // Repeatedly removing the last edge of every path leaves only the edges of cycles.
        for _ in &package.bundles {
            let starts: BTreeSet<_> = edges.iter().map(|(from, _)| *from).collect();
            edges.retain(|(_, to)| starts.contains(to));
        }
        assert!(edges.is_empty(), "seed {seed}: {edges:?}");
    }
}

#[test]
fn a_csv_that_nothing_replaces_is_a_dead_end_that_names_the_head() {
    let mut request = request(&["a"], |c| {
        c.bundle("a", "2.0.0");
        c.bundle("a", "3.0.0").replaces("a.v2.0.0");
    });
    request.installed.push(Installed { name: "a.v1.0.0".to_owned(), ..Installed::default() });
    request.subscriptions[0].installed_csv = Some("a.v1.0.0".to_owned());
    for request in [request.clone(), in_channel(request.clone(), "stable")] {
        let resolution = resolve(&request);
        let (kind, message) = dead_end(&resolution);
        assert_eq!(kind, DeadEndKind::NoUpgradePath);
        assert!(message.contains("a.v1.0.0 to a.v3.0.0, the head of channel stable"), "{message}");
    }
    request.subscriptions[0].paused = true;
    assert_eq!(resolve(&request), Resolution::default());
}

#[test]
fn a_channel_that_has_ended_names_the_one_that_goes_on() {
    let request = request(&["a"], |c| {
        c.bundle("a", "1.0.0").channels(&["v1"]);
        c.bundle("a", "2.0.0").channels(&["v2"]).replaces("a.v1.0.0");
        c.bundle("a", "3.0.0").channels(&["v3"]).skip_range(">=2.0.0 <3.0.0");
    });
    let end = |channel, from| path(&in_channel(request.clone(), channel), from).1;
    let advice = "a.v1.0.0 is the head of channel v1, and its upgrades go on in channel v2. \
                  Set spec.channel to follow them.";
    assert_eq!(dead_end(&end("v1", "1.0.0")), (DeadEndKind::ChannelEnded, advice));
    assert!(dead_end(&end("v3", "1.0.0")).1.contains("Switch to channel v2"));
    assert_eq!(end("v3", "2.0.0"), Resolution::default());
}

/// Two paths lead from 1.0.0 to 4.0.0: one through 2.0.0 and 3.0.0, and one through 2.5.0.
fn forked(c: &mut GraphBuilder) {
    chain(c);
    c.bundle("a", "2.5.0").channels(&["alpha"]).replaces("a.v1.0.0");
    c.bundle("a", "4.0.0").channels(&["alpha"]).replaces("a.v2.5.0").skips("a.v3.0.0");
}

#[test]
fn a_range_beyond_the_next_hop_is_reached_through_the_hops_that_lead_there() {
    let around_a_leap = request(&["a"], |c| {
        c.bundle("a", "1.0.0");
        c.bundle("a", "2.0.0").replaces("a.v1.0.0");
        c.bundle("a", "3.0.0").replaces("a.v2.0.0");
        c.bundle("a", "2.5.0").replaces("a.v3.0.0").skip_range("1.0.0");
        c.bundle("a", "4.0.0").replaces("a.v2.5.0").skip_range("<4.0.0");
    });
    let (hops, end) = path(&around_a_leap.limited("a", Some("3.x"), None), "1.0.0");
    assert_eq!(hops, ["2.0.0", "3.0.0"]);
    assert!(end.dead_ends.is_empty() && end.held["a"].by == HeldBy::Limit(0), "{end:?}");

    let around_a_ban = request(&["a"], forked).limited("a", Some("4.0.0"), None);
    assert_eq!(
        path(&around_a_ban.limited("a", None, Some("3.0.0")), "1.0.0").0,
        ["2.5.0", "4.0.0"]
    );
}

#[test]
fn a_range_that_no_path_reaches_is_a_dead_end_and_no_hop_is_taken() {
    for (from, allowed, banned, cause) in [
        ("2.0.0", "<2.0.0", "9.0.0", "never downgraded"),
        ("3.0.0", "1.x", "9.0.0", "never downgraded"),
        ("1.0.0", ">=5.0.0", "9.0.0", "offers no version in that range"),
        ("1.0.0", "3.0.0", "2.0.0", "such as a.v3.0.0"),
        ("1.0.0", "3.0.0", "3.0.0", "such as a.v3.0.0"),
        ("1.0.0", ">=3.0.0 !=2.0.0", "9.0.0", "such as a.v3.0.0"),
    ] {
        let request = request(&["a"], chain).with("a", from).limited("a", None, Some(banned));
        let resolution = resolve(&request.limited("a", Some(allowed), None));
        let (kind, message) = dead_end(&resolution);
        assert!(kind == DeadEndKind::OutOfRange && message.contains(cause), "{allowed}: {message}");
    }
}

#[test]
fn a_version_that_a_range_leaves_out_is_not_passed_from_inside_the_range() {
    let request = request(&["a"], chain).with("a", "1.0.0");
    let resolution = resolve(&request.limited("a", Some("1.x || 3.x"), None));
    assert!(names(&resolution).is_empty() && resolution.dead_ends.is_empty());
    assert_eq!(resolution.held["a"].by, HeldBy::Limit(0));
}
