//! Updating an object without server-side apply, which refuses some manifests and may merge to an invalid object.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use serde_json::{Value, json};

use super::difference::{Addition, Difference, METADATA, is_servers};

/// The most dry runs that one object's [`Search`] asks for.
const MAX_TRIALS: usize = 256;

/// The bundle's object, and what others have added to the live one.
pub struct Replacement<'a> {
    desired: &'a Value,
    live: &'a Value,
    additions: Vec<Addition>,
}

impl<'a> Replacement<'a> {
    /// Finds the additions in `live`.
    pub fn new(desired: &'a Value, live: &'a Value) -> Self {
        Self { desired, live, additions: Difference::between(live, desired).additions }
    }

    /// How many additions there are. They are known by their numbers, from zero.
    pub fn additions(&self) -> usize {
        self.additions.len()
    }

    /// The bundle's object with the additions `kept`.
    pub fn object(&self, kept: &BTreeSet<usize>) -> Value {
        let mut object = self.desired.clone();
        for addition in kept.iter().filter_map(|&number| self.additions.get(number)) {
            addition.add_to(&mut object);
        }
        object
    }

    /// The JSON patch that turns the live object into [`object`](Self::object), and conflicts if it has changed. It
    /// does what a PUT would, with the right to `patch` that an apply needs anyway.
    pub fn patch(&self, kept: &BTreeSet<usize>) -> Value {
        let object = self.object(kept);
        let fields = [&object, self.live].into_iter().filter_map(Value::as_object).flatten();
        let pointers: BTreeSet<String> = fields
            .filter(|(field, _)| !is_servers(field) && *field != "metadata")
            .map(|(field, _)| format!("/{}", field.replace('~', "~0").replace('/', "~1")))
            .chain(METADATA.map(|field| format!("/metadata/{field}")))
            .collect();
        let changes = pointers.iter().filter_map(|pointer| match object.pointer(pointer) {
            value if value == self.live.pointer(pointer) => None,
            Some(value) => Some(json!({"op": "add", "path": pointer, "value": value})),
            None => Some(json!({"op": "remove", "path": pointer})),
        });
        let version = &self.live["metadata"]["resourceVersion"];
        changes
            .chain([json!({"op": "add", "path": "/metadata/resourceVersion", "value": version})])
            .collect()
    }
}

/// Finds the additions that the API server accepts, when it accepts the object without any and refuses it with all.
///
/// Only the server knows its rules, and those of its admission webhooks. So groups of additions are tried, and a
/// group that is refused is halved.
#[derive(Default)]
pub struct Search {
    kept: BTreeSet<usize>,
    pending: VecDeque<Range<usize>>,
    /// Each addition that was refused alone, and how many were kept at that time.
    refused: Vec<(usize, usize)>,
    trials: usize,
}

impl Search {
    /// A search among this many additions.
    pub fn among(additions: usize) -> Self {
        let mut search = Self::default();
        search.split(0..additions);
        search
    }

    /// The additions to try next; `None` once the search is over.
    pub fn trial(&self) -> Option<BTreeSet<usize>> {
        let group = self.pending.front().filter(|_| self.trials < MAX_TRIALS)?;
        Some(self.kept.iter().copied().chain(group.clone()).collect())
    }

    /// Takes the server's answer to the last [`trial`](Self::trial).
    pub fn report(&mut self, accepted: bool) {
        self.trials += 1;
        match self.pending.pop_front() {
            Some(group) if accepted => self.kept.extend(group),
            Some(group) => self.split(group),
            None => {}
        }
        if self.pending.is_empty() {
            // An addition may need one that was accepted after it, as `externalTrafficPolicy` needs a Service's `type`.
            let again = self.refused.extract_if(.., |(_, kept_then)| *kept_then < self.kept.len());
            self.pending.extend(again.map(|(addition, _)| addition..addition + 1));
        }
    }

    /// The additions that the server has accepted together.
    pub fn kept(&self) -> &BTreeSet<usize> {
        &self.kept
    }

    fn split(&mut self, group: Range<usize>) {
        if group.len() > 1 {
            let middle = group.start.midpoint(group.end);
            self.pending.extend([group.start..middle, middle..group.end]);
        } else {
            self.refused.extend(group.map(|addition| (addition, self.kept.len())));
        }
    }
}
