//! `towline rollout`. It reads and edits UpgradePolicies, and so needs no service to answer.

mod edit;
mod undo;

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{bail, ensure};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use towline_catalog::Version;
use towline_kube_types::v1alpha1::{
    PackageRule, RolloutState, UpgradePolicy, UpgradePolicyStatus, WaveState,
};
use towline_server::settings::parse_duration;

use super::contexts::{ContextFlags, Unanswered};
use crate::cluster::{ClusterFlags, condition_is};
use crate::output::{Layout, OutputFlags, Report, plain, suggestion, time_span};
use crate::progress;
use crate::services::api_error;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the waves of each upgrade under an UpgradePolicy
    Status(StatusArgs),
    /// Let no further upgrade start. One whose CSV exists goes on
    Pause(edit::Target),
    /// End a pause, or let a halted upgrade go on past the guests in which it failed
    Resume(edit::ResumeArgs),
    /// Ban a version, and return the guests that have it to the one before
    Undo(undo::Args),
}

#[derive(clap::Args)]
pub(crate) struct StatusArgs {
    /// The UpgradePolicy [default: all]
    policy: Option<String>,
    /// Wait until no upgrade is under way, or one is halted or paused
    #[arg(long, conflicts_with = "watch")]
    wait: bool,
    /// Also wait until every guest runs this version or a later one, though no catalog may offer it yet
    #[arg(long = "for", value_name = "PACKAGE=VERSION", requires = "wait", value_parser = parse_goal)]
    goal: Option<(String, Version)>,
    /// How long to wait [default: for ever]
    #[arg(long, value_name = "DURATION", requires = "wait")]
    #[arg(value_parser = parse_duration, allow_hyphen_values = true)]
    timeout: Option<Duration>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    contexts: ContextFlags,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Serialize)]
struct Rollouts {
    policies: Vec<Progress>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unanswered: Vec<Unanswered>,
}

#[derive(Serialize)]
struct Progress {
    /// Empty unless several contexts were asked.
    #[serde(skip_serializing_if = "String::is_empty")]
    context: String,
    name: String,
    /// Whether the gate has seen the present spec.
    current: bool,
    paused: bool,
    #[serde(skip)]
    rules: Vec<PackageRule>,
    #[serde(flatten)]
    status: UpgradePolicyStatus,
}

pub(super) async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Status(args) => status(args).await,
        Command::Pause(target) => edit::pause(target).await,
        Command::Resume(args) => edit::resume(args).await,
        Command::Undo(args) => undo::run(args).await,
    }
}

async fn status(args: StatusArgs) -> anyhow::Result<ExitCode> {
    // A wait asks several times a second, so it keeps its connections.
    let apis = Mutex::new(HashMap::new());
    let ask_one = async |cluster: ClusterFlags| {
        let known = apis.lock().get(cluster.contexts()).cloned();
        let api = match known {
            Some(api) => api,
            None => Api::all(cluster.client().await?),
        };
        apis.lock().insert(cluster.contexts().to_vec(), api.clone());
        read(&api, args.policy.as_deref()).await
    };
    let ask = async || {
        let (answers, unanswered) = args.contexts.ask(&args.cluster, &ask_one).await?;
        let policies = answers.into_iter().flat_map(|(context, own)| {
            own.into_iter().map(move |policy| Progress { context: context.clone(), ..policy })
        });
        anyhow::Ok(Rollouts { policies: policies.collect(), unanswered })
    };
    let mut late = false;
    if args.wait {
        let policies = ask().await?.policies;
        if let Some((package, _)) = &args.goal {
            ensure!(
                policies.iter().any(|policy| policy.ensure_package(package).is_ok()),
                "no UpgradePolicy here has the package {package}"
            );
        }
        let look = async || {
            Ok(match ask().await {
                Ok(rollouts) => rollouts.awaited(args.goal.as_ref()).map_or(Ok(()), Err),
                Err(error) => Err(format!("error: {error:#}")),
            })
        };
        late =
            progress::wait("Waiting", args.timeout.unwrap_or(Duration::MAX), look).await?.is_err();
    }
    let code = args.output.show("Reading the policies", ask).await?;
    ensure!(
        !late,
        "the rollout has not ended within {}",
        time_span(args.timeout.unwrap_or_default())
    );
    Ok(code)
}

