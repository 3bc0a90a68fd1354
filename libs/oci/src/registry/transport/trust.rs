//! Chooses the certificates that are trusted for a call.
//!
//! As on a node, a registry's trust also holds for the token server and the storage to which it sends us.

use rustls::ClientConfig;
use towline_proxy_dialer::{ConfigError, tls};
use url::{Host, Url};

use super::authority;
use crate::Trust;
use crate::reference::canonical_registry;

/// The roots that a call trusts. Two calls share a connection only if theirs are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Roots {
    /// The roots for every host, and those that are listed for these hosts.
    Verified(Vec<String>),
    Unverified,
}

impl Trust {
    /// Spells each host in one way.
    pub(super) fn canonical(mut self) -> Self {
        for (host, pem) in std::mem::take(&mut self.host_roots) {
            self.add_host_roots(canonical_registry(&host), &pem);
        }
        self
    }

    /// Adds a PEM bundle to those of `host`.
    pub fn add_host_roots(&mut self, host: String, pem: &[u8]) {
        let bundle = self.host_roots.entry(host).or_default();
        bundle.extend_from_slice(pem);
        bundle.push(b'\n');
    }

    /// Whether `HOST[:PORT]` is among the insecure registries.
    pub(super) fn is_insecure(&self, host: &str) -> bool {
        let host = canonical_registry(host);
        let name = host.rsplit_once(':').map_or(host.as_str(), |(name, _)| name);
        self.insecure.iter().any(|scope| match scope.strip_prefix('*') {
            Some(domain) => domain.starts_with('.') && name.ends_with(domain),
            None => {
                scope.split('/').next().is_some_and(|listed| canonical_registry(listed) == host)
            }
        })
    }

    /// The roots for a call to `url` that is made for `registry`.
    pub(super) fn roots_for(&self, registry: &str, url: &Url) -> Roots {
        let mut hosts = [registry, authority(url)].map(canonical_registry).to_vec();
        if hosts.iter().any(|host| self.is_insecure(host)) {
            return Roots::Unverified;
        }
        hosts.dedup();
        hosts.retain(|host| self.host_roots.contains_key(host));
        Roots::Verified(hosts)
    }

    /// Whether a call to `url` that is made for `registry` may do without TLS.
    pub(super) fn allows_plain(&self, registry: &str, url: &Url) -> bool {
        self.roots_for(registry, url) == Roots::Unverified
            || match url.host() {
                Some(Host::Domain(name)) => name == "localhost",
                Some(Host::Ipv4(ip)) => ip.is_loopback(),
                Some(Host::Ipv6(ip)) => ip.is_loopback(),
                None => false,
            }
    }

    pub(super) fn config(&self, roots: &Roots) -> Result<ClientConfig, ConfigError> {
        let Roots::Verified(hosts) = roots else { return tls::unverified_config() };
        let listed = hosts.iter().filter_map(|host| self.host_roots.get(host));
        tls::client_config(tls::system_roots_with(self.roots.iter().chain(listed))?, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_has_the_trust_of_its_registry_and_of_its_host_and_no_other() {
        let trust = Trust {
            host_roots: ["r.test", "store.test:9000"].map(|host| (host.into(), vec![])).into(),
            insecure: vec!["open.test".into(), "*.lab.test".into()],
            ..Trust::default()
        };
        let verified =
            |hosts: &[&str]| Roots::Verified(hosts.iter().map(|&host| host.into()).collect());
        for (registry, url, expected) in [
            ("r.test", "https://r.test/", verified(&["r.test"])),
            ("r.test", "https://token.test/", verified(&["r.test"])),
            ("r.test", "https://store.test:9000/", verified(&["r.test", "store.test:9000"])),
            ("other.test", "https://token.test/", verified(&[])),
            ("r.test:5000", "https://r.test:5000/", verified(&[])),
            ("open.test", "http://token.test/", Roots::Unverified),
            ("a.lab.test:5000", "https://store.test/", Roots::Unverified),
            ("r.test", "http://open.test/", Roots::Unverified),
        ] {
            let url = url.parse().unwrap();
            assert_eq!(trust.roots_for(registry, &url), expected, "{registry} {url}");
            assert_eq!(trust.allows_plain(registry, &url), expected == Roots::Unverified);
        }
    }
}
