//! The rules that need no registry. Those that do are in the end-to-end suite.

mod bad_entries;

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use aws_lc_rs::encoding::{AsDer, PublicKeyX509Der};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use tar::EntryType;

use crate::signature::Signature;
use crate::tree::Flattener;
use crate::*;

pub(crate) fn reference(text: &str) -> Reference {
    text.replace("@D", &format!("@{}", Digest::of(b""))).parse().unwrap()
}

#[test]
fn references_get_dockers_defaults() {
    for (text, full) in [
        ("etcd", "docker.io/library/etcd:latest"),
        ("me/etcd:1", "docker.io/me/etcd:1"),
        ("index.docker.io/etcd:v1_A", "docker.io/library/etcd:v1_A"),
        ("localhost/a", "localhost/a:latest"),
        ("Reg.Test:443/a__b/c--d:1", "reg.test/a__b/c--d:1"),
        ("reg:443/a", "reg:443/a:latest"),
        ("[::1]:5000/a", "[::1]:5000/a:latest"),
    ] {
        assert_eq!(reference(text).to_string(), full);
    }
    assert_eq!(reference("r.test/a@D").tag(), None);
    for text in [
        "",
        "A",
        "r.test/",
        "r.test/a/../b",
        "r.test/a:",
        "https://r.test/a",
        "r.test:0443/a",
        "a@sha256:1",
    ] {
        assert_eq!(text.parse::<Reference>().unwrap_err().kind(), ErrorKind::Invalid, "{text}");
    }
}

#[test]
fn scopes_end_at_a_boundary() {
    let image = reference("eu.r.test/team/app:1");
    for scope in [
        "eu.r.test",
        "EU.r.test:443/team/",
        "eu.r.test/team/app",
        "eu.r.test/team/app:1",
        "*.r.test",
    ] {
        assert!(
            Policy { blocked: vec![scope.into()], ..Policy::default() }.admit(&image).is_err(),
            "{scope}"
        );
        assert!(
            Policy { allowed: vec![scope.into()], ..Policy::default() }.admit(&image).is_ok(),
            "{scope}"
        );
    }
    for scope in [
        "r.test",
        "eu.r.tes",
        "eu.r.test:1",
        "eu.r.test/te",
        "eu.r.test/team/app:2",
        "*.eu.r.test",
        "",
    ] {
        assert!(
            Policy { blocked: vec![scope.into()], ..Policy::default() }.admit(&image).is_ok(),
            "{scope}"
        );
        assert!(
            Policy { allowed: vec![scope.into()], ..Policy::default() }.admit(&image).is_err(),
            "{scope}"
        );
    }
}

#[test]
fn the_most_specific_mirror_source_decides() {
    let rule = |source: &str, mirror: &str, kind, never_contact_source| MirrorRule {
        source: source.into(),
        mirrors: vec![mirror.into()],
        kind,
        never_contact_source,
    };
    let rules = [
        rule("*.r.test", "wild.test/w", MirrorKind::Digest, false),
        rule("eu.r.test/team", "one.test/t", MirrorKind::Digest, false),
        rule("eu.r.test/team", "two.test", MirrorKind::Tag, false),
        rule("shut.test", "one.test", MirrorKind::Digest, true),
    ];
    let sources = |text| mirrors::sources(&rules, &RegistriesConf::default(), &reference(text));
    let names =
        |text| sources(text).unwrap().references.iter().map(Reference::name).collect::<Vec<_>>();
    assert_eq!(names("eu.r.test/team/a@D"), ["one.test/t/a", "eu.r.test/team/a"]);
    assert_eq!(names("eu.r.test/team/a:1"), ["two.test/a", "eu.r.test/team/a"]);
    assert_eq!(names("eu.r.test/team/a:1@D"), ["one.test/t/a", "two.test/a", "eu.r.test/team/a"]);
    assert_eq!(names("eu.r.test/teams@D"), ["wild.test/w/teams", "eu.r.test/teams"]);
    assert_eq!(names("shut.test/a@D"), ["one.test/a"]);
    assert!(sources("eu.r.test/b:1").unwrap().hint.unwrap().contains("ImageTagMirrorSet"));
    assert!(sources("shut.test/a:1").is_err());
}

