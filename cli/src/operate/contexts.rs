//! Asks several management clusters side by side, each through a context of the kubeconfig.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde::Serialize;

use crate::cluster::ClusterFlags;
use crate::output::{eprint_line, plain};
use crate::services::NoMatch;

const PARALLEL_CONTEXTS: usize = 32;
const TIME_LIMIT: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
#[command(mut_arg("context", |flag| flag.help("The kubeconfig's context to use. Repeat it to merge the answers of several")))]
pub(super) struct ContextFlags {
    /// Merge the answers of every context in the kubeconfig
    #[arg(long, conflicts_with = "context")]
    all_contexts: bool,
    /// The contexts without a match that were last named, so that a wait does not repeat them.
    #[arg(skip)]
    unmatched: Mutex<Vec<String>>,
}

/// A context that gave no answer, and why.
#[derive(Serialize)]
pub(super) struct Unanswered {
    pub(super) context: String,
    pub(super) message: String,
}

/// Each answer has the name of its context, which is empty if only one was asked.
pub(super) type Answers<T> = (Vec<(String, T)>, Vec<Unanswered>);

impl ContextFlags {
    /// With one context, its error is the command's.
    ///
    /// With several, a name or a selector need match in only one, so the others are named and are no fault.
    pub(super) async fn ask<T>(
        &self,
        cluster: &ClusterFlags,
        ask: impl AsyncFn(ClusterFlags) -> anyhow::Result<T>,
    ) -> anyhow::Result<Answers<T>> {
        if !self.all_contexts && cluster.contexts().len() < 2 {
            return Ok((vec![(String::new(), ask(cluster.clone()).await?)], Vec::new()));
        }
        let contexts = BTreeSet::from_iter(if self.all_contexts {
            cluster.known_contexts()?
        } else {
            cluster.contexts().to_vec()
        });
        ensure!(!contexts.is_empty(), "the kubeconfig has no context");
        ensure!(!contexts.contains(""), "one --context is empty");
        let ask_one = async |context: String| {
            let answer = tokio::time::timeout(TIME_LIMIT, ask(cluster.in_context(&context))).await;
            (
                context,
                answer.unwrap_or_else(|_| Err(anyhow!("it did not answer within {TIME_LIMIT:?}"))),
            )
        };
        let outcomes: Vec<_> =
            stream::iter(contexts).map(ask_one).buffered(PARALLEL_CONTEXTS).collect().await;

        let (mut answers, mut unanswered) = (Vec::new(), Vec::new());
        let (mut unmatched, mut no_match) = (Vec::new(), None);
        for (context, outcome) in outcomes {
            match outcome {
                Ok(answer) => answers.push((context, answer)),
                Err(error) if error.is::<NoMatch>() => {
                    unmatched.push(context);
                    no_match = no_match.or(Some(error));
                }
                Err(error) => {
                    unanswered.push(Unanswered { context, message: format!("{error:#}") })
                }
            }
        }
        if let Some(error) = no_match {
            if answers.is_empty() && unanswered.is_empty() {
                return Err(error.context("in every context"));
            }
            if std::mem::replace(&mut *self.unmatched.lock(), unmatched.clone()) != unmatched {
                eprint_line!("Nothing that you may see matches in {}.", unmatched.join(", "));
            }
        }
        Ok((answers, unanswered))
    }
}

impl Unanswered {
    pub(super) fn line(&self) -> String {
        plain(&format!("No answer from the context {}: {}", self.context, self.message)) + "\n"
    }
}
