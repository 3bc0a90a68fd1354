//! Addresses that are safe to write into a script, a config file and a command line.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

/// A host and port. The host keeps its spelling, because HyperShift hashes the spelling.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// `None` unless `host` is an IP address or a DNS name.
    pub(crate) fn new(host: &str, port: u16) -> Option<Self> {
        let host = unbracket(host);
        let name = host.len() <= 253
            && host.starts_with(|c: char| c.is_ascii_alphanumeric())
            && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
        (port != 0 && (name || host.parse::<IpAddr>().is_ok()))
            .then(|| Self { host: host.to_owned(), port })
    }

    /// Reads `host:port`, where an IPv6 host may lack its brackets, as in HyperShift's files.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Self::new(host, port.parse().ok()?)
    }

    pub(crate) fn is_ipv6(&self) -> bool {
        self.host.contains(':')
    }

    /// Whether `no_proxy`, by Go's rules, sends connections to this address past the proxy.
    pub(crate) fn bypasses(&self, no_proxy: &str) -> bool {
        let host = self.host.to_ascii_lowercase();
        let ip = host.parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
        if !no_proxy.is_empty() && (host == "localhost" || ip.is_some_and(|ip| ip.is_loopback())) {
            return true;
        }
        no_proxy.to_ascii_lowercase().split(',').map(str::trim).any(|entry| {
            if let Ok(network) = entry.parse::<IpNet>() {
                return ip.is_some_and(|ip| unmapped(network).contains(&ip));
            }
            let (name, port) = split_port(entry);
            let matched =
                match (unbracket(name).parse::<IpAddr>(), name.strip_prefix('*').unwrap_or(name)) {
                    (Ok(listed), _) => ip == Some(listed.to_canonical()),
                    _ if ip.is_some() || name.is_empty() => false,
                    (_, suffix) if suffix.starts_with('.') => host.ends_with(suffix),
                    _ => host
                        .strip_suffix(name)
                        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
                };
            entry == "*" || matched && port.is_none_or(|port| port == self.port.to_string())
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_ipv6() {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// A block within `::ffff:0:0/96` is an IPv4 block, as in Go.
fn unmapped(network: IpNet) -> IpNet {
    let ip = network.addr().to_canonical();
    let bits = network.prefix_len().checked_sub(96).filter(|_| ip.is_ipv4());
    bits.and_then(|bits| IpNet::new(ip, bits).ok()).unwrap_or(network)
}

fn unbracket(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            (host, Some(port).filter(|port| !port.is_empty()))
        }
        _ => (text, None),
    }
}

/// An HTTP or HTTPS URL. The `url` crate would normalise its host and path, and so change the hash.
pub(crate) struct Url<'a> {
    user_info: Option<&'a str>,
    pub(crate) address: Address,
    path: &'a str,
}

impl<'a> Url<'a> {
    pub(crate) fn parse(url: &'a str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let default_port = match scheme.to_ascii_lowercase().as_str() {
            "https" => 443,
            "http" => 80,
            _ => return None,
        };
        Self::after_scheme(rest, default_port)
    }

    pub(crate) fn after_scheme(rest: &'a str, default_port: u16) -> Option<Self> {
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user_info, host) =
            authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        let (host, port) = split_port(host);
        let address =
            Address::new(host, port.map_or(Some(default_port), |port| port.parse().ok())?)?;
        let only = |text: &str, marks: &[u8]| {
            text.bytes().all(|b| b.is_ascii_alphanumeric() || marks.contains(&b))
        };
        (only(user_info.unwrap_or_default(), b"-._~!$&'()*+,;=%:@") && only(path, b"-._~/%"))
            .then_some(Self { user_info, address, path })
    }

    /// The URL without its scheme, with the user and password escaped in one fixed way.
    pub(crate) fn without_scheme(&self) -> String {
        #[rustfmt::skip]
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
            .remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'$')
            .remove(b'&').remove(b'+').remove(b',').remove(b';').remove(b'=');
        let escape = |part| {
            percent_encode(&percent_decode_str(part).collect::<Vec<_>>(), ESCAPED).to_string()
        };
        let user = self
            .user_info
            .map(|info| info.splitn(2, ':').map(escape).collect::<Vec<_>>().join(":") + "@");
        format!("{}{}{}", user.unwrap_or_default(), self.address, self.path)
    }
}
