//! Records who asked for a write, since the guest's own audit log names only Towline.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder};
use towline_access::Caller;
use towline_controller::Failure;

/// The API server refuses a longer note in an event.
pub const MAX_EVENT_BYTES: usize = 1024;

/// The log, and the events of one Guest. They are in the management cluster, where a tenant cannot remove them.
pub struct Audit {
    pub(crate) guest: String,
    /// The management cluster, and the Guest in it. Towline's own cluster has none, and takes no write on request.
    pub(crate) object: Option<(kube::Client, ObjectReference)>,
}

impl Audit {
    /// Sends a write, and leaves a log line and an event unless the guest refuses it. `deed` continues a sentence that
    /// begins with the caller's name.
    pub async fn write<T>(
        &self,
        caller: &Caller,
        reason: &str,
        deed: &str,
        write: impl Future<Output = kube::Result<T>>,
    ) -> kube::Result<T> {
        let outcome = write.await;
        match &outcome {
            Ok(_) => self.record(caller, reason, deed).await,
            Err(kube::Error::Api(status)) if status.code < 500 => {}
            Err(_) => {
                self.record(
                    caller,
                    reason,
                    &format!("may have {deed}; the guest did not confirm it"),
                )
                .await
            }
        }
        outcome
    }

    /// Leaves a log line and an event for something that has been done.
    pub async fn record(&self, caller: &Caller, reason: &str, deed: &str) {
        let (guest, caller) = (&self.guest, caller.to_string());
        tracing::info!(guest, caller, reason, deed, "wrote to a guest on request");
        let Some((client, object)) = &self.object else { return };
        let mut note = format!("{caller} {deed}");
        note.truncate(note.floor_char_boundary(MAX_EVENT_BYTES));
        let (reason, action) = (reason.to_owned(), "Request".to_owned());
        let event =
            Event { type_: EventType::Normal, reason, note: Some(note), action, secondary: None };
        // A recorder merges events that differ only in their notes, so each event has a new one.
        let recorder = Recorder::new(client.clone(), "towline.dev/audit".into());
        if let Err(error) = recorder.publish(&event, object).await {
            tracing::error!(guest, caller, error = %Failure::from(error), "cannot record a write in an event");
        }
    }
}
