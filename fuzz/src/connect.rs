//! Replies to CONNECT. The input is all that the proxy sends.

use std::io::Cursor;
use std::sync::LazyLock;

use tokio::io::AsyncReadExt;
use tokio::runtime::{Builder, Runtime};
use towline_proxy_dialer::{Proxy, fuzzing};

const MAX_HEAD_BYTES: usize = 16 * 1024;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());
static PROXY: LazyLock<Proxy> =
    LazyLock::new(|| Proxy::parse("http://joe:hunter2@proxy.test").unwrap());

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let reply = crate::stretch(input);
    let outcome = tunnel(&reply, 0);
    let cut = usize::from(*input.last()?) % (reply.len() + 1);
    assert_eq!(tunnel(&reply, cut), outcome, "a pause after {cut} bytes changed the outcome");
    match (outcome, model(&reply)) {
        (Ok(rest), expected) => {
            assert_eq!(Some(&rest[..]), expected.map(|(rest, _)| rest));
            Some(())
        }
        (Err(error), Some((_, true))) => panic!("a sound reply was refused: {error}"),
        (Err(error), _) => {
            assert!(!error.contains("hunter2") && !error.contains(char::is_control), "{error}");
            None
        }
    }
}

/// Returns the bytes that are read from the tunnel when the reply arrives in two parts.
fn tunnel(reply: &[u8], cut: usize) -> Result<Vec<u8>, String> {
    let parts = Cursor::new(reply[..cut].to_vec()).chain(Cursor::new(reply[cut..].to_vec()));
    RUNTIME.block_on(async {
        let mut stream = fuzzing::open(&PROXY, parts).await.map_err(|error| error.to_string())?;
        let mut rest = Vec::new();
        stream.read_to_end(&mut rest).await.unwrap();
        Ok(rest)
    })
}

/// The bytes after a final 2xx head within the limit, and whether all before them is strictly HTTP.
fn model(reply: &[u8]) -> Option<(&[u8], bool)> {
    let (mut used, mut sound) = (0, true);
    let mut head: Vec<&[u8]> = Vec::new();
    for line in reply.split_inclusive(|&byte| byte == b'\n') {
        used += line.len();
        let line = line.strip_suffix(b"\n").filter(|_| used <= MAX_HEAD_BYTES)?;
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        sound &= line.iter().all(|byte| (b' '..=b'~').contains(byte));
        if !line.is_empty() {
            head.push(line);
        } else if let [status, headers @ ..] = &head[..] {
            sound &= headers.len() <= 64 && headers.iter().all(|header| is_header(header));
            let (start, reason) = status.strip_prefix(b"HTTP/1.")?.split_at_checked(5)?;
            let [b'0' | b'1', b' ', class, b'0'..=b'9', b'0'..=b'9'] = start else { return None };
            match (class, reason) {
                (b'1', [] | [b' ', ..]) if !start.ends_with(b"101") => head.clear(),
                (b'2', [] | [b' ', ..]) => return Some((&reply[used..], sound)),
                _ => return None,
            }
        }
    }
    None
}

fn is_header(line: &[u8]) -> bool {
    let name =
        line.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'-').count();
    name > 0 && line.get(name) == Some(&b':')
}
