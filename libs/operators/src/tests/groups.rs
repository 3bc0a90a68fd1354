use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use towline_kube_types::olm::{InstallMode, OperatorGroup};

use super::*;
use crate::membership::{Membership, check_modes, judge};
use crate::provided_apis::{ANNOTATION, Claim, changes, conflict, listed};

const MODES: [&str; 4] = ["OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"];

#[test]
fn each_set_of_targets_needs_its_install_modes() {
    for (targets, needed) in [("", "A"), ("ns", "O"), ("x", "S"), ("x,y", "M"), ("ns,x", "OM")] {
        let targets: Vec<_> = targets.split(',').map(str::to_owned).collect();
        for lacking in MODES {
            let modes = MODES
                .map(|mode| InstallMode { type_: mode.to_owned(), supported: mode != lacking });
            assert_eq!(
                check_modes(&modes, "ns", &targets).is_err(),
                needed.contains(&lacking[..1]),
                "{targets:?} {lacking}"
            );
        }
    }
}

#[test]
fn the_names_of_a_groups_roles_are_a_stored_format() {
    let group = |name: &str| {
        OperatorGroup::deserialize(json!({"metadata": {"namespace": "ns", "name": name}})).unwrap()
    };
    assert_eq!(
        roles::for_group(&group("group"))[2].name(),
        "olm.og.group.view-aDWvFCBlX18CQabvEmeGiUdkuVkr0mhl7QOS0S"
    );
    assert_eq!(roles::for_group(&group(&"g".repeat(253)))[0].name().len(), 253);
}

fn api_names(set: u8) -> impl Iterator<Item = String> {
    (0..3).filter(move |bit| set >> bit & 1 == 1).map(|bit| format!("K{bit}"))
}

/// A group in the namespace `index` and its one CSV. The bits of each number stand for namespaces or APIs.
fn member(index: usize, (targets, listed, owned): (u8, u8, u8)) -> (Arc<OperatorGroup>, Csv) {
    let mut namespaces: Vec<_> =
        (0..6).filter(|bit| targets >> bit & 1 == 1).map(|bit| bit.to_string()).collect();
    namespaces.resize(namespaces.len().clamp(1, 2), String::new());
    let apis = api_names(listed).map(|kind| format!("{kind}.v1.g")).collect::<Vec<_>>().join(",");
    let metadata =
        json!({"namespace": index.to_string(), "name": "group", "annotations": {ANNOTATION: apis}});
    let group = OperatorGroup::deserialize(
        json!({"metadata": metadata, "status": {"namespaces": namespaces}}),
    )
    .unwrap();
    let csv = csv(|csv| {
        csv["metadata"]["namespace"] = index.to_string().into();
        csv["spec"]["installModes"] =
            json!(MODES.map(|mode| json!({"type": mode, "supported": true})));
        csv["spec"]["customresourcedefinitions"]["owned"] = api_names(owned)
            .map(|kind| json!({"name": "k.g", "version": "v1", "kind": kind}))
            .collect();
    });
    (Arc::new(group), csv)
}

#[test]
fn a_restored_group_takes_no_api_from_one_that_runs() {
    let [(mut running, first), (mut restored, second)] =
        [member(0, (0, 1, 1)), member(1, (0, 1, 1))];
    Arc::make_mut(&mut running).status.as_mut().unwrap().last_updated = Some(at(1));
    Arc::make_mut(&mut restored).status = None;
    let found = changes(&[Arc::clone(&restored), running], &[&first, &second].map(Claim::of));
    assert_eq!(found, [(restored, String::new())]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn one_pass_settles_every_group_and_no_api_is_provided_twice(inputs in prop::collection::vec((0..64u8, 0..8u8, 0..8u8), 1..6)) {
        let (mut groups, csvs): (Vec<_>, Vec<_>) = inputs.into_iter().enumerate().map(|(index, input)| member(index, input)).unzip();
        let claims: Vec<_> = csvs.iter().map(Claim::of).collect();
        for (changed, apis) in changes(&groups, &claims) {
            let group = groups.iter_mut().find(|group| group.metadata.namespace == changed.metadata.namespace).unwrap();
            Arc::make_mut(group).metadata.annotations = Some([(ANNOTATION.to_owned(), apis)].into());
        }
        prop_assert!(changes(&groups, &claims).is_empty());
        for (group, csv) in groups.iter().zip(&csvs) {
            let rival = groups.iter().find_map(|other| Some((String::new(), conflict(group, &csv.provided_apis(), other)?)));
            match judge(csv, std::slice::from_ref(group), |_| rival) {
                Membership::Member(_) => prop_assert_eq!(listed(group).len(), csv.provided_apis().len()),
                Membership::Conflicting(_) => prop_assert!(listed(group).is_empty()),
                other => prop_assert!(false, "{other:?}"),
            }
        }
    }
}