fn parse_goal(text: &str) -> anyhow::Result<(String, Version)> {
    let Some((package, version)) = text.split_once('=') else { bail!("write PACKAGE=VERSION") };
    Ok((package.trim().to_owned(), Version::parse_lenient(version.trim())?))
}

async fn read(api: &Api<UpgradePolicy>, only: Option<&str>) -> anyhow::Result<Vec<Progress>> {
    let policies = match api.list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => {
            bail!(
                "the cluster lacks the UpgradePolicy CRD; install it with: towline crds | kubectl apply -f -"
            )
        }
        listed => listed.map_err(api_error)?,
    };
    let progress = |policy: UpgradePolicy| {
        let observed = policy.status.as_ref().map(|status| status.observed_generation);
        let (name, current) = (policy.name_any(), observed == policy.metadata.generation);
        let status = policy.status.unwrap_or_default();
        Progress {
            context: String::new(),
            name,
            current,
            paused: policy.spec.paused,
            rules: policy.spec.packages,
            status,
        }
    };
    let (policies, others): (Vec<_>, Vec<_>) = policies
        .into_iter()
        .map(progress)
        .partition(|policy| only.is_none_or(|only| policy.name == only));
    if let (Some(name), []) = (only, &policies[..]) {
        let nearest = suggestion(name, others.iter().map(|other| &other.name));
        bail!(crate::services::NoMatch(format!("there is no UpgradePolicy {name}{nearest}")));
    }
    Ok(policies)
}

impl Progress {
    fn message_of(&self, kind: &str, status: &str) -> Option<&str> {
        let found = condition_is(&self.status.conditions, kind, status);
        found.filter(|_| self.current).map(|found| found.message.as_str())
    }

    fn ensure_package(&self, package: &str) -> anyhow::Result<()> {
        let covered: Vec<&str> = self.rules.iter().map(|rule| rule.name.trim()).collect();
        ensure!(
            covered.contains(&package),
            "UpgradePolicy {} has no package {package}; choose among {}",
            self.name,
            covered.join(", ")
        );
        Ok(())
    }

    /// Whether it covers the package, and has not seen all its guests run this version.
    fn is_behind(&self, package: &str, version: &Version) -> bool {
        let own = self.status.packages.iter().filter(|own| own.name == package);
        let mut reached = own.flat_map(|own| {
            own.soaking.iter().map(|soaking| &soaking.version).chain([&own.finished])
        });
        self.ensure_package(package).is_ok()
            && !reached.any(|own| own.parse().is_ok_and(|own: Version| own >= *version))
    }

    fn has_ended(&self) -> bool {
        self.message_of("Progressing", "False").is_some()
    }

    fn headline(&self) -> String {
        let ready = self.message_of("Ready", "True").or(self.message_of("Ready", "False"));
        let message = ready.unwrap_or("the gate has not seen its present spec");
        let place = super::in_context(&self.context);
        plain(&format!("UpgradePolicy {}{place}: {message}", self.name))
    }

    /// For each package with a halt, the command that adds its halted versions to its ban.
    fn ban_commands(&self) -> impl Iterator<Item = String> {
        self.rules.iter().enumerate().filter_map(|(place, rule)| {
            let package = rule.name.trim();
            let halted = (self.status.rollouts.iter())
                .filter(|rollout| rollout.package == package && rollout.halt.is_some());
            let halted: Vec<&str> = halted.map(|rollout| rollout.version.as_str()).collect();
            let banned = rule.banned.as_deref().map(str::trim).filter(|range| !range.is_empty());
            let range = banned.into_iter().chain(halted.iter().copied()).collect::<Vec<_>>();
            let field = format!("/spec/packages/{place}/banned");
            let patch = json!([{"op": "add", "path": field, "value": range.join(" || ")}]);
            let context = if self.context.is_empty() { String::new() } else { format!(" --context {}", self.context) };
            (!halted.is_empty()).then(|| {
                format!(
                    "To ban {package} {}: kubectl{context} patch upgradepolicy {} --type json -p '{}'",
                    halted.join(" and "),
                    self.name,
                    patch.to_string().replace('\'', "\\u0027"),
                )
            })
        })
    }

