//! Writing the objects of a cache. Each answer goes into the cache at once, so that the next read is not stale.

use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use kube::Resource;
use kube::core::ObjectMeta;
use kube::core::object::HasStatus;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Store;
use super::item::{Key, Partial};
use crate::api::request::{JSON, send, unless_gone};
use crate::{Failure, ObjectKey, Reads};

/// What must still be as it was read for a write to succeed. The UID always must, so that a write never reaches a new
/// object of the same name.
#[derive(Clone, Copy)]
pub enum Precondition<'a> {
    /// Only the UID. Labels that others add do not fail the write.
    Uid,
    /// The whole object.
    ResourceVersion,
    /// The text at this JSON pointer.
    Field(&'a str, &'a str),
}

/// Whom an object is written for. An existing object that is not the owner's is never changed.
pub trait Owner: Sync {
    /// Whether an object is this owner's.
    fn owns(&self, object: &ObjectMeta) -> bool;
    /// Says that the name of this object is taken, and what to do about it.
    fn conflict(&self, kind: &str, object: &ObjectKey) -> String;
}

/// It reads text, as the watch does, so that the code which decodes a type is compiled once for both.
fn decode<T: DeserializeOwned>(json: &[u8]) -> kube::Result<T> {
    serde_json::from_str(&String::from_utf8_lossy(json)).map_err(kube::Error::SerdeError)
}

/// Replaces the status of `object`, which is in the collection at `path`. Returns the new object as JSON, or `None` if
/// it is gone. A controller uses [`Store::set_status`].
pub async fn replace_status(
    client: &kube::Client,
    path: &str,
    object: &ObjectMeta,
    status: &impl Serialize,
    precondition: Precondition<'_>,
) -> kube::Result<Option<Bytes>> {
    // It takes a JSON patch, because the status subresource ignores a UID in a merge patch.
    let guard = match precondition {
        Precondition::Uid => None,
        Precondition::ResourceVersion => Some(
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": object.resource_version}),
        ),
        Precondition::Field(path, value) => {
            Some(json!({"op": "test", "path": path, "value": value}))
        }
    };
    let uid = json!({"op": "test", "path": "/metadata/uid", "value": object.uid});
    let operations = [uid]
        .into_iter()
        .chain(guard)
        .chain([json!({"op": "add", "path": "/status", "value": status})]);
    let path = format!("{path}/{}/status", object.name.as_deref().unwrap_or_default());
    unless_gone(
        send(
            client,
            Method::PATCH,
            &path,
            "application/json-patch+json",
            Some(&operations.collect()),
        )
        .await,
    )
}

