//! YAML as Kubernetes reads it (version 1.1), and one fixed way of writing it.
//!
//! The writer is ours because its output is hashed: a library's next release may lay text out differently.

use std::fmt::Write;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_saphyr::Budget;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::options::DuplicateKeyPolicy;

const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 250_000;

/// Why a text cannot be read. It does not quote the text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("it is not valid YAML: {0}")]
    Syntax(Box<serde_saphyr::Error>),
    #[error("its YAML {0}")]
    Limit(String),
}

/// Reads one document.
pub(crate) fn read<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let budget = budget(MAX_VALUES, crate::document::MAX_CONFIG_BYTES);
    serde_saphyr::from_str_with_options(text, options(&budget)).map_err(|it| explain(it, &budget))
}

/// Reads a cluster's export. That is long, so its size bounds what its aliases may expand to.
pub(crate) fn read_all(text: &str) -> Result<Vec<Value>, Error> {
    let budget = budget(text.len().max(1 << 20), (2 * text.len()).max(64 << 20));
    serde_saphyr::from_multiple_with_options(text, options(&budget))
        .map_err(|error| explain(error, &budget))
}

fn budget(values: usize, text_bytes: usize) -> Budget {
    let mut budget = Budget::default();
    (budget.max_depth, budget.max_total_scalar_bytes) = (MAX_DEPTH, text_bytes);
    (budget.max_documents, budget.max_nodes, budget.max_events) = (values, values, 4 * values);
    // What aliases expand to is counted, so one anchor may have any number of them.
    budget.enforce_alias_anchor_ratio = false;
    budget
}

fn options(budget: &Budget) -> serde_saphyr::Options {
    serde_saphyr::options! {
        budget: Some(budget.clone()),
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // A snippet could quote a password.
        with_snippet: false,
    }
}

fn explain(error: serde_saphyr::Error, budget: &Budget) -> Error {
    excess(&error, budget).map_or_else(|| Error::Syntax(Box::new(error)), Error::Limit)
}

/// The limit that was passed, and the mend.
fn excess(error: &serde_saphyr::Error, budget: &Budget) -> Option<String> {
    use serde_saphyr::Error as Cause;
    let deep = || format!("nests deeper than the limit of {MAX_DEPTH} levels; flatten it");
    let over = |limit: usize, what: &str| {
        format!("is over the limit of {limit} {what}; split it, or use fewer aliases")
    };
    let text = |bytes: usize| over(bytes >> 20, "MiB of text with its aliases expanded");
    let values = |limit| over(limit, "values with its aliases expanded");
    Some(match error {
        Cause::AliasError { error, .. } => return excess(error, budget),
        Cause::AliasReplayLimitExceeded { max_total_replayed_events: limit, .. } => values(*limit),
        // The scanner looks ahead, and may meet its own limit first.
        Cause::ExternalMessage { msg, .. } if msg.contains("recursion limit") => deep(),
        Cause::Budget { breach, .. } => match breach {
            BudgetBreach::Depth { .. } => deep(),
            BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } => values(budget.max_nodes),
            BudgetBreach::RecordedAnchorEvents { .. } => values(budget.max_recorded_anchor_events),
            BudgetBreach::ScalarBytes { .. } => text(budget.max_total_scalar_bytes),
            BudgetBreach::RecordedAnchorBytes { .. } => text(budget.max_recorded_anchor_bytes),
            BudgetBreach::Aliases { .. } => over(budget.max_aliases, "aliases"),
            BudgetBreach::Anchors { .. } => over(budget.max_anchors, "anchors"),
            BudgetBreach::MergeKeys { .. } => over(budget.max_merge_keys, "merge keys"),
            _ => return None,
        },
        _ => return None,
    })
}

/// Writes block YAML with sorted keys that versions 1.1 and 1.2 read alike.
pub(crate) fn write(value: &Value) -> String {
    let mut out = String::new();
    node(&mut out, value, 0);
    out
}

/// Writes `value` where the cursor stands, which is column `indent`.
fn node(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(map) if !map.is_empty() => mapping(out, map, indent),
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                node(out, item, indent + 2);
            }
        }
        scalar => {
            match scalar {
                Value::String(text) => string(out, text),
                Value::Number(number) if number.is_f64() => {
                    out.push_str(&float(&number.to_string()));
                }
                other => out.push_str(&other.to_string()),
            }
            out.push('\n');
        }
    }
}

fn mapping(out: &mut String, map: &Map<String, Value>, indent: usize) {
    let mut entries: Vec<_> = map.iter().collect();
    entries.sort_by_key(|(key, _)| *key);
    for (index, (key, value)) in entries.into_iter().enumerate() {
        pad(out, if index == 0 { 0 } else { indent });
        // An implicit key may take 1,024 characters, and an escape takes up to ten.
        if key.len() > 100 {
            out.push_str("? ");
            string(out, key);
            out.push('\n');
            pad(out, indent);
        } else {
            string(out, key);
        }
        out.push(':');
        let below = match value {
            Value::Object(map) if !map.is_empty() => Some(indent + 2),
            Value::Array(items) if !items.is_empty() => Some(indent),
            _ => None,
        };
        out.push(if below.is_some() { '\n' } else { ' ' });
        pad(out, below.unwrap_or(0));
        node(out, value, below.unwrap_or(indent));
    }
}

fn pad(out: &mut String, width: usize) {
    out.extend(std::iter::repeat_n(' ', width));
}

/// YAML 1.1 takes an exponent for a float only with a point before it and a sign in it.
fn float(json: &str) -> String {
    let Some((mantissa, exponent)) = json.split_once('e') else { return json.to_owned() };
    let point = if mantissa.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with(['+', '-']) { "" } else { "+" };
    format!("{mantissa}{point}e{sign}{exponent}")
}

fn string(out: &mut String, text: &str) {
    const WORDS: [&str; 12] =
        ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"];
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./:@+=;,?&".contains(&b))
        && !text.ends_with(':')
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if plain {
        return out.push_str(text);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            ' '..='~' => out.push(c),
            '\0'..='\u{ffff}' => _ = write!(out, "\\u{:04X}", u32::from(c)),
            _ => _ = write!(out, "\\U{:08X}", u32::from(c)),
        }
    }
    out.push('"');
}
