//! Asking a person about the hosts that a wrapped program lacks. It cannot ask for them itself, as a tool call can.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use palier_api::v1::{self, Status};
use palier_policy::{Access, Decision, Hosts, Scope, is_public};
use palier_proxy::{Answer, Asker};
use palier_store::EventOutcome;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::context::Call;
use crate::sync::lock;

/// How many prompts one program can have waiting. It must not be able to bury the ones that matter.
const MAX_WAITING: usize = 16;
/// How many answers are remembered. Past that, nobody is asked any more.
const MAX_ANSWERS: usize = 1024;

#[derive(Default)]
struct Requests {
    /// The answer for each host, which is [`Answer::Later`] while it has none.
    answers: BTreeMap<String, watch::Receiver<Answer>>,
    prompts: JoinSet<()>,
}

impl Call {
    /// What the proxy turns to. An answer holds until that is dropped, which also withdraws the prompts.
    pub fn host_asker(&self) -> Arc<Asker> {
        let (call, requests) = (self.clone(), Mutex::<Requests>::default());
        Arc::new(move |hosts| {
            let (answer, can_wait) = (call.answer_for(hosts, &mut lock(&requests)), call.prompts.has_watchers());
            Box::pin(async move {
                let Some(mut answer) = answer else { return Answer::No };
                // With nobody at `palier approve`, a check for updates would hold the program up for minutes.
                answer.wait_for(|answer| *answer != Answer::Later || !can_wait).await.map_or(Answer::No, |it| *it)
            })
        })
    }

    fn answer_for(
        &self,
        hosts: Hosts,
        Requests { answers, prompts }: &mut Requests,
    ) -> Option<watch::Receiver<Answer>> {
        while prompts.try_join_next().is_some() {}
        // A prompt that has expired is shown again when the host is next wanted.
        answers.retain(|_, answer| *answer.borrow() != Answer::Later || answer.has_changed().is_ok());
        let (name, is_refused) = (hosts.to_string(), self.session.wrap.iter().any(|wrap| wrap.refused.covers(&hosts)));
        if !answers.contains_key(&name) && !is_refused && prompts.len() < MAX_WAITING && answers.len() < MAX_ANSWERS {
            let (answer, receiver) = watch::channel(Answer::Later);
            answers.insert(name.clone(), receiver);
            let call = Self { subject: name.clone(), ..self.clone() };
            prompts.spawn(async move {
                _ = answer.send(call.ask_for_hosts(hosts).await);
            });
        }
        answers.get(&name).cloned()
    }

    async fn ask_for_hosts(&self, hosts: Hosts) -> Answer {
        let is_local = !hosts.forwards().is_empty() || hosts.addresses().any(|address| !is_public(address));
        let mut warnings =
            vec!["It could send there whatever it can read. A yes holds until the program ends.".to_owned()];
        warnings.extend(is_local.then(|| "This address is on your own machine or network.".to_owned()));
        let summary = format!("Connect to {hosts}");
        let approval = v1::Approval { summary, host: hosts.to_string(), warnings, ..v1::Approval::default() };
        let access = Access::Host(hosts);
        let scopes = Vec::from_iter(self.session.rights.remember.then(|| Scope::Access(access.clone())));
        let decide = |scopes: Vec<Scope>| std::future::ready(self.session.rights.decide_access(&access, &scopes));
        let approved = match decide(self.session.scopes()).await {
            Decision::Allow { rule } => Ok(rule),
            _ => self.approve(approval, scopes, decide).await,
        };
        match approved {
            Ok(by) => {
                self.record(self.decision(EventOutcome::Allowed, &by));
                Answer::Yes
            }
            Err(stopped) if stopped.status == Status::Declined => Answer::No,
            Err(_) => Answer::Later,
        }
    }
}
