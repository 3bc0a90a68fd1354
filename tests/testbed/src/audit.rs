//! What the API server was asked, according to its audit log.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::text;

/// The audit log from some moment on.
pub struct Audit {
    path: PathBuf,
    offset: u64,
}

/// One request. A watch appears once, when it starts.
#[derive(Clone, Debug)]
pub struct Request {
    /// The user name: `test`, `towline`, `system:serviceaccount:…` and so on.
    pub user: String,
    /// The `User-Agent` header.
    pub agent: String,
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The plural name, with any subresource: `subscriptions/status`. Empty for discovery.
    pub resource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The path and query.
    pub uri: String,
    /// The HTTP status.
    pub code: u64,
    /// When it arrived, in UTC with microseconds, so that text order is time order.
    pub time: String,
}

impl Request {
    /// Whether it asks for a change, dry runs included. A review of a token or a right changes nothing.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
            && !self.resource.ends_with("reviews")
    }

    /// Whether it creates or patches something in olm-operator's place.
    pub fn runs_operator(&self) -> bool {
        self.uri.contains("fieldManager=towline-operators")
            || ["operators", "operatorconditions"].contains(&&*self.resource)
    }

    fn parse(line: &str) -> Option<Self> {
        let event: Value = serde_json::from_str(line).ok()?;
        let field = |pointer| text(&event, pointer).to_owned();
        if event["verb"] == "watch" && event["stage"] != "ResponseStarted" {
            return None;
        }
        let resource = [field("/objectRef/resource"), field("/objectRef/subresource")].join("/");
        Some(Self {
            user: field("/user/username"),
            agent: field("/userAgent"),
            verb: field("/verb"),
            resource: resource.trim_end_matches('/').into(),
            namespace: field("/objectRef/namespace"),
            name: field("/objectRef/name"),
            uri: field("/requestURI"),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
            time: field("/requestReceivedTimestamp"),
        })
    }
}

impl Audit {
    pub(crate) fn from_now(path: &Path) -> Self {
        Self { path: path.into(), offset: fs::metadata(path).map_or(0, |file| file.len()) }
    }

    /// The same log from its first line.
    pub fn rewind(self) -> Self {
        Self { offset: 0, ..self }
    }

    /// Every request so far, in the order of their answers.
    pub fn requests(&self) -> Vec<Request> {
        let mut file = File::open(&self.path).expect("open the audit log");
        file.seek(SeekFrom::Start(self.offset)).expect("seek in the audit log");
        let lines = BufReader::new(file).lines().map_while(Result::ok);
        lines.filter_map(|line| Request::parse(&line)).collect()
    }

    /// The requests whose user name or user agent starts with `who`.
    pub fn by(&self, who: &str) -> Vec<Request> {
        let mut requests = self.requests();
        requests.retain(|request| request.user.starts_with(who) || request.agent.starts_with(who));
        requests
    }

    /// The writes among [`by`](Self::by).
    pub fn writes_by(&self, who: &str) -> Vec<Request> {
        self.by(who).into_iter().filter(Request::is_write).collect()
    }
}
