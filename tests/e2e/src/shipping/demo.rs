use towline_testbed::prelude::*;

fn demo(args: &[&str]) -> Output {
    let mut demo = command(binary("towline-demo"));
    capture(demo.env("TOWLINE_BIN", binary("towline").parent().unwrap()).args(args))
}

#[track_caller]
fn assert_says(output: &Output, lines: &[&str]) {
    for line in lines {
        assert!(
            output.stdout.contains(line) || output.stderr.contains(line),
            "{line}: {output:#?}"
        );
    }
}

#[test]
fn the_demo_installs_upgrades_and_renders() {
    let output = demo(&[]);
    assert_eq!(output.code, 0, "{output:#?}");
    let story = [
        "Deployment greeter",
        "installed greeter.v0.1.0",
        "upgraded to greeter.v0.2.0",
        "HAProxy image",
    ];
    assert_says(&output, &story);
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_the_demo_takes_a_users_bundles() {
    let output = demo(&[corpus("operators/bundles/etcd").to_str().unwrap()]);
    assert_eq!(output.code, 0, "{output:#?}");
    assert_says(&output, &["installed etcdoperator.v0.9.2", "upgraded to etcdoperator.v0.9.4"]);
}

#[test]
fn the_demo_names_a_folder_or_package_that_is_not_there() {
    let (missing, examples) = (scratch("demo").join("nowhere"), repository("examples/bundles"));
    for (args, named) in [
        ([missing.to_str().unwrap(), ""], "nowhere"),
        ([examples.to_str().unwrap(), "greter"], "they hold: greeter"),
    ] {
        let output = demo(&args);
        assert_eq!(output.code, 1, "{output:#?}");
        assert_says(&output, &[named]);
    }
}