#[test]
fn only_the_first_16_mirrors_come_before_the_source() {
    let rule = MirrorRule {
        source: "r.test".into(),
        mirrors: (1..=17).map(|number| format!("m{number}.test")).collect(),
        kind: MirrorKind::Tag,
        never_contact_source: false,
    };
    let sources = mirrors::sources(&[rule], &RegistriesConf::default(), &reference("r.test/a:1"))
        .unwrap()
        .references;
    let last: Vec<_> = sources[15..].iter().map(Reference::registry).collect();
    assert_eq!(last, ["m16.test", "r.test"]);
}

#[test]
fn a_mirror_never_turns_into_a_docker_hub_repository() {
    let image = reference("r.test/a:1");
    for (scope, mirror) in [("r.test/a", "mirror.test"), ("r.test", "mirror"), ("r.test", "m/team")]
    {
        let error = image.moved(scope, mirror).unwrap_err().to_string();
        assert!(error.contains("lacks a registry or a repository"), "{error}");
    }
    assert_eq!(image.moved("r.test", "index.docker.io/me").unwrap(), reference("me/a:1"));
}

#[test]
fn logins_match_as_the_kubelets_do() {
    let user = |name: &str| json!({"username": name, "password": "hunter2"});
    let config = json!({"auths": {
        "https://index.docker.io/v1/": {"auth": STANDARD.encode("hub:hunter2")},
        "r.test": user("host"), "r.test/team": user("team"), "r.test:5000": user("port"),
        "*.r.test": user("wild"), "helper.test": {},
    }});
    for config in [&config, &config["auths"]] {
        let keyring = Keyring::parse("s", format!("\u{feff}{config:#}\r\n").as_bytes()).unwrap();
        let users = |text| {
            let decode = |login: &keyring::Login| {
                STANDARD.decode(&secrecy::ExposeSecret::expose_secret(&login.basic)[6..])
            };
            let pairs: Vec<_> =
                keyring.logins(&reference(text)).flat_map(decode).flatten().collect();
            String::from_utf8(pairs).unwrap().replace(":hunter2", " ")
        };
        assert_eq!(users("etcd"), "hub ");
        assert_eq!(users("r.test/team/a"), "team host ");
        assert_eq!(users("r.test/teams"), "host ");
        assert_eq!(users("r.test:5000/a"), "port ");
        assert_eq!(users("eu.r.test/a"), "wild ");
        assert_eq!(users("a.eu.r.test/a") + &users("helper.test/a"), "");
    }
    for bad in [r#"{"auths": "hunter2"}"#, "hunter2"] {
        assert!(!Keyring::parse("s", bad.as_bytes()).unwrap_err().to_string().contains("hunter2"));
    }
}

