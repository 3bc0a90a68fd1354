//! Finds what others have changed in a Deployment, without asking the API server what it would have stored.

use serde_json::Value;
use towline_documents::json::{entries, items};
use towline_kube_types::quantity;

/// The fields to which the API server gives a value when a Deployment lacks them.
const DEFAULTED: &str = "apiVersion defaultMode divisor dnsPolicy expirationSeconds failureThreshold imagePullPolicy maxSurge \
    maxUnavailable path periodSeconds progressDeadlineSeconds protocol restartPolicy schedulerName scheme serviceAccount \
    serviceAccountName successThreshold terminationGracePeriodSeconds terminationMessagePath terminationMessagePolicy \
    timeoutSeconds type volumeMode hostPort";

/// The paths at which `live` has a value that `written` does not explain. A field that `live` lacks does not count, since
/// the server drops those that it does not know.
pub(super) fn between(written: &Value, live: &Value) -> Vec<String> {
    let mut found = Vec::new();
    compare(written, live, "spec", &mut found);
    found
}

fn compare(written: &Value, live: &Value, path: &str, found: &mut Vec<String>) {
    let is_unset =
        |value: &Value| value.is_null() || *value == "" || *value == 0 || *value == false;
    let is_same = match live {
        _ if path == "spec.replicas" => written.as_i64().unwrap_or(1) == live.as_i64().unwrap_or(1),
        Value::Object(_) => {
            for (key, value) in entries(live) {
                let is_default =
                    is_unset(&written[key]) && DEFAULTED.split(' ').any(|name| name == key);
                if !is_default {
                    compare(&written[key], value, &format!("{path}.{key}"), found);
                }
            }
            true
        }
        Value::Array(members) if members.len() == items(written).len() => {
            for (index, (written, live)) in items(written).iter().zip(members).enumerate() {
                compare(written, live, &format!("{path}[{index}]"), found);
            }
            true
        }
        Value::String(stored)
            if path.contains(".resources.")
                || path.ends_with(".sizeLimit")
                || path.ends_with(".divisor") =>
        {
            let written = written.as_str().map_or_else(|| written.to_string(), str::to_owned);
            // The server rounds anything finer than a thousandth up.
            let is_equal = |written: String| {
                written.ends_with(['n', 'u']) || quantity::canonical(stored) == Some(written)
            };
            written == *stored || quantity::canonical(&written).is_some_and(is_equal)
        }
        _ => written == live || is_unset(written) && is_unset(live),
    };
    if !is_same {
        found.push(path.to_owned());
    }
}
