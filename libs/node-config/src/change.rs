//! The reasons for a rollout, in words that are safe to show.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;

use crate::content::{Content, Context};
use crate::document::Document;
use crate::haproxy::{Address, ApiProxy, Via};
use crate::resolve::Checks;
use crate::token::Token;

/// One reason why a pool's hash changes. It never quotes a document or a proxy's URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Change {
    /// A stable name, such as `HAProxyImage`.
    pub reason: &'static str,
    /// What changes.
    pub message: String,
}

impl Change {
    /// The reason given when the hash differs although no known input does.
    pub(crate) const UNEXPLAINED: &str = "Unexplained";

    fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    fn of_value(reason: &'static str, what: &str, old: &str, new: &str) -> Option<Self> {
        let show = |value: &str| {
            if value.is_empty() {
                "none".to_owned()
            } else {
                value.escape_debug().take(300).collect()
            }
        };
        (old != new).then(|| {
            Self::new(reason, format!("{what} changes from {} to {}", show(old), show(new)))
        })
    }
}

/// For each title, the documents that are removed and those that are added. Duplicates count.
pub(crate) fn exchanged<'a>(
    old: &'a Content,
    new: &'a Content,
) -> BTreeMap<&'a str, [Vec<&'a Arc<Document>>; 2]> {
    let mut titles: BTreeMap<_, [Vec<_>; 2]> = BTreeMap::new();
    for (side, (these, others)) in [(old, new), (new, old)].into_iter().enumerate() {
        let mut counts: HashMap<&str, usize> = HashMap::new();
        for document in &others.documents {
            *counts.entry(&document.meaning).or_default() += 1;
        }
        for document in &these.documents {
            match counts.get_mut(&*document.meaning) {
                Some(count @ 1..) => *count -= 1,
                _ => titles.entry(document.title.as_str()).or_default()[side].push(document),
            }
        }
    }
    titles
}

pub(crate) fn between(old: &Content, new: &Content) -> Vec<Change> {
    let mut changes = match (&old.api_proxy, &new.api_proxy) {
        (Some(old), Some(new)) => of_api_proxy(old, new),
        (None, None) => Vec::new(),
        (None, Some(_)) => {
            vec![Change::new("APIServerRoute", format!("{} is generated anew", ApiProxy::TITLE))]
        }
        (Some(_), None) => vec![Change::new(
            "APIServerRoute",
            format!("{} is no longer generated", ApiProxy::TITLE),
        )],
    };
    changes.extend(exchanged(old, new).into_iter().map(|(title, [removed, added])| {
        match (removed.len(), added.len()) {
            (0, _) => Change::new("DocumentAdded", format!("{} is added", title.escape_debug())),
            (_, 0) => {
                Change::new("DocumentRemoved", format!("{} is removed", title.escape_debug()))
            }
            _ => Change::new("DocumentChanged", format!("{} changes", title.escape_debug())),
        }
    }));
    changes
}

fn of_api_proxy(old: &ApiProxy, new: &ApiProxy) -> Vec<Change> {
    let route = |what, old: &str, new: &str| Change::of_value("APIServerRoute", what, old, new);
    let described = |message| Some(Change::new("APIServerRoute", message));
    let mut changes = match (&old.via, &new.via) {
        (Via::Haproxy { cluster_id: old_id, health_path: old_path }, Via::Haproxy { cluster_id, health_path }) => vec![
            Change::of_value("HAProxyImage", "the HAProxy image", &old.image, &new.image),
            route("the PROXY protocol cluster ID", old_id.as_deref().unwrap_or(""), cluster_id.as_deref().unwrap_or("")),
            route("the health path", old_path, health_path),
        ],
        (Via::HttpProxy(old_proxy), Via::HttpProxy(proxy)) => vec![
            Change::of_value("ForwarderImage", "the forwarder's image", &old.image, &new.image).map(|mut change| {
                change.message += ": behind an HTTP proxy, nodes run the control plane's image and roll with its upgrades";
                change
            }),
            described("the forwarder's HTTP proxy changes").filter(|_| old_proxy != proxy),
        ],
        (Via::Haproxy { .. }, Via::HttpProxy(_)) => vec![described("API traffic moves from HAProxy to the HTTP proxy")],
        (Via::HttpProxy(_), Via::Haproxy { .. }) => vec![described("API traffic moves from the HTTP proxy to HAProxy")],
    };
    let address =
        |what, old: &Address, new: &Address| route(what, &old.to_string(), &new.to_string());
    changes.push(address("the node-local API address", &old.listen, &new.listen));
    changes.push(address("the API server's address", &old.upstream, &new.upstream));
    changes.into_iter().flatten().collect()
}

