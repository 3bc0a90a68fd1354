//! A unified diff of what two configurations put on a node, with credentials masked.
//!
//! Masking finds secrets only by their names, and diffs end up in CI logs. So by default the diff says only that a file
//! or a unit differs, and leaves its text out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::io::Read;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::MultiGzDecoder;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use similar::TextDiff;

use crate::content::{Content, Context};
use crate::document::Document;
use crate::haproxy::ApiProxy;
use crate::mask::mask;
use crate::{change, yaml};

/// The text of a larger file is not shown.
const MAX_FILE_BYTES: usize = 256 << 10;
const NOT_ASKED: &str = "it differs, and --show-contents prints its text";

/// The parts of some documents by label, each with the reason why it may not be shown, if there is one.
type Parts = BTreeMap<String, (String, Option<&'static str>)>;

pub(crate) fn diff(
    old: (&Content, Option<&Context>),
    new: (&Content, &Context),
    show_contents: bool,
) -> String {
    let withheld = (!show_contents).then_some(NOT_ASKED);
    let mut sides = [Parts::new(), Parts::new()];
    if old.0.api_proxy != new.0.api_proxy {
        // Both sides are rendered by our writer, so that differences of formatting do not show.
        for (parts, proxy) in sides.iter_mut().zip([&old.0.api_proxy, &new.0.api_proxy]) {
            for (path, _, text) in proxy.iter().flat_map(ApiProxy::files) {
                add(parts, format!("{} {path}", ApiProxy::TITLE), text, withheld);
            }
        }
    }
    for documents in change::exchanged(old.0, new.0).into_values() {
        for (parts, documents) in sides.iter_mut().zip(documents) {
            for document in documents {
                split_into_parts(parts, document, withheld);
            }
        }
    }
    if let Some(context) = old.1.filter(|context| context.global != new.1.global) {
        for (parts, context) in sides.iter_mut().zip([context, new.1]) {
            for (name, line) in
                ["proxy", "image", "tlsSecurityProfile"].into_iter().zip(context.global.lines())
            {
                let value: Value = serde_json::from_str(line).unwrap_or_default();
                add(
                    parts,
                    format!("HostedCluster {name}"),
                    yaml::write(value.get("spec").unwrap_or(&value)),
                    None,
                );
            }
        }
    }

    let mut out = String::new();
    for label in sides.iter().flat_map(Parts::keys).collect::<BTreeSet<_>>() {
        let [old, new] = [&sides[0], &sides[1]].map(|parts| parts.get(label));
        if old == new {
            continue;
        }
        let name = |part: Option<_>| if part.is_some() { label.as_str() } else { "/dev/null" };
        _ = writeln!(out, "--- {}\n+++ {}", name(old), name(new));
        if let Some(why) = [old, new].into_iter().find_map(|part| part?.1) {
            _ = writeln!(out, "@@ not shown: {why} @@");
            continue;
        }
        let [old, new] =
            [old, new].map(|part| part.map(|(text, _)| mask(text)).unwrap_or_default());
        if old == new {
            out.push_str("@@ not shown: only masked values differ @@\n");
        } else {
            let lines =
                TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new);
            _ = write!(out, "{}", lines.unified_diff().context_radius(2));
        }
    }
    // A file's text must not reach a terminal as commands.
    out.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

fn add(parts: &mut Parts, label: String, text: String, hidden: Option<&'static str>) {
    let part = parts.entry(label).or_default();
    part.1 =
        part.1.or(hidden).or((text.len() > MAX_FILE_BYTES).then_some("it is larger than 256 KiB"));
    if part.0.is_empty() { part.0 = text } else { part.0.push_str(&text) }
}

/// Splits a MachineConfig's files and units from the rest, so that they are compared as plain text.
///
/// `withheld` is the reason to show none of that text, if there is one.
fn split_into_parts(parts: &mut Parts, document: &Document, withheld: Option<&'static str>) {
    let title = &document.title;
    let Some(mut value) = yaml::read(&document.meaning).ok().filter(|_| !document.verbatim) else {
        // A document that cannot be read may be a MachineConfig, with its files inside.
        let hidden =
            withheld.filter(|_| !document.verbatim || *title == Document::opaque("").title);
        return add(parts, title.clone(), document.meaning.to_string(), hidden);
    };
    for file in items(&mut value, "/spec/config/storage/files") {
        let label = format!("{title} {}", file["path"].as_str().unwrap_or_default());
        let private = file["mode"].as_u64().is_some_and(|mode| mode & 0o004 == 0);
        let private = private.then_some("its mode keeps it from other users");
        for key in ["contents", "append"] {
            let resources = match file.get_mut(key) {
                Some(Value::Array(resources)) => resources.as_mut_slice(),
                other => other.map(std::slice::from_mut).unwrap_or_default(),
            };
            for resource in resources {
                extract(parts, label.clone(), resource, "inline", private.or(withheld));
                let gzip = resource["compression"] == "gzip";
                let Some(source) = resource["source"].as_str() else { continue };
                let (text, hidden) = match decode(source, gzip) {
                    // The query of a URL can be a credential.
                    _ if !source.starts_with("data:") => (format!("{source}\n"), None),
                    Some(text) => (text, private),
                    None => (source.to_owned(), Some("it is not text, or is larger than 256 KiB")),
                };
                add(parts, label.clone(), text, hidden.or(withheld));
                resource["source"] = "data:...".into();
            }
        }
    }
    for units in ["/spec/config/systemd/units", "/spec/config/networkd/units"] {
        for unit in items(&mut value, units) {
            let label = format!("{title} {}", unit["name"].as_str().unwrap_or_default());
            extract(parts, label.clone(), unit, "contents", withheld);
            for dropin in items(unit, "/dropins") {
                let label = format!("{label}.d/{}", dropin["name"].as_str().unwrap_or_default());
                extract(parts, label, dropin, "contents", withheld);
            }
        }
    }
    let mut hidden = Vec::new();
    hide_data(&mut value, withheld.is_some(), false, &mut hidden);
    if !hidden.is_empty() {
        let (label, text) = (format!("{title} (embedded data)"), Value::Array(hidden).to_string());
        add(parts, label, text, Some("it is not a file's text"));
    }
    add(parts, title.clone(), yaml::write(&value), None);
}

fn items<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

fn extract(
    parts: &mut Parts,
    label: String,
    owner: &mut Value,
    key: &str,
    hidden: Option<&'static str>,
) {
    let text = owner.as_object_mut().filter(|owner| owner.get(key).is_some_and(Value::is_string));
    if let Some(Value::String(text)) = text.and_then(|owner| owner.remove(key)) {
        add(parts, label, text, hidden);
    }
}

/// Moves to `hidden` the remaining data URLs (merged configs, disk keys) and header values, which no mask could see into.
///
/// If contents are `withheld`, every string goes too that lies `within` a key `contents` or `inline`, wherever that is.
fn hide_data(value: &mut Value, withheld: bool, within: bool, hidden: &mut Vec<Value>) {
    match value {
        Value::String(text) if text.is_empty() || text == "data:..." => {}
        Value::String(text) if text.starts_with("data:") => {
            hidden.push(std::mem::replace(value, "data:...".into()));
        }
        Value::String(_) if withheld && within => {
            hidden.push(std::mem::replace(value, "...".into()))
        }
        Value::Array(items) => {
            for item in items {
                hide_data(item, withheld, within, hidden);
            }
        }
        Value::Object(map) => {
            hidden.extend(map.remove("httpHeaders"));
            for (key, value) in map {
                let is_text =
                    ["contents", "inline"].iter().any(|name| key.eq_ignore_ascii_case(name));
                hide_data(value, withheld, within || is_text, hidden);
            }
        }
        _ => {}
    }
}

fn decode(url: &str, gzip: bool) -> Option<String> {
    let (header, payload) = url.split_once(',')?;
    let mut bytes: Vec<u8> = percent_decode_str(payload).collect();
    if header.ends_with(";base64") {
        bytes = BASE64_STANDARD.decode(bytes).ok()?;
    }
    if gzip {
        let mut plain = Vec::new();
        MultiGzDecoder::new(bytes.as_slice())
            .take(MAX_FILE_BYTES as u64 + 1)
            .read_to_end(&mut plain)
            .ok()?;
        bytes = plain;
    }
    String::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_FILE_BYTES)
}
