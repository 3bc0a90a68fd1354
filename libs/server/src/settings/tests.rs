use super::*;

fn load(
    file: impl AsRef<[u8]>,
    environment: &[(&str, &str)],
    set: &[&str],
) -> Result<Settings, Error> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("towline.toml");
    std::fs::write(&path, file).unwrap();
    let flags = Flags {
        config: Some(path),
        set: set.iter().map(ToString::to_string).collect(),
        ..Flags::default()
    };
    let environment = environment.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    Settings::merge(&flags, &[("log", "warn".to_owned())], environment)
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Section {
    workers: u32,
}

#[test]
fn each_source_overrides_the_one_before() {
    let log = |file, environment, set| load(file, environment, set).unwrap().common.log;
    assert_eq!(log("", &[], &[]), "warn");
    assert_eq!(log("log = 'file'", &[], &[]), "file");
    assert_eq!(log("log = 'file'", &[("TOWLINE_LOG", "env")], &[]), "env");
    assert_eq!(log("log = 'file'", &[("TOWLINE_LOG", "env")], &["log=flag"]), "flag");
}

#[test]
fn variables_carry_lists_durations_numbers_and_text_that_looks_like_a_number() {
    let environment = [
        ("TOWLINE_ALLOWED_REGISTRIES", "a.example, b.example:5000"),
        ("TOWLINE_LEASE__DURATION", "1m30s"),
        ("TOWLINE_NAMESPACE", "1.10"),
        ("TOWLINE_GATE__WORKERS", "7"),
        ("TOWLINE_GATE_PORT", "tcp://10.0.0.1:50051"),
        ("TOWLINE_GATE_PORT_50051_TCP_ADDR", "10.0.0.1"),
        ("TOWLINE_SERVICE_HOST", "10.0.0.1"),
    ];
    let settings = load("", &environment, &[]).unwrap();
    assert_eq!(settings.common.allowed_registries, ["a.example", "b.example:5000"]);
    assert_eq!(settings.common.lease.duration, Duration::from_secs(90));
    assert_eq!(settings.common.namespace, "1.10");
    assert_eq!(settings.section::<Section>(ServiceName::Gate).unwrap().workers, 7);
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let settings =
        load("\u{feff}fleet = true\r\n[lease]\r\nduration = \"5s\"\r\n", &[], &[]).unwrap();
    assert!(settings.common.fleet);
    assert_eq!(settings.common.lease.duration, Duration::from_secs(5));
    let utf16: Vec<u8> = "\u{feff}log = 'é'".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(utf16, &[], &[]).unwrap().common.log, "é");
}

#[test]
fn an_index_sets_one_item_of_a_list() {
    let settings = load("allowed_registries = ['a', 'b']", &[], &["allowed_registries[1]=c"]);
    assert_eq!(settings.unwrap().common.allowed_registries, ["a", "c"]);
}

#[test]
fn mistakes_are_named() {
    let large = "#".repeat(2 << 20);
    for (outcome, expected) in [
        (load("flet = true", &[], &[]), "flet"),
        (load("[tls]\ndirr = 'x'", &[], &[]), "dirr"),
        (load("", &[("TOWLINE_NAMESPCE", "x")], &[]), "namespce"),
        (load("", &[], &["lease.duration=soon"]), "not a duration"),
        (load("", &[], &["lease.duration=0s"]), "lease.duration"),
        (load("", &[], &["fleet"]), "KEY=VALUE"),
        (load("fleet = ", &[], &[]), "towline.toml"),
        (load(&large, &[], &[]), "1 MiB"),
        (load(b"\nlog = 'caf\xe9'", &[], &[]), "line 2 is not UTF-8"),
        (load("\u{feff}fleet = true\n\u{feff}log = 'a'", &[], &[]), "line 2 has a byte-order mark"),
        (load("\nlog = hunter2", &[], &[]), "line 2"),
        (load("", &[], &["allowed_registries[99999999999]=a"]), "limit of 1000"),
        (load("", &[], &["a[ -99999999999 ]=a"]), "limit of 1000"),
        (load("", &[("TOWLINE_A[99999999999]", "a")], &[]), "limit of 1000"),
        (load("'a[99999999999]' = 1", &[], &[]), "has an index"),
        (load("", &[], &[&("a.".repeat(50_000) + "a=1")]), "limit of 16 levels"),
        (load(format!("'{}a' = 1", "a.".repeat(50_000)), &[], &[]), "limit of 16 levels"),
        (load(format!("{}a = 1", "a.".repeat(20)), &[], &[]), "limit of 16 levels"),
    ] {
        let message = crate::describe(&outcome.unwrap_err());
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
    let error = load("[gate]\nworker = 1", &[], &[])
        .unwrap()
        .section::<Section>(ServiceName::Gate)
        .unwrap_err();
    assert!(
        error.to_string().contains("[gate]") && error.to_string().contains("`worker`"),
        "{error}"
    );
}
