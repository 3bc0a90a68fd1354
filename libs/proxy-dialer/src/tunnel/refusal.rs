//! What a proxy means when it refuses a CONNECT.

use std::time::Duration;

use http::StatusCode;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::time::timeout;

use super::{CHECK_LOGIN, Failure, MAX_REPLY_HEADERS};
use crate::Hop;

const MAX_REASON_BYTES: u64 = 300;
/// The status is already known, so a body that is slow to come is not worth a longer wait.
const REASON_LIMIT: Duration = Duration::from_millis(500);
/// A konnectivity server without an agent answers 500, as other proxies do for a dead target. Only these texts in the
/// body tell the two apart.
const NO_AGENT: [&str; 2] = ["no tunnels available", "No agent available"];

/// The first line of a refusal's body, if that is plain text. `head` is the reply up to its body.
pub(super) async fn reason(head: &[u8], mut body: impl AsyncBufRead + Unpin) -> String {
    let mut headers = [httparse::EMPTY_HEADER; MAX_REPLY_HEADERS];
    let mut reply = httparse::Response::new(&mut headers);
    let _ = reply.parse(head);
    let header = |name: &str| {
        let found = reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(found.value).ok()
    };
    if header("content-type").is_some_and(|kind| !kind.starts_with("text/plain")) {
        return String::new();
    }
    let length = header("content-length").and_then(|length| length.parse().ok());
    let limit = length.unwrap_or(u64::MAX).min(MAX_REASON_BYTES);
    let is_chunked = header("transfer-encoding").is_some();

    let mut line = Vec::new();
    let read = async {
        if is_chunked {
            // The first line gives the size of the first chunk.
            (&mut body).take(limit).read_until(b'\n', &mut Vec::new()).await?;
        }
        body.take(limit).read_until(b'\n', &mut line).await
    };
    // Whatever has arrived by then stays in `line`.
    let _ = timeout(REASON_LIMIT, read).await;
    String::from_utf8_lossy(&line).trim().replace(char::is_control, " ")
}

/// Says which hop is at fault.
pub(super) fn failure(status: StatusCode, reason: &str) -> Failure {
    let (hop, advice) = match status.as_u16() {
        401 | 407 => (Hop::Proxy, Some(CHECK_LOGIN)),
        101 | 300..=400 | 405 | 501 => (Hop::Proxy, Some("check that it is a proxy")),
        _ if NO_AGENT.iter().any(|words| reason.contains(words)) => {
            (Hop::Proxy, Some("check that a konnectivity agent runs on the guest's nodes"))
        }
        _ => (Hop::Target, None),
    };
    let reason = if reason.is_empty() { String::new() } else { format!(": {reason}") };
    let advice = advice.map(|advice| format!("; {advice}")).unwrap_or_default();
    Failure::Refused(hop, format!("CONNECT answered {status}{reason}{advice}"))
}
