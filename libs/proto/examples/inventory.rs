//! A client of Towline's gRPC API: lists the operators of every guest that one executor holds.
//!
//! Usage: `TOKEN=... inventory HOST:PORT CA_FILE`, with a Kubernetes token and the CA that Towline has published.

use std::error::Error;
use std::{env, fs};

use tonic::Request;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use towline_proto::v1::InventoryRequest;
use towline_proto::v1::installs_client::InstallsClient;

const USAGE: &str = "usage: TOKEN=... inventory HOST:PORT CA_FILE";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut args = env::args().skip(1);
    let (address, ca) = args.next().zip(args.next()).ok_or(USAGE)?;
    let token = env::var("TOKEN").map_err(|_| USAGE)?;
    let tls = ClientTlsConfig::new()
        // A service is known by the name of its binary, wherever it is dialled.
        .domain_name("install-plan-executor")
        .ca_certificate(Certificate::from_pem(fs::read(ca)?));
    let endpoint = Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?;
    let mut client = InstallsClient::new(endpoint.connect().await?);

    let mut request = Request::new(InventoryRequest::default());
    request.metadata_mut().insert("authorization", format!("Bearer {}", token.trim()).parse()?);
    let mut guests = client.inventory(request).await?.into_inner();
    while let Some(guest) = guests.message().await? {
        for operator in &guest.operators {
            let state = operator.state().as_str_name();
            println!("{} {} {} {state}", guest.guest, operator.namespace, operator.installed_csv);
        }
    }
    Ok(())
}
