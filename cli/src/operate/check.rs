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
use crate::cluster::condition;
use crate::output::{Layout, OutputFlags, Report, plain};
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
            let (ok, message) = match services.replica(service, address).await {
                Ok(_) => (true, format!("{address} answers")),
                Err(error) => (false, format!("{error:#}")),
            };
            check.note(service.as_str(), "service", ok, &message);
        }
    }
    if services.installation.fleet && guest.is_none() && args.catalog.is_none() {
        eprintln!("Name a Guest with --guest to test the way to its catalogs.");
        return Ok(check);
    }
    let id = services.guest(guest.as_deref()).await?;
    let mut missing_crds = services.missing_crds().await?;
    for (_, guest) in services.guests(Some(&id)).await? {
        let conditions = guest.status.unwrap_or_default().conditions;
        let ready = condition(&conditions, "Ready");
        let found = condition(&conditions, "APIServerReachable").or(ready);
        let ok = found.is_some_and(|found| found.status == "True");
        let message = found.map_or("the Guest has no status yet", |found| &found.message);
        check.note(&id, "api-server", ok, message);
        if !ok {
            return Ok(check);
        }
        let lacking = ready.filter(|ready| ready.reason == CRDS_MISSING);
        missing_crds = lacking.map(|ready| ready.message.clone());
    }
    if let Some(message) = missing_crds {
        check.note(&id, "crds", false, &message);
        return Ok(check);
    }
    if args.scope.namespace().is_some() {
        // This fails for a missing namespace, which would otherwise pass because it has no catalogs.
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
        // An unreachable service is already among the findings.
        let Ok(channel) = services.channel(ServiceName::Catalog, Some(&guest)).await else {
            return Ok(());
        };
        let request = CheckCatalogsRequest {
            guest,
            namespace: args.scope.namespace().unwrap_or_default().to_owned(),
            name: args.catalog.clone().unwrap_or_default(),
            package: args.package.clone().unwrap_or_default(),
        };
        let answer = ChecksClient::new(channel).check_catalogs(request).await;
        let mut catalogs = answer.map_err(rpc_error)?.into_inner();
        while let Some(catalog) = catalogs.try_next().await.map_err(rpc_error)? {
            let object = format!("{}/{}", catalog.namespace, catalog.name);
            for hop in &catalog.hops {
                self.note(&object, &hop.hop, hop.ok, &hop.message);
            }
        }
        Ok(())
    }
}

impl Report for Check {
    fn text(&self, layout: Layout) -> String {
        let rows = self.hops.iter().map(|Finding { object, hop, ok, message }| {
            [object.as_str(), hop, if *ok { "OK" } else { "Failed" }, message]
        });
        let failed = self.hops.iter().filter(|finding| !finding.ok);
        let failed: Vec<_> = failed
            .map(|finding| plain(&format!("{} fails at the {} hop.", finding.object, finding.hop)))
            .collect();
        let verdict =
            if failed.is_empty() { "Every hop passed.".to_owned() } else { failed.join("\n") };
        format!(
            "{}\n{verdict}\n",
            layout.whole().table(["OBJECT", "HOP", "STATE", "MESSAGE"], rows)
        )
    }

    fn is_good(&self) -> bool {
        self.hops.iter().all(|finding| finding.ok)
    }
}
