//! Sends the gate what this replica knows about its guests.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use towline_proto::internal::v1::gate_client::GateClient;
use towline_proto::internal::v1::{GuestFacts, ReportGuestsRequest};
use towline_server::{Channel, ServiceName};

use crate::lease::membership::{MemberState, is_valid};

const HEARTBEAT: Duration = Duration::from_secs(3);
/// Changes within this time are sent in one call.
const BATCH: Duration = Duration::from_millis(100);
const CALL_LIMIT: Duration = Duration::from_secs(5);
/// This limit and the next two keep a request within gRPC's limit of 4 MiB.
const MAX_GUESTS_PER_CALL: usize = 16;
const MAX_FINDINGS: usize = 100;
const MAX_TEXT_BYTES: usize = 600;

/// The facts about one guest. They are withdrawn when this is dropped.
#[derive(Debug, Default)]
pub(crate) struct GuestReport {
    /// The facts, and whether they have changed since they were sent.
    facts: Mutex<(GuestFacts, bool)>,
    changed: Arc<Notify>,
    pub(crate) catalogs_changed: Notify,
}

impl GuestReport {
    pub(crate) fn update(&self, edit: impl FnOnce(&mut GuestFacts)) {
        let (facts, dirty) = &mut *self.facts.lock();
        let before = facts.clone();
        edit(facts);
        facts.findings.truncate(MAX_FINDINGS);
        let checks = [
            &mut facts.setup,
            &mut facts.api_server,
            &mut facts.tunnel,
            &mut facts.degraded,
            &mut facts.packages,
            &mut facts.default_catalogs,
        ]
        .into_iter()
        .flatten();
        let findings = facts.findings.iter_mut().map(|finding| &mut finding.message);
        for text in checks.map(|check| &mut check.message).chain(findings) {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        }
        if facts.catalogs != before.catalogs {
            self.catalogs_changed.notify_one();
        }
        if *facts != before {
            *dirty = true;
            self.changed.notify_one();
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Reports {
    by_guest: Mutex<HashMap<String, Weak<GuestReport>>>,
    changed: Arc<Notify>,
}

impl Reports {
    /// A blank report, which replaces any earlier one for this guest.
    pub(crate) fn open(&self, guest: &str, generation: i64) -> Arc<GuestReport> {
        let facts = Mutex::new((GuestFacts { generation, ..GuestFacts::default() }, true));
        let report = Arc::new(GuestReport {
            facts,
            changed: Arc::clone(&self.changed),
            catalogs_changed: Notify::new(),
        });
        self.by_guest.lock().insert(guest.to_owned(), Arc::downgrade(&report));
        report
    }

    pub(crate) async fn run(
        &self,
        replica: &str,
        services: &[ServiceName],
        gate: Channel,
        member_state: watch::Receiver<Option<MemberState>>,
    ) {
        let mut gate = GateClient::new(gate);
        let mut epoch = None;
        // The guests whose facts the gate has.
        let mut sent: HashSet<String> = HashSet::new();
        loop {
            // Without a valid Lease the facts are not kept current, so the gate is left to forget them.
            if !is_valid(&member_state) {
                sleep(HEARTBEAT / 6).await;
                continue;
            }
            let mut request = self.next(replica, &mut sent);
            request.services = services.iter().map(ToString::to_string).collect();
            let more = request.guests.len() == MAX_GUESTS_PER_CALL;
            let reply =
                timeout(CALL_LIMIT, gate.report_guests(request)).await.ok().and_then(Result::ok);
            let known = std::mem::replace(&mut epoch, reply.map(|reply| reply.into_inner().epoch));
            if epoch != known || epoch.is_none() {
                sent.clear();
                sleep(if epoch.is_some() { Duration::ZERO } else { HEARTBEAT / 6 }).await;
            } else if !more {
                let _ = timeout(HEARTBEAT, self.changed.notified()).await;
                sleep(BATCH).await;
            }
        }
    }

    fn next(&self, replica: &str, sent: &mut HashSet<String>) -> ReportGuestsRequest {
        let mut request =
            ReportGuestsRequest { replica: replica.to_owned(), ..ReportGuestsRequest::default() };
        self.by_guest.lock().retain(|guest, report| {
            let Some(report) = report.upgrade() else {
                sent.remove(guest);
                request.released.push(guest.clone());
                return false;
            };
            let (facts, dirty) = &mut *report.facts.lock();
            if request.guests.len() < MAX_GUESTS_PER_CALL && (*dirty || !sent.contains(guest)) {
                *dirty = false;
                sent.insert(guest.clone());
                request.guests.insert(guest.clone(), facts.clone());
            }
            true
        });
        request
    }
}
