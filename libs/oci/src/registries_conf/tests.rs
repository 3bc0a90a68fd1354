use super::*;
use crate::mirrors::sources;
use crate::tests::reference;
use crate::{ErrorKind, MirrorRule};

const CONF: &str = r#"
unqualified-search-registries = ["docker.io"]
short-name-mode = "enforcing"

[[registry]]
prefix = ""
location = "r.test"
  [[registry.mirror]]
  location = "one.test/r/"
  insecure = true
  [[registry.mirror]]
  location = "digests.test"
  pull-from-mirror = "digest-only"

[[registry]]
location = "r.test/own"

[[registry]]
prefix = "moved.test/a"
location = "new.test:5000/b"
insecure = true

[[registry]]
prefix = "*.shut.test"
blocked = true
mirror-by-digest-only = true
mirror = [{location = "one.test/shut"}, {location = "eu.shut.test/copy"}]

[[registry]]
location = "open.shut.test"

[aliases]
"etcd" = "r.test/etcd"
"#;

fn parse(text: &str) -> RegistriesConf {
    let mut conf = RegistriesConf::default();
    assert_eq!(conf.add_file("the file", text), Ok(vec![]));
    conf
}

fn names(rules: &[MirrorRule], conf: &RegistriesConf, image: &str) -> String {
    match sources(rules, conf, &reference(image)) {
        Ok(found) => found.references.iter().map(Reference::name).collect::<Vec<_>>().join(" "),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Forbidden);
            error.to_string()
        }
    }
}

#[test]
fn the_entry_with_the_longest_prefix_says_where_an_image_is() {
    let conf = parse(CONF);
    for (image, expected) in [
        ("r.test/a:1", "one.test/r/a r.test/a"),
        ("r.test/a@D", "one.test/r/a digests.test/a r.test/a"),
        ("r.test/own/a:1", "r.test/own/a"),
        ("moved.test/a/x:1", "new.test:5000/b/x"),
        ("moved.test/ab:1", "moved.test/ab"),
        ("us.shut.test/a@D", "one.test/shut/a"),
        (
            "us.shut.test/a:1",
            "*.shut.test is blocked in the file; the mirrors of *.shut.test in the file serve only digests",
        ),
        ("open.shut.test/a:1", "open.shut.test/a"),
    ] {
        assert_eq!(names(&[], &conf, image), expected, "{image}");
    }
    assert!(conf.insecure().eq(["new.test:5000/b", "one.test/r"]));
}

#[test]
fn a_clusters_mirrors_come_first_and_open_no_blocked_registry() {
    let rule = |source: &str, mirror: &str| MirrorRule {
        source: source.into(),
        mirrors: vec![mirror.into()],
        kind: MirrorKind::Tag,
        never_contact_source: false,
    };
    let (rules, conf) =
        ([rule("r.test/a", "c.test/a"), rule("x.test", "eu.shut.test")], parse(CONF));
    assert_eq!(names(&rules, &conf, "r.test/a:1"), "c.test/a one.test/r/a r.test/a");
    assert_eq!(names(&rules, &conf, "x.test/a:1"), "x.test/a");
}

#[test]
fn a_later_file_replaces_an_entry_and_a_setting_adds_to_it() {
    let mut conf = parse(CONF);
    let later = "[[registry]]\nlocation = 'r.test'\nmirror = [{location = 'two.test'}]";
    conf.add_file("later", later).unwrap();
    assert_eq!(names(&[], &conf, "r.test/a:1"), "two.test/a r.test/a");
    conf.add_mirrors("the settings", "r.test/", &["three.test".into()], true).unwrap();
    assert_eq!(names(&[], &conf, "r.test/a:1"), "two.test/a three.test/a");
}

#[test]
fn the_deprecated_format_blocks_and_trusts() {
    let conf = parse(
        "[registries.search]\nregistries = ['a.test']\n[registries.insecure]\nregistries = ['b.test']\n\
         [registries.block]\nregistries = ['c.test']",
    );
    assert!(conf.insecure().eq(["b.test"]));
    assert_eq!(names(&[], &conf, "c.test/a"), "c.test is blocked in the file; it has no mirror");
}

#[test]
fn a_mistake_is_named() {
    let add =
        |body: &str| RegistriesConf::default().add_file("f", &format!("[[registry]]\n{body}"));
    for (body, words) in [
        ("location = r.test", "line 2: "),
        ("location = 'r.test'\nblocked = 'yes'", "line 3: "),
        ("blocked = true", "number 1: it has neither"),
        ("location = 'https://r.test'", "with no https://"),
        ("prefix = 'r.*.test'", "covers no image"),
        ("prefix = '*.r.test/a'", "covers no image"),
        ("prefix = 'library'", "covers no image"),
        ("prefix = 'r.test'\nlocation = '*.m.test'", "is no location"),
        ("prefix = 'r.test'\nmirror = [{}]", "is no location"),
        (
            "prefix = 'r.test'\nmirror = [{location = 'm.test', pull-from-mirror = 'tags'}]",
            "write all",
        ),
    ] {
        let error = add(body).unwrap_err();
        assert!(error.contains(words), "{body}: {error}");
    }
    assert_eq!(add("location = 'r.test'\nmirrors = ['m.test']").unwrap(), ["registry.mirrors"]);
}