#[test]
fn a_signature_binds_key_digest_and_name() {
    let keys = [(); 2].map(|()| EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).unwrap());
    let der: PublicKeyX509Der<'_> = keys[0].public_key().as_der().unwrap();
    let pem = format!(
        "-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n",
        STANDARD.encode(der.as_ref())
    );
    let verdict = |image, identity, key: usize, content: &[u8], name: &str| {
        let payload = json!({"critical": {
            "type": "cosign container image signature",
            "image": {"docker-manifest-digest": Digest::of(content).as_str()},
            "identity": {"docker-reference": name},
        }});
        let payload = payload.to_string().into_bytes();
        let signature = keys[key].sign(&SystemRandom::new(), &payload).unwrap().as_ref().to_vec();
        let root = Ok(RootOfTrust::PublicKey { key: pem.clone().into(), rekor_key: None });
        let rule = SignatureRule {
            origin: String::new(),
            scopes: vec![],
            namespaced: false,
            root,
            identity,
        };
        signature::judge(
            &rule,
            &reference(image),
            &[Digest::of(b"")],
            &[Signature { payload, bytes: signature, ..Signature::default() }],
        )
        .is_ok()
    };
    let default = SignedIdentity::default;
    let remap =
        SignedIdentity::Remap { prefix: "r.test".into(), signed_prefix: "up.test/x".into() };
    assert!(verdict("r.test/a:1", default(), 0, b"", "r.test/a:1"));
    assert!(verdict("r.test/a@D", default(), 0, b"", "r.test/a"));
    assert!(verdict("r.test/a:1", SignedIdentity::MatchRepository, 0, b"", "r.test/a"));
    assert!(verdict(
        "r.test/a:1",
        SignedIdentity::ExactRepository("up.test/b".into()),
        0,
        b"",
        "up.test/b:2"
    ));
    assert!(verdict("r.test/a:1", remap, 0, b"", "up.test/x/a:1"));
    assert!(!verdict("r.test/a:1", default(), 1, b"", "r.test/a:1"));
    assert!(!verdict("r.test/a:1", default(), 0, b"other", "r.test/a:1"));
    assert!(!verdict("r.test/a:1", default(), 0, b"", "r.test/a:2"));
    assert!(!verdict("r.test/a:latest", default(), 0, b"", "r.test/a"));
    assert!(!verdict("r.test/a@D", default(), 0, b"", "r.test/b"));
}

