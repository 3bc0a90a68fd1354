//! The answers that the HTTP endpoint needs from Kubernetes.

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;
use towline_server::admin::Probe;

use crate::lease::membership::MemberState;

pub(super) struct Readiness {
    pub(super) member_state: watch::Receiver<Option<MemberState>>,
    pub(super) client: kube::Client,
}

impl Readiness {
    /// Sends a review and returns its status. On failure it returns null, which callers treat as a refusal.
    async fn review(&self, path: &str, spec: Value) -> Value {
        let request = http::Request::post(path).body(json!({"spec": spec}).to_string().into());
        let Ok(request) = request else { return Value::Null };
        self.client.request::<Value>(request).await.unwrap_or_default()["status"].clone()
    }
}

impl Probe for Readiness {
    /// A standby replica is ready too, because a rolling update would otherwise wait for it for ever.
    fn unready(&self) -> Option<&'static str> {
        match &*self.member_state.borrow() {
            None => Some("this replica has no Lease yet; its log says why"),
            Some(member_state) => (*member_state.valid_until.borrow() <= Instant::now())
                .then_some("this replica cannot renew its Lease; its log says why"),
        }
    }

    fn may_scrape<'a>(&'a self, token: &'a str) -> BoxFuture<'a, bool> {
        async move {
            let who = self.review("/apis/authentication.k8s.io/v1/tokenreviews", json!({"token": token})).await;
            if who["authenticated"] != true {
                return false;
            }
            let user = &who["user"];
            let spec = json!({
                "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
                "nonResourceAttributes": {"path": "/metrics", "verb": "get"},
            });
            self.review("/apis/authorization.k8s.io/v1/subjectaccessreviews", spec).await["allowed"] == true
        }
        .boxed()
    }
}
