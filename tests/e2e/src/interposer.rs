//! A proxy between Towline and the API server, which loses responses or kills Towline after a write.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Instant;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use towline_testbed::prelude::*;

const MAX_KILLS: usize = 1000;

/// Given a write that has taken effect, as its method, URI and body, says whether its response is lost.
type Fault = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Stands between Towline and the API server, and gives the kubeconfig that leads through it.
pub(crate) fn faulty_proxy(plane: &ControlPlane, fault: Fault) -> std::path::PathBuf {
    let upstream =
        Api::connect(&plane.kubeconfig_text("towline", &format!("https://{}", plane.address)))
            .client();
    let forward = move |request: http::Request<Incoming>| {
        let (upstream, fault) = (upstream.clone(), Arc::clone(&fault));
        async move {
            let (mut head, body) = request.into_parts();
            let body = body.collect().await.map_err(|error| error.to_string())?.to_bytes();
            let write = format!("{} {} {}", head.method, head.uri, String::from_utf8_lossy(&body));
            let counts = head.method != "GET"
                && !["/leases", "/events"]
                    .iter()
                    .any(|resource| head.uri.path().contains(resource));
            head.headers.remove("host");
            // In a task of its own, so that a write is not cancelled with its connection.
            let send =
                async move { upstream.send(http::Request::from_parts(head, body.into())).await };
            let response = tokio::spawn(send).await.unwrap().map_err(|error| error.to_string())?;
            if counts && fault(&write) { Err("lost".to_owned()) } else { Ok(response) }
        }
    };
    let address = block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).ok();
                let (stream, service) = (
                    hyper_util::rt::TokioIo::new(stream),
                    hyper::service::service_fn(forward.clone()),
                );
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(stream, service),
                );
            }
        });
        address
    });
    write(
        scratch("interposed").join("config"),
        plane.kubeconfig_text("towline", &format!("http://{address}")),
    )
}

pub(crate) fn via(kubeconfig: std::path::PathBuf) -> impl FnOnce(&mut std::process::Command) {
    |run| {
        run.arg("--kubeconfig").arg(kubeconfig);
    }
}

/// A Towline that is killed after each write that it has not made before.
pub(crate) struct Victim {
    target: Arc<Target>,
    kills: mpsc::Receiver<()>,
}

#[derive(Default)]
struct Target {
    towline: OnceLock<Towline>,
    /// Only the writes that contain this count.
    subject: Mutex<Option<&'static str>>,
    seen: Mutex<HashSet<String>>,
}

impl Victim {
    pub(crate) fn start(plane: &ControlPlane, configure: fn(&mut std::process::Command)) -> Self {
        let (target, (killed, kills)) = (Arc::<Target>::default(), mpsc::channel());
        let weak = Arc::downgrade(&target);
        let fault = move |write: &str| {
            let Some(target) = weak.upgrade() else { return false };
            let mut seen = target.seen.lock();
            let first = target.subject.lock().is_some_and(|subject| write.contains(subject))
                && seen.insert(stable_part(write));
            if first {
                target.towline.wait().kill();
                killed.send(()).ok();
            }
            first
        };
        let kubeconfig = faulty_proxy(plane, Arc::new(fault));
        target.towline.get_or_init(|| {
            Towline::run_with(plane, |run| {
                configure(run);
                via(kubeconfig)(run);
            })
        });
        Self { target, kills }
    }

    pub(crate) fn kill_after_writes_about(&self, subject: &'static str) {
        *self.target.subject.lock() = Some(subject);
    }

    /// Restarts Towline after each kill until the work is done, and returns how many kills there were.
    #[track_caller]
    pub(crate) fn despite_kills(&self, what: &str, is_done: impl Fn() -> bool) -> usize {
        let mut count = 0;
        // Each step has a time limit, and the whole has none, because that would depend on the machine's speed.
        let next_kills = || {
            let start = Instant::now();
            eventually(what, || match self.kills.try_iter().count() {
                // A last write may still come, and is followed by a kill too.
                0 => (start.elapsed() > Duration::from_secs(3) && is_done()).then_some(0),
                new => Some(new),
            })
        };
        while let new @ 1.. = next_kills() {
            count += new;
            assert!(count < MAX_KILLS, "the writes of {what} never end");
            self.target.towline.wait().restart();
        }
        self.target.seen.lock().clear();
        count
    }
}

/// A write without what differs when it is repeated: times, versions and trace ids.
fn stable_part(write: &str) -> String {
    let words = write
        .split('"')
        .filter(|word| word.contains("a.v") || !word.contains(|c: char| c.is_ascii_digit()));
    write.split(' ').take(2).chain(words).collect()
}
