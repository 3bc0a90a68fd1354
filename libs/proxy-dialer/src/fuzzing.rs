//! Private parsers, opened to the fuzz targets.

use tokio::io::{self, AsyncRead};

use crate::dialer::DEFAULT_TIMEOUT;
use crate::hosts::{Address, NoProxy};
use crate::{AllowList, DialError, Proxy, Stream, tunnel};

/// Whether a `NO_PROXY` list exempts the address. `None` if the host is malformed.
pub fn bypasses(list: &str, host: &str, port: u16) -> Option<bool> {
    Some(NoProxy::parse(list).bypasses(&Address::new(host, port)?))
}

/// Whether a tenant's list allows the address.
pub fn allows(list: &AllowList, host: &str, port: u16) -> bool {
    Address::new(host, port).is_some_and(|address| list.allows(&address))
}

/// Opens a tunnel in memory, through a proxy that sends `reply`.
pub async fn open(
    proxy: &Proxy,
    reply: impl AsyncRead + Send + Sync + 'static,
) -> Result<Stream, DialError> {
    let target = Address { host: "target.test".to_owned(), port: 443 };
    tunnel::open(Stream::new(io::join(reply, io::sink())), proxy, &target, DEFAULT_TIMEOUT).await
}
