//! The registry client against the distribution specification: tokens, redirects, throttling and lists.

use towline_oci::{Access, Cache, Client, ErrorKind, Keyring, Limits, Platform, PullError, Trust};
use towline_proxy_dialer::{AllowList, Dialer};
use towline_testbed::prelude::*;

fn client(tenant: &str, dialer: Dialer) -> Client {
    Client::new(tenant, dialer, Trust::default(), Limits::default())
}

fn sample() -> OciImage {
    OciImage::default()
        .layer(&[("file", "old"), ("gone", "x")])
        .layer(&[("file", "new"), (".wh.gone", "")])
}

fn logins(registry: &str, entries: &[Value]) -> Access {
    let keyring = |entry| {
        Keyring::parse("Secret s", json!({"auths": {registry: entry}}).to_string().as_bytes())
            .unwrap()
    };
    Access { keyrings: entries.iter().map(keyring).collect(), ..Access::default() }
}

fn password(password: &str) -> Value {
    json!({"username": "me", "password": password})
}

fn read(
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
            && seen.iter().all(|it| it.split(' ').count() == 2 && it.contains("/blobs/")),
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
        [resolve(), resolve()].map(|it| it.unwrap_err().kind()),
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
            registry.take_requests().iter().filter(|it| it.contains("/blobs/")).count(),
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
