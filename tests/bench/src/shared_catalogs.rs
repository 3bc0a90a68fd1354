//! A fleet in `Observe`, once with no catalog, and once with HyperShift's default catalogs and their PackageManifests.

use std::net::Ipv4Addr;
use std::thread::sleep;

use serde_json::json;
use towline_testbed::{
    Ca, Catalog, ControlPlane, MockRegistry, Namespace, OciImage, PackagesClient, Towline,
    condition, olm_workload, pull_secret,
};

use crate::guests::{SETTLING, add_guest};
use crate::report::{Figure, Goal, Report, Unit};
use crate::state_watch::StateWatch;
use crate::workload::{described_versions, package_name};
use crate::{Options, parallel, usage};

const GUESTS: usize = 1_000;
const CATALOGS: [&str; 3] = ["certified-operators", "community-operators", "redhat-operators"];
const PACKAGES: usize = 300;
/// Every guest is asked for one package, and one in this many for all.
const FULL_LIST_EVERY: usize = 20;

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let (count, packages, registry) =
        (options.size(GUESTS), options.size(PACKAGES), MockRegistry::start());
    registry.state().login = Some("user:password".into());
    let images = [0, 1, 2].map(|catalog| {
        let own = (0..packages).map(|index| catalog * packages + index);
        let bundles: Vec<_> = own.flat_map(described_versions).collect();
        let image = OciImage::catalog(&Catalog::of(&bundles));
        registry.push(&format!("{}:latest", CATALOGS[catalog]), &image);
        format!("{}/{}@{}", registry.address, CATALOGS[catalog], image.digest())
    });
    let [bare, served] = [None, Some(&images)].map(|images| run(count, &registry, images));
    let name = format!(
        "{count} guests: memory that three catalogs and their PackageManifests add to each"
    );
    report.add(Figure::new(
        &name,
        Unit::Mebibytes,
        (served - bare) / count as f64,
        Goal::AtMost(0.5),
    ));
    let name = format!("{count} guests: all memory, with those");
    report.add(Figure::new(&name, Unit::Mebibytes, served, Goal::None));
}

/// The private memory of the four services. With `images`, each guest has those catalogs.
fn run(count: usize, registry: &MockRegistry, images: Option<&[String; 3]>) -> f64 {
    let (planes, management) = ([(); 2].map(|()| ControlPlane::start()), ControlPlane::bare());
    management.install_towline_crds();
    management.create_namespace("fleet");
    for plane in planes.iter().filter(|_| images.is_some()) {
        let global = Namespace::empty(plane, "olm");
        for name in CATALOGS {
            global.catalog_source(
                name,
                json!({"sourceType": "grpc", "address": format!("{name}:50051")}),
            );
        }
    }
    let ca = Ca::generate();
    parallel::for_each(count, |index| {
        let home = management.create_namespace(&format!("clusters-{index}"));
        let mut spec = json!({"mode": "Observe"});
        if let Some(images) = images {
            home.create(ca.issue(&["packageserver.default.svc"]).secret("serving"));
            home.create(pull_secret(
                "pull-secret",
                &registry.address.to_string(),
                "user",
                "password",
            ));
            for (name, image) in CATALOGS.iter().zip(images) {
                home.create(olm_workload(&format!("{name}-catalog"), image, 0, 160));
            }
            spec["packages"] = json!({"tlsSecretRef": {"name": "serving"}});
            spec["defaultCatalogs"] = json!({"pullSecretRef": {"name": "pull-secret"}});
        }
        add_guest(&home, index, &planes[index % planes.len()], spec);
    });
    let guests = StateWatch::watch(&management, ["towline.dev", "v1alpha1", "guests"], |guest| {
        let is_true = |kind: &&str| condition(guest, kind)["status"] == "True";
        ["Ready", "DefaultCatalogsPulled"].into_iter().filter(is_true).map(str::to_owned).collect()
    });
    let services = Towline::services(&management, crate::guests::fleet_flags);
    guests.wait("Ready", count);
    if images.is_some() {
        guests.wait("DefaultCatalogsPulled", count);
        let clients = planes.each_ref().map(PackagesClient::of);
        parallel::for_each(count, |index| {
            let guest = management
                .within(&format!("clusters-{index}"))
                .get("Guest", &format!("guest-{index}"));
            let port =
                serde_json::from_value(guest["status"]["packagesPort"].clone()).expect("a port");
            let (client, server) =
                (&clients[index % clients.len()], (Ipv4Addr::LOCALHOST, port).into());
            client.await_packages(
                server,
                &format!("?fieldSelector=metadata.name={}", package_name(0)),
                1,
            );
            if index % FULL_LIST_EVERY == 0 {
                client.time_list(server);
            }
        });
    }
    sleep(SETTLING);
    let usages: Vec<_> = services.iter().map(|service| service.usage()).collect();
    eprintln!("  {usages:.2?}");
    usage::total(usages).private
}