    fn text(&self, layout: Layout) -> String {
        let mut text = self.headline() + "\n";
        text.extend(self.ban_commands().map(|command| plain(&command) + "\n"));
        for (label, kind, status) in
            [("Closed", "WindowOpen", "False"), ("Overlap", "Overlapping", "True")]
        {
            text.extend(
                self.message_of(kind, status)
                    .map(|message| format!("{label}: {}\n", plain(message))),
            );
        }
        let rows = self.status.rollouts.iter().flat_map(|rollout| {
            rollout.waves.iter().map(move |wave| {
                let halted = rollout.halt.is_some() && wave.waiting.count > 0;
                // A complete rollout keeps its last soak, which holds no guest.
                let is_over =
                    rollout.state == RolloutState::Complete && wave.state == WaveState::Soaking;
                let state = if is_over { WaveState::Passed } else { wave.state };
                [
                    rollout.package.clone(),
                    rollout.version.clone(),
                    wave.wave.map_or("last".to_owned(), |number| number.to_string()),
                    if halted { "Halted".to_owned() } else { format!("{state:?}") },
                    format!("{}/{}", wave.succeeded, wave.succeeded + wave.waiting.count),
                    wave.skipped.to_string(),
                    wave.waiting.names(usize::MAX),
                ]
            })
        });
        if self.status.rollouts.iter().any(|rollout| !rollout.waves.is_empty()) {
            let header =
                ["PACKAGE", "VERSION", "WAVE", "STATE", "SUCCEEDED", "SKIPPED", "WAITING FOR"];
            text = text + "\n" + &layout.table(header, rows) + "\n";
        }
        for package in &self.status.packages {
            let lists = [
                ("is below the minimum in", &package.below_minimum),
                ("is at a banned version in", &package.banned),
                ("is unknown in", &package.unknown),
                ("is skipped in", &package.skipped),
            ];
            for (what, list) in lists.into_iter().filter(|(_, list)| list.count > 0) {
                let line = format!("{} {what} {}", package.name, list.names(usize::MAX));
                text = text + &plain(&line) + "\n";
            }
        }
        text
    }
}

impl Rollouts {
    /// What `--wait` still waits for.
    fn awaited(&self, goal: Option<&(String, Version)>) -> Option<String> {
        let open = self.policies.iter().filter(|policy| !policy.has_ended());
        let behind = goal.filter(|(package, version)| {
            self.policies.iter().any(|policy| policy.is_behind(package, version))
        });
        let behind =
            behind.map(|(package, version)| format!("not every guest runs {package} {version}"));
        let silent = self.unanswered.iter().map(|context| context.line().trim_end().to_owned());
        let headlines: Vec<_> = open.map(Progress::headline).chain(behind).chain(silent).collect();
        (!headlines.is_empty() && !self.is_stopped()).then(|| headlines.join("; "))
    }

    fn is_stopped(&self) -> bool {
        self.policies.iter().any(|policy| policy.message_of("Ready", "False").is_some())
    }
}

impl Report for Rollouts {
    fn text(&self, layout: Layout) -> String {
        if self.policies.is_empty() && self.unanswered.is_empty() {
            return "There is no UpgradePolicy.\n".to_owned();
        }
        let texts =
            self.policies.iter().map(|policy| policy.text(layout).trim_end().to_owned() + "\n");
        texts.chain(self.unanswered.iter().map(Unanswered::line)).collect::<Vec<_>>().join("\n")
    }

    fn is_good(&self) -> bool {
        self.unanswered.is_empty() && !self.is_stopped()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_fits_its_terminal() {
        let waiting = ["acme", "zeta", "umbra"]
            .map(|name| json!({"guest": format!("clusters-{name}/{name}"), "reason": "Upgrading"}));
        let ready = json!({
            "type": "Ready", "status": "True", "reason": "Progressing", "message": "etcd 0.9.4 is in its last wave",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let waves = json!([
            {"wave": 1, "state": "Passed", "succeeded": 2},
            {"state": "Open", "succeeded": 40, "skipped": 1, "waiting": {"count": 12, "items": waiting}},
        ]);
        let status = json!({"conditions": [ready], "rollouts": [{"package": "etcd", "version": "0.9.4", "waves": waves}]});
        let status = serde_json::from_value(status).unwrap();
        let policy = Progress {
            context: String::new(),
            name: "production".into(),
            current: true,
            paused: false,
            rules: Vec::new(),
            status,
        };
        crate::output::assert_snapshot(
            "rollouts",
            &Rollouts { policies: vec![policy], unanswered: Vec::new() },
        );
    }
}