pub(crate) fn of_context(old: &Context, new: &Context) -> Vec<Change> {
    let line = |index, reason, field| {
        let (old, new) = (old.global.lines().nth(index)?, new.global.lines().nth(index)?);
        (old != new).then(|| Change::new(reason, format!("the HostedCluster's {field} changes")))
    };
    let values = [
        ("Version", "the version", &old.version, &new.version),
        ("PullSecret", "the pull secret's name", &old.pull_secret, &new.pull_secret),
        ("TrustBundle", "the trust bundle's name", &old.trust_bundle, &new.trust_bundle),
        ("OSStream", "the chosen operating system stream", &old.stream, &new.stream),
    ];
    let values = values.map(|(reason, what, old, new)| Change::of_value(reason, what, old, new));
    let settings = [
        line(0, "ProxySettings", "spec.configuration.proxy"),
        line(1, "ImageSettings", "spec.configuration.image"),
        line(2, "TLSProfile", "spec.configuration.apiServer.tlsSecurityProfile"),
    ];
    values.into_iter().chain(settings).flatten().collect()
}

/// Adds what has changed outside the documents since `token` was written, and says whether its hash was reproduced.
///
/// A token does not record the context that was hashed. `then` is a guess, checked against the hash in its name.
pub(crate) fn since(
    token: &Token,
    config: &str,
    then: Context,
    now: &Context,
    checks: &Checks,
    changes: &mut Vec<Change>,
) -> bool {
    let streams = [now.stream.as_str(), "", "rhel-9", "rhel-10"];
    let guesses = [now.trust_bundle.as_str(), ""]
        .into_iter()
        .flat_map(|bundle| streams.map(|stream| (bundle, stream)));
    let found = guesses
        .map(|(bundle, stream)| Context {
            trust_bundle: bundle.to_owned(),
            stream: stream.to_owned(),
            ..then.clone()
        })
        .find(|guess| guess.version_hash(config) == token.hash);
    let reproduced = found.is_some();
    changes.extend(of_context(&found.unwrap_or(then), now));

    let known = changes.len();
    if !reproduced {
        let hints = [
            (
                "ClusterSettings",
                "spec.configuration",
                &token.settings_hash,
                checks.settings_hash.as_ref(),
            ),
            ("PullSecret", "pull secret", &token.pull_secret_hash, Some(&checks.pull_secret_hash)),
            (
                "TrustBundle",
                "trust bundle",
                &token.trust_bundle_hash,
                Some(&checks.trust_bundle_hash),
            ),
        ];
        let differing = hints
            .into_iter()
            .filter(|(.., old, new)| !old.is_empty() && new.is_some_and(|new| new != *old));
        changes.extend(differing.map(|(reason, what, ..)| {
            Change::new(reason, format!("the HostedCluster's {what} changes"))
        }));
    }
    if changes.is_empty() || !reproduced && changes.len() == known {
        let message = "the live hash cannot be reproduced: the pull secret or trust bundle has another name, \
                       a proxy, image or TLS setting has changed, or this HyperShift hashes differently";
        changes.push(Change::new(Change::UNEXPLAINED, message));
    }
    reproduced
}
