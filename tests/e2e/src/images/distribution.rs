//! The registry client against the distribution specification: tokens, redirects, throttling and lists.

use towline_oci::{Access, Cache, Client, ErrorKind, Keyring, Limits, Platform, PullError, Trust};
use towline_proxy_dialer::{AllowList, Dialer};
use towline_testbed::prelude::*;

use super::{image_catalog, manifest_of, polled, push_json, wait_message};
use crate::proxies::routing_proxy;

pub(super) fn client(tenant: &str, dialer: Dialer) -> Client {
    Client::new(tenant, dialer, Trust::default(), Limits::default())
}

pub(super) fn sample() -> OciImage {
    OciImage::default()
        .layer(&[("file", "old"), ("gone", "x")])
        .layer(&[("file", "new"), (".wh.gone", "")])
}

pub(super) fn logins(registry: &str, entries: &[Value]) -> Access {
    let keyring = |entry| {
        Keyring::parse("Secret s", json!({"auths": {registry: entry}}).to_string().as_bytes())
            .unwrap()
    };
    Access { keyrings: entries.iter().map(keyring).collect(), ..Access::default() }
}

pub(super) fn password(password: &str) -> Value {
    json!({"username": "me", "password": password})
}

pub(super) fn read(
    client: &Client,
    image: &str,
    access: &Access,
    path: &str,
) -> Result<Option<String>, PullError> {
    let bytes =
        block_on(async { client.open(&image.parse()?, access).await?.read_file(path, 100).await })?;
    Ok(bytes.map(|bytes| String::from_utf8(bytes).unwrap()))
}

#[test]
fn bearer_tokens_are_fetched_kept_and_renewed() {
    let (registry, client) = (MockRegistry::start(), client("t", Dialer::direct()));
    registry.state().login = Some("me:right".into());
    let (image, host) = (registry.push("team/a:1", &sample()), registry.address.to_string());
    let access = logins(&host, &[password("wrong"), password("right")]);
    assert_eq!(read(&client, &image, &access, "file").unwrap().unwrap(), "new");
    assert_eq!(read(&client, &image, &access, "gone").unwrap(), None);

    registry.take_requests();
    let resolve =
        || block_on(client.resolve(&image.parse().unwrap(), &access)).unwrap().to_string();
    let head = "HEAD /v2/team/a/manifests/1 Bearer";
    assert_eq!(resolve(), sample().digest());
    assert_eq!(registry.take_requests(), [head]);
    registry.state().tokens.clear();
    resolve();
    assert_eq!(registry.take_requests(), [head, "GET /token Basic", head]);

    // One login's token is not another's.
    let error = read(&client, &image, &logins(&host, &[password("wrong")]), "file").unwrap_err();
    assert!(error.kind() == ErrorKind::Denied && error.to_string().contains("Secret s"), "{error}");
    assert!(
        read(&client, &image, &logins(&host, &[json!({"identitytoken": "right"})]), "file").is_ok()
    );
}

#[test]
fn a_token_that_expires_during_a_pull_is_renewed() {
    let (registry, client) = (MockRegistry::start(), client("t", Dialer::direct()));
    registry.state().login = Some("me:right".into());
    registry.state().single_use = true;
    let image = registry.push("a:1", &sample().layer(&[("other", "")]));
    let access = logins(&registry.address.to_string(), &[password("right")]);
    assert_eq!(read(&client, &image, &access, "file").unwrap().unwrap(), "new");
    // One token is fetched for the manifest, and one for each of the two layers.
    assert_eq!(
        registry.take_requests().iter().filter(|request| request.contains("/token")).count(),
        3
    );
}

#[test]
fn a_token_is_asked_for_with_the_scopes_of_the_challenge() {
    let registry = MockRegistry::start();
    registry.state().login = Some("me:right".into());
    let (image, other) = (registry.push("a:1", &sample()), registry.push("b:1", &sample()));
    for login in [password("right"), json!({"identitytoken": "right"})] {
        let client = client("t", Dialer::direct());
        let access = logins(&registry.address.to_string(), &[login]);
        let requests = |image: &str, extra_scope| {
            registry.state().extra_scope = extra_scope;
            registry.take_requests();
            block_on(client.resolve(&image.parse().unwrap(), &access)).unwrap();
            registry.take_requests().len()
        };
        let upstream = Some("repository:upstream/a:pull");
        assert_eq!([requests(&image, upstream), requests(&image, upstream)], [3, 1]);
        // One repository's scope is not asked for on behalf of another.
        assert_eq!(requests(&other, None), 3);
    }
}

