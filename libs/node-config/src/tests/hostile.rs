//! Values that are meant to break out of their place are refused or stay text, and no input panics.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::{World, token_secret};
use crate::document::{join, unjoin};
use crate::haproxy::{Address, Url};
use crate::{Parser, read_objects, yaml};

const BREAKOUTS: [&str; 7] =
    ["a\"b", "a'b", "a\n  server evil x:1", "a$(reboot)", "a`id`", "a;b c", "a\\b"];

#[test]
fn quotes_newlines_and_shell_characters_are_refused_or_stay_text() {
    for value in BREAKOUTS {
        let cluster = |spec: Value| {
            World::example().on_shared_ingress().edit("HostedCluster", &json!({"spec": spec}))
        };
        let server = json!({"server": format!("https://{value}:6443")});
        let kubeconfig = json!({"current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "c"}}], "clusters": [{"name": "c", "cluster": server}]});
        let refused = [
            (World::example().annotated(value), "NodePool clusters/workers"),
            (cluster(json!({"clusterID": value})), "spec.clusterID"),
            (
                cluster(json!({"networking": {"apiServer": {"advertiseAddress": value}}})),
                "spec.networking.apiServer",
            ),
            (
                cluster(json!({})).edit(
                    "router",
                    &json!({"status": {"loadBalancer": {"ingress": [{"ip": value}]}}}),
                ),
                "router",
            ),
            (
                World::example().proxied(&format!("http://joe:hunter2@{value}:3128"), ""),
                "httpsProxy",
            ),
            (
                World::example().edit(
                    "acme-admin-kubeconfig",
                    &json!({"stringData": {"kubeconfig": kubeconfig.to_string()}}),
                ),
                "kubeconfig",
            ),
        ];
        for (world, named) in refused {
            let error = world.error();
            assert!(
                error.contains(named) && !error.contains("hunter2") && !error.contains('\n'),
                "{error}"
            );
        }
    }
    let proxy = World::example()
        .proxied("http://joe:a'$(id)@proxy", "")
        .resolved()
        .content
        .api_proxy
        .unwrap();
    assert!(proxy.files()[2].2.contains("--proxy-addr=joe:a%27$%28id%29@proxy:80"));
}

#[test]
fn no_proxy_follows_gos_rules() {
    for (host, list, bypasses) in [
        ("api.example.com", "x, EXAMPLE.com", true),
        ("example.com", ".example.com", false),
        ("api.example.com", "*.example.com:6443", true),
        ("api.example.com", "api.example.com:443", false),
        ("api.example.com", "ample.com,,", false),
        ("api.example.com", "*", true),
        ("fd00::1", "fd00::/64", true),
        ("fd00::1", "[FD00:0::1]:6443", true),
        ("10.0.0.1", "0.0.1", false),
        ("10.0.0.1", "::ffff:10.0.0.1", true),
        ("10.0.0.1", "::ffff:10.0.0.0/120", true),
        ("::ffff:10.0.0.1", "10.0.0.0/24", true),
        ("127.0.0.1", "other", true),
        ("127.0.0.1", "", false),
    ] {
        assert_eq!(
            Address::new(host, 6443).unwrap().bypasses(list),
            bypasses,
            "{host} under {list}"
        );
    }
}

#[test]
fn a_bad_document_is_named_with_its_line_and_field_and_not_quoted() {
    let good = "apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\n";
    let error =
        World::example().configured(&format!("{good}---\n{good}spec: {{fips: hunter2}}")).error();
    assert!(
        error.contains("clusters/max-pods") && error.contains("line 4: spec.fips must be"),
        "{error}"
    );
    assert!(!error.contains("hunter2"));
    let aliases: Vec<_> =
        (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    assert!(
        World::example()
            .configured(&format!("{good}a0: &a0 x\n{}", aliases.concat()))
            .error()
            .contains("YAML")
    );
    assert!(World::example().configured(&"[".repeat(100_000)).error().contains("YAML"));
}

#[test]
fn the_deepest_document_fits_a_threads_stack_and_a_large_anchor_is_not_multiplied() {
    let config =
        "apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\nspec:\n  config:";
    let nested = |depth| format!("{config} {}1{}", "{a: ".repeat(depth), "}".repeat(depth));
    assert_eq!(
        World::example().configured(&nested(62)).settled().resolved().rollout(),
        Some(false)
    );
    assert!(World::example().configured(&nested(63)).error().contains("YAML"));
    let wide = format!("{config} [&a {}{}]", "x".repeat(500_000), ", *a".repeat(90));
    assert!(World::example().configured(&wide).error().contains("YAML"));
}

#[test]
fn reading_stops_at_the_document_that_passes_the_pools_limit() {
    let small = "apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\n";
    // This takes 6 MB as we write it.
    let large = format!(
        "{small}spec: {{config: [&a \"{}\"{}]}}\n",
        "\\e".repeat(50_000),
        ", *a".repeat(19)
    );
    let error =
        World::example().configured(&format!("{}[", format!("{large}---\n").repeat(3))).error();
    assert!(error.contains("at line 9 takes the pool's documents past 16 MiB"), "{error}");

    let live = join(vec![&large; 7]);
    let found = Parser::default().joined(&live);
    let read: Vec<_> = found.iter().map(|(_, document)| !document.verbatim).collect();
    assert_eq!(read, [true, true, true, true, true, true, false]);
}

#[test]
fn a_yaml_limit_is_named_with_its_mend_and_one_anchor_may_have_many_aliases() {
    let aliased = |value: &str, count| format!("[&a {value}{}]", ", *a".repeat(count));
    assert_eq!(yaml::read(&aliased("x", 1000)).unwrap().as_array().unwrap().len(), 1001);
    for (text, expected) in [
        ("- ".repeat(65), "limit of 64 levels; flatten it"),
        ("[".repeat(1000), "limit of 64 levels; flatten it"),
        (aliased(&format!("[{}]", "x,".repeat(1000)), 300), "limit of 250000 values"),
        (aliased(&"x".repeat(1 << 16), 256), "limit of 16 MiB of text"),
    ] {
        let error = yaml::read(&text).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_pools_documents_share_one_limit_on_aliases_even_if_they_are_remembered() {
    let document = |name: usize| {
        let head = "apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig";
        let (list, copies) = ("x,".repeat(300), "*a,".repeat(300));
        format!("{head}\nmetadata: {{name: m{name}}}\na: &a [{list}]\nb: [{copies}]\n")
    };
    for names in [[1, 2, 3], [1, 1, 1]] {
        let error = World::example().configured(&names.map(document).join("---\n")).error();
        assert!(error.contains("line 13") && error.contains("limit of 250000 values"), "{error}");
    }
}

#[test]
fn the_files_of_a_request_share_one_limit_on_memory() {
    let file = json!({"kind": "Other", "items": vec![json!({"a": 1}); 60_000]}).to_string();
    let read = |count| {
        crate::read_request(&vec![file.clone(); count], "default").map(|objects| objects.len())
    };
    assert_eq!(read(2).unwrap(), 0);
    assert!(read(3).unwrap_err().to_string().contains("limit of 128 MiB of memory"));
}

#[test]
fn a_live_document_with_no_last_newline_does_not_swallow_the_next() {
    let fresh = World::example().resolved().rendering.config;
    let wanted = unjoin(&fresh);
    let live = format!("# sorts first\n{}", wanted[0].trim_end());
    let world = World::example().with(token_secret("clusters-acme", "0123abcd", &live, ""));
    assert_eq!(unjoin(&world.resolved().rendering.config), wanted);
}

#[test]
fn files_may_be_yaml_json_or_lists() {
    let objects = World::example().objects;
    let stream: Vec<_> = objects.iter().map(Value::to_string).collect();
    let yaml: Vec<_> = objects.iter().map(yaml::write).collect();
    for text in [
        stream.join("\n"),
        format!("\u{feff}{}", json!({"kind": "List", "items": objects})),
        format!("---\n{}---\n# end\n---\nkind: Namespace\n", yaml.join("---\n"))
            .replace('\n', "\r\n"),
    ] {
        assert_eq!(read_objects(&text, "default").map(|read| read.len()).unwrap(), objects.len());
    }
    assert!(read_objects("just words", "default").is_err());
    assert!(read_objects("kind: Configmap", "default").is_err());
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = || {
        prop_oneof![
            any::<String>(),
            "[a-zA-Z0-9:#&*!|>'\"%@`~=<,?._ \n-]{0,6}",
            "(y|No|on|~|null|0644|1:30|1e3|<<|---)",
            "a{1100}"
        ]
    };
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        prop_oneof![Just(1e21), Just(1.5e-9), Just(0.25)].prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn our_text_means_what_it_was_written_from(config in any_json()) {
        let document = json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfig", "spec": {"config": config}});
        let text = yaml::write(&document);
        prop_assert_eq!(yaml::read(&text).unwrap(), document);
        let parser = Parser::default();
        let budget = towline_documents::Budget::new(yaml::LIMITS);
        let meaning = parser.config(&text, &budget, &mut 0).unwrap()[0].meaning.clone();
        prop_assert_eq!(&parser.document(&meaning, &budget).unwrap().meaning, &meaning);
    }

    #[test]
    fn a_damaged_live_config_rolls_or_not_but_never_panics(at in 0..6000_usize, cut in 0..40_usize, junk in "[ -~\n]{0,8}") {
        static CONFIG: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| World::example().resolved().rendering.config);
        let mut config = CONFIG.clone();
        let at = at % config.len();
        config.replace_range(at..(at + cut).min(config.len()), &junk);
        let world = World::example().with(token_secret("clusters-acme", "0123abcd", &config, &junk));
        prop_assert!(!world.reasons().is_empty());
    }

    #[test]
    fn an_accepted_proxy_url_reads_back_the_same(rest in "[a-c0-9:@%\\[\\]/'$ é]{0,12}") {
        if let Some(written) = Url::after_scheme(&rest, 80).map(|url| url.without_scheme()) {
            prop_assert_eq!(Url::after_scheme(&written, 0).map(|url| url.without_scheme()), Some(written));
        }
        let masked = crate::mask::mask(&format!("{rest} password={rest}!"));
        prop_assert!(!masked.contains('!'));
    }
}
