//! Finding an image: policy first, then each source and each login in turn.

use std::sync::Arc;

use towline_proxy_dialer::Dialer;

use crate::registry::{Registries, Repository};
use crate::{
    Access, Digest, ErrorKind, Image, Limits, PullError, Reference, Trust, mirrors, signature,
};

const MAX_LOGINS: usize = 16;
const MAX_LIST_DEPTH: usize = 4;

/// One tenant's connections and tokens. Keep it between pulls; clones are cheap.
#[derive(Clone)]
pub struct Client(Arc<Registries>);

impl Client {
    /// Creates a client. Content from a registry that only `tenant` trusts is cached apart from other tenants' content.
    pub fn new(tenant: &str, dialer: Dialer, trust: Trust, limits: Limits) -> Self {
        Self(Arc::new(Registries::new(tenant, dialer, trust, limits)))
    }

    /// The digest that the registry gives for `reference` now. Once a login has worked, this is one `HEAD` request.
    ///
    /// The digest is not verified, so it serves only to notice a change. [`open`](Self::open) verifies it.
    pub async fn resolve(
        &self,
        reference: &Reference,
        access: &Access,
    ) -> Result<Digest, PullError> {
        let head =
            |repository: Repository| async move { repository.head(reference.selector()).await };
        self.first_source(reference, access, head).await
    }

    /// Fetches and verifies the manifest and, where the policy demands them, its signatures.
    pub async fn open(&self, reference: &Reference, access: &Access) -> Result<Image, PullError> {
        let open = |repository: Repository| async move {
            let (digest, mut manifest) = repository.manifest(reference.selector()).await?;
            let mut digests = vec![digest.clone()];
            while let Some(child) = manifest.child(access.platform)? {
                if digests.len() > MAX_LIST_DEPTH {
                    let message =
                        format!("its manifest lists nest more than {MAX_LIST_DEPTH} deep");
                    return Err(PullError::too_large(message));
                }
                manifest = repository.child(&child).await?;
                digests.push(child.digest);
            }
            let rules = access.policies.iter().flat_map(|policy| policy.signature_rules(reference));
            signature::enforce(rules.cloned().collect(), reference, &repository, digests).await?;
            Image::new(reference.clone(), digest, manifest, repository)
        };
        self.first_source(reference, access, open).await
    }

    async fn first_source<T, F: Future<Output = Result<T, PullError>>>(
        &self,
        reference: &Reference,
        access: &Access,
        attempt: impl Fn(Repository) -> F,
    ) -> Result<T, PullError> {
        let failed = |error: PullError| error.context(format_args!("cannot pull {reference}"));
        access.policies.iter().try_for_each(|policy| policy.admit(reference)).map_err(failed)?;
        let sources =
            mirrors::sources(&access.mirrors, &access.registries, reference).map_err(failed)?;

        let mut failures = Vec::new();
        for source in &sources.references {
            failures.push(match self.first_login(source, access, &attempt).await {
                Ok(found) => return Ok(found),
                Err(error) if source == reference => error,
                Err(error) => error.context(format_args!("mirror {}", source.name())),
            });
        }
        Err(failed(PullError::of_all(&failures, sources.hint)))
    }

    async fn first_login<T, F: Future<Output = Result<T, PullError>>>(
        &self,
        source: &Reference,
        access: &Access,
        attempt: &impl Fn(Repository) -> F,
    ) -> Result<T, PullError> {
        access.policies.iter().try_for_each(|policy| policy.check_not_blocked(source))?;
        let mut logins = Vec::new();
        for keyring in &access.keyrings {
            logins.extend(keyring.logins(source).cloned().map(Some));
        }
        logins.truncate(MAX_LOGINS);
        let origins: Vec<_> = logins.iter().flatten().map(|login| login.origin.clone()).collect();
        logins.push(None);
        let mut repositories: Vec<_> =
            logins.into_iter().map(|login| self.0.repository(source, login)).collect();
        repositories.sort_by_key(|repository| !repository.worked_last());

        let (mut failure, mut rejection) = (None::<PullError>, None);
        for repository in repositories {
            match attempt(repository.clone()).await {
                Ok(found) => {
                    repository.note_success();
                    return Ok(found);
                }
                // Some registries hide what a login may not read, so a 404 is not final either.
                Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::NotFound) => {
                    if failure.as_ref().is_none_or(|first| {
                        first.kind() != error.kind() && first.kind() == ErrorKind::Denied
                    }) {
                        failure = Some(error);
                    }
                }
                // Some registries answer 400 to a login that they cannot parse.
                Err(error) if error.kind() == ErrorKind::Invalid => {
                    rejection = rejection.or(Some(error))
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(error) = rejection {
            return Err(error);
        }
        let registry = source.registry();
        let error = match failure {
            Some(error) if error.kind() == ErrorKind::NotFound => error,
            failure => {
                let words = failure.map(|error| error.to_string()).unwrap_or_default();
                let tried = match origins.as_slice() {
                    [] => format!("no pull secret has a login for {registry}"),
                    _ => format!("tried the logins in {}", origins.join(", ")),
                };
                PullError::new(ErrorKind::Denied, format!("{words} ({tried})"))
            }
        };
        Err(match access.keyrings.iter().find_map(|keyring| keyring.unusable_entry(source)) {
            Some(unusable_entry) => {
                PullError::new(error.kind(), format!("{error}; {unusable_entry}"))
            }
            None => error,
        })
    }
}
