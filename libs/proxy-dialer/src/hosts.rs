//! Addresses, and the two kinds of list that match them: `NO_PROXY` and a tenant's allow list.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::ConfigError;

/// A host and port that are safe to put in a proxy request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    /// In lower case, without brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    pub(crate) fn new(host: &str, port: u16) -> Option<Self> {
        let host = unbracketed(host);
        (is_name(host) || host.parse::<IpAddr>().is_ok())
            .then(|| Self { host: host.to_ascii_lowercase(), port })
    }

    fn ip(&self) -> Option<IpAddr> {
        self.host.parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

fn unbracketed(host: &str) -> &str {
    host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host)
}

/// A block within `::ffff:0:0/96` is an IPv4 block, as in Go.
fn unmapped(network: IpNet) -> IpNet {
    let ip = network.addr().to_canonical();
    let bits = network.prefix_len().checked_sub(96).filter(|_| ip.is_ipv4());
    bits.and_then(|bits| IpNet::new(ip, bits).ok()).unwrap_or(network)
}

/// SOCKS5 gives a name's length in one byte.
fn is_name(host: &str) -> bool {
    (1..=255).contains(&host.len())
        && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    All,
    Network(IpNet),
    Name(String),
    /// The subdomains of a domain, which is stored with its leading dot.
    Below(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Pattern {
    hosts: Hosts,
    port: Option<u16>,
}

impl Pattern {
    fn parse(entry: &str) -> Option<Self> {
        let entry = entry.trim().to_ascii_lowercase();
        if entry == "*" {
            return Some(Self { hosts: Hosts::All, port: None });
        }
        if let Ok(network) = entry.parse() {
            return Some(Self { hosts: Hosts::Network(unmapped(network)), port: None });
        }
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                // Go compares ports as text, so `080` and `+80` are not 80.
                let number = port.parse().ok().filter(|number: &u16| number.to_string() == port);
                (host, if port.is_empty() { None } else { Some(number?) })
            }
            _ => (entry.as_str(), None),
        };
        let hosts = if let Ok(ip) = unbracketed(host).parse::<IpAddr>() {
            Hosts::Network(ip.to_canonical().into())
        } else if let Some(domain) = host.strip_prefix("*.").or_else(|| host.strip_prefix('.')) {
            is_name(domain).then(|| Hosts::Below(format!(".{domain}")))?
        } else {
            is_name(host).then(|| Hosts::Name(host.to_owned()))?
        };
        Some(Self { hosts, port })
    }

    fn matches(&self, address: &Address) -> bool {
        let host = match (&self.hosts, address.ip()) {
            (Hosts::All, _) => true,
            (Hosts::Network(network), Some(ip)) => network.contains(&ip),
            (Hosts::Name(name), None) => address.host == *name,
            (Hosts::Below(suffix), None) => address.host.ends_with(suffix),
            _ => false,
        };
        host && self.port.is_none_or(|port| port == address.port)
    }
}

/// `NO_PROXY` as Go reads it: a name covers its subdomains, loopback is implied, and a bad entry is skipped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NoProxy(Vec<Pattern>);

impl NoProxy {
    pub(crate) fn parse(list: &str) -> Self {
        let mut patterns = Vec::new();
        for pattern in list.split(',').filter_map(Pattern::parse) {
            if let Hosts::Name(name) = &pattern.hosts {
                patterns
                    .push(Pattern { hosts: Hosts::Below(format!(".{name}")), port: pattern.port });
            }
            patterns.push(pattern);
        }
        Self(patterns)
    }

    pub(crate) fn bypasses(&self, address: &Address) -> bool {
        address.host == "localhost"
            || address.ip().is_some_and(|ip| ip.is_loopback())
            || self.0.iter().any(|pattern| pattern.matches(address))
    }
}

/// The hosts that a tenant's addresses may reach without its proxy.
///
/// Nothing is implied: `example.com` does not cover its subdomains (write `*.example.com`), loopback must be
/// listed, and a CIDR block matches only addresses written as an IP.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowList(Vec<Pattern>);

impl AllowList {
    /// Reads entries of the form `HOST`, `HOST:PORT`, `*.DOMAIN`, `.DOMAIN`, an IP address, a CIDR block or `*`.
    pub fn parse(entries: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, ConfigError> {
        let parse = |entry: &str| {
            Pattern::parse(entry).ok_or_else(|| ConfigError::HostPattern(entry.to_owned()))
        };
        entries.into_iter().map(|entry| parse(entry.as_ref())).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn allows(&self, address: &Address) -> bool {
        self.0.iter().any(|pattern| pattern.matches(address))
    }
}
