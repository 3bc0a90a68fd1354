//! Checks the invariants that Towline's parsers must keep for any input.
//!
//! ```text
//! seeds/, words/ ─▶ libFuzzer (`make fuzz`), or seeded mutations (`make test`) ─▶ a Check ─▶ a parser
//! ```
//!
//! - A check panics on a finding, and depends on nothing but its input.
//! - It opens no socket, and writes only to a temporary folder of its own.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a panic is how a check reports")]

mod catalog;
mod connect;
mod csv;
mod diff;
mod disk;
mod documents;
mod haproxy;
mod layer;
mod no_proxy;
mod packages;
mod policy;
mod range;
mod reference;
mod registries;
#[cfg(test)]
mod tests;
mod token;
mod tree;

/// Tries one input. `Some` means that the parser accepted it, so that the deeper assertions ran.
pub type Check = fn(&[u8]) -> Option<()>;

/// Every target, by name.
pub const TARGETS: [(&str, Check); 15] = [
    ("catalog", catalog::check),
    ("connect", connect::check),
    ("csv", csv::check),
    ("diff", diff::check),
    ("documents", documents::check),
    ("haproxy", haproxy::check),
    ("layer", layer::check),
    ("no_proxy", no_proxy::check),
    ("packages", packages::check),
    ("policy", policy::check),
    ("range", range::check),
    ("reference", reference::check),
    ("registries", registries::check),
    ("token", token::check),
    ("tree", tree::check),
];

/// Turns `a{300}` into 300 of `a`, so that a short input can pass a limit on length.
fn stretch(mut input: &[u8]) -> Vec<u8> {
    const MOST: usize = 20_000;
    let mut out = Vec::new();
    while let [byte, rest @ ..] = input {
        let repeat = rest.strip_prefix(b"{").and_then(|rest| {
            let end = rest.iter().take(6).position(|&byte| byte == b'}')?;
            let count: usize = str::from_utf8(&rest[..end]).ok()?.parse().ok()?;
            Some((count.min(MOST.saturating_sub(out.len())), &rest[end + 1..]))
        });
        let count;
        (count, input) = repeat.unwrap_or((1, rest));
        out.resize(out.len() + count, *byte);
    }
    out
}

fn stretched_text(input: &[u8]) -> Option<String> {
    String::from_utf8(stretch(input)).ok()
}
