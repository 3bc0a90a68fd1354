//! A large catalog image that Towline pulls itself: first with an empty cache, and then after restarts.

use std::time::Instant;

use serde_json::json;
use towline_testbed::{
    Catalog, ControlPlane, MockRegistry, Namespace, OciImage, PackagesClient, Towline, free_address,
};

use crate::Options;
use crate::report::{Figure, Goal, Report, Unit, median};
use crate::workload::{large_package, package_name};

const PACKAGES: usize = 300;
const RESTARTS: usize = 5;

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let (packages, registry, plane) =
        (options.size(PACKAGES), MockRegistry::start(), ControlPlane::start());
    let bundles: Vec<_> = (0..packages).flat_map(|index| large_package(index, packages)).collect();
    let image = registry.push("catalog:1", &OciImage::catalog(&Catalog::of(&bundles)));
    Namespace::empty(&plane, "olm")
        .catalog_source("catalog", json!({"sourceType": "grpc", "image": image}));
    let (server, client) = (free_address(), PackagesClient::of(&plane));
    let until_answer = |start: Instant| {
        client.await_packages(
            server,
            &format!("?fieldSelector=metadata.name={}", package_name(0)),
            1,
        );
        start.elapsed().as_secs_f64()
    };

    let start = Instant::now();
    let towline = Towline::run_with(&plane, |run| {
        run.arg("--set=catalog.images.mode=direct").arg(format!("--packages-listen={server}"));
    });
    let cold = until_answer(start);
    let warm = median((0..RESTARTS).map(|_| {
        towline.terminate();
        let start = Instant::now();
        towline.restart();
        until_answer(start)
    }));
    let name =
        format!("An image of {} bundles: until it answers, with an empty cache", bundles.len());
    report.add(Figure::new(&name, Unit::Seconds, cold, Goal::None));
    report.add(Figure::new(
        "The same after a restart",
        Unit::Seconds,
        warm,
        Goal::AtMost(cold / 10.0),
    ));
}
