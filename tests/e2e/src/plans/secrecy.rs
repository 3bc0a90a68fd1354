//! The data of a bundle's Secrets reaches no log, event or status, even at the log level `trace`.

use base64::prelude::{BASE64_STANDARD, Engine};
use towline_testbed::prelude::*;

use super::*;

#[test]
fn no_value_of_a_secret_is_disclosed_whether_it_is_written_replaced_or_refused() {
    let cluster = Cluster::on(ControlPlane::start(), |run| {
        run.args(["--set", "log=trace"]);
    });
    let ns = cluster.namespace("secrecy");
    let login = |password: &str| {
        let data = json!({"data": {"password": BASE64_STANDARD.encode(password)}});
        object("Secret", "login", data)
    };
    let plain = object("Secret", "plain", json!({"stringData": {"key": "from-string-data"}}));
    let malformed = object("Secret", "malformed", json!({"data": {"key": 8_675_309_123_456_u64}}));
    let _server = ns.serve(&Catalog::of(&[
        a1().object(login("from-the-first-bundle")).object(plain),
        a2().replaces("1.0.0").object(login("from-the-second-bundle")),
        Bundle::new("b", "1.0.0").object(malformed),
    ]));
    ns.subscribe_with("a", json!({"installPlanApproval": "Manual", "startingCSV": "a.v1.0.0"}));
    ns.approve(&ns.wait_plan("a.v1.0.0", "RequiresApproval"));
    let upgrade = ns.wait_plan("a.v2.0.0", "RequiresApproval");
    ns.patch("Secret", "login", json!({"stringData": {"password": "from-the-user"}}));
    ns.approve(&upgrade);
    ns.wait_installed("a", "a.v2.0.0");
    ns.subscribe("b");
    ns.approve(&ns.wait_plan("b.v1.0.0", "RequiresApproval"));
    wait_blocked(&ns, "b.v1.0.0", "Failed", &["Secret malformed"]);

    let log = cluster.towline.log();
    assert!(log.to_lowercase().contains(r#""level":"trace""#), "the log is not at trace");
    let objects = json!(["Event", "InstallPlan", "Subscription"].map(|kind| ns.list(kind)));
    assert_undisclosed(
        &(log + &objects.to_string()),
        &[
            "from-the-first-bundle",
            "from-the-second-bundle",
            "from-the-user",
            "from-string-data",
            "8675309123456",
        ],
    );
}
