//! `towline search`.

use std::process::ExitCode;

use serde::Serialize;

use super::{Found, Source, summary};
use crate::output::{FormatFlag, Layout, Report, eprint_line};

/// A table cuts descriptions after this many characters.
const DESCRIPTION_WIDTH: usize = 60;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Words that a package's name, display name, one-line description, keywords or provider must all have, in any case
    text: Vec<String>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    output: FormatFlag,
}

#[derive(Serialize)]
struct Results {
    packages: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    catalog: String,
    /// That of the default channel's head.
    version: String,
    default_channel: String,
    channels: Vec<String>,
    provider: String,
    description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    deprecation: Option<String>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let text = args.text.join(" ").to_lowercase();
    let words: Vec<_> = text.split_whitespace().collect();
    let mut packages: Vec<_> =
        args.source.read(None)?.iter().filter_map(|found| row(found, &words)).collect();
    // A match in the name comes first.
    packages.sort_by_cached_key(|row| {
        (!words.iter().all(|word| row.name.contains(word)), row.name.clone())
    });
    if packages.is_empty() {
        eprint_line!("No package was found.");
    }
    args.output.show(&Results { packages })?;
    Ok(ExitCode::SUCCESS)
}

fn row(Found { catalog, overview }: &Found, words: &[&str]) -> Option<Row> {
    let status = &overview.status;
    let csv = &status.channel_by_default()?.description;
    let description = summary(csv);
    let searched = [
        &status.package_name,
        &csv.display_name,
        &description,
        &status.provider.name,
        &csv.keywords.join(" "),
    ];
    let searched = searched.map(|text| text.to_lowercase()).join(" ");
    words.iter().all(|word| searched.contains(word)).then(|| Row {
        name: status.package_name.clone(),
        catalog: catalog.clone(),
        version: csv.version.clone(),
        default_channel: status.default_channel.clone(),
        channels: status.channels.iter().map(|channel| channel.name.clone()).collect(),
        provider: status.provider.name.clone(),
        description,
        deprecation: status.deprecation.as_ref().map(|deprecation| deprecation.message.clone()),
    })
}

impl Report for Results {
    fn text(&self, layout: Layout) -> String {
        let cells = |row: &Row| {
            let mark = if row.deprecation.is_some() { "(deprecated) " } else { "" };
            let mut description = format!("{mark}{}", row.description);
            if description.chars().count() > DESCRIPTION_WIDTH {
                description = format!("{description:.width$}…", width = DESCRIPTION_WIDTH - 1);
            }
            let others = match row.channels.len() {
                0 | 1 => String::new(),
                all => format!(" (+{})", all - 1),
            };
            [
                row.name.clone(),
                row.version.clone(),
                row.default_channel.clone() + &others,
                row.catalog.clone(),
                description,
            ]
        };
        if self.packages.is_empty() {
            return String::new();
        }
        layout.table(
            ["NAME", "VERSION", "CHANNEL", "CATALOG", "DESCRIPTION"],
            self.packages.iter().map(cells),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packages_fit_the_terminal() {
        let row = |name: &str, description: &str, deprecation: Option<&str>| Row {
            name: name.into(),
            catalog: "openshift-marketplace/community-operators".into(),
            version: "1.16.1".into(),
            default_channel: "stable".into(),
            channels: vec!["candidate".into(), "stable".into()],
            provider: String::new(),
            description: description.into(),
            deprecation: deprecation.map(String::from),
        };
        let long =
            "Issues and renews certificates from many authorities, and keeps them in Secrets";
        let packages =
            vec![row("cert-manager", long, None), row("etcd", "Runs etcd", Some("It has ended"))];
        crate::output::assert_snapshot("search", &Results { packages });
    }
}
