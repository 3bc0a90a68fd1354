//! One proxy: where it is, what it speaks and how we prove who we are.

use std::fmt;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use secrecy::SecretString;
use url::Url;

use crate::ConfigError;
use crate::hosts::Address;

/// Gives the TLS settings for an `https://` proxy. It is asked on every dial, so certificates can rotate; it must
/// not block. An `Err` says why there are none at present.
pub type TlsProvider = Arc<dyn Fn() -> Result<Arc<ClientConfig>, String> + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Socks5,
    Connect,
    ConnectOverTls,
}

/// A SOCKS5 or HTTP CONNECT proxy. It prints without its credentials.
#[derive(Clone)]
pub struct Proxy {
    pub(crate) protocol: Protocol,
    pub(crate) address: Address,
    pub(crate) login: Option<(String, SecretString)>,
    pub(crate) tls: Option<TlsProvider>,
}

impl Proxy {
    /// Reads `socks5://`, `socks5h://`, `http://` or `https://`, then `[USER:PASSWORD@]HOST[:PORT]`.
    ///
    /// As in Go, no scheme means `http`. Both SOCKS schemes leave names to the proxy.
    pub fn parse(url: &str) -> Result<Self, ConfigError> {
        let invalid = |why: &str| ConfigError::ProxyUrl(why.to_owned());
        let url = url.trim();
        let url = if url.contains("://") {
            Url::parse(url)
        } else {
            Url::parse(&format!("http://{url}"))
        }
        .map_err(|error| invalid(&error.to_string()))?;
        let (protocol, default_port) = match url.scheme() {
            "socks5" | "socks5h" => (Protocol::Socks5, 1080),
            "http" => (Protocol::Connect, 80),
            "https" => (Protocol::ConnectOverTls, 443),
            _ => return Err(invalid("unknown scheme")),
        };
        // An unescaped `/`, `?` or `#` in a password would make part of the login pass for the host.
        if url[url::Position::BeforePath..].contains('@') {
            return Err(invalid("an @ follows the host"));
        }
        let address = url
            .host_str()
            .and_then(|host| Address::new(host, url.port().unwrap_or(default_port)))
            .ok_or_else(|| invalid("no valid host"))?;
        let decode = |text| match percent_decode_str(text).decode_utf8() {
            Ok(text) => Ok(text.into_owned()),
            Err(_) => Err(invalid("the login is not UTF-8")),
        };
        let proxy = Self { protocol, address, login: None, tls: None };
        match (url.username(), url.password()) {
            ("", None) => Ok(proxy),
            (user, password) => {
                proxy.with_login(&decode(user)?, &decode(password.unwrap_or_default())?)
            }
        }
    }

    /// Sets the login, in place of any that the URL gave.
    pub fn with_login(self, user: &str, password: &str) -> Result<Self, ConfigError> {
        if self.protocol == Protocol::Socks5
            && ![user.len(), password.len()].iter().all(|length| (1..=255).contains(length))
        {
            let why = "SOCKS5 takes a user name and a password of 1 to 255 bytes each";
            return Err(ConfigError::ProxyUrl(why.to_owned()));
        }
        Ok(Self { login: Some((user.to_owned(), password.into())), ..self })
    }

    /// Sets the roots and client certificate for an `https://` proxy. The default is the system's roots alone.
    #[must_use]
    pub fn with_tls(mut self, provider: TlsProvider) -> Self {
        self.tls = Some(provider);
        self
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.protocol {
            Protocol::Socks5 => "socks5",
            Protocol::Connect => "http",
            Protocol::ConnectOverTls => "https",
        };
        write!(f, "{scheme}://{}", self.address)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
