//! One bad entry of a list does not spoil the good ones.

use super::*;

#[test]
fn a_malformed_login_is_left_out_and_named_only_for_its_registry() {
    for bad in [
        json!({"auth": "hunter2!"}),
        json!({"auth": STANDARD.encode("hunter2")}),
        json!({"username": 7}),
        json!({}),
        json!("hunter2"),
        json!(["hunter2"]),
        json!(null),
    ] {
        let good = json!({"UserName": "me", "PASSWORD": "right", "auth": "!"});
        let config = json!({"Auths": {"bad.test": bad, "r.test": good}}).to_string();
        let keyring = Keyring::parse("Secret s", config.as_bytes()).unwrap();
        let (good, bad) = (reference("r.test/a"), reference("bad.test/a"));
        assert_eq!([&good, &bad].map(|image| keyring.logins(image).count()), [1, 0], "{config}");
        assert_eq!(keyring.unusable_entry(&good), None);
        let unusable_entry = keyring.unusable_entry(&bad).unwrap();
        assert!(
            unusable_entry.starts_with("the entry for bad.test in Secret s needs"),
            "{unusable_entry}"
        );
        assert!(!unusable_entry.contains("hunter2"));
    }
}

#[test]
fn a_malformed_mirror_is_skipped_and_named() {
    let sources = |mirrors: &[&str], never_contact_source| {
        let mirrors = mirrors.iter().map(|&mirror| mirror.into()).collect();
        let rule = MirrorRule {
            source: "r.test".into(),
            mirrors,
            kind: MirrorKind::Tag,
            never_contact_source,
        };
        mirrors::sources(&[rule], &RegistriesConf::default(), &reference("r.test/a:1"))
    };
    for bad in ["https://m.test", "m.test/UPPER", "mirror", ""] {
        let found = sources(&[bad, "good.test"], false).unwrap();
        let registries: Vec<_> = found.references.iter().map(Reference::registry).collect();
        assert_eq!(registries, ["good.test", "r.test"], "{bad}");
        assert!(found.hint.unwrap().starts_with("a bad mirror is skipped"));
        assert_eq!(sources(&[bad], true).err().unwrap().kind(), ErrorKind::Forbidden);
    }
}

#[test]
fn one_source_that_refuses_does_not_hide_the_outage_of_another() {
    use ErrorKind::{Denied, NotFound, Unavailable, Unreachable};
    for (kinds, expected) in [
        ([Denied, Unreachable], (Denied, true)),
        ([NotFound, Unavailable], (Unavailable, true)),
        ([NotFound, Denied], (Denied, false)),
        ([NotFound, NotFound], (NotFound, false)),
    ] {
        let failures = kinds.map(|kind| PullError::new(kind, "failed"));
        let error = PullError::of_all(&failures, None).context("cannot pull");
        assert_eq!((error.kind(), error.is_outage()), expected, "{kinds:?}");
    }
}
