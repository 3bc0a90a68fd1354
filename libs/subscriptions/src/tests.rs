//! The pass's decisions, run against a namespace in memory.

mod health;
mod outcomes;
mod platform;

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};
use towline_catalog::{Graph, GraphBuilder};
use towline_kube_types::olm::{InstallPlan, Subscription};
use towline_resolver::{CatalogName, Content, Index, VersionLimit};

use crate::catalog::{FetchError, Fetched, Health, Source};
use crate::decision::Decision;
use crate::events::{self, Event};
use crate::plans::{self, Bundles};
use crate::status;
use crate::view::{Plan, View, name};

struct World {
    view: View,
    /// The content hash of every bundle, or `None` while none can be read.
    content: Option<&'static str>,
    clock: i64,
    /// That of the last Subscription, after the last pass.
    health: Option<super::health::Health>,
    /// Those that the passes so far have caused.
    events: Vec<Event>,
}

fn object<K: serde::de::DeserializeOwned>(value: Value) -> Arc<K> {
    Arc::new(serde_json::from_value(value).unwrap())
}

fn chain(versions: &[&str]) -> GraphBuilder {
    let mut catalog = GraphBuilder::new();
    for (index, version) in versions.iter().enumerate() {
        let bundle = catalog.bundle("a", version);
        if let Some(previous) = index.checked_sub(1) {
            bundle.replaces(&format!("a.v{}", versions[previous]));
        }
    }
    catalog.bundle("b", "1.0.0");
    catalog
}

impl World {
    fn new(catalog: &GraphBuilder) -> Self {
        let groups = vec![object(json!({"metadata": {"name": "group"}}))];
        let view = View { namespace: "apps".to_owned(), groups, ..View::default() };
        let mut world =
            Self { view, content: Some("first"), clock: 0, health: None, events: Vec::new() };
        world.publish(catalog.build());
        world
    }

    fn publish(&mut self, graph: Graph) {
        self.serve(Health::Ready, Content::Loaded(Arc::new(Index::new(graph))));
    }

    fn serve(&mut self, health: Health, content: Content) {
        self.view.catalogs = vec![Arc::new(Source {
            name: CatalogName::new("olm", "c"),
            uid: "c".to_owned(),
            priority: 0,
            health,
            error: String::new(),
            digest: String::new(),
            content,
            epoch: (0, 0),
            traceparent: None,
        })];
    }

    fn subscribe(&mut self, package: &str, approval: &str) {
        let spec = json!({"name": package, "source": "c", "sourceNamespace": "olm", "channel": "stable", "installPlanApproval": approval});
        self.view
            .subscriptions
            .push(object(json!({"metadata": {"name": package, "uid": package}, "spec": spec})));
    }

    /// Installs `a.v1.0.0`, and then publishes `catalog`.
    fn upgrading(catalog: &GraphBuilder, approval: &str) -> Self {
        let mut world = Self::new(&chain(&["1.0.0"]));
        world.subscribe("a", approval);
        world.pass();
        world.create_csv("a.v1.0.0");
        world.edit_plan(|plan| plan["status"]["phase"] = "Complete".into());
        world.pass();
        world.publish(catalog.build());
        world
    }

    fn create_csv(&mut self, name: &str) {
        let spec = json!({"version": name.split_once(".v").unwrap().1});
        let csv =
            json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Succeeded"}});
        self.view.csvs.insert(name.to_owned(), object(csv));
    }

    fn put(&mut self, plan: Arc<InstallPlan>) {
        let others = self.view.plans.iter().filter(|other| other.name() != name(&*plan));
        let mut plans: Vec<_> = others.map(|other| Arc::clone(&other.object)).collect();
        plans.push(plan);
        self.view.set_plans(plans);
    }

    fn edit_plan(&mut self, edit: impl FnOnce(&mut Value)) {
        let mut newest = json!(self.view.plans[0].object);
        edit(&mut newest);
        self.put(object(newest));
    }

    fn fail_plan(&mut self, reason: &str) {
        self.edit_plan(|plan| {
            plan["spec"]["approved"] = true.into();
            plan["status"]["phase"] = "Failed".into();
            plan["status"]["conditions"] =
                json!([{"type": "Installed", "status": "False", "reason": reason}]);
        });
    }

