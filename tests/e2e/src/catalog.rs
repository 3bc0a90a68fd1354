//! Catalogs: the commands, `api.Registry`, and catalog-registry-proxy.

mod commands;
pub(crate) mod config_maps;
mod packageserver;
mod registry;
mod sources;

use std::net::SocketAddr;

use towline_proto::v1::catalogs_client::CatalogsClient;
use towline_proto::v1::{CatalogState, WatchCatalogsRequest};
use towline_testbed::prelude::*;

fn channel(address: SocketAddr) -> tonic::transport::Channel {
    block_on(tonic::transport::Endpoint::try_from(format!("http://{address}")).unwrap().connect())
        .unwrap()
}

/// Waits on one Watch stream until a catalog's state passes `check`.
#[track_caller]
fn pushed(
    towline: &Towline,
    ns: &Namespace,
    name: &str,
    check: impl Fn(&CatalogState) -> bool,
) -> CatalogState {
    let mut client = CatalogsClient::new(crate::grpc::channel(towline));
    let request = WatchCatalogsRequest { guest: "local".into() };
    let mut stream =
        eventually("Watch", || block_on(client.watch(request.clone())).ok()).into_inner();
    let mut last = None;
    loop {
        let message = block_on(async {
            tokio::time::timeout(Duration::from_mins(1), stream.message()).await
        });
        let catalogs = message
            .unwrap_or_else(|_| panic!("{name} is still {last:?}"))
            .unwrap()
            .unwrap()
            .catalogs;
        last = catalogs.into_iter().find(|state| state.namespace == ns.name && state.name == name);
        if let Some(state) = last.take_if(|state| check(state)) {
            return state;
        }
    }
}

/// Calls a method through reflection, and returns its replies or what `grpcurl` printed.
fn grpcurl(
    address: SocketAddr,
    flags: &[&str],
    method: &str,
    request: &Value,
) -> Result<Vec<Value>, String> {
    let mut call = command("grpcurl");
    call.args(["-plaintext", "-max-msg-sz", "67108864", "-d", &request.to_string()]).args(flags);
    let output = capture(call.args([&address.to_string(), method]));
    if output.code != 0 {
        return Err(output.stderr);
    }
    Ok(serde_json::Deserializer::from_str(&output.stdout).into_iter().map(Result::unwrap).collect())
}
