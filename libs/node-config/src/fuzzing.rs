//! Private parsers, opened to the fuzz targets.

use towline_documents::Budget;

use crate::haproxy::{Address, Via};
use crate::token::Token;
use crate::{Error, Parser, document, yaml};

/// What a generated HAProxy document was read to mean.
#[derive(Debug, PartialEq, Eq)]
pub struct Forwarding {
    /// The container's image.
    pub image: String,
    /// Where it listens, and then the API server, as hosts and ports.
    pub addresses: [(String, u16); 2],
    /// The cluster ID and the health path, or the HTTP proxy.
    pub via: Vec<String>,
    /// Our own text for the same meaning.
    pub text: String,
}

/// Reads a MachineConfig, if it looks like the generated one.
pub fn forwarding(text: &str) -> Option<Forwarding> {
    let proxy =
        Parser::default().document(text, &Budget::new(yaml::LIMITS)).ok()?.api_proxy.clone()?;
    Some(Forwarding {
        text: proxy.write(),
        image: proxy.image,
        addresses: [proxy.listen, proxy.upstream].map(|address| (address.host, address.port)),
        via: match proxy.via {
            Via::Haproxy { cluster_id, health_path } => {
                cluster_id.into_iter().chain([health_path]).collect()
            }
            Via::HttpProxy(url) => vec![url],
        },
    })
}

/// Whether a cluster's `noProxy` exempts the address. `None` if that is malformed.
pub fn bypasses(list: &str, host: &str, port: u16) -> Option<bool> {
    Some(Address::new(host, port)?.bypasses(list))
}

/// The text in a token Secret's `config` key.
pub fn unpack(config: &[u8]) -> Result<String, Error> {
    Token { config: config.to_vec(), ..Token::default() }.config()
}

/// Each document of a joined configuration, with its meaning if it can be read.
pub fn documents<'a>(config: &'a str, parser: &Parser) -> Vec<(&'a str, Option<String>)> {
    let budget = Budget::new(yaml::LIMITS);
    let meaning = |text| {
        let document = parser.document(text, &budget).ok()?;
        let generated = document.api_proxy.as_ref();
        Some(
            generated.map_or_else(|| document.meaning.to_string(), crate::haproxy::ApiProxy::write),
        )
    };
    document::unjoin(config).into_iter().map(|text| (text, meaning(text))).collect()
}