    /// Adds a plan as OLM writes it, and returns the status that OLM gives a Subscription for it.
    fn olm_plan(&mut self, generation: i64, csvs: &[&str], phase: &str) -> Value {
        let name = format!("install-olm{generation}");
        let step = |csv: &&str| {
            let resource = json!({"kind": "ClusterServiceVersion", "name": csv, "sourceName": "c", "sourceNamespace": "olm", "manifest": "{}"});
            json!({"resolving": csv, "resource": resource, "status": "Unknown"})
        };
        let owners: Vec<_> = self
            .view
            .subscriptions
            .iter()
            .map(|subscription| towline_kube_types::olm::owner_reference_to(&**subscription))
            .collect();
        self.put(object(json!({
            "metadata": {"name": name, "uid": name, "ownerReferences": owners},
            "spec": {"clusterServiceVersionNames": csvs, "generation": generation, "approved": phase != "RequiresApproval"},
            "status": {"phase": phase, "plan": csvs.iter().map(step).collect::<Vec<_>>()},
        })));
        json!({"currentCSV": csvs.last(), "state": "UpgradePending", "installPlanGeneration": generation, "installPlanRef": {"name": name, "uid": name}})
    }

    fn set_status(&mut self, index: usize, status: Value) {
        Arc::make_mut(&mut self.view.subscriptions[index]).status =
            serde_json::from_value(status).unwrap();
    }

    fn status(&self, index: usize) -> Value {
        json!(self.view.subscriptions[index].status)
    }

