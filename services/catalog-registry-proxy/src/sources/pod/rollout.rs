//! Decides which of a catalog's pods serves. A new one starts beside the old, and takes over once it is ready.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition, PodStatus};
use kube::ResourceExt;
use towline_kube_types::olm::CatalogSource;

use super::objects::{CATALOG_LABEL, DIGEST_ANNOTATION, SPEC_ANNOTATION, is_owned};

/// What the last poll asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::sources) enum PollResult {
    #[default]
    Keep,
    /// The tag names this digest.
    Digest(String),
    /// We cannot resolve the tag, so a new pod is started and its image is compared with that of the serving pod.
    Probe,
}

#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent observations")]
pub(super) struct Facts {
    pub(super) name: String,
    pub(super) uid: String,
    /// The hash of the spec that it was made with.
    pub(super) version: String,
    /// OLM made it, for the image that the catalog names.
    pub(super) adoptable: bool,
    /// It is behind the Service.
    pub(super) serving: bool,
    pub(super) ready: bool,
    pub(super) dead: bool,
    pub(super) terminating: bool,
    pub(super) image_id: String,
    pub(super) polled_digest: String,
    pub(super) problem: Option<String>,
}

impl Facts {
    pub(super) fn of(pod: &Pod, source: &CatalogSource) -> Self {
        let annotation = |key| pod.annotations().get(key).cloned().unwrap_or_default();
        let status = pod.status.clone().unwrap_or_default();
        let containers = pod
            .spec
            .iter()
            .flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
        // With extractContent, the catalog's image is an init container's.
        let extracting = container(status.init_container_statuses.as_deref(), "extract-content");
        let catalog =
            extracting.or(container(status.container_statuses.as_deref(), "registry-server"));
        let ready = condition(&status, "Ready", "True").is_some();
        Self {
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            version: annotation(SPEC_ANNOTATION),
            adoptable: annotation(SPEC_ANNOTATION).is_empty()
                && is_owned(&pod.metadata, source)
                && containers
                    .into_iter()
                    .any(|container| container.image.as_ref() == Some(&source.spec.image)),
            serving: pod.labels().get(CATALOG_LABEL).is_some_and(|name| !name.is_empty()),
            ready,
            dead: matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            image_id: catalog.map(|catalog| catalog.image_id.clone()).unwrap_or_default(),
            polled_digest: annotation(DIGEST_ANNOTATION),
            problem: problem(&status).filter(|_| !ready),
        }
    }

    fn runs(&self, digest: &str) -> bool {
        // For a manifest list, a runtime may report the digest of the entry that it chose.
        self.polled_digest == digest || self.image_id.ends_with(digest)
    }
}

fn container<'a>(all: Option<&'a [ContainerStatus]>, name: &str) -> Option<&'a ContainerStatus> {
    all?.iter().find(|container| container.name == name)
}

fn condition<'a>(pod: &'a PodStatus, kind: &str, status: &str) -> Option<&'a PodCondition> {
    pod.conditions.as_ref()?.iter().find(|found| found.type_ == kind && found.status == status)
}

/// Treats a pod of the version `as_good` as up to date once a kubelet has started it, so that it is not replaced.
pub(super) fn keep_started(pods: &mut [Facts], as_good: &str, version: &str) {
    for pod in pods {
        if pod.version == as_good && (pod.ready || !pod.image_id.is_empty()) {
            version.clone_into(&mut pod.version);
        }
    }
}