impl<K: Resource + DeserializeOwned + Clone + PartialEq + Send + Sync + 'static> Store<K> {
    /// Replaces an object's status, unless it has that status already. Returns the object as it is now, or `None` if it
    /// is gone. The write does not wake the key of `read`.
    pub async fn set_status(
        &self,
        read: &Reads,
        object: &K,
        status: &K::Status,
        precondition: Precondition<'_>,
    ) -> kube::Result<Option<Arc<K>>>
    where
        K: HasStatus<Status: Serialize + PartialEq>,
    {
        if object.status() != Some(status) {
            let path = (self.shared.collection)(object.meta().namespace.as_deref());
            let Some(answer) =
                replace_status(&self.shared.client, &path, object.meta(), status, precondition)
                    .await?
            else {
                return Ok(None);
            };
            // An object that could not be decoded before has no status in the cache, and cannot be decoded now.
            if let Ok(written) = decode::<K>(&answer) {
                read.wrote_status(
                    object.meta().uid.as_deref().unwrap_or_default(),
                    Key::of(written.meta()).version,
                );
                return Ok(Some(self.observed(written)));
            }
        }
        Ok(Some(Arc::new(object.clone())))
    }

    /// Creates an object. If one of that name exists already, as after a lost answer, that one is returned.
    pub async fn create(&self, object: &Value) -> kube::Result<Arc<K>> {
        Ok(self.observed(decode(&self.create_or_get(object).await?)?))
    }

    /// Like [`Self::create`]. The inner error says that the name is taken by an object of somebody else's.
    pub async fn create_for(
        &self,
        object: &Value,
        owner: &impl Owner,
    ) -> kube::Result<Result<(), Failure>> {
        let answer = self.create_or_get(object).await?;
        let verdict = self.check_owner(&decode::<Partial>(&answer)?.metadata, owner);
        if verdict.is_ok() {
            self.observe(decode(&answer)?);
        }
        Ok(verdict)
    }

    /// Makes an object have all that `desired` sets, by a server-side apply. Nothing is sent if it has.
    pub async fn apply(
        &self,
        read: &Reads,
        desired: &Value,
        owner: &impl Owner,
    ) -> Result<(), Failure>
    where
        K: Serialize,
    {
        let key = key_of(desired);
        match self
            .get(&read.children(), &key.namespace, &key.name)
            .filter(|live| owner.owns(live.meta()))
        {
            Some(live) if is_applied(desired, &json!(live)) => return Ok(()),
            Some(_) => {}
            None => {
                if let Some(found) = unless_gone(self.fetch(&key).await)? {
                    self.check_owner(&decode::<Partial>(&found)?.metadata, owner)?;
                }
            }
        }
        let path = format!("{}?fieldManager=towline&force=true", self.path(&key));
        let answer = send(
            &self.shared.client,
            Method::PATCH,
            &path,
            "application/apply-patch+yaml",
            Some(desired),
        )
        .await?;
        self.observe(decode(&answer)?);
        Ok(())
    }

    /// Sends a merge patch for the very object that was read.
    pub async fn patch(&self, object: &K, mut change: Value) -> kube::Result<Arc<K>> {
        change["metadata"]["uid"] = json!(object.meta().uid);
        let path = self.path(&ObjectKey::of(object.meta()));
        let answer = send(
            &self.shared.client,
            Method::PATCH,
            &path,
            "application/merge-patch+json",
            Some(&change),
        )
        .await?;
        Ok(self.observed(decode(&answer)?))
    }

    /// Deletes the very object that was read, unless it is gone or going. Only a resource version adds to that.
    pub async fn delete(&self, object: &K, precondition: Precondition<'_>) -> kube::Result<()> {
        let ObjectMeta { uid, resource_version, deletion_timestamp: None, .. } = object.meta()
        else {
            return Ok(());
        };
        let version = resource_version
            .as_ref()
            .filter(|_| matches!(precondition, Precondition::ResourceVersion));
        let options = json!({"preconditions": {"uid": uid, "resourceVersion": version}});
        let path = self.path(&ObjectKey::of(object.meta()));
        let answer = unless_gone(
            send(&self.shared.client, Method::DELETE, &path, JSON, Some(&options)).await,
        )?;
        match answer.and_then(|answer| decode::<K>(&answer).ok()) {
            Some(terminating) if terminating.meta().deletion_timestamp.is_some() => {
                self.observe(terminating)
            }
            _ => self.shared.cache.forget(object.meta()),
        }
        Ok(())
    }

    async fn fetch(&self, key: &ObjectKey) -> kube::Result<Bytes> {
        send(&self.shared.client, Method::GET, &self.path(key), JSON, None).await
    }

    async fn create_or_get(&self, object: &Value) -> kube::Result<Bytes> {
        let key = key_of(object);
        match send(&self.shared.client, Method::POST, &self.collection(&key), JSON, Some(object))
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => self.fetch(&key).await,
            answer => answer,
        }
    }

    fn check_owner(&self, found: &ObjectMeta, owner: &impl Owner) -> Result<(), Failure> {
        if owner.owns(found) {
            return Ok(());
        }
        Err(Failure::retry("NameTaken", owner.conflict(&self.shared.kind, &ObjectKey::of(found))))
    }

    fn observed(&self, object: K) -> Arc<K> {
        self.observe(object.clone());
        Arc::new(object)
    }

    fn collection(&self, key: &ObjectKey) -> String {
        (self.shared.collection)(Some(&*key.namespace).filter(|namespace| !namespace.is_empty()))
    }

    fn path(&self, key: &ObjectKey) -> String {
        format!("{}/{}", self.collection(key), key.name)
    }
}

fn key_of(object: &Value) -> ObjectKey {
    let [namespace, name] =
        ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default());
    ObjectKey { namespace: namespace.to_owned(), name: name.to_owned() }
}

/// Whether `live` has all that `desired` sets. A list must be equal, defaults included. A listed object may lack its kind.
fn is_applied(desired: &Value, live: &Value) -> bool {
    match desired {
        Value::Object(fields) => fields.iter().all(|(name, value)| {
            is_applied(value, &live[name])
                || live[name].is_null() && ["apiVersion", "kind"].contains(&&**name)
        }),
        _ => desired == live,
    }
}
