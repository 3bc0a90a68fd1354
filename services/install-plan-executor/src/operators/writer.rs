//! Makes objects as their manifests have them, under Towline's identity or that of an OperatorGroup's account.

use futures::{StreamExt, stream};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use towline_controller::{Failure, ListError, Outcome, Pager, Reads, Watch};
use towline_documents::json::{items, section, text};
use towline_install_plan::update::OPERATORS_FIELD_MANAGER;
use towline_kube_types::olm::OperatorGroup;
use towline_operators::ownership::Owners;
use towline_operators::{Component, Kind, Manifest, Verdict};

use super::caches::Caches;
use crate::guest::api::{Answer, Api, ApiError, Mode, Path, Target};

/// How often a write is tried when the object keeps changing under it.
const TRIES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub(super) enum WriteError {
    /// The object is somebody else's.
    #[error("{0}")]
    Taken(String),
    /// The writer lacks the right.
    #[error("{0}")]
    Forbidden(String),
    /// The API server refuses the object.
    #[error("{0}")]
    Refused(String),
    /// It says nothing about the object.
    #[error("{0}")]
    Transient(String),
}

impl WriteError {
    pub(super) fn new(kind: Kind, what: &dyn std::fmt::Display, error: &ApiError) -> Self {
        let cause = if kind == Kind::Secret { error.without_values() } else { error.to_string() };
        let message = format!("{what}: {cause}");
        match error.code() {
            403 => Self::Forbidden(message),
            0 | 401 | 404 | 409 | 429 | 503 | 504 => Self::Transient(message),
            _ => Self::Refused(message),
        }
    }
}

impl From<WriteError> for Failure {
    fn from(error: WriteError) -> Self {
        Self::retry(
            if matches!(error, WriteError::Taken(_)) { "NameTaken" } else { "ApiError" },
            error,
        )
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::retry(if error.code() == 409 { "Conflict" } else { "ApiError" }, error)
    }
}

pub(super) fn path(kind: Kind, namespace: &str, name: &str) -> Path {
    Path::new(kind.api_version(), &kind.plural(), kind.is_namespaced().then_some(namespace), name)
}

pub(super) fn path_of(kind: Kind, object: &ObjectMeta) -> Path {
    path(
        kind,
        object.namespace.as_deref().unwrap_or_default(),
        object.name.as_deref().unwrap_or_default(),
    )
}

/// Sends writes whose fields plans leave alone.
pub(super) fn target<'a>(api: &'a Api, path: &'a Path) -> Target<'a> {
    Target { manager: OPERATORS_FIELD_MANAGER, ..api.target(path, Mode::Write) }
}

/// Sends a merge patch for the very object that has this metadata, and returns the result unless that is gone.
pub(super) async fn merge(
    api: &Api,
    kind: Kind,
    object: &ObjectMeta,
    mut change: Value,
) -> Result<Option<Value>, ApiError> {
    change["metadata"]["uid"] = json!(object.uid);
    match target(api, &path_of(kind, object)).merge(&change).await {
        Err(error) if error.code() == 404 => Ok(None),
        outcome => outcome.map(|answer| Some(answer.object)),
    }
}

/// Runs all of `work`, so that one namespace holds up no other, and returns a failure if there is one.
pub(super) async fn run_all(
    work: Vec<impl Future<Output = Result<(), Failure>>>,
    at_once: usize,
) -> Result<Outcome, Failure> {
    let outcomes: Vec<_> = stream::iter(work).buffer_unordered(at_once).collect().await;
    outcomes.into_iter().collect::<Result<(), _>>().map(|()| Outcome::Done)
}

/// Lists objects past the caches, and keeps what `pick` makes of each.
pub(super) async fn list<T>(
    api: &Api,
    selection: &Watch<Component>,
    mut pick: impl FnMut(Value) -> Option<T>,
) -> Result<Vec<T>, Failure> {
    let failure = |error: ListError| Failure::retry("ApiError", error);
    let (mut pager, mut found) = (Pager::new(&api.0, selection), Vec::new());
    while let Some(page) = pager.next().await.map_err(failure)? {
        let objects = page
            .items()
            .map_err(failure)?
            .into_iter()
            .filter_map(|json| serde_json::from_str(json.get()).ok());
        found.extend(objects.filter_map(&mut pick));
    }
    Ok(found)
}

pub(super) struct Writer<'a> {
    caches: &'a Caches,
    read: Reads,
    /// The namespace and name of the ServiceAccount to act as.
    account: Option<(&'a str, &'a str)>,
    api: OnceCell<Api>,
}

impl<'a> Writer<'a> {
    /// Writes under Towline's own identity.
    pub(super) fn own(caches: &'a Caches, read: &Reads) -> Self {
        Self { caches, read: read.children(), account: None, api: OnceCell::new() }
    }

