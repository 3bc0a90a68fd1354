//! An operator for all namespaces, from its Subscription until it runs: by Towline, and by `catalog` with `olm`.

use serde_json::{Value, json};
use towline_testbed::{Catalog, ControlPlane, Namespace, eventually};

use crate::controllers::{Controllers, Timing, await_silence};
use crate::report::{Figure, Goal, Report, Unit, median};
use crate::state_watch::StateWatch;
use crate::workload::{operator, package_name};
use crate::{Options, parallel};

const NAMESPACES: usize = 100;
/// Each round installs and upgrades another package.
const ROUNDS: usize = 3;

/// For each round, its install and its upgrade.
type Rounds = Vec<[Timing; 2]>;

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let count = options.size(NAMESPACES);
    let ours = run(count, |plane| Controllers::towline(plane, |_| {}));
    let theirs = options.peer("catalog").zip(options.peer("olm"));
    let theirs = theirs
        .map(|(catalog, olm)| run(count, |plane| Controllers::upstream(plane, &[&catalog, &olm])));
    for (step, work, goal) in [(0, "install", Goal::Times(10.0)), (1, "upgrade", Goal::None)] {
        let mut add = |what: &str, unit, goal, read: fn(&Timing) -> f64| {
            let name = format!("An operator for {count} namespaces: {work}, {what}");
            let typical = |rounds: &Rounds| median(rounds.iter().map(|round| read(&round[step])));
            let figure = Figure::new(&name, unit, typical(&ours), goal);
            report.add(figure.beside(theirs.as_ref().map(typical)));
        };
        add("until Succeeded", Unit::Seconds, goal, |timing| timing.seconds);
        add("requests", Unit::Count, Goal::Times(3.0), |timing| timing.requests);
    }
}

fn run(count: usize, start: impl FnOnce(&ControlPlane) -> Controllers) -> Rounds {
    let plane = ControlPlane::start().with_controllers();
    let (global, home) = (Namespace::empty(&plane, "olm"), Namespace::empty(&plane, "operators"));
    let existing = plane.list("Namespace").len();
    parallel::for_each(count.saturating_sub(existing), |index| {
        plane.create_namespace(&format!("team-{index}"));
    });
    home.operator_group(json!({}));
    let mut bundles: Vec<_> = (0..ROUNDS).map(|round| operator(&package_name(round), 1)).collect();
    let (server, controllers) = (global.serve(&Catalog::of(&bundles)), start(&plane));
    global.wait_catalog("catalog", "READY");
    home.wait("OperatorGroup", "group", |group| group["status"].is_object());
    await_silence(&plane);

    let succeeded =
        StateWatch::succeeded_csvs(&plane, "namespaces/operators/clusterserviceversions");
    let round = |round| {
        let package = package_name(round);
        [1, 2].map(|major| {
            let bundle = operator(&package, major);
            controllers.time(&plane, || {
                if major == 1 {
                    home.subscribe_with(&package, json!({"sourceNamespace": "olm"}));
                } else {
                    bundles.push(bundle.clone());
                    server.publish(&Catalog::of(&bundles));
                }
                let done = succeeded.wait(&bundle.name(), 1);
                await_copies(&plane, &package, &bundle.name(), count.max(existing));
                done
            })
        })
    };
    (0..ROUNDS).map(round).collect()
}

/// Waits until each namespace has `name` as its only CSV of the package, and shows it as Succeeded.
fn await_copies(plane: &ControlPlane, package: &str, name: &str, namespaces: usize) {
    eventually("the copies", || {
        await_silence(plane);
        let mut csvs = plane.list("ClusterServiceVersion");
        csvs.retain(|csv| csv["spec"]["displayName"] == package);
        let is_current =
            |csv: &Value| csv["metadata"]["name"] == name && csv["status"]["phase"] == "Succeeded";
        (csvs.len() == namespaces && csvs.iter().all(is_current)).then_some(())
    });
}