/// Why a pod is not coming up, in words that stay the same from one restart to the next.
fn problem(status: &PodStatus) -> Option<String> {
    let words = |reason: &Option<String>, message: &Option<String>| {
        let message = message.as_deref().unwrap_or_default().trim();
        // The message may be a log, whose last lines give the cause.
        let end = &message[message.ceil_char_boundary(message.len().saturating_sub(600))..];
        format!("{}: {end}", reason.as_deref().unwrap_or("Failed"))
    };
    let mut containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let of_container = containers.find_map(|container| {
        let history = || container.state.iter().chain(&container.last_state);
        let ended = history().find_map(|state| state.terminated.as_ref());
        if let Some(crash) = ended.filter(|ended| ended.exit_code != 0 && !container.ready) {
            return Some(words(&crash.reason, &crash.message));
        }
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        waiting.message.is_some().then(|| words(&waiting.reason, &waiting.message))
    });
    let unscheduled = condition(status, "PodScheduled", "False");
    let own = status.reason.is_some().then(|| words(&status.reason, &status.message));
    own.or(of_container).or(unscheduled.map(|found| words(&found.reason, &found.message)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    Serving,
    Beside,
}

#[derive(Default)]
pub(super) struct Steps<'a> {
    pub(super) promote: Option<&'a Facts>,
    pub(super) delete: Vec<&'a Facts>,
    pub(super) start: Option<Start>,
    /// A [`PollResult::Probe`] has been answered.
    pub(super) probed: bool,
    pub(super) problem: Option<String>,
}

/// `version` is the hash of the spec that a pod should have.
pub(super) fn decide<'a>(pods: &'a [Facts], version: &str, poll_result: &PollResult) -> Steps<'a> {
    let alive = || pods.iter().filter(|pod| !pod.dead && !pod.terminating);
    let fits = |pod: &Facts| {
        pod.version == version
            && !matches!(poll_result, PollResult::Digest(digest) if !pod.runs(digest))
    };
    // Two serve only after an interrupted promotion, and then the one that was polled for is the newer.
    let serving = alive().filter(|pod| pod.serving).max_by_key(|pod| (fits(pod), pod.ready));
    let settled = serving.is_some_and(fits) && *poll_result != PollResult::Probe;
    // A pod that is not ready serves nobody, so there is nothing to keep while its successor starts.
    let mut serving = serving.filter(|pod| pod.ready || fits(pod));
    let mut waiting = alive().find(|pod| !pod.serving && fits(pod) && !settled);

    let mut steps = Steps::default();
    match (serving, waiting) {
        (None, None) => {
            (steps.start, steps.probed) = (Some(Start::Serving), *poll_result == PollResult::Probe)
        }
        (Some(_), None) => steps.start = (!settled).then_some(Start::Beside),
        (Some(_), Some(new)) if !new.ready => {}
        (old, Some(new)) => {
            if old.is_none_or(|old| !fits(old) || !old.ready || old.image_id != new.image_id) {
                (steps.promote, serving) = (Some(new), Some(new));
            }
            (waiting, steps.probed) = (None, *poll_result == PollResult::Probe);
        }
    }
    let kept = |pod: &Facts| serving.into_iter().chain(waiting).any(|kept| kept.name == pod.name);
    steps.delete = pods.iter().filter(|pod| !pod.terminating && !kept(pod)).collect();
    let say = |pod: &Facts, more: &str| {
        pod.problem.as_ref().map(|why| format!("pod {} is not ready{more}: {why}", pod.name))
    };
    let update = waiting.and_then(|pod| say(pod, ", so the last good catalog is still served"));
    steps.problem = serving.and_then(|pod| say(pod, "")).or(update);
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pod is its name, then `s`erving, `r`eady, `d`ead, `l`eaving, `o`utdated and a digit for its image.
    fn outcome(pods: &str, poll_result: &PollResult) -> String {
        let pod = |word: &str| Facts {
            name: word[..1].into(),
            version: if word.contains('o') { "old" } else { "new" }.into(),
            serving: word.contains('s'),
            ready: word.contains('r'),
            dead: word.contains('d'),
            terminating: word.contains('l'),
            image_id: word.matches(char::is_numeric).collect(),
            ..Facts::default()
        };
        let pods: Vec<_> = pods.split_whitespace().map(pod).collect();
        let steps = decide(&pods, "new", poll_result);
        let mut words = Vec::from_iter(steps.promote.map(|pod| format!("^{}", pod.name)));
        words.extend(steps.delete.iter().map(|pod| format!("-{}", pod.name)));
        words.extend(steps.start.map(|start| format!("+{start:?}")));
        words.join(" ")
    }

    #[test]
    fn a_pod_whose_spec_is_as_good_is_kept_once_it_has_started() {
        for (version, ready, image_id, is_kept) in [
            ("as good", true, "1", true),
            ("as good", false, "1", true),
            ("as good", false, "", false),
            ("old", true, "1", false),
        ] {
            let (version, image_id) = (version.into(), image_id.into());
            let mut pods = [Facts { version, ready, image_id, serving: true, ..Facts::default() }];
            keep_started(&mut pods, "as good", "new");
            assert_eq!(
                decide(&pods, "new", &PollResult::Keep).start.is_none(),
                is_kept,
                "{pods:?}"
            );
        }
    }

    #[test]
    fn the_old_pod_serves_until_the_new_is_ready() {
        let moved = PollResult::Digest("2".into());
        for (pods, poll_result, expected) in [
            ("", &PollResult::Keep, "+Serving"),
            ("As", &PollResult::Keep, ""),
            ("Asd", &PollResult::Keep, "-A +Serving"),
            ("Asrl", &PollResult::Keep, "+Serving"),
            ("Aso", &PollResult::Keep, "-A +Serving"),
            ("Asro", &PollResult::Keep, "+Beside"),
            ("Asro B", &PollResult::Keep, ""),
            ("Asro Bo", &PollResult::Keep, "-B +Beside"),
            ("Asro Br", &PollResult::Keep, "^B -A"),
            ("Asro Bsr", &PollResult::Keep, "-A"),
            ("Asr B", &PollResult::Keep, "-B"),
            ("Asr2", &moved, ""),
            ("Asr1", &moved, "+Beside"),
            ("Asr1 Br2", &moved, "^B -A"),
            ("Asr1", &PollResult::Probe, "+Beside"),
            ("Asr1 Br1", &PollResult::Probe, "-B"),
            ("Asr1 Br2", &PollResult::Probe, "^B -A"),
        ] {
            assert_eq!(outcome(pods, poll_result), expected, "{pods} with {poll_result:?}");
        }
    }
}