#[test]
fn a_token_server_without_oauth_is_asked_by_get() {
    let registry = MockRegistry::start();
    registry.state().login = Some("me:right".into());
    let image = registry.push("a:1", &sample());
    let mut login = password("right");
    login["identitytoken"] = "unused".into();
    let access = logins(&registry.address.to_string(), &[login]);
    for status in [404, 405] {
        registry.state().canned.insert("POST /token".into(), (status, String::new(), vec![]));
        assert!(read(&client("t", Dialer::direct()), &image, &access, "file").is_ok(), "{status}");
    }
}

#[test]
fn a_redirect_keeps_accept_and_obeys_its_status_and_retry_after() {
    let (registry, client) = (MockRegistry::start(), client("t", Dialer::direct()));
    let manifest = manifest_of(&registry, "a", vec![]).to_string().into_bytes();
    let to = |status, path| (status, format!("Location: {path}\r\nRetry-After: 1\r\n"), vec![]);
    let challenge = "WWW-Authenticate: Bearer realm=\"/token\"\r\n".to_owned();
    registry.state().canned.extend([
        ("GET /v2/a/manifests/1".into(), to(307, "/stored")),
        ("GET /stored".into(), (200, String::new(), manifest)),
        ("HEAD /v2/a/manifests/1".into(), (401, challenge, vec![])),
        ("POST /token".into(), to(303, "/issued")),
    ]);
    let image = format!("{}/a:1", registry.address);
    let access = logins(&registry.address.to_string(), &[json!({"identitytoken": "right"})]);
    let started = std::time::Instant::now();
    assert_eq!(read(&client, &image, &access, "file").unwrap(), None);
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert!(registry.state().accept.contains("application/vnd.oci.image.index.v1+json"));

    block_on(client.resolve(&image.parse().unwrap(), &access)).unwrap_err();
    assert!(registry.take_requests().contains(&"GET /issued".to_owned()));
}

#[test]
fn a_wait_that_one_request_is_given_stops_the_retries_of_another() {
    let (registry, client) = (MockRegistry::start(), client("t", Dialer::direct()));
    let (image, access) = (registry.push("a:1", &sample()).parse().unwrap(), Access::default());
    registry.state().refusals = vec![(429, "600"), (503, "3")];
    let both =
        block_on(futures::future::join_all([(); 2].map(|()| client.resolve(&image, &access))));
    assert!(both.iter().all(Result::is_err), "{both:?}");
    assert_eq!(registry.take_requests().len(), 2);
}

#[test]
fn a_registrys_warning_is_logged_once() {
    let (ns, registry) = (shared().namespace("warning"), MockRegistry::start());
    let warning = format!("{} moves tomorrow", ns.name);
    let reply = (404, format!("Warning: 299 - \"{warning}\"\r\n"), vec![]);
    registry.state().canned.insert("GET /v2/a/manifests/1".into(), reply);
    image_catalog(&ns, "catalog", "direct", &format!("{}/a:1", registry.address), polled());
    wait_message(&ns, "catalog", "404");
    eventually("further tries", || (registry.state().requests.len() > 2).then_some(()));
    assert_eq!(shared().towline.log().matches(&warning).count(), 1);
}

#[test]
fn content_must_have_the_size_and_the_kind_that_it_is_given() {
    const LIST: &str = "application/vnd.oci.image.index.v1+json";
    let (registry, client) = (MockRegistry::start(), client("t", Dialer::direct()));
    let labels = |manifest: &Value| {
        let (image, _) = push_json(&registry, "a:1", manifest);
        block_on(async { client.open(&image.parse()?, &Access::default()).await?.labels().await })
            .map(|labels| labels.len())
            .map_err(|error| error.to_string())
    };
    let with = |value: &Value, path, new: Value| {
        let mut value = value.clone();
        *value.pointer_mut(path).unwrap() = new;
        labels(&value)
    };
    let image = manifest_of(&registry, "a", vec![]);
    let (_, mut entry) = push_json(&registry, "a:child", &image);
    entry["mediaType"] = "application/vnd.oci.image.manifest.v1+json".into();
    let list = json!({"schemaVersion": 2, "manifests": [entry]});
    assert_eq!([labels(&image), labels(&list)], [Ok(1), Ok(1)]);
    assert_eq!(with(&image, "/config/mediaType", "application/x.chart".into()), Ok(0));
    for size in [1, 9999] {
        assert!(with(&image, "/config/size", size.into()).unwrap_err().contains("wrong size"));
        assert!(with(&list, "/manifests/0/size", size.into()).unwrap_err().contains("wrong size"));
    }
    assert!(with(&list, "/manifests/0/mediaType", LIST.into()).unwrap_err().contains("labelled"));

    let serve = |header: String| {
        let reply = (200, header + "\r\n", image.to_string().into_bytes());
        registry.state().canned.insert("GET /v2/a/manifests/1".into(), reply);
        labels(&image)
    };
    assert_eq!(serve("Content-Type: application/json".into()), Ok(1));
    assert!(
        serve(format!("Content-Type: {LIST}; charset=utf-8")).unwrap_err().contains("labelled")
    );
    let claim = format!("Docker-Content-Digest: {}", sample().digest());
    assert!(serve(claim).unwrap_err().contains("wrong digest"));
}

