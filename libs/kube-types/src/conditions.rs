//! Builds an object's next conditions, whichever form its kind gives them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::olm::{InstallPlanCondition, SubscriptionCondition};

/// Longer messages are cut off. The API allows more, but such a message is not readable.
const MAX_MESSAGE_BYTES: usize = 4096;

/// The standard condition, or one of OLM's older forms.
pub trait ConditionForm: Clone {
    /// Its type and its status.
    fn state(&self) -> (&str, &str);

    /// This form of `new`, whose time is now. `same` is the old condition, if its status was the same.
    fn build(new: Condition, same: Option<&Self>) -> Self;
}

/// Builds the next conditions of an object. One that keeps its status keeps its transition time and its place, so
/// the result equals the old list unless something changed.
pub struct Conditions<'a, C = Condition> {
    old: &'a [C],
    generation: Option<i64>,
    now: Time,
    new: Vec<C>,
}

impl<'a, C: ConditionForm> Conditions<'a, C> {
    /// Starts an empty list that follows `old`.
    pub fn after(old: &'a [C], generation: Option<i64>) -> Self {
        Self { old, generation, now: now(), new: Vec::new() }
    }

    /// Gives this time to the conditions that change.
    #[must_use]
    pub fn at(self, now: &Time) -> Self {
        Self { now: now.clone(), ..self }
    }

    /// Sets a condition. A `status` of `None` is Unknown.
    pub fn set(&mut self, type_: &str, status: Option<bool>, reason: &str, message: &str) {
        self.add(Condition {
            type_: type_.to_owned(),
            status: status.map_or("Unknown", spelling).to_owned(),
            reason: reason.to_owned(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned(),
            observed_generation: self.generation,
            last_transition_time: self.now.clone(),
        });
    }

    /// Sets a condition that was made elsewhere. Its own time is ignored.
    pub fn add(&mut self, new: Condition) {
        self.new.retain(|earlier| earlier.state().0 != new.type_);
        let same = self.old.iter().find(|old| old.state() == (&new.type_, &new.status));
        self.new.push(C::build(Condition { last_transition_time: self.now.clone(), ..new }, same));
    }

    /// Carries a condition over as it is, and says whether there was one.
    pub fn keep(&mut self, type_: &str) -> bool {
        let old = self.old.iter().find(|old| old.state().0 == type_);
        self.new.extend(old.cloned());
        old.is_some()
    }

    /// Like [`Self::keep`], if the condition has this status.
    pub fn keep_if(&mut self, type_: &str, status: bool) -> bool {
        self.old.iter().any(|old| old.state() == (type_, spelling(status))) && self.keep(type_)
    }

    /// Those that have been set or kept so far.
    pub fn so_far(&self) -> &[C] {
        &self.new
    }

    /// The list, without the old conditions that were neither set nor kept.
    pub fn finish(self) -> Vec<C> {
        self.finish_with_others(|_| false)
    }

    /// The list, with the old conditions whose type `survives`, unless they were set.
    pub fn finish_with_others(mut self, survives: impl Fn(&str) -> bool) -> Vec<C> {
        let place = |list: &[C], condition: &C| {
            list.iter().position(|other| other.state().0 == condition.state().0)
        };
        for old in self.old.iter().filter(|old| survives(old.state().0)) {
            self.new.extend(place(&self.new, old).is_none().then(|| old.clone()));
        }
        self.new.sort_by_key(|new| place(self.old, new).unwrap_or(usize::MAX));
        self.new
    }
}

fn spelling(status: bool) -> &'static str {
    if status { "True" } else { "False" }
}

impl ConditionForm for Condition {
    fn state(&self) -> (&str, &str) {
        (&self.type_, &self.status)
    }

    fn build(new: Condition, same: Option<&Self>) -> Self {
        Self { last_transition_time: same.unwrap_or(&new).last_transition_time.clone(), ..new }
    }
}

impl ConditionForm for SubscriptionCondition {
    fn state(&self) -> (&str, &str) {
        (&self.type_, &self.status)
    }

    fn build(new: Condition, same: Option<&Self>) -> Self {
        let Condition { type_, status, reason, message, last_transition_time: now, .. } = new;
        let (last_heartbeat_time, last_transition_time) = same.map_or((None, Some(now)), |old| {
            (old.last_heartbeat_time.clone(), old.last_transition_time.clone())
        });
        Self { type_, status, reason, message, last_heartbeat_time, last_transition_time }
    }
}

impl ConditionForm for InstallPlanCondition {
    fn state(&self) -> (&str, &str) {
        (&self.type_, &self.status)
    }

    fn build(new: Condition, same: Option<&Self>) -> Self {
        let Condition { type_, status, reason, message, last_transition_time: now, .. } = new;
        let unchanged = same.filter(|old| old.reason == reason && old.message == message);
        let last_update_time =
            unchanged.map_or(Some(now.clone()), |old| old.last_update_time.clone());
        let last_transition_time = same.map_or(Some(now), |old| old.last_transition_time.clone());
        Self { type_, status, reason, message, last_update_time, last_transition_time }
    }
}

/// The current time in whole seconds, as the API server stores it. A finer time would always look like a change.
pub fn now() -> Time {
    Time(jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).unwrap_or_default())
}
