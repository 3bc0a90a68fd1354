//! Parses one YAML document, and rewords the parser's errors so that they quote no input.

use std::cell::Cell;
use std::rc::Rc;

use serde::de::{DeserializeOwned, DeserializeSeed};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};
use serde_saphyr::{Error as Cause, ExternalMessageSource, Options};

use crate::tree::{Tree, VALUE_BYTES};
use crate::{Budget, Error, Limit};

/// The parser recurses for each level of nesting, and its frames are large.
const STACK_BYTES: usize = 6 << 20;
/// Copying this much text counts as one value.
const TEXT_PER_VALUE: usize = 64;
/// Limits the parser's own copy of anchored values, which is not part of the tree.
const MAX_ANCHORED_EVENTS: usize = 1_000_000;

/// The parser's own limits, each with the [`Limit`] to report for it. They cover what the parser
/// buffers or skips, which the tree never sees.
struct Bounds {
    depth: usize,
    values: (usize, Limit),
    text: (usize, Limit),
}

/// `line` is where the text begins in its file.
pub(crate) fn value(text: &str, line: usize, budget: &Budget) -> Result<Value, Error> {
    let bounds = Bounds::of(text, budget);
    let expanded = Rc::new(Cell::new(0));
    let reported = Rc::clone(&expanded);
    let options = bounds.options().with_budget_report(move |report| {
        reported.set(report.nodes.max(report.total_scalar_bytes / TEXT_PER_VALUE));
    });
    let mut tree = Tree::building(budget);
    let outcome = with_stack(|| {
        serde_saphyr::with_deserializer_from_str_with_options(text, options, |document| {
            (&mut tree).deserialize(document)
        })
    });
    budget.spend_aliased_values(expanded.get().max(tree.values).saturating_sub(text.len()));
    tree.finish(line)?;
    outcome.map_err(|error| bounds.explain(&error, line))
}

/// Reads text that [`value`] has accepted, giving each scalar the type that `T` asks for.
pub(crate) fn typed<T: DeserializeOwned>(
    text: &str,
    line: usize,
    budget: &Budget,
) -> Result<T, Error> {
    let bounds = Bounds::of(text, &Budget::new(budget.limits));
    with_stack(|| serde_saphyr::from_str_with_options(text, bounds.options()))
        .map_err(|error| bounds.explain(&error, line))
}

fn with_stack<R>(work: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(STACK_BYTES, STACK_BYTES, work)
}

impl Bounds {
    fn of(text: &str, budget: &Budget) -> Self {
        let limits = budget.limits;
        let aliases = Limit::AliasedValues(limits.aliased_values);
        // The shortest documents have more values than bytes, as in `a:`.
        let allowed =
            text.len() + 2 + limits.aliased_values.saturating_sub(budget.aliased_values());
        let (allowance, memory) = budget.allowance();
        let least = |one: (usize, Limit), other| std::cmp::min_by_key(one, other, |bound| bound.0);
        Self {
            depth: limits.depth,
            values: least((allowed, aliases), (allowance / VALUE_BYTES, memory)),
            text: least(
                (limits.bytes, Limit::Bytes(limits.bytes)),
                (allowed * TEXT_PER_VALUE, aliases),
            ),
        }
    }

    fn options(&self) -> Options {
        let mut options = serde_saphyr::options! {
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            legacy_octal_numbers: true,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            with_snippet: false,
            emit_comments: false,
            budget: serde_saphyr::budget! {
                max_depth: self.depth,
                max_nodes: self.values.0,
                max_total_scalar_bytes: self.text.0,
                max_recorded_anchor_events: MAX_ANCHORED_EVENTS.min(4 * self.values.0),
                // The limits above already bound the cost of these.
                max_events: usize::MAX,
                max_aliases: usize::MAX,
                max_anchors: usize::MAX,
                max_merge_keys: usize::MAX,
                enforce_alias_anchor_ratio: false,
            },
        };
        options.alias_limits.max_total_replayed_events = usize::MAX;
        options
    }

    fn explain(&self, error: &Cause, start: usize) -> Error {
        let mut cause = error;
        while let Cause::AliasError { error, .. } = cause {
            cause = error;
        }
        let line = error.location().and_then(|at| usize::try_from(at.line()).ok());
        let line = start + line.unwrap_or(1).saturating_sub(1);
        let exceeded = |limit| Error::Limit(start, limit);
        let cause = match cause {
            Cause::Budget { breach, .. } => {
                return exceeded(match breach {
                    BudgetBreach::Depth { .. } => Limit::Depth(self.depth),
                    BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
                        self.text.1
                    }
                    _ => self.values.1,
                });
            }
            Cause::ExternalMessage { source, .. } => match &**source {
                ExternalMessageSource::Parser(scan) => match scan.kind() {
                    // The scanner reads ahead, and so meets a limit of its own first.
                    ErrorKind::RecursionLimitExceeded => return exceeded(Limit::Depth(self.depth)),
                    ErrorKind::BomInsideDocument => return Error::Mark(line),
                    kind => kind.to_string(),
                },
                _ => describe(cause),
            },
            _ => describe(cause),
        };
        Error::Syntax { format: "YAML", line, cause }
    }
}

/// Rewords an error, because the parser's message may quote a value and is meant for programmers.
fn describe(cause: &Cause) -> String {
    match cause {
        Cause::Unexpected { expected, .. } => format!("expected {expected}"),
        Cause::SerdeInvalidType { expected, .. } | Cause::SerdeInvalidValue { expected, .. } => {
            format!("expected {expected}")
        }
        Cause::InvalidScalar { ty, .. } => format!("expected {ty}"),
        Cause::SerdeMissingField { field, .. } => format!("the field {field} is missing"),
        Cause::NullIntoString { .. } => "a key or a value is empty, and must be text".to_owned(),
        Cause::UnknownAnchor { .. } => "an alias names no anchor".to_owned(),
        Cause::MultipleDocuments { .. } => "a second document follows".to_owned(),
        Cause::MergeValueNotMapOrSeqOfMaps { .. } => "only maps can be merged with <<".to_owned(),
        _ => "a key or a value does not belong here".to_owned(),
    }
}