    fn condition(&self, index: usize, kind: &str) -> Value {
        let status = self.status(index);
        status["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|condition| condition["type"] == kind)
            .cloned()
            .unwrap_or_default()
    }

    /// Each plan's CSVs, newest first, with a question mark if it awaits approval.
    fn plans(&self) -> Vec<String> {
        let mark = |plan: &Plan| if plan.object.spec.approved { "" } else { "?" };
        self.view
            .plans
            .iter()
            .map(|plan| plan.csvs().collect::<Vec<_>>().join("+") + mark(plan))
            .collect()
    }

    fn read(&self, origin: &towline_install_plan::Origin) -> Result<Arc<Fetched>, FetchError> {
        let content_hash =
            self.content.ok_or(FetchError::Unavailable("down".to_owned()))?.to_owned();
        let csv = json!({"apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion", "metadata": {"name": origin.bundle}, "spec": {}});
        let bundle = Arc::new(
            towline_install_plan::Bundle::parse([(String::new(), csv.to_string())]).unwrap(),
        );
        Ok(Arc::new(Fetched { bundle, image_digest: String::new(), content_hash }))
    }

    /// Runs a pass, and checks that it leaves nothing for the next one. Returns how much it wrote.
    fn pass(&mut self) -> usize {
        let written = self.pass_killed_after(usize::MAX);
        assert_eq!(self.pass_killed_after(usize::MAX), 0, "the pass does not settle");
        written
    }

    fn pass_killed_after(&mut self, limit: usize) -> usize {
        let view = self.view.clone();
        let (subscriptions, request) = Decision::prepare(&view);
        let decision = Decision::new(&view, subscriptions, towline_resolver::resolve(&request));
        let bundles: Bundles = plans::wanted(&decision)
            .into_iter()
            .map(|origin| (origin.clone(), self.read(&origin)))
            .collect();
        let mut writes = plans::writes(&decision, &bundles);
        let mut written = 0;
        let mut survives = || {
            written += 1;
            written <= limit
        };

        for plan in writes.superseded.iter().chain(&writes.collected) {
            if survives() {
                self.view.plans.retain(|other| other.name() != plan.name());
            }
        }

        for write in &writes.plans {
            let mut plan = json!(write.plan);
            let phase = if write.plan.spec.approved { "Installing" } else { "RequiresApproval" };
            for (section, field, value) in [
                (
                    "metadata",
                    "uid",
                    write.plan.metadata.uid.is_none().then(|| json!(name(&*write.plan))),
                ),
                ("spec", "approved", write.approve.as_ref().map(|_| json!(true))),
                ("metadata", "ownerReferences", write.owners.as_ref().map(|owners| json!(owners))),
                ("status", "plan", write.steps.as_ref().map(|steps| json!(steps))),
            ] {
                if let Some(value) = value.filter(|_| survives()) {
                    plan[section][field] = value;
                    if section == "status" {
                        plan[section]["phase"] = phase.into();
                    }
                    self.put(object(plan.clone()));
                }
            }
            writes.results.written(write, object(plan));
        }
        self.events.extend(
            writes.superseded.iter().flat_map(|plan| events::of_superseded(&decision, plan)),
        );
        self.clock += 1;
        let now = Time(jiff::Timestamp::from_second(self.clock).unwrap());
        for (index, assessment) in
            status::assess(&decision, &writes.results, &now).iter().enumerate()
        {
            let (old, status) = (assessment.subscription(), Some(assessment.status.clone()));
            self.health = Some(assessment.health.clone());
            if status != old.status && survives() {
                self.view.subscriptions[index] = Arc::new(Subscription { status, ..old.clone() });
                self.events.extend(events::of_status(assessment));
            }
        }
        written
    }
}

#[test]
fn a_pass_killed_after_any_write_ends_as_if_it_had_not_been() {
    let first_install = |approval| {
        let mut world = World::new(&chain(&["1.0.0"]));
        world.subscribe("a", approval);
        world.subscribe("b", "Automatic");
        world
    };
    let superseding = || {
        let mut world = World::upgrading(&chain(&["1.0.0", "2.0.0"]), "Manual");
        world.pass();
        world.publish(chain(&["1.0.0", "3.0.0"]).build());
        world
    };
    let cases: [&dyn Fn() -> World; 4] = [
        &|| first_install("Automatic"),
        &|| first_install("Manual"),
        &|| World::upgrading(&chain(&["1.0.0", "2.0.0"]), "Automatic"),
        &superseding,
    ];
    for case in cases {
        let mut whole = case();
        let writes = whole.pass();
        assert!(writes >= 3);
        for limit in 0..writes {
            let mut world = case();
            world.pass_killed_after(limit);
            world.pass();
            assert_eq!(world.plans(), whole.plans());
            for field in ["installPlanRef", "currentCSV", "state"] {
                assert_eq!(
                    world.status(0)[field],
                    whole.status(0)[field],
                    "{field} after {limit} writes"
                );
            }
        }
    }
}

#[test]
fn plans_that_olm_began_are_kept_and_linked() {
    let mut world = World::new(&chain(&["1.0.0"]));
    world.subscribe("a", "Manual");
    let status = world.olm_plan(1, &["a.v1.0.0"], "RequiresApproval");
    world.set_status(0, status);
    // OLM repeated the bundle in a second plan, and stopped before it told that plan's Subscription.
    world.subscribe("b", "Manual");
    world.olm_plan(2, &["a.v1.0.0", "b.v1.0.0"], "RequiresApproval");
    world.content = None;
    world.pass();
    assert_eq!(world.plans(), ["a.v1.0.0+b.v1.0.0?", "a.v1.0.0?"]);
    assert_eq!(
        [0, 1].map(|index| world.status(index)["installPlanRef"]["name"].take()),
        ["install-olm1", "install-olm2"]
    );

    world.olm_plan(2, &["a.v1.0.0", "b.v1.0.0"], "Installing");
    world.pass();
    assert_eq!(world.plans(), ["a.v1.0.0+b.v1.0.0"]);
    assert_eq!(world.status(0)["installPlanRef"]["name"], "install-olm2");
}

#[test]
fn an_empty_plan_of_olm_is_filled_and_a_stale_one_superseded() {
    let mut world = World::new(&chain(&["1.0.0"]));
    world.subscribe("a", "Manual");
    world.olm_plan(1, &["a.v1.0.0"], "RequiresApproval");
    world.edit_plan(|plan| plan["status"] = Value::Null);
    world.pass();
    assert_eq!(
        (world.view.plans[0].name(), world.view.plans[0].is_empty()),
        ("install-olm1", false)
    );

    world.olm_plan(1, &["a.v1.0.0"], "RequiresApproval");
    world.publish(chain(&["1.0.0", "2.0.0"]).build());
    world.pass();
    assert_eq!(world.plans(), ["a.v2.0.0?"]);
}

#[test]
fn approval_never_carries_over_to_other_content() {
    let mut world = World::new(&chain(&["1.0.0"]));
    world.subscribe("a", "Manual");
    world.pass_killed_after(1);
    world.edit_plan(|plan| plan["spec"]["approved"] = true.into());
    world.content = Some("second");
    world.pass();
    assert_eq!(world.plans(), ["a.v1.0.0?"]);

    world.fail_plan("ContentChanged");
    world.content = Some("third");
    world.pass();
    assert_eq!(world.plans(), ["a.v1.0.0?", "a.v1.0.0"]);
}

#[test]
fn an_outage_or_a_restart_leaves_a_pending_plan_alone() {
    let catalog = chain(&["1.0.0", "2.0.0"]);
    let mut world = World::upgrading(&catalog, "Manual");
    world.pass();
    let before = world.status(0);
    world.content = None;
    assert_eq!(world.pass(), 0);
    world.serve(Health::Loading, Content::Loading);
    assert_eq!(world.pass(), 0);

    world.serve(Health::Failing, Content::Unreadable("refused".to_owned()));
    world.pass();
    assert_eq!(world.condition(0, "ResolutionFailed")["reason"], "ErrorPreventedResolution");
    world.publish(catalog.build());
    world.pass();
    assert_eq!(world.status(0)["installPlanRef"], before["installPlanRef"]);
    assert_eq!(world.plans(), ["a.v2.0.0?", "a.v1.0.0?"]);
}

#[test]
fn a_plan_refused_before_its_first_write_gives_way_to_a_release_that_skips_it() {
    // OLM sets a start time at a plan's first error, even if it has written nothing.
    for start_time in [Value::Null, json!("2026-01-01T00:00:00Z")] {
        let mut world = World::upgrading(&chain(&["1.0.0", "2.0.0"]), "Automatic");
        world.pass();
        world.edit_plan(|plan| plan["status"]["startTime"] = start_time);
        world.fail_plan("InstallComponentFailed");
        world.pass();
        assert_eq!(world.plans(), ["a.v2.0.0", "a.v1.0.0"]);
        assert_eq!(world.condition(0, "InstallPlanFailed")["status"], "True");

        let mut skipping = chain(&["1.0.0", "2.0.0"]);
        skipping.bundle("a", "3.0.0").replaces("a.v1.0.0").skips("a.v2.0.0");
        world.publish(skipping.build());
        world.pass();
        assert_eq!(world.plans(), ["a.v3.0.0", "a.v2.0.0", "a.v1.0.0"]);
        assert!(world.condition(0, "InstallPlanFailed").is_null());
    }
}

#[test]
fn a_deleted_csv_stays_deleted_until_there_is_another_release() {
    for (approval, starting_csv, mark) in
        [("Automatic", "", ""), ("Automatic", "a.v1.0.0", ""), ("Manual", "a.v1.0.0", "?")]
    {
        let mut world = World::upgrading(&chain(&["1.0.0"]), approval);
        Arc::make_mut(&mut world.view.subscriptions[0]).spec.starting_csv = starting_csv.to_owned();
        world.view.csvs.clear();
        world.pass();
        assert_eq!(world.plans().len(), 1);
        world.publish(chain(&["1.0.0", "2.0.0"]).build());
        world.pass();
        assert_eq!(world.plans()[0], format!("a.v2.0.0{mark}"), "{approval} {starting_csv}");
    }
}

#[test]
fn a_csv_that_its_catalog_has_dropped_is_adopted_if_an_entry_upgrades_from_it() {
    type Link = fn(&mut GraphBuilder);
    let cases: [(&str, Link, bool); 5] = [
        ("a.v1.0.0", |catalog| _ = catalog.bundle("a", "2.0.0").replaces("a.v1.0.0"), true),
        ("a.v1.0.0", |catalog| _ = catalog.bundle("a", "2.0.0").skips("a.v1.0.0"), true),
        ("a.v1.0.0", |catalog| _ = catalog.bundle("a", "2.0.0").skip_range("<2.0.0"), true),
        ("other.v1.0.0", |catalog| _ = catalog.bundle("a", "2.0.0").skip_range("<2.0.0"), false),
        ("a.v1.0.0", |catalog| _ = catalog.bundle("a", "2.0.0"), false),
    ];
    for (csv, link, adopted) in cases {
        let mut catalog = GraphBuilder::new();
        link(&mut catalog);
        let mut world = World::new(&catalog);
        world.create_csv(csv);
        world.subscribe("a", "Automatic");
        world.pass();
        let replaces = &world.view.plans[0].origins["a.v2.0.0"].replaces;
        assert_eq!(
            (world.status(0)["installedCSV"] == csv, replaces == csv),
            (adopted, adopted),
            "{csv}"
        );
    }
}

#[test]
fn a_half_done_plan_is_passed_only_by_failing_forward_or_when_its_bundle_is_withdrawn() {
    let failed = || {
        let mut world = World::upgrading(&chain(&["1.0.0", "2.0.0"]), "Automatic");
        world.pass();
        world.edit_plan(|plan| plan["status"]["plan"][0]["status"] = "NotPresent".into());
        world.fail_plan("InstallComponentFailed");
        world.pass();
        world
    };
    let mut skipping = chain(&["1.0.0", "2.0.0"]);
    skipping.bundle("a", "3.0.0").replaces("a.v1.0.0").skips("a.v2.0.0");
    let forward =
        vec![object(json!({"spec": {"upgradeStrategy": "TechPreviewUnsafeFailForward"}}))];

    let mut world = failed();
    world.publish(skipping.build());
    world.pass();
    assert_eq!(
        (&world.status(0)["state"], &world.plans()[0][..]),
        (&json!("UpgradePending"), "a.v2.0.0")
    );
    assert_eq!(world.condition(0, "InstallPlanFailed")["reason"], "InstallComponentFailed");

    let mut world = failed();
    world.view.groups = forward;
    world.pass();
    assert_eq!((&world.status(0)["state"], world.plans().len()), (&json!("UpgradeFailed"), 2));
    world.publish(skipping.build());
    world.pass();
    assert_eq!(world.status(0)["currentCSV"], "a.v3.0.0");

    let mut world = failed();
    world.publish(chain(&["1.0.0"]).build());
    world.pass();
    assert_eq!(world.status(0)["state"], "AtLatestKnown");
    assert!(world.condition(0, "InstallPlanFailed").is_null());
}

#[test]
fn a_failed_first_install_follows_a_new_starting_csv() {
    let mut world = World::new(&chain(&["1.0.0", "2.0.0"]));
    world.subscribe("a", "Automatic");
    world.pass();
    world.fail_plan("InstallComponentFailed");
    world.pass();
    Arc::make_mut(&mut world.view.subscriptions[0]).spec.starting_csv = "a.v1.0.0".to_owned();
    world.pass();
    assert_eq!(world.status(0)["currentCSV"], "a.v1.0.0");
}

#[test]
fn a_failed_plan_lets_a_neighbour_go_once_the_culprit_is_deleted() {
    let mut world = World::new(&chain(&["1.0.0"]));
    world.subscribe("a", "Automatic");
    world.subscribe("b", "Automatic");
    world.pass();
    world.fail_plan("InstallComponentFailed");
    world.pass();
    assert_eq!(world.plans(), ["a.v1.0.0+b.v1.0.0"]);
    world.view.subscriptions.remove(0);
    world.pass();
    assert_eq!(world.plans(), ["b.v1.0.0", "a.v1.0.0+b.v1.0.0"]);
}

#[test]
fn an_install_that_lost_its_content_halfway_gets_a_plan_for_the_rest() {
    let mut world = World::new(&chain(&["1.0.0"]));
    world.subscribe("a", "Manual");
    world.pass();
    world.create_csv("a.v1.0.0");
    world.fail_plan("ContentChanged");
    world.content = Some("second");
    world.pass();
    assert_eq!(world.plans(), ["a.v1.0.0?", "a.v1.0.0"]);
    assert_eq!(world.condition(0, "InstallPlanPending")["reason"], "RequiresApproval");
}

#[test]
fn a_ban_recalls_an_approved_plan_only_before_its_first_write() {
    for (start_time, plans) in [(Value::Null, 1), (json!("2026-01-01T00:00:00Z"), 2)] {
        let mut world = World::upgrading(&chain(&["1.0.0", "2.0.0"]), "Automatic");
        world.pass();
        world.edit_plan(|plan| {
            plan["status"]["conditions"] =
                json!([{"type": "Installed", "status": "False", "message": "held"}]);
            plan["status"]["startTime"] = start_time;
        });
        world.pass();
        assert_eq!(world.condition(0, "InstallPlanPending")["message"], "held");
        let banned = Some("2.0.0".parse().unwrap());
        world.view.limits = vec![VersionLimit {
            package: "a".to_owned(),
            allowed: None,
            banned,
            source: "a policy".to_owned(),
        }];
        world.pass();
        assert_eq!(world.plans().len(), plans);
    }
}

#[test]
fn deprecations_of_the_installed_bundle_are_conditions() {
    let mut packages = chain(&["1.0.0"]).build().packages().to_vec();
    packages[0].deprecation = Some("use b".into());
    packages[0].channels[0].deprecation = Some("use fast".into());
    packages[0].bundles[0].deprecation = Some("it leaks".into());
    let mut world = World::upgrading(&chain(&["1.0.0"]), "Automatic");
    world.publish(Graph::new(packages));
    world.pass();
    assert_eq!(world.condition(0, "BundleDeprecated")["message"], "olm.bundle/a.v1.0.0: it leaks");
    assert_eq!(
        world.condition(0, "Deprecated")["message"],
        "olm.package/a: use b; olm.channel/stable: use fast; olm.bundle/a.v1.0.0: it leaks"
    );
    world.publish(chain(&["1.0.0"]).build());
    world.pass();
    assert_eq!(world.status(0)["conditions"].as_array().unwrap().len(), 1);
}
