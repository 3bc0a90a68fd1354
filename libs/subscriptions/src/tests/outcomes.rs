//! What a pass causes apart from its writes: events, retries, and the status after a write that failed.

use towline_resolver::{Cause, Failure};

use super::*;
use crate::unfinished::Unfinished;

fn subscribed(package: &str) -> World {
    let mut world = World::new(&chain(&["1.0.0"]));
    world.subscribe(package, "Automatic");
    world
}

fn decide(view: &View) -> Decision<'_> {
    let (subscriptions, request) = Decision::prepare(view);
    Decision::new(view, subscriptions, towline_resolver::resolve(&request))
}

fn bundles(world: &World, decision: &Decision<'_>) -> Bundles {
    plans::wanted(decision)
        .into_iter()
        .map(|origin| (origin.clone(), world.read(&origin)))
        .collect()
}

#[test]
fn each_change_that_needs_attention_causes_one_event() {
    let with = |mut world: World, change: fn(&mut World)| {
        change(&mut world);
        world
    };
    let upgrading = |versions, approval| World::upgrading(&chain(versions), approval);
    let superseding = with(upgrading(&["1.0.0", "2.0.0"], "Manual"), |world| {
        world.pass();
        world.publish(chain(&["1.0.0", "3.0.0"]).build());
    });
    let stranded = || upgrading(&["2.0.0", "3.0.0"], "Automatic");
    let still_stranded = with(stranded(), |world| {
        world.pass();
        world.events.clear();
        Arc::make_mut(&mut world.view.subscriptions[0]).status.as_mut().unwrap().last_updated =
            None;
    });
    for (mut world, expected) in [
        (subscribed("a"), ""),
        (subscribed("missing"), "Warning ResolutionFailed on Namespace"),
        (
            with(subscribed("a"), |world| world.create_csv("a.v1.0.0")),
            "Normal Adopted on Subscription",
        ),
        (
            with(subscribed("a"), |world| world.content = None),
            "Warning BundleUnpackFailed on Subscription",
        ),
        (with(subscribed("a"), |world| world.serve(Health::Loading, Content::Loading)), ""),
        (stranded(), "Normal UpgradeHeld on Subscription"),
        (still_stranded, ""),
        (superseding, "Normal InstallPlanSuperseded on Subscription"),
    ] {
        assert!(world.pass() > 0, "{expected}");
        let events = world.events.into_iter().map(|(object, type_, reason, _)| {
            format!("{type_:?} {reason} on {}", object.kind.unwrap())
        });
        assert_eq!(events.collect::<Vec<_>>().join(", "), expected);
    }
}

#[test]
fn a_failure_that_a_retry_can_mend_comes_before_one_that_it_cannot() {
    use Cause::{CatalogLoading, TimeLimit, Unsatisfiable, Waiting};
    use Unfinished::{TimedOut, Unreadable, Unresolvable};
    for (content, causes, expected) in [
        (Some("read"), [Waiting, CatalogLoading], None),
        (
            Some("read"),
            [Waiting, Unsatisfiable],
            Some(Unresolvable("Subscription y: y failed".into())),
        ),
        (Some("read"), [Unsatisfiable, TimeLimit], Some(TimedOut("y failed".into()))),
        (None, [Unsatisfiable, TimeLimit], Some(Unreadable("bundle a.v1.0.0: down".into()))),
    ] {
        let world = World { content, ..subscribed("a") };
        let mut decision = decide(&world.view);
        for (name, cause) in ["x", "y"].into_iter().zip(causes) {
            let failure = Failure { cause, message: format!("{name} failed") };
            decision.resolution.failed.insert(name.to_owned(), failure);
        }
        let writes = plans::writes(&decision, &bundles(&world, &decision));
        assert_eq!(Unfinished::of(&decision, &writes.results), expected);
    }
}

#[test]
fn a_plan_that_is_not_written_is_referred_to_only_if_it_exists() {
    for (exists, is_refused) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut world = subscribed("a");
        // The first write of a pass creates the plan.
        world.pass_killed_after(exists.into());
        let decision = decide(&world.view);
        let mut writes = plans::writes(&decision, &bundles(&world, &decision));
        if is_refused {
            writes.results.refused(&writes.plans[0], &"over quota");
        } else {
            writes.results.skipped(&writes.plans[0]);
        }
        let now = Time(jiff::Timestamp::UNIX_EPOCH);
        let status = status::assess(&decision, &writes.results, &now).remove(0).status;
        let mut conditions = status.conditions.iter();
        let shows_refusal = conditions.any(|condition| condition.message.ends_with(": over quota"));
        assert_eq!((status.install_plan_ref.is_some(), shows_refusal), (exists, is_refused));
    }
}