#[test]
fn a_file_is_read_through_a_hard_link() {
    let (registry, client) = (MockRegistry::start(), client("t", Dialer::direct()));
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(4);
    archive.append_data(&mut header, "first", &b"same"[..]).unwrap();
    header.set_size(0);
    header.set_entry_type(tar::EntryType::Link);
    archive.append_link(&mut header, "second", "first").unwrap();
    archive.append_link(&mut header, "loop", "loop").unwrap();
    let manifest = manifest_of(&registry, "a", vec![archive.into_inner().unwrap()]);
    let (image, _) = push_json(&registry, "a:1", &manifest);
    let read = |path| read(&client, &image, &Access::default(), path).unwrap();
    assert_eq!([read("second"), read("loop")], [Some("same".into()), None]);
}

#[test]
fn credentials_never_follow_a_redirect_to_another_host() {
    let (registry, storage, client) =
        (MockRegistry::start(), MockRegistry::start(), client("t", Dialer::direct()));
    let image = registry.push("a:1", &sample());
    storage.push("a:1", &sample());
    registry.state().login = Some("me:right".into());
    registry.state().blobs_at = Some(storage.address);
    let access = logins(&registry.address.to_string(), &[password("right")]);
    assert_eq!(read(&client, &image, &access, "file").unwrap().unwrap(), "new");

    storage.state().login = Some("me:right".into());
    let error = read(&client, &image, &access, "file").unwrap_err();
    assert!(
        error.kind() == ErrorKind::Denied && !error.to_string().contains("presigned"),
        "{error}"
    );
    let seen = storage.take_requests();
    assert!(
        seen.len() == 2
            && seen
                .iter()
                .all(|request| request.split(' ').count() == 2 && request.contains("/blobs/")),
        "{seen:?}"
    );

    registry.state().blobs_at = Some(registry.address);
    assert!(
        read(&client, &image, &access, "file")
            .unwrap_err()
            .to_string()
            .contains("redirects more than")
    );
}

#[test]
fn throttling_is_waited_out_or_obeyed() {
    let (registry, client) = (MockRegistry::start(), client("t", Dialer::direct()));
    let image = registry.push("a:1", &sample());
    let resolve = || block_on(client.resolve(&image.parse().unwrap(), &Access::default()));
    registry.state().refusals = vec![(503, "0"), (429, "1")];
    let started = std::time::Instant::now();
    resolve().unwrap();
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!(registry.take_requests().len(), 3);

    registry.state().refusals = vec![(429, "Fri, 31 Dec 2100 23:59:59 GMT")];
    assert_eq!(
        [resolve(), resolve()].map(|outcome| outcome.unwrap_err().kind()),
        [ErrorKind::Unavailable; 2]
    );
    assert_eq!(registry.take_requests().len(), 1);
}

#[test]
fn a_manifest_list_gives_our_platform_or_its_first() {
    let (registry, client) = (MockRegistry::start(), client("t", Dialer::direct()));
    let (first, ours) = (sample().label("for", "first"), sample().label("for", "us"));
    let image = registry.push_list("a:1", &[("mips", &first), ("amd64", &ours), ("arm64", &ours)]);
    for (platform, expected) in [(Platform::Native, "us"), (Platform::First, "first")] {
        let access = Access { platform, ..Access::default() };
        let labels =
            block_on(async { client.open(&image.parse()?, &access).await?.labels().await });
        assert_eq!(labels.unwrap()["for"], expected);
    }
}

