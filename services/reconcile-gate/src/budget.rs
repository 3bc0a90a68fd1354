//! Shares concurrency and API request rate between guests.
//!
//! Within a guest, reconciles start in the order in which they asked. Between guests, the one with the fewest running
//! goes next, and among those the one whose last reconcile started earliest.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::num::NonZeroU32;

use tokio::time::Instant;
use towline_controller::{Bucket, Rate};

/// An idle guest may spend this many seconds of its rate at once.
const BURST_SECONDS: u32 = 5;

/// What one guest, or the whole fleet, may use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit {
    /// Reconciles at once.
    pub(crate) concurrency: NonZeroU32,
    /// API requests a second.
    pub(crate) rate: NonZeroU32,
}

impl Limit {
    fn requests(self) -> Rate {
        Rate { per_second: self.rate.get(), burst: self.rate.get().saturating_mul(BURST_SECONDS) }
    }
}

/// Which budget is spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spent {
    /// Too many reconciles are running.
    Concurrency,
    /// Too many requests were made; they are paid off at this time.
    Rate(Instant),
}

/// Identifies a reconcile while it is queued, and then while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket(u64);

#[derive(Debug, Default)]
struct Usage {
    running: u32,
    requests: Bucket,
}

impl Usage {
    fn spent(&self, limit: Limit, now: Instant) -> Option<Spent> {
        if self.running >= limit.concurrency.get() {
            return Some(Spent::Concurrency);
        }
        self.requests.empty_until(limit.requests(), now).map(Spent::Rate)
    }
}

#[derive(Debug, Default)]
struct GuestQueue {
    usage: Usage,
    waiting: BTreeSet<Ticket>,
    last_grant: u64,
}

/// The budgets of a fleet.
#[derive(Debug)]
pub(crate) struct Budget {
    each_guest: Limit,
    whole_fleet: Limit,
    fleet: Usage,
    queues: HashMap<String, GuestQueue>,
    /// The guests that have a waiting ticket.
    queued: BTreeSet<String>,
    tickets: BTreeMap<Ticket, String>,
    counter: u64,
}

impl Budget {
    /// Nothing is running yet.
    pub(crate) fn new(each_guest: Limit, whole_fleet: Limit) -> Self {
        Self {
            each_guest,
            whole_fleet,
            fleet: Usage::default(),
            queues: HashMap::new(),
            queued: BTreeSet::new(),
            tickets: BTreeMap::new(),
            counter: 0,
        }
    }

    /// Joins the guest's queue.
    pub(crate) fn enqueue(&mut self, guest: &str) -> Ticket {
        self.counter += 1;
        let ticket = Ticket(self.counter);
        self.queues.entry(guest.to_owned()).or_default().waiting.insert(ticket);
        self.queued.insert(guest.to_owned());
        self.tickets.insert(ticket, guest.to_owned());
        ticket
    }

    /// Starts the next waiting ticket, if the budgets allow one.
    pub(crate) fn grant(&mut self, now: Instant) -> Option<Ticket> {
        if self.fleet_spent(now).is_some() {
            return None;
        }
        let open = self.queued.iter().filter_map(|guest| Some((guest, self.queues.get(guest)?)));
        let (guest, _) = open
            .filter(|(_, queue)| queue.usage.spent(self.each_guest, now).is_none())
            .min_by_key(|(_, queue)| {
                (queue.usage.running, queue.last_grant, queue.waiting.first())
            })?;
        let guest = guest.clone();
        let queue = self.queues.get_mut(&guest)?;
        let ticket = queue.waiting.pop_first()?;
        self.counter += 1;
        queue.last_grant = self.counter;
        queue.usage.running += 1;
        self.fleet.running += 1;
        if queue.waiting.is_empty() {
            self.queued.remove(&guest);
        }
        Some(ticket)
    }

    /// Ends a ticket, waiting or running. Ending it twice does nothing.
    pub(crate) fn release(&mut self, ticket: Ticket) {
        let Some(guest) = self.tickets.remove(&ticket) else { return };
        let Some(queue) = self.queues.get_mut(&guest) else { return };
        if !queue.waiting.remove(&ticket) {
            queue.usage.running -= 1;
            self.fleet.running -= 1;
        }
        if queue.waiting.is_empty() {
            self.queued.remove(&guest);
        }
    }

