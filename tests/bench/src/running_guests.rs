//! Idle guests whose operators Towline runs. A cluster has one manager, so each has an API server of its own.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use towline_testbed::{Bundle, Catalog, CatalogServer, ControlPlane, Namespace, Towline};

use crate::guests::add_guest;
use crate::report::{Figure, Goal, Report, Unit};
use crate::workload::{described_operator, package_name};
use crate::{Options, usage};

/// The memory of the first few is left out, because it includes what is allocated only once.
const FIRST: usize = 4;
const ADDED: usize = 16;
const OPERATORS: usize = 5;
/// The namespaces of a guest, each of which has a copy of every CSV.
const NAMESPACES: usize = 20;
const SETTLING: Duration = Duration::from_secs(15);

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let bundles: Vec<_> = (0..OPERATORS).map(described_operator).collect();
    let (server, management) = (Catalog::of(&bundles).serve(), ControlPlane::bare());
    management.install_towline_crds();
    let (home, added, mut planes) =
        (management.create_namespace("fleet"), options.size(ADDED), Vec::new());
    let services = Towline::services(&management, |run| {
        crate::guests::fleet_flags(run);
    });
    let [few, many] = [FIRST, FIRST + added].map(|count| {
        for index in planes.len()..count {
            let plane = ControlPlane::start();
            let spec = json!({"proxy": {"noProxy": ["127.0.0.1"]}, "runOperators": true});
            add_guest(&home, index, &plane, spec);
            install(&plane, &server, &bundles);
            planes.push(plane);
        }
        sleep(SETTLING);
        let usages: Vec<_> = services.iter().map(|service| service.usage()).collect();
        eprintln!("  {count} guests: {usages:.2?}");
        usage::total(usages).private
    });
    let name = format!("Memory for each added guest that runs {OPERATORS} operators");
    report.add(Figure::new(&name, Unit::Mebibytes, (many - few) / added as f64, Goal::AtMost(2.0)));
}

fn install(plane: &ControlPlane, server: &CatalogServer, bundles: &[Bundle]) {
    let source = json!({"sourceType": "grpc", "address": server.address});
    Namespace::empty(plane, "olm").catalog_source("catalog", source);
    let home = Namespace::empty(plane, "operators");
    home.operator_group(json!({}));
    let teams = plane.list("Namespace").len()..NAMESPACES;
    let teams: Vec<_> =
        teams.map(|index| plane.create_namespace(&format!("team-{index}"))).collect();
    for index in 0..bundles.len() {
        home.subscribe_with(&package_name(index), json!({"sourceNamespace": "olm"}));
    }
    for bundle in bundles {
        for team in &teams {
            team.wait_field("ClusterServiceVersion", &bundle.name(), "/status/phase", "Succeeded");
        }
    }
}
