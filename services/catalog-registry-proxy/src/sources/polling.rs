//! How often a catalog's tag is polled.

use std::time::Duration;

use jiff::SignedDuration;
use towline_kube_types::olm::CatalogSource;

use crate::state::Fault;

const DEFAULT_INTERVAL: Duration = Duration::from_mins(15);
pub(super) const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_hours(24 * 365);

/// The polling interval, and what is wrong with the one written.
pub(super) fn interval(source: &CatalogSource) -> (Option<Duration>, Option<Fault>) {
    let poll =
        source.spec.update_strategy.as_ref().and_then(|strategy| strategy.registry_poll.as_ref());
    let Some(text) = poll.map(|poll| &poll.interval).filter(|text| !text.is_empty()) else {
        return (None, None);
    };
    let (interval, fault) = match text.parse::<SignedDuration>() {
        Ok(interval) if interval.is_positive() => {
            (interval.unsigned_abs().clamp(MIN_INTERVAL, MAX_INTERVAL), None)
        }
        _ => {
            let message = format!(
                "spec.updateStrategy.registryPoll.interval is {text:?}: write it as 10m or 1h30m. Until then it is 15m"
            );
            (DEFAULT_INTERVAL, Some(Fault { reason: "InvalidIntervalError", message }))
        }
    };
    // An image that is named by its digest cannot change, so it is not polled.
    (Some(interval).filter(|_| !source.spec.image.contains('@')), fault)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn intervals_are_read_as_go_writes_them() {
        let read = |image: &str, text: &str| {
            let spec =
                json!({"image": image, "updateStrategy": {"registryPoll": {"interval": text}}});
            let (interval, fault) =
                interval(&CatalogSource::new("c", serde_json::from_value(spec).unwrap()));
            (interval.map(|interval| interval.as_secs()), fault.is_some())
        };
        for (text, seconds) in [("1h30m", 5400), ("10m0s", 600), ("1.5h", 5400), ("5ms", 1)] {
            assert_eq!(read("c:1", text), (Some(seconds), false), "{text}");
        }
        for text in ["10", "soon", "0s", "-5m", "1d"] {
            assert_eq!(read("c:1", text), (Some(900), true), "{text}");
        }
        assert_eq!([read("c:1", ""), read("c@sha256:1", "1m")], [(None, false); 2]);
    }
}
