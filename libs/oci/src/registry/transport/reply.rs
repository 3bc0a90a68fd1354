//! A registry's response, read within limits of size and time.

use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;
use tokio::time::timeout;
use towline_proxy_dialer::root_cause;
use url::Url;

use super::{authority, stalled};
use crate::error::excerpt;
use crate::{ErrorKind, PullError};

const MAX_ERROR_BYTES: u64 = 64 * 1024;

/// A response. Messages name only its host, since a redirect's URL may itself be a credential.
pub(in crate::registry) struct Reply {
    pub(super) response: Response<Incoming>,
    pub(super) url: Url,
    /// Whether a redirect led to another origin.
    pub(in crate::registry) left_origin: bool,
    pub(super) stall: Duration,
}

impl Reply {
    pub(in crate::registry) fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// Whether the status is 200 or 401. Any other could also come from a server that is not a registry.
    pub(super) fn is_from_a_registry(&self) -> bool {
        matches!(self.status(), StatusCode::OK | StatusCode::UNAUTHORIZED)
    }

    pub(in crate::registry) fn headers(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.response.headers().get_all(name).iter().filter_map(|value| value.to_str().ok())
    }

    pub(in crate::registry) fn header(&self, name: &'static str) -> Option<&str> {
        self.headers(name).next()
    }

    pub(in crate::registry) fn resolve(&self, link: &str) -> Option<Url> {
        self.url.join(link).ok()
    }

    /// Turns a failure into an error in the registry's own words.
    pub(in crate::registry) async fn success(self) -> Result<Self, PullError> {
        let status = self.status();
        let kind = match status.as_u16() {
            200 => return Ok(self),
            401 | 403 => ErrorKind::Denied,
            404 => ErrorKind::NotFound,
            408 | 429 | 500.. => ErrorKind::Unavailable,
            _ => ErrorKind::Invalid,
        };
        let mut parts = vec![format!("{} answered {status}", authority(&self.url))];
        let body = self.bytes(MAX_ERROR_BYTES).await.unwrap_or_default();
        // Only the specification's error format is quoted: other pages may echo the request.
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let words = ["/errors/0/code", "/errors/0/message", "/details"];
        parts
            .extend(words.into_iter().filter_map(|path| body.pointer(path)?.as_str()).map(excerpt));
        Err(PullError::new(kind, parts.join(": ")))
    }

    pub(in crate::registry) async fn chunk(&mut self) -> Result<Option<Bytes>, PullError> {
        let host = authority(&self.url);
        match timeout(self.stall, self.response.body_mut().frame()).await {
            Err(_) => Err(stalled(host, self.stall)),
            Ok(None) => Ok(None),
            Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
            Ok(Some(Err(error))) => {
                Err(PullError::new(ErrorKind::Corrupt, format!("{host}: {}", root_cause(&error))))
            }
        }
    }

    pub(in crate::registry) async fn bytes(mut self, limit: u64) -> Result<Vec<u8>, PullError> {
        let (host, deadline) = (authority(&self.url).to_owned(), self.stall * 2);
        let read = async {
            let mut bytes = Vec::new();
            while let Some(chunk) = self.chunk().await? {
                if (bytes.len() + chunk.len()) as u64 > limit {
                    let message = format!("{host} sent a document of more than {limit} bytes");
                    return Err(PullError::too_large(message));
                }
                bytes.extend_from_slice(&chunk);
            }
            Ok(bytes)
        };
        timeout(deadline, read).await.unwrap_or_else(|_| {
            Err(PullError::new(
                ErrorKind::Unreachable,
                format!("{host} stalled: one document took over {deadline:?}"),
            ))
        })
    }
}
