use towline_testbed::prelude::*;

fn demo_command(args: &[&str]) -> std::process::Command {
    let mut demo = command(binary("towline-demo"));
    demo.env("TOWLINE_BIN", binary("towline").parent().unwrap()).args(args);
    demo
}

fn demo(args: &[&str]) -> Output {
    capture(&mut demo_command(args))
}

/// Each command of a page's `console` blocks, with the lines that it is said to print.
fn transcript(page: &str) -> Vec<(&str, Vec<&str>)> {
    let blocks = page.split("```console").skip(1).filter_map(|rest| rest.split("```").next());
    let commands = blocks.flat_map(|block| block.split("\n$ ").skip(1));
    commands
        .filter_map(|text| text.split_once('\n').or(Some((text, ""))))
        .map(|(line, said)| (line, said.lines().collect()))
        .collect()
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
fn the_demo_installs_upgrades_and_renders_and_the_tutorial_goes_on_from_there() {
    let environment = scratch("demo").join("demo.env");
    let demo = Process::spawn("demo", demo_command(&["", "", environment.to_str().unwrap()]));
    demo.wait_for_log("The cluster stays up");
    let story = [
        "Deployment greeter",
        "installed greeter.v0.1.0",
        "upgraded to greeter.v0.2.0",
        "HAProxy image",
    ];
    assert!(story.iter().all(|line| demo.log().contains(line)), "{}", demo.log());

    let page = std::fs::read_to_string(repository("docs/tutorial.md")).unwrap();
    assert!(transcript(&page).len() >= 10);
    let shell = |line: &str| {
        capture(command("sh").args(["-c", &format!(". \"$0\" && {line} 2>&1")]).arg(&environment))
    };
    for (line, said) in transcript(&page) {
        // A plan that has yet to verify its objects would restore what the reader deletes.
        if line.starts_with("kubectl") {
            eventually_eq(false, || {
                shell("kubectl get installplans -A -o jsonpath='{..phase}'")
                    .stdout
                    .contains("Installing")
            });
        }
        // A reader is slower than a test, so a command is repeated until Towline has caught up.
        eventually_eq(None::<String>, || {
            let output = shell(line);
            let mut parts = said.iter().flat_map(|said| said.split('…'));
            (!parts.all(|part| output.stdout.contains(part.trim())))
                .then(|| format!("$ {line}\n{}", output.stdout))
        });
    }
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
