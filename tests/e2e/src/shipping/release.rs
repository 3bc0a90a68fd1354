//! The chart with no kubelet. Each service is a process with the ServiceAccount, settings and certificate that its
//! Deployment would have.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use towline_testbed::prelude::*;

use super::chart::{of_kind, render};
use crate::nodepool::fixture::install_crds;

pub(crate) const ACCOUNTS: &str = "system:serviceaccount:towline:";

/// A control plane that holds the chart's objects, except its workloads.
pub(crate) struct Release {
    objects: Vec<Value>,
    pub(crate) plane: ControlPlane,
}

impl Release {
    pub(crate) fn install(values: &[&str]) -> Self {
        // OpenShift enables this admission plugin.
        let plane = ControlPlane::bare_with(&[
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        ]);
        plane.install_olm_crds();
        install_crds(&plane);
        plane.create_namespace("towline");
        let objects = render(values);
        let inert = |object: &&Value| !["Deployment", "Pod"].contains(&text(object, "/kind"));
        plane.apply_all(objects.iter().filter(inert).cloned());
        let release = Self { objects, plane };
        release.run_job();
        release
    }

    /// Does what the Job for certificates would, and returns what it prints.
    pub(crate) fn run_job(&self) -> String {
        let pod = &of_kind(&self.objects, "Job")[0]["spec"]["template"]["spec"];
        let args = pod["containers"][0]["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|arg| arg.as_str().unwrap());
        let mut job = towline();
        job.args(args)
            .args(["-n", "towline", "--kubeconfig"])
            .arg(self.kubeconfig(text(pod, "/serviceAccountName")));
        eventually("the Job", || Some(capture(&mut job)).filter(|output| output.code == 0)).stdout
    }

    /// The files of one of the release's Secrets, as a pod would see them.
    pub(crate) fn certificate(&self, secret: &str) -> Identity {
        let (secret, dir) = (self.plane.within("towline").get("Secret", secret), scratch("tls"));
        let [cert, key, _] = ["tls.crt", "tls.key", "ca.crt"].map(|file| {
            let pem = BASE64_STANDARD.decode(secret["data"][file].as_str().unwrap()).unwrap();
            write(dir.join(file), &pem);
            String::from_utf8(pem).unwrap()
        });
        Identity { cert, key, cert_file: dir.join("tls.crt"), key_file: dir.join("tls.key"), dir }
    }

    /// Starts the four services. They resolve `localhost` and the lines of `hosts`, and no other name.
    pub(crate) fn start(&self, hosts: &str, configure: impl Fn(&mut Command)) -> Vec<Process> {
        let home = self.plane.within("towline");
        let start = |deployment: &Value| {
            let (pod, dir) = (&deployment["spec"]["template"]["spec"], scratch("pod"));
            let settings = home.get("ConfigMap", text(pod, "/volumes/0/configMap/name"));
            let tls = self.certificate(text(pod, "/volumes/1/secret/secretName")).dir;
            let name = text(pod, "/containers/0/name");
            let hosts = write(dir.join("hosts"), format!("127.0.0.1 localhost\n{hosts}"));
            let mut run = with_hosts(&hosts, binary(name));
            run.env("TMPDIR", scratch("tmp")).arg("--config");
            run.arg(write(dir.join("towline.toml"), text(&settings, "/data/towline.toml")));
            let account = text(pod, "/serviceAccountName");
            eventually("its bindings", || {
                self.may(account, "towline", "list leases.coordination.k8s.io").then_some(())
            });
            run.arg("--kubeconfig").arg(self.kubeconfig(account));
            run.arg(format!("--set=tls.dir={}", tls.display()));
            configure(run.args(["--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0"]));
            let service = Process::spawn(name, run);
            service.wait_for_log("listening");
            service
        };
        of_kind(&self.objects, "Deployment").into_iter().map(start).collect()
    }

    /// A token of a ServiceAccount in the release's namespace.
    pub(crate) fn token(&self, account: &str, audiences: &[&str]) -> String {
        let home = self.plane.within("towline");
        let (path, request) =
            (home.path("ServiceAccount", account), json!({"spec": {"audiences": audiences}}));
        let answer =
            home.request("POST", &format!("{path}/token"), "application/json", &request).unwrap();
        text(&answer, "/status/token").to_owned()
    }

    pub(crate) fn kubeconfig(&self, account: &str) -> PathBuf {
        let mut config = read_yaml(self.plane.kubeconfig()).remove(0);
        config["users"][0]["user"] = json!({"token": self.token(account, &[])});
        write(scratch("account").join("kubeconfig"), config.to_string())
    }

    /// Whether an account has a right, written `VERB RESOURCE[.GROUP] [NAME]`, in a namespace or with none in all.
    pub(crate) fn may(&self, account: &str, namespace: &str, right: &str) -> bool {
        let words: Vec<_> = right.split(' ').collect();
        let (resource, group) = words[1].split_once('.').unwrap_or((words[1], ""));
        let attributes = json!({"namespace": namespace, "verb": words[0], "resource": resource, "group": group, "name": words.get(2)});
        let spec = json!({"user": format!("{ACCOUNTS}{account}"), "groups": ["system:authenticated"], "resourceAttributes": attributes});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        self.plane.request("POST", path, "application/json", &json!({"spec": spec})).unwrap()["status"]
            ["allowed"]
            == true
    }

    /// What the services have asked of the API server.
    fn requests(&self) -> Vec<Request> {
        let mut requests = self.plane.audit().rewind().by(ACCOUNTS);
        requests.retain(|request| request.agent != "test");
        requests
    }

    /// The requests that were refused, and not granted later. The gate binds a role just after it is needed.
    pub(crate) fn refusals(&self) -> Vec<String> {
        let mut refused = BTreeSet::new();
        for Request { user, verb, resource, namespace, code, .. } in self.requests() {
            let line = format!("{user} {verb} {resource}");
            if code == 403 {
                refused.insert((line, namespace));
            } else {
                refused.remove(&(line, namespace));
            }
        }
        let mut lines: Vec<_> = refused.into_iter().map(|(line, _)| line).collect();
        lines.dedup();
        lines
    }

    /// Requires that each `SERVICE VERB RESOURCE` has been granted, and that nothing was refused.
    #[track_caller]
    pub(crate) fn assert_used(&self, rights: &[&str]) {
        eventually_eq(Vec::<String>::new(), || self.refusals());
        eventually_eq(Vec::<&str>::new(), || {
            let granted = self.requests().into_iter().filter(|request| request.code < 300);
            let granted: Vec<_> = granted
                .map(|request| format!("{} {} {}", request.user, request.verb, request.resource))
                .collect();
            let unused = |right: &&str| !granted.contains(&format!("{ACCOUNTS}towline-{right}"));
            rights.iter().copied().filter(unused).collect::<Vec<_>>()
        });
    }

    pub(crate) fn cli(&self, args: &[&str]) -> Command {
        let mut command = towline();
        command.args(args).arg("--kubeconfig").arg(self.plane.kubeconfig_for("operator"));
        command
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- refused: {:#?}", self.refusals());
        }
    }
}

pub(crate) fn object(api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = (api_version.into(), kind.into());
    fields["metadata"] = json!({"name": name});
    fields
}
