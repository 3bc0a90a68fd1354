//! `NO_PROXY` and allow lists. The input is a host, a port and a list, each on a line.

use std::net::{IpAddr, Ipv4Addr};

use towline_proxy_dialer::AllowList;
use towline_proxy_dialer::fuzzing::{allows, bypasses};

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let input = str::from_utf8(input).ok()?;
    let (host, rest) = input.split_once('\n')?;
    let (port, list) = rest.split_once('\n')?;
    let port: u16 = port.parse().ok()?;
    let bypassed = bypasses(list, host, port)?;
    assert!(host.bytes().all(|byte| byte.is_ascii_graphic() && !b"/@?#".contains(&byte)));

    let alone = |entry| bypasses(entry, host, port).unwrap();
    assert_eq!(list.split(',').any(alone), bypassed, "one entry changed the meaning of another");
    let implied = alone("");
    for entry in list.split(',') {
        let allowed = AllowList::parse([entry]).is_ok_and(|list| allows(&list, host, port));
        assert!(alone(entry) || !allowed, "{entry:?} allows more than it exempts");
        if let Some((exempt, named)) = model(entry.trim(), host, port) {
            assert_eq!((alone(entry), allowed), (exempt || implied, named), "{entry:?}");
        }
    }

    // Node config has its own parser, which unlike the dialer treats "." as a domain.
    if !list.is_empty()
        && !host.trim_end_matches(']').ends_with('.')
        && let Some(theirs) = towline_node_config::fuzzing::bypasses(list, host, port)
    {
        assert_eq!(bypassed, theirs, "the dialer and node config disagree");
    }
    Some(())
}

/// Whether a plain entry covers the address in `NO_PROXY`, and in an allow list.
fn model(entry: &str, host: &str, port: u16) -> Option<(bool, bool)> {
    if let Some((network, bits)) = entry.split_once('/') {
        let bits = bits.parse::<u32>().ok().filter(|n| *n <= 32 && n.to_string() == bits)?;
        let prefix =
            |ip: &str| Some(u64::from(ip.parse::<Ipv4Addr>().ok()?.to_bits()) >> (32 - bits));
        let inside = prefix(network)? == prefix(host)?;
        return Some((inside, inside));
    }
    let (name, listed_port) = entry.split_once(':').unwrap_or((entry, ""));
    if !listed_port.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let domain = name.strip_prefix("*.").or(name.strip_prefix('.'));
    let (listed, asked) = (labels(domain.unwrap_or(name))?, labels(host)?);
    let port_fits = listed_port.is_empty() || listed_port == port.to_string();
    let same = port_fits && asked == listed;
    let below = port_fits && asked.ends_with(&listed) && !same;
    Some(if domain.is_some() { (below, below) } else { (same || below, same) })
}

fn labels(name: &str) -> Option<Vec<String>> {
    let plain = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    (name.len() < 254 && name.split('.').all(plain) && name.parse::<IpAddr>().is_err())
        .then(|| name.split('.').map(str::to_ascii_lowercase).collect())
}
