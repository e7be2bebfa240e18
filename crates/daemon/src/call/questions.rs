//! `ask_user_question`, and `report_ambiguity`, which a subagent has in its place.

use palier_api::v1::tool_result::Output;
use palier_api::v1::{self, Choice, ErrorCode, Question, QuestionOption, Risk, Status, prompt};
use palier_store::{Event, EventOutcome, Kind};
use serde_json::json;

use super::approval::{Reply, declined, person};
use super::context::Call;
use super::other_option::means_other;
use crate::limits;
use crate::outcome::{Done, Outcome, Stopped};
use crate::prompts::{check_length, require_text};
use crate::sync::lock;

impl Call {
    pub async fn ask_questions(&self, arguments: v1::AskUserQuestionArgs) -> Outcome {
        let mut questions = arguments.questions;
        if !(1..=limits::QUESTIONS).contains(&questions.len()) {
            return Err(Stopped::invalid(format!("`questions` must hold from 1 to {} questions.", limits::QUESTIONS)));
        }
        for question in &mut questions {
            arrange(question, self.session.rights.max_options).map_err(Stopped::invalid)?;
        }
        self.count_questions(questions.len())?;
        for question in &questions {
            let labels: Vec<_> = question.options.iter().map(|option| self.loggable(option.label.clone())).collect();
            let subject = self.loggable(question.question.clone());
            self.record(Event { subject, detail: json!({ "options": labels }), ..self.event(Kind::Question) });
        }

        let shown = v1::AskUserQuestionArgs { questions: questions.clone() };
        let advice = format!("This is not an answer. {}", defaults(&questions));
        let answer = match self.prompt(prompt::Kind::Questions(shown)).await? {
            Reply::Yes(answer) => answer,
            Reply::No(answer) => {
                return Err(self.refuse(Status::Declined, &person(&answer), declined(&answer, "Nothing was chosen.")));
            }
            Reply::Nobody => {
                // Nobody was interrupted, so these do not count against the cap.
                *lock(&self.session.questions_asked) -= questions.len();
                let message = format!("Nobody is there to ask: `palier approve` is not running. {advice}");
                return Err(self.refuse(Status::NoApprover, "no approver", message));
            }
            Reply::Expired => {
                return Err(self.refuse(
                    Status::Expired,
                    "the approval timeout",
                    format!("Nobody answered in time. {advice}"),
                ));
            }
        };
        let answers: Vec<_> =
            questions.iter().zip(&answer.choices).map(|(question, choice)| answer_to(question, choice)).collect();
        for given in &answers {
            let (subject, detail) =
                (self.loggable(given.question.clone()), json!({ "answer": self.loggable(given.answer.clone()) }));
            self.record(Event {
                subject,
                detail,
                outcome: EventOutcome::Ok.into(),
                by: person(&answer),
                ..self.event(Kind::Answer)
            });
        }
        Ok(Done { output: Output::AskUserQuestion(v1::AskUserQuestionOutput { answers }), note: String::new() })
    }

    fn count_questions(&self, count: usize) -> Outcome<()> {
        let mut asked = lock(&self.session.questions_asked);
        if let Some(cap) = self.session.rights.max_questions.filter(|cap| *asked + count > *cap as usize) {
            let left = (cap as usize).saturating_sub(*asked);
            let first = if left > 0 {
                format!("Ask only the {left} that matter most. For the rest, take")
            } else {
                "Take".to_owned()
            };
            return Err(Stopped::error(
                ErrorCode::LimitReached,
                format!(
                    "Nobody was asked: this session may ask {cap} questions, and has asked {asked}. {first} the most \
                 cautious option, and record that choice."
                ),
            ));
        }
        *asked += count;
        Ok(())
    }

    pub fn report_ambiguity(&self, arguments: v1::ReportAmbiguityArgs) -> Outcome {
        let v1::ReportAmbiguityArgs { question, options, default_taken, reason } = arguments;
        let mut question = Question { question, options, ..Question::default() };
        // Held to the caps of the agent that may come to ask it.
        let asker = self.session.lineage().last().unwrap_or(&self.session);
        arrange(&mut question, asker.rights.max_options).map_err(Stopped::invalid)?;
        require_text("default_taken", &default_taken).and(require_text("reason", &reason)).map_err(Stopped::invalid)?;

        let labels: Vec<_> = question.options.iter().map(|option| self.loggable(option.label.clone())).collect();
        let [taken, why] = [&default_taken, &reason].map(|text| self.loggable(text.clone()));
        let detail = json!({ "options": labels, "default_taken": taken, "reason": why });
        self.record(Event { detail, ..self.event(Kind::Report) });
        let (session_id, agent) = (self.session.id().to_owned(), self.session.rights.name.clone());
        let ambiguity = v1::Ambiguity { session_id, agent, question: Some(question), default_taken, reason };
        let kept = self.session.report(&v1::Reports { ambiguities: vec![ambiguity], ..v1::Reports::default() });
        let reader =
            if kept && self.session.parent.is_some() { "for the agent that started you" } else { "in the log" };
        Ok(Done {
            output: Output::ReportAmbiguity(v1::ReportAmbiguityOutput {}),
            note: format!("Recorded {reader}. Go on with your choice."),
        })
    }
}

/// Checks a question, and puts its default first.
fn arrange(question: &mut Question, max_options: u32) -> Result<(), String> {
    require_text("question", &question.question)?;
    check_length("header", question.header())?;
    // As an option, "Other" would give the model that one word and no answer.
    let offered = question.options.len();
    question.options.retain(|option| !means_other(&option.label));
    let count = question.options.len();
    if count < offered {
        question.hide_other = None;
    }
    if count > max_options as usize {
        return Err(format!(
            "`options` has {count} entries, and a question can have {max_options}. Keep the likeliest, or split the \
             question; the user can always answer \"Other\"."
        ));
    }
    for (position, option) in question.options.iter().enumerate() {
        require_text("label", &option.label)?;
        check_length("description", option.description())?;
        let same = |earlier: &QuestionOption| earlier.label.trim().to_lowercase() == option.label.trim().to_lowercase();
        if question.options[..position].iter().any(same) {
            return Err(format!("Two options have the `label` {:?}. Give each its own.", option.label));
        }
    }
    // The first option stays the default unless it is marked riskier than another.
    let keeps_first = question.options.first().is_some_and(|first| first.risk() == Risk::Unspecified);
    question.options[usize::from(keeps_first)..].sort_by_key(|option| match option.risk() {
        Risk::Safe => 0,
        Risk::Low => 1,
        Risk::Unspecified => 2,
        Risk::High => 3,
    });
    Ok(())
}

fn defaults(questions: &[Question]) -> String {
    let sentence = |question: &Question| match question.options.first() {
        Some(first) => format!("The default for {:?} is {:?}. ", question.question, first.label),
        None => format!("{:?} has no default. ", question.question),
    };
    questions.iter().map(sentence).collect::<String>()
        + "If you go on, take the most cautious option and record that choice."
}

fn answer_to(question: &Question, choice: &Choice) -> v1::Answer {
    let chosen = (0..).zip(&question.options).filter(|(position, _)| choice.options.contains(position));
    let labels: Vec<_> = chosen.map(|(_, option)| option.label.clone()).collect();
    let answer = labels.iter().chain(&choice.other).map(String::as_str).collect::<Vec<_>>().join(", ");
    v1::Answer { question: question.question.clone(), answer, is_other: choice.other.is_some(), labels }
}
