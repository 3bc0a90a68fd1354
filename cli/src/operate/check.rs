//! `towline check`.

use std::process::ExitCode;

use futures::TryStreamExt;
use serde::Serialize;
use towline_kube_types::olm::CRDS_MISSING;
use towline_proto::v1::CheckCatalogsRequest;
use towline_proto::v1::checks_client::ChecksClient;
use towline_server::ServiceName;

use super::Scope;
use super::operators::gather;
use crate::output::{OutputFlags, Report, plain, table};
use crate::services::{Services, rpc_error};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only the CatalogSource of this name
    catalog: Option<String>,
    /// Test the registry with this package's newest bundle [default: the first that has an image]
    #[arg(long, short)]
    package: Option<String>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Default, Serialize)]
struct Check {
    hops: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    object: String,
    hop: String,
    ok: bool,
    message: String,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.output.show("Testing each hop", async || ask(&args).await).await
}

async fn ask(args: &Args) -> anyhow::Result<Check> {
    let (services, guest) = args.scope.open().await?;
    let mut check = Check::default();
    for service in ServiceName::ALL {
        let mut addresses = services.installation.replicas(service).peekable();
        if addresses.peek().is_none() {
            check.note(service.as_str(), "service", false, "no replica is running");
        }
        for address in addresses {
            match services.replica(service, address).await {
                Ok(_) => {
                    check.note(service.as_str(), "service", true, &format!("{address} answers"))
                }
                Err(error) => check.note(service.as_str(), "service", false, &format!("{error:#}")),
            }
        }
    }
    if services.installation.fleet && guest.is_none() && args.catalog.is_none() {
        eprintln!("Name a Guest with --guest to test the way to its catalogs.");
        return Ok(check);
    }
    let id = services.guest(guest.as_deref()).await?;
    let mut missing_crds = services.missing_crds().await?;
    for (_, guest) in services.guests().await?.into_iter().filter(|(each, _)| *each == id) {
        let conditions = guest.status.unwrap_or_default().conditions;
        let find = |kind| conditions.iter().find(|it| it.type_ == kind);
        let found = find("APIServerReachable").or_else(|| find("Ready"));
        let ok = found.is_some_and(|it| it.status == "True");
        check.note(
            &id,
            "api-server",
            ok,
            found.map_or("the Guest has no status yet", |it| &it.message),
        );
        if !ok {
            return Ok(check);
        }
        missing_crds = find("Ready")
            .filter(|ready| ready.reason == CRDS_MISSING)
            .map(|ready| ready.message.clone());
    }
    if let Some(message) = missing_crds {
        check.note(&id, "crds", false, &message);
        return Ok(check);
    }
    if args.scope.namespace().is_some() {
        // This fails if there is no such namespace, where no catalog would mean no failed hop.
        gather(&services, &args.scope.inventory_request(&services, Some(&id))).await?;
    }
    check.catalogs(&services, id, args).await?;
    Ok(check)
}

impl Check {
    fn note(&mut self, object: &str, hop: &str, ok: bool, message: &str) {
        self.hops.push(Finding {
            object: object.to_owned(),
            hop: hop.to_owned(),
            ok,
            message: message.to_owned(),
        });
    }

    async fn catalogs(
        &mut self,
        services: &Services,
        guest: String,
        args: &Args,
    ) -> anyhow::Result<()> {
        // That it cannot be reached is already noted.
        let Ok(channel) = services.channel(ServiceName::Catalog, Some(&guest)).await else {
            return Ok(());
        };
        let request = CheckCatalogsRequest {
            guest,
            namespace: args.scope.namespace().unwrap_or_default().to_owned(),
            name: args.catalog.clone().unwrap_or_default(),
            package: args.package.clone().unwrap_or_default(),
        };
        let mut catalogs = ChecksClient::new(channel)
            .check_catalogs(request)
            .await
            .map_err(rpc_error)?
            .into_inner();
        while let Some(catalog) = catalogs.try_next().await.map_err(rpc_error)? {
            for it in &catalog.hops {
                self.note(
                    &format!("{}/{}", catalog.namespace, catalog.name),
                    &it.hop,
                    it.ok,
                    &it.message,
                );
            }
        }
        Ok(())
    }
}

impl Report for Check {
    fn text(&self) -> String {
        let rows = self.hops.iter().map(|it| {
            [&*it.object, &it.hop, if it.ok { "OK" } else { "Failed" }, &it.message]
                .map(String::from)
        });
        let failed = self.hops.iter().filter(|it| !it.ok);
        let failed: Vec<_> = failed
            .map(|it| plain(&format!("{} fails at the {} hop.", it.object, it.hop)))
            .collect();
        let verdict =
            if failed.is_empty() { "Every hop passed.".to_owned() } else { failed.join("\n") };
        format!("{}\n{verdict}\n", table(["OBJECT", "HOP", "STATE", "MESSAGE"], rows))
    }

    fn is_good(&self) -> bool {
        self.hops.iter().all(|it| it.ok)
    }
}
