//! A client of Towline's gRPC API: lists the operators of every guest that one executor holds.
//!
//! Usage: `inventory HOST:PORT [TLS_DIR]`, where the folder holds `tls.crt`, `tls.key` and `ca.crt`.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use towline_proto::v1::InventoryRequest;
use towline_proto::v1::installs_client::InstallsClient;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut args = env::args().skip(1);
    let address = args.next().ok_or("usage: inventory HOST:PORT [TLS_DIR]")?;
    let endpoint = match args.next() {
        None => Endpoint::from_shared(format!("http://{address}"))?,
        Some(dir) => {
            let read = |file| fs::read(Path::new(&dir).join(file));
            let tls = ClientTlsConfig::new()
                // A service is known by the name of its binary, wherever it is dialled.
                .domain_name("install-plan-executor")
                .ca_certificate(Certificate::from_pem(read("ca.crt")?))
                .identity(Identity::from_pem(read("tls.crt")?, read("tls.key")?));
            Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?
        }
    };

    let mut client = InstallsClient::new(endpoint.connect().await?);
    let mut guests = client.inventory(InventoryRequest::default()).await?.into_inner();
    while let Some(guest) = guests.message().await? {
        for operator in &guest.operators {
            let state = operator.state().as_str_name();
            println!("{} {} {} {state}", guest.guest, operator.namespace, operator.installed_csv);
        }
    }
    Ok(())
}