#[test]
fn port_80_serves_an_insecure_registry_whatever_is_on_port_443() {
    let (registry, website) = (MockRegistry::start(), MockRegistry::start());
    registry.push("a:1", &sample());
    let (_front, with_tls) = behind_tls(website.address, &Identity::self_signed("website.test"));
    let plain = registry.address;
    for on_443 in [Ok(with_tls), Ok(website.address), Err("502 Bad Gateway\r\n\r\nrefused\n")] {
        let url =
            routing_proxy(move |target| if target.ends_with(":80") { Ok(plain) } else { on_443 });
        let proxy = towline_proxy_dialer::Proxy::parse(&url).unwrap();
        let trust = Trust { insecure: vec!["plain.test".into()], ..Trust::default() };
        let dialer = Dialer::tenant(Some(proxy), AllowList::default());
        let client = Client::new("t", dialer, trust, Limits::default());
        let pull = |image| read(&client, image, &Access::default(), "file");
        assert_eq!(pull("plain.test/a:1").unwrap().unwrap(), "new", "{on_443:?}");
        assert_eq!(pull("plain.test/a:2").unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(pull("other.test/a:1").unwrap_err().kind(), ErrorKind::Unreachable);
    }
}

#[test]
fn a_login_that_the_registry_cannot_parse_does_not_hide_the_next() {
    let (registry, client) = (MockRegistry::start(), client("t", Dialer::direct()));
    let image = registry.push("a:1", &sample());
    registry.state().refusals = vec![(400, "0")];
    let access = logins(&registry.address.to_string(), &[password("odd"), password("right")]);
    assert_eq!(read(&client, &image, &access, "file").unwrap().unwrap(), "new");
}

#[test]
fn realms_and_redirects_obey_the_tenant_rule() {
    let (registry, elsewhere) = (MockRegistry::start(), MockRegistry::start());
    let client = client(
        "t",
        Dialer::tenant(None, AllowList::parse([registry.address.to_string()]).unwrap()),
    );
    let image = registry.push("a:1", &sample());
    let refused = || {
        let error = read(&client, &image, &Access::default(), "file").unwrap_err().to_string();
        assert!(error.contains(&format!("refusing to dial {}", elsewhere.address)), "{error}");
    };
    registry.state().blobs_at = Some(elsewhere.address);
    refused();
    registry.state().login = Some("me:right".into());
    registry.state().realm = Some(elsewhere.address);
    refused();
    assert_eq!(elsewhere.take_requests(), [""; 0]);
}

#[test]
fn a_registry_that_a_tenant_can_play_unlocks_no_cached_content() {
    let (registry, proxy, cache) =
        (MockRegistry::start(), Proxy::socks5(), Cache::open(&scratch("cache"), 1 << 20));
    let image = registry.push("a:1", &sample());
    let unpack = |client: Client, image: &str| {
        registry.take_requests();
        block_on(async {
            client.open(&image.parse()?, &Access::default()).await?.unpack("/", 100, &cache).await
        })?;
        Ok::<_, PullError>(
            registry.take_requests().iter().filter(|request| request.contains("/blobs/")).count(),
        )
    };
    let ours = || Dialer::tenant(None, AllowList::parse([registry.address.to_string()]).unwrap());
    let theirs = Dialer::tenant(
        Some(towline_proxy_dialer::Proxy::parse(&proxy.url).unwrap()),
        AllowList::default(),
    );
    assert_eq!(unpack(client("one", ours()), &image).unwrap(), 2);
    assert_eq!(unpack(client("two", ours()), &image).unwrap(), 0);
    assert_eq!(unpack(client("three", theirs), &image).unwrap(), 2);
    let copy = registry.push_manifest_only("b:1", &sample());
    assert_eq!(unpack(client("two", ours()), &copy).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_real_registry_is_read_in_each_format_once_it_is_trusted() {
    let registry = &super::settings::site().registry;
    let host = registry.address.to_string();
    registry.push("formats:docker", &sample(), &["--format", "v2s2"]);
    registry.push(
        "formats:zstd",
        &sample().layer(&[("file", "new")]),
        &["--dest-compress-format", "zstd"],
    );
    let access =
        logins(&host, &[json!({"username": Registry::USER, "password": Registry::PASSWORD})]);
    let error =
        read(&client("t", Dialer::direct()), &format!("{host}/formats:docker"), &access, "file")
            .unwrap_err();
    assert!(error.to_string().contains("trusted CAs"), "{error}");
    for (trust, tag) in [
        (Trust { roots: vec![registry.ca.pem.clone().into()], ..Trust::default() }, "docker"),
        (Trust { insecure: vec![host.clone()], ..Trust::default() }, "zstd"),
    ] {
        let client = Client::new("t", Dialer::direct(), trust, Limits::default());
        assert_eq!(
            read(&client, &format!("{host}/formats:{tag}"), &access, "file").unwrap().unwrap(),
            "new"
        );
    }
}
