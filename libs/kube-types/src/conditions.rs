//! Standard conditions, as Towline's own kinds carry them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// The API's limit is higher, but nobody reads more.
const MAX_MESSAGE_BYTES: usize = 4096;

/// Builds the next conditions of an object. One that keeps its status keeps its transition time, so
/// the result equals the old list unless something changed.
pub struct Conditions<'a> {
    old: &'a [Condition],
    generation: Option<i64>,
    new: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    /// Starts an empty list that follows `old`.
    pub fn after(old: &'a [Condition], generation: Option<i64>) -> Self {
        Self { old, generation, new: Vec::new() }
    }

    /// Adds a condition. A `status` of `None` is Unknown.
    pub fn set(&mut self, kind: &str, status: Option<bool>, reason: &str, message: &str) {
        let status = match status {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let same = self.old.iter().find(|old| old.type_ == kind && old.status == status);
        self.new.push(Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned(),
            observed_generation: self.generation,
            last_transition_time: same.map_or_else(now, |old| old.last_transition_time.clone()),
        });
    }

    /// The list.
    pub fn finish(self) -> Vec<Condition> {
        self.new
    }
}

/// In whole seconds, as the API server stores it. A finer time would always look like a change.
pub fn now() -> Time {
    Time(jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).unwrap_or_default())
}
