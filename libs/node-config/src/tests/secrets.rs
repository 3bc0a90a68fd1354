//! Publishing, and the janitor's verdicts.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::{World, now, pool};
use crate::janitor::{self, Pool, Verdict};
use crate::publish::{self, Refusal, Role, State};
use crate::token::EXPIRY;

/// The verdicts on the token and the user data of `hash`.
pub(super) fn verdicts(world: &World, published: &str, hash: &str) -> Vec<Verdict> {
    let objects = world.index();
    let inputs = objects.inputs(&pool(), &world.operator);
    let resolved = inputs.as_ref().and_then(|_| world.resolve().ok());
    let state = inputs.as_ref().map_or(Pool::Missing, |inputs| Pool::Present {
        inputs,
        resolved: resolved.as_ref(),
        published: Some(published),
    });
    let secrets = objects.published(&pool()).into_iter().filter(|secret| secret.hash == hash);
    secrets
        .map(|secret| janitor::judge(&secret, state, objects.bootstraps("clusters-acme"), now()))
        .collect()
}

fn token(hash: &str) -> String {
    Role::Token.secret_name("workers", hash)
}

#[test]
fn publishing_starts_from_the_live_bytes_and_then_writes_nothing() {
    let live = World::example().settled();
    let (world, hash) = live.clone().published(None);
    assert_eq!(hash, live.hash());
    assert!(world.plan(Some(&hash), None).unwrap().writes.is_empty());
    assert_eq!(verdicts(&world, &hash, &hash), [Verdict::Keep, Verdict::Keep]);
}

#[test]
fn our_hash_stays_when_hypershift_catches_up_in_its_own_bytes() {
    let (world, ours) = World::example().published(None);
    let (world, theirs) = world.running(&World::example(), "2026-01-01T00:01:00Z");
    assert_ne!(ours, theirs);
    assert_eq!((world.hash(), world.resolved().rollout()), (theirs, Some(false)));
    assert_eq!(world.plan(Some(&ours), None).unwrap().hash, ours);
}

#[test]
fn user_data_follows_rotation_even_in_a_broken_pool() {
    let (world, hash) = World::example().published(None);
    let rotated =
        world.edit(&token(&hash), &json!({"data": {"token": BASE64_STANDARD.encode("next")}}));
    let broken = rotated.clone().without("max-pods");
    let state =
        State { secrets: &broken.index().published(&pool()), recorded: Some(&hash), memory: None };
    for writes in [
        rotated.plan(Some(&hash), None).unwrap().writes,
        publish::follow_rotation(&broken.inputs(), state),
    ] {
        let secrets = rotated.clone().written(&writes).index().published(&pool());
        assert_eq!((writes.len(), secrets[0].text("token")), (1, "next"));
        assert!(
            secrets[1]
                .text("value")
                .contains(&format!("Bearer {}", BASE64_STANDARD.encode("next")))
        );
    }
}

#[test]
fn a_deleted_token_comes_back_under_its_hash_or_the_pool_is_refused() {
    let live = World::example().settled();
    let plan = live.plan(None, None).unwrap();
    let deleted = live.clone().written(&plan.writes).without(&token(&plan.hash));
    assert_eq!(deleted.plan(Some(&plan.hash), None).unwrap().hash, plan.hash);

    let lost = deleted.without(&format!("token-workers-{}", plan.hash));
    assert!(matches!(lost.plan(Some(&plan.hash), None), Err(Refusal::Lost(_))));
    let remembered = lost.plan(Some(&plan.hash), Some(&plan.memory)).unwrap();
    assert_eq!((remembered.hash, remembered.writes.len()), (plan.hash, 1));
}

#[test]
fn a_revert_lifts_the_old_tokens_expiry() {
    let (world, old) = World::example().published(None);
    let (world, new) = world.annotated("new:1").published(Some(&old));
    let world = world.edit(
        &token(&old),
        &json!({"metadata": {"annotations": {EXPIRY: "2026-01-01T02:00:00Z"}}}),
    );
    let (world, back) = world.annotated("").published(Some(&new));
    assert_eq!(back, old);
    assert!(
        world
            .index()
            .published(&pool())
            .iter()
            .all(|secret| !secret.annotations.contains_key(EXPIRY))
    );
}

#[test]
fn editing_the_pull_secret_refreshes_its_check_and_rolls_nothing() {
    let (world, hash) = World::example().published(None);
    let check =
        |world: &World| world.index().published(&pool())[0].text("pull-secret-hash").to_owned();
    let edited =
        world.clone().edit("acme-pull-secret", &json!({"stringData": {".dockerconfigjson": "{}"}}));
    let (edited, same) = edited.published(Some(&hash));
    assert_eq!(same, hash);
    assert_ne!(check(&edited), check(&world));
}

#[test]
fn what_a_machine_or_a_template_names_is_kept() {
    let (world, old) = World::example().published(None);
    let (world, new) = world.annotated("new:1").published(Some(&old));
    assert_eq!(verdicts(&world, &new, &old)[1], Verdict::Delete);
    let user_data = Role::UserData.secret_name("workers", &old);
    for world in [world.clone(), world.without("NodePool")] {
        assert_eq!(
            verdicts(&world.clone().booting("Machine", "m", &user_data), &new, &old)[1],
            Verdict::Keep
        );
        for kind in ["MachineSet", "MachineDeployment"] {
            assert_eq!(
                verdicts(&world.clone().booting(kind, "m", &user_data), &new, &old),
                [Verdict::Keep, Verdict::Keep]
            );
        }
    }
}