    /// Writes as the group's account, if it names one. Towline's identity is then never used instead.
    pub(super) fn of_group(caches: &'a Caches, read: &Reads, group: &'a OperatorGroup) -> Self {
        let account =
            Some(group.spec.service_account_name.as_str()).filter(|name| !name.is_empty());
        Self {
            account: group.metadata.namespace.as_deref().zip(account),
            ..Self::own(caches, read)
        }
    }

    pub(super) async fn api(&self) -> Result<&Api, WriteError> {
        let connect = async || match self.account {
            Some((namespace, name)) => Api::of_account(self.caches.guest(), namespace, name)
                .await
                .map_err(WriteError::Refused),
            None => Ok(self.caches.api()),
        };
        self.api.get_or_try_init(connect).await
    }

    /// How the cached object compares with a manifest, if there is one.
    pub(super) fn judge(&self, manifest: &Manifest, owners: &Owners<'_>) -> Option<Verdict> {
        let cached =
            self.caches.of(manifest.kind).get(&self.read, manifest.home(), manifest.name())?;
        Some(manifest.judge(&cached, owners))
    }

    /// Creates or patches an object, and says whether it had to. Nothing is sent if the cache shows it as it should be.
    pub(super) async fn put(
        &self,
        manifest: &Manifest,
        owners: &Owners<'_>,
    ) -> Result<bool, WriteError> {
        self.write(manifest, owners, Mode::Write).await
    }

    /// Sends a JSON patch. An account that was set up for OLM may only be allowed to update, so then that is tried.
    pub(super) async fn patch(
        &self,
        api: &Api,
        path: &Path,
        change: &Value,
        mode: Mode,
    ) -> Result<Answer, ApiError> {
        let target = Target { mode, ..target(api, path) };
        let refusal = match target.json_patch(change).await {
            Err(error) if error.code() == 403 && self.account.is_some() => error,
            outcome => return outcome,
        };
        let Some(mut whole) = self.caches.api().get(&path.object).await? else {
            return Err(refusal);
        };
        for operation in items(change).iter().filter(|operation| operation["op"] == "add") {
            let (parents, field) = text(&operation["path"]).rsplit_once('/').unwrap_or_default();
            *section(parents.split('/').skip(1).fold(&mut whole, section), field) =
                operation["value"].clone();
        }
        target
            .replace_whole(&whole)
            .await
            .map_err(|error| if error.code() == 403 { refusal } else { error })
    }

    /// Like [`Self::put`], in either mode.
    pub(super) async fn write(
        &self,
        manifest: &Manifest,
        owners: &Owners<'_>,
        mode: Mode,
    ) -> Result<bool, WriteError> {
        let exists = match self.judge(manifest, owners) {
            Some(Verdict::Current) => return Ok(false),
            Some(Verdict::Taken(message)) => return Err(WriteError::Taken(message)),
            verdict => verdict.is_some(),
        };
        let (kind, path) = (manifest.kind, path(manifest.kind, manifest.home(), manifest.name()));
        let (api, failed) =
            (self.api().await?, |error: &ApiError| WriteError::new(kind, manifest, error));
        for attempt in 0..TRIES {
            let outcome = if attempt == 0 && !exists {
                Target { mode, ..target(api, &path) }.create(&manifest.object).await
            } else {
                let Some(live) =
                    self.caches.api().get(&path.object).await.map_err(|error| failed(&error))?
                else {
                    break;
                };
                match manifest.judge(&Component::of(kind, &live), owners) {
                    Verdict::Taken(message) => return Err(WriteError::Taken(message)),
                    Verdict::Stale => {
                        self.patch(api, &path, &manifest.patch(&live, owners), mode).await
                    }
                    Verdict::Current => {
                        self.caches.observe(kind, &live);
                        return Ok(false);
                    }
                }
            };
            match outcome {
                Ok(_) if mode == Mode::DryRun => return Ok(true),
                Ok(answer) => {
                    self.caches.observe(kind, &answer.object);
                    return Ok(true);
                }
                Err(error) if error.code() == 409 => {}
                Err(error) => return Err(failed(&error)),
            }
        }
        Err(WriteError::Transient(format!("{manifest} was changed while it was being written")))
    }
}

impl Caches {
    /// Takes the server's answer about a [`Component`], so that the next read is not stale.
    pub(super) fn observe(&self, kind: Kind, object: &Value) {
        let component = Component::deserialize(object).ok();
        if let Some(component) = component
            .filter(|found| kind.watched_label().is_none_or(|label| found.label(label).is_some()))
        {
            self.of(kind).observe(component);
        }
    }
}