#[test]
fn a_namespaces_rule_cannot_replace_the_clusters() {
    let rule = |scope: &str, namespaced| SignatureRule {
        origin: scope.into(),
        scopes: vec![scope.into()],
        namespaced,
        root: Err(String::new()),
        identity: SignedIdentity::default(),
    };
    let signatures = vec![
        rule("r.test", false),
        rule("r.test/a", false),
        rule("r.test/a/b", true),
        rule("*.test", true),
    ];
    let policy = Policy { signatures, ..Policy::default() };
    let origins = |text| {
        policy
            .signature_rules(&reference(text))
            .iter()
            .map(|r| r.origin.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(origins("r.test/a/b"), ["r.test/a"]);
    assert_eq!(origins("other.test/a"), ["*.test"]);
    assert!(origins("etcd").is_empty());
}

#[test]
fn a_list_gives_its_best_image_and_passes_over_what_is_unknown() {
    let on = |os, architecture| json!({"platform": {"os": os, "architecture": architecture}});
    let unknown = [
        json!({"mediaType": "application/x.future", "digest": "blake3:00"}),
        json!({"artifactType": "application/spdx+json"}),
        on("unknown", "unknown"),
    ];
    let choose = |entries: &[serde_json::Value], platform| {
        let mut entries = [&unknown, entries].concat();
        for (place, entry) in entries.iter_mut().enumerate() {
            entry["size"] = place.into();
            if entry["digest"].is_null() {
                entry["digest"] = Digest::of(b"").as_str().into();
            }
        }
        let list = manifest::Manifest::parse(json!({"manifests": entries}).to_string().as_bytes());
        list.unwrap().child(platform).map(|child| child.unwrap().size - 3)
    };
    let entries = [on("windows", "amd64"), on("linux", "mips"), on("linux", "mips"), json!({})];
    assert_eq!([1, 3, 4].map(|n| choose(&entries[..n], Platform::Native).unwrap()), [0, 1, 3]);
    assert_eq!(choose(&entries, Platform::First).unwrap(), 0);
    assert!(choose(&[], Platform::First).unwrap_err().to_string().contains("names no image"));
}

#[test]
fn a_manifest_that_reads_two_ways_is_refused() {
    let blob = json!({"digest": Digest::of(b"").as_str(), "size": 0});
    for manifest in [
        json!({"config": blob, "manifests": []}),
        json!({"layers": [blob], "manifests": [blob]}),
        json!({"config": blob, "mediaType": "application/vnd.oci.image.index.v1+json"}),
        json!({"manifests": [], "mediaType": "application/vnd.oci.image.manifest.v1+json"}),
        json!({"config": blob, "schemaVersion": 3}),
        json!({"fsLayers": [], "schemaVersion": 1}),
    ] {
        let error = manifest::Manifest::parse(manifest.to_string().as_bytes()).unwrap_err();
        assert!(error.to_string().contains("push it again"), "{manifest}: {error}");
    }
}

/// Entries are `path`, `path=content`, `path->symlink` or `path=>hardlink`. Names are written unchecked.
fn layer(entries: &[&str]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for entry in entries {
        let (kind, (path, rest)) =
            [("->", EntryType::Symlink), ("=>", EntryType::Link), ("=", EntryType::Regular)]
                .into_iter()
                .find_map(|(mark, kind)| Some((kind, entry.split_once(mark)?)))
                .unwrap_or((EntryType::Regular, (entry, "")));
        let content = if kind == EntryType::Regular { rest } else { "" };
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        if kind != EntryType::Regular {
            header.set_link_name_literal(rest).unwrap();
        }
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn list(root: &Path, folder: &Path, files: &mut BTreeMap<String, String>) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let path = entry.path();
        assert!(!entry.file_type().unwrap().is_symlink());
        if path.is_dir() {
            list(root, &path, files);
        } else {
            files.insert(
                path.strip_prefix(root).unwrap().display().to_string(),
                fs::read_to_string(&path).unwrap(),
            );
        }
    }
}

/// The folder `c` of these layers, as `path=content` words, then `path?` for each dangling link.
fn flatten(layers: &[Vec<u8>]) -> Result<String, PullError> {
    let disk = tempfile::tempdir().unwrap();
    let mut flattener =
        Flattener::new(Cache::open(&disk.path().join("cache"), 1 << 20), "c".into(), 20)?;
    let mut budget = 4 << 20;
    for layer in layers {
        flattener.apply(layer.as_slice(), &mut budget)?;
    }
    let mut files = BTreeMap::new();
    let dangling = flattener.finish()?.with_files(|root, dangling| {
        list(root, root, &mut files);
        dangling.to_vec()
    })?;
    assert_eq!(fs::read_dir(disk.path()).unwrap().count(), 1);
    let words = files
        .iter()
        .map(|(path, text)| format!("{path}={text}"))
        .chain(dangling.iter().map(|p| format!("{p}?")));
    Ok(words.collect::<Vec<_>>().join(" "))
}

#[test]
fn layers_apply_in_order() {
    let base = ["./c/a=1", "/c/d/b=2", "c/d.x=3", "cc/a=4"];
    for (top, expected) in [
        (&["c/a=5"][..], "a=5 d.x=3 d/b=2"),
        (&["c/a/folder/"], "d.x=3 d/b=2"),
        (&["c/.wh.d"], "a=1 d.x=3"),
        (&["c/n=5", "c/.wh..wh..opq"], "n=5"),
        (&[".wh.c", "c/n=5"], "n=5"),
        (&["c/a=5", "c/.wh.a", "c/d/n=6", "c/.wh.d"], "a=5 d.x=3 d/n=6"),
        (&["c/d/e/n=5", "c/d/.wh..wh..opq"], "a=1 d.x=3 d/e/n=5"),
        (&["c/n=5", ".wh..wh..opq"], "n=5"),
        (&["c/a/", "c/d/"], "d.x=3 d/b=2"),
        (&["c/n=5", "c/h=>c/n"], "a=1 d.x=3 d/b=2 h=5 n=5"),
        (&["c/d=5", "c/a/n=6"], "a/n=6 d=5 d.x=3"),
        (&["c/h=>c/a", "c/d/s->../a", "c/a=5"], "a=5 d.x=3 d/b=2 d/s=5 h=1"),
        (&["c/d->../../outside", "c/d/n=5"], "a=1 d.x=3 d/n=5"),
        (&["c/a->/cc/a", "c/d->d"], "d.x=3 a? d?"),
    ] {
        assert_eq!(flatten(&[layer(&base), layer(top)]).unwrap(), expected, "{top:?}");
    }
}

#[test]
fn compression_is_told_by_content() {
    let tar = layer(&["c/a=1"]);
    let gzip = |part: &[u8]| {
        let mut bytes = Vec::new();
        flate2::read::GzEncoder::new(part, flate2::Compression::fast())
            .read_to_end(&mut bytes)
            .unwrap();
        bytes
    };
    for bytes in [
        gzip(&tar),
        [gzip(&tar[..99]), gzip(&tar[99..])].concat(),
        zstd::encode_all(&*tar, 1).unwrap(),
    ] {
        assert_eq!(flatten(&[bytes]).unwrap(), "a=1");
    }
}

#[test]
fn bad_layers_are_refused() {
    let zeros = |name: String, size: u64| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        let mut archive = tar::Builder::new(Vec::new());
        archive.append_data(&mut header, name, std::io::repeat(0).take(size)).unwrap();
        archive.into_inner().unwrap()
    };
    for (bytes, kind) in [
        (layer(&["c/../../a=1"]), ErrorKind::Invalid),
        (layer(&["c/a=>../a"]), ErrorKind::Invalid),
        (layer(&["c/.wh..."]), ErrorKind::Invalid),
        (layer(&["c/a=123456789012345678901"]), ErrorKind::TooLarge),
        (layer(&["c/a=12345678901", "c/b->a"]), ErrorKind::TooLarge),
        (zeros("unwanted".into(), 5 << 20), ErrorKind::TooLarge),
        (zeros("a".repeat(2 << 20), 0), ErrorKind::TooLarge),
        (zeros("a/".repeat(513), 0), ErrorKind::TooLarge),
        (zeros(format!("c/{}", "a".repeat(256)), 0), ErrorKind::TooLarge),
        (layer(&["unwanted"; 257]), ErrorKind::TooLarge),
        (layer(&["c/.wh."]), ErrorKind::Invalid),
        (layer(&["c/a=12345"])[..514].to_vec(), ErrorKind::Corrupt),
    ] {
        assert_eq!(flatten(&[bytes]).unwrap_err().kind(), kind);
    }
}

#[test]
fn files_deleted_while_they_are_read_fail_the_read() {
    let disk = tempfile::tempdir().unwrap();
    let mut flattener = Flattener::new(Cache::open(disk.path(), 1 << 20), "c".into(), 20).unwrap();
    flattener.apply(layer(&["c/a=1", "c/b=2"]).as_slice(), &mut { u64::MAX }).unwrap();
    let read =
        flattener.finish().unwrap().with_files(|root, _| fs::remove_file(root.join("a")).unwrap());
    assert_eq!(read.unwrap_err().kind(), ErrorKind::Storage);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_printed_reference_reads_back(text in r"([aB1.\[\]:-]{1,6}(:443)?/)?[a1/._é-]{1,5}(:[a1.]{0,2})?", scope in ".{0,9}") {
        if let Ok(parsed) = text.parse::<Reference>() {
            prop_assert_eq!(&parsed.to_string().parse::<Reference>().unwrap(), &parsed);
            let _ = parsed.moved(&scope, "m.test");
        }
    }

    #[test]
    fn any_layers_unpack_or_are_refused(
        layers in prop::collection::vec(
            prop::collection::vec(r"c(/(a|b|\.\.|\.wh\.a|\.wh\.\.wh\.\.opq)){0,3}(=1|/|->\.\./a|->a|=>c/a)", 0..5),
            1..4,
        ),
    ) {
        let layers: Vec<_> = layers.iter().map(|e| layer(&e.iter().map(String::as_str).collect::<Vec<_>>())).collect();
        if let Err(error) = flatten(&layers) {
            prop_assert_eq!(error.kind(), ErrorKind::Invalid, "{}", error);
        }
    }
}

#[test]
fn the_spelling_of_a_registry_does_not_make_a_scope_more_specific() {
    let image: Reference = "docker.io/acme/app:1".parse().unwrap();
    let scopes = [
        "*.io",
        "index.docker.io",
        "docker.io/acme",
        "docker.io:443/acme/app",
        "docker.io/acme/app:1",
    ];
    let ranks = scopes.map(|scope| image.specificity(scope).unwrap());
    assert!(ranks.is_sorted_by(|wider, narrower| wider < narrower), "{ranks:?}");
}
