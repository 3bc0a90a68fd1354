//! Works out from the members which replica leads, and which may work on a key. It does no I/O.

use towline_server::ServiceName;

use super::member::Member;
use crate::share::{Share, holder};

/// The address of the replica of `service` that holds `key`, or with no key of its leader.
pub(crate) fn locate(
    members: &[Member],
    service: ServiceName,
    key: Option<&str>,
) -> Option<String> {
    let mut replicas = members.iter().filter(|member| member.services.contains(&service));
    let member = match key {
        Some(key) => {
            let name = holder(replicas.clone().map(|member| member.name.as_str()), key)?;
            replicas.find(|member| member.name == name)
        }
        None => replicas.min_by_key(|member| member.joined),
    };
    member.map(|member| member.address.clone())
}

/// What this replica may do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct View {
    pub(crate) share: Share,
    /// Whether every older replica of the same services has yielded, so that the share may be worked on.
    pub(crate) active: bool,
    /// Whether there is no older replica of the same services.
    pub(crate) leader: bool,
}

impl View {
    /// It is `None` until `members` includes the replica itself, since older members may be missing before that.
    pub(crate) fn of(name: &str, members: &[Member]) -> Option<Self> {
        let me = members.iter().find(|member| member.name == name)?;
        let others = members
            .iter()
            .filter(|member| member.name != name && !member.services.is_disjoint(&me.services));
        let mut older = others.clone().filter(|other| other.joined <= me.joined);
        Some(Self {
            share: Share {
                me: name.to_owned(),
                others: others.map(|other| other.name.clone()).collect(),
            },
            leader: older.clone().next().is_none(),
            active: older.all(|other| other.yielded.contains(name)),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn member(joined: u64, service: ServiceName) -> Member {
        let name = format!("m{joined}");
        Member {
            address: name.clone(),
            name,
            joined: Some(joined),
            services: [service].into(),
            ..Member::default()
        }
    }

    #[test]
    fn keys_spread_evenly_and_only_a_leavers_keys_move() {
        let keys: Vec<String> = (0..3000).map(|index| format!("clusters-{index}/guest")).collect();
        let held =
            |name| keys.iter().filter(|key| holder(["a", "b", "c"], key) == Some(name)).count();
        assert!(["a", "b", "c"].map(held).iter().all(|count| (900..1100).contains(count)));
        for key in &keys {
            let before = holder(["a", "b", "c"], key);
            assert!(before == Some("c") || before == holder(["b", "a"], key));
        }
    }

    #[test]
    fn the_choice_of_a_holder_is_a_stored_format() {
        let keys = (0..24).map(|index| format!("clusters-{index}/guest"));
        let holders: String = keys.filter_map(|key| holder(["a", "b", "c"], &key)).collect();
        assert_eq!(holders, "abbaaccbbcaccabaccaabcab");
    }

    #[test]
    fn the_oldest_leads_and_other_services_are_no_rivals() {
        let members = [
            member(1, ServiceName::Gate),
            member(3, ServiceName::Catalog),
            member(2, ServiceName::Catalog),
        ];
        assert_eq!(
            ["m1", "m2", "m3"].map(|name| View::of(name, &members).unwrap().leader),
            [true, true, false]
        );
        assert_eq!(View::of("m4", &members), None);
        assert_eq!(locate(&members, ServiceName::Catalog, None).as_deref(), Some("m2"));
        assert_eq!(locate(&members, ServiceName::Executor, Some("key")), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        /// Members join and leave, and each sees the history of Leases with a lag of its own.
        #[test]
        fn no_key_ever_has_two_writers(steps in prop::collection::vec((0u8..8, any::<prop::sample::Index>(), any::<prop::sample::Index>()), 1..80)) {
            let mut history: Vec<Vec<Member>> = vec![Vec::new()];
            let mut replicas: Vec<(String, usize, Option<View>)> = Vec::new();
            for (action, who, lag) in steps {
                let mut now = history.last().unwrap().clone();
                if action == 0 || replicas.is_empty() {
                    let newcomer = member(history.len() as u64, ServiceName::Executor);
                    replicas.push((newcomer.name.clone(), 0, None));
                    now.push(newcomer);
                } else if action == 1 {
                    let (name, ..) = replicas.remove(who.index(replicas.len()));
                    now.retain(|member| member.name != name);
                } else {
                    let (name, seen, view) = who.get_mut(&mut replicas);
                    *seen += lag.index(history.len() - *seen);
                    *view = View::of(name, &history[*seen]);
                    let yielded = view.iter().flat_map(|view| view.share.others.clone()).collect();
                    now.iter_mut().find(|member| member.name == *name).unwrap().yielded = yielded;
                }
                history.push(now);
                let views = || replicas.iter().filter_map(|(.., view)| view.as_ref());
                prop_assert!(views().filter(|view| view.leader).count() <= 1);
                for key in ["a", "b", "c", "d", "e", "f"] {
                    prop_assert!(views().filter(|view| view.active && view.share.holds(key)).count() <= 1);
                }
            }
        }
    }
}