    /// Charges API requests that were made to a guest.
    pub(crate) fn charge(&mut self, guest: &str, requests: u32, now: Instant) {
        // Capped at the guest's burst, so that one guest's debt cannot close the fleet's budget for long.
        let shared = requests.min(self.each_guest.requests().burst);
        self.fleet.requests.charge(self.whole_fleet.requests(), shared, now);
        let queue = self.queues.entry(guest.to_owned()).or_default();
        queue.usage.requests.charge(self.each_guest.requests(), requests, now);
    }

    /// Forgets a guest, unless it has a ticket that is running or waiting.
    pub(crate) fn forget(&mut self, guest: &str) {
        let is_idle = |queue: &GuestQueue| queue.usage.running == 0 && queue.waiting.is_empty();
        if self.queues.get(guest).is_some_and(is_idle) {
            self.queues.remove(guest);
        }
    }

    /// Whether any ticket is waiting.
    pub(crate) fn anyone_waits(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Which of the guest's own budgets is spent.
    pub(crate) fn guest_spent(&self, guest: &str, now: Instant) -> Option<Spent> {
        self.queues.get(guest)?.usage.spent(self.each_guest, now)
    }

    /// Which of the fleet's budgets is spent.
    pub(crate) fn fleet_spent(&self, now: Instant) -> Option<Spent> {
        self.fleet.spent(self.whole_fleet, now)
    }

    /// The next time at which a rate limit that delays a waiting ticket allows requests again.
    pub(crate) fn next_opening(&self, now: Instant) -> Option<Instant> {
        let holds = self
            .queued
            .iter()
            .filter_map(|guest| self.guest_spent(guest, now).or(self.fleet_spent(now)));
        holds
            .filter_map(|spent| if let Spent::Rate(until) = spent { Some(until) } else { None })
            .min()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn limit(concurrency: u32, rate: u32) -> Limit {
        Limit { concurrency: concurrency.try_into().unwrap(), rate: rate.try_into().unwrap() }
    }

    #[test]
    fn a_flood_from_one_guest_costs_another_one_turn() {
        let (mut budget, now) = (Budget::new(limit(8, 100), limit(1, 100)), Instant::now());
        let flood: Vec<_> = (0..1000).map(|_| budget.enqueue("loud")).collect();
        let quiet = budget.enqueue("quiet");
        for expected in [flood[0], quiet, flood[1]] {
            assert_eq!(budget.grant(now), Some(expected));
            assert_eq!(budget.grant(now), None);
            budget.release(expected);
        }
    }

    #[test]
    fn a_guest_in_debt_waits_alone_until_it_is_paid() {
        let (mut budget, now) = (Budget::new(limit(8, 10), limit(8, 1000)), Instant::now());
        budget.charge("loud", 70, now);
        let (loud, quiet) = (budget.enqueue("loud"), budget.enqueue("quiet"));
        let paid = now + Duration::from_secs(2);
        assert_eq!([budget.grant(now), budget.grant(now)], [Some(quiet), None]);
        assert_eq!(budget.guest_spent("loud", now), Some(Spent::Rate(paid)));
        assert_eq!(budget.next_opening(now), Some(paid));
        assert_eq!(budget.grant(paid), Some(loud));
    }

    #[test]
    fn the_fleets_rate_holds_every_guest() {
        let (mut budget, now) = (Budget::new(limit(8, 100), limit(8, 10)), Instant::now());
        budget.charge("a", 60, now);
        let ticket = budget.enqueue("b");
        assert_eq!(budget.grant(now), None);
        assert_eq!(budget.grant(budget.next_opening(now).unwrap()), Some(ticket));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn limits_hold_and_no_slot_idles(steps in prop::collection::vec((0usize..4, any::<Option<prop::sample::Index>>()), 1..200)) {
            let (mut budget, now) = (Budget::new(limit(2, 100), limit(5, 100)), Instant::now());
            let mut live: Vec<(Ticket, usize, bool)> = Vec::new();
            for (guest, release) in steps {
                match release {
                    Some(index) if !live.is_empty() => budget.release(live.remove(index.index(live.len())).0),
                    _ => live.push((budget.enqueue(&guest.to_string()), guest, false)),
                }
                while let Some(granted) = budget.grant(now) {
                    live.iter_mut().find(|(ticket, ..)| *ticket == granted).unwrap().2 = true;
                }
                let count = |guest, running: bool| live.iter().filter(|entry| entry.1 == guest && (entry.2 || !running)).count();
                prop_assert!((0..4).all(|guest| count(guest, true) <= 2));
                let possible: usize = (0..4).map(|guest| count(guest, false).min(2)).sum();
                prop_assert_eq!((0..4).map(|guest| count(guest, true)).sum::<usize>(), possible.min(5));
            }
        }
    }
}
