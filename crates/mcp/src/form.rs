//! The fields of an elicitation, and the answer that they amount to.
//!
//! Only strings, string enums and booleans are used, which every revision of the protocol has.

use palier_api::v1::{self, Verdict, prompt::Kind};
use palier_text::escape;
use palier_text::prompt::{self, Purpose};
use rmcp::model::{ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationSchema};
use serde_json::{Map, Value, json};

use crate::message::{self, Message};

/// The elicitation that asks what `prompt` does.
pub fn request(prompt: &v1::Prompt) -> Result<ElicitRequest, String> {
    let Message { text: message, essential_rows } = message::compose(&prompt::pages(prompt)).ok_or(UNKNOWN)?;
    let mut form = Form::default();
    match prompt.kind.as_ref().ok_or(UNKNOWN)? {
        Kind::Approval(approval) => form.add_decision(approval, essential_rows),
        Kind::Questions(asked) => {
            for (question, number) in asked.questions.iter().zip(1..) {
                let title = if asked.questions.len() > 1 { format!("Question {number}: ") } else { String::new() };
                form.add_question(question, number, &title);
            }
        }
    }
    let requested_schema = form.into_schema().map_err(|error| format!("its form cannot be made ({error})"))?;
    Ok(ElicitRequest::new(ElicitRequestParams::FormElicitationParams { meta: None, message, requested_schema }))
}

const UNKNOWN: &str = "the daemon is newer than this server, and asks something that it does not know";

#[derive(Default)]
struct Form {
    fields: Map<String, Value>,
    required: Vec<String>,
}

impl Form {
    fn add(&mut self, name: String, field: Value) {
        self.fields.insert(name, field);
    }

    /// A client that cuts the message short still shows a field's title, so that says how much there is to read.
    fn add_decision(&mut self, approval: &v1::Approval, rows: usize) {
        let what = match Purpose::of(approval) {
            Purpose::Run => &escape::line(&approval.tool),
            Purpose::Connect => "the connection",
            Purpose::ApplyEffects => "the changes",
            Purpose::ReleaseHeld => "the changes to protected files",
        };
        let title = format!("Allow {what}? ({rows} {} to read)", if rows == 1 { "row" } else { "rows" });
        let mut offered: Vec<_> = prompt::answers(approval).map(|answer| answer.name).collect();
        // "no" goes first, since some clients start with the first entry selected.
        offered.rotate_right(1);
        let mut decision = json!({ "type": "string", "title": title, "enum": offered });
        if !approval.session_scopes.is_empty() {
            let scopes = Vec::from_iter(prompt::scopes(approval)).join("; ");
            decision["description"] = format!("For this session: {}", escape::line(&scopes)).into();
        }
        // Required, and with no default: a client that accepts a form as it stands has not said yes.
        self.add("decision".to_owned(), decision);
        self.required.push("decision".to_owned());
        self.add("reason".to_owned(), json!({ "type": "string", "title": "If not, why?" }));
    }

    fn add_question(&mut self, question: &v1::Question, number: usize, title: &str) {
        let labels = labels(question);
        let name = format!("answer_{number}");
        let asked = escape::line(&question.question);
        if labels.is_empty() {
            self.add(
                name.clone(),
                json!({ "type": "string", "title": format!("{title}Your answer"), "description": asked }),
            );
            return self.required.push(name);
        }
        if question.multi_select() {
            for (label, position) in labels.iter().zip(1..) {
                let mut field = json!({ "type": "boolean", "title": format!("{title}{label}"), "default": false });
                if position == 1 {
                    field["description"] = asked.as_str().into();
                }
                self.add(format!("{name}_{position}"), field);
            }
        } else {
            let title = format!("{title}Your choice");
            let field =
                json!({ "type": "string", "title": title, "description": asked, "enum": labels, "default": labels[0] });
            self.add(name.clone(), field);
            self.required.extend(question.hide_other().then(|| name.clone()));
        }
        if !question.hide_other() {
            self.add(
                format!("{name}_other"),
                json!({ "type": "string", "title": format!("{title}Or your own words") }),
            );
        }
    }

    fn into_schema(self) -> serde_json::Result<ElicitationSchema> {
        let order = self.fields.keys().cloned().collect();
        let schema = json!({ "type": "object", "properties": self.fields, "required": self.required });
        let mut schema: ElicitationSchema = serde_json::from_value(schema)?;
        schema.property_order = Some(order);
        Ok(schema)
    }
}

/// The numbers match those in the message, and keep apart two labels that are shown alike.
fn labels(question: &v1::Question) -> Vec<String> {
    let label = |(at, option): (usize, &v1::QuestionOption)| {
        format!("{}{}. {}", at + 1, prompt::risk(option), escape::line(&option.label))
    };
    question.options.iter().enumerate().map(label).collect()
}

/// What the person said, or why the client's reply cannot be taken for that.
pub fn answer(prompt: &v1::Prompt, result: &ElicitResult) -> Result<v1::AnswerPromptRequest, String> {
    let content = result.content.as_ref().unwrap_or(&Value::Null);
    let verdict = |verdict: Verdict| v1::AnswerPromptRequest {
        verdict: verdict.into(),
        reason: words(&content["reason"]).filter(|_| verdict == Verdict::Decline).unwrap_or_default().to_owned(),
        ..Default::default()
    };
    if result.action != ElicitationAction::Accept {
        return Ok(verdict(Verdict::Decline));
    }
    match prompt.kind.as_ref().ok_or(UNKNOWN)? {
        Kind::Approval(approval) => {
            let chosen = prompt::answers(approval).find(|answer| content["decision"] == answer.name);
            chosen
                .map(|chosen| verdict(chosen.verdict))
                .ok_or_else(|| mismatch("`decision` is not one of those offered"))
        }
        Kind::Questions(asked) => {
            let choices = asked.questions.iter().zip(1..).map(|(question, at)| choice(question, at, content));
            Ok(v1::AnswerPromptRequest { choices: choices.collect::<Result<_, _>>()?, ..verdict(Verdict::Once) })
        }
    }
}

fn choice(question: &v1::Question, number: usize, content: &Value) -> Result<v1::Choice, String> {
    let name = format!("answer_{number}");
    let mut other = words(&content[format!("{name}_other")]).map(str::to_owned);
    let mut options = Vec::new();
    if question.options.is_empty() {
        other = words(&content[&name]).map(str::to_owned);
    } else if question.multi_select() {
        options.extend((0..question.options.len()).filter(|at| content[format!("{name}_{}", at + 1)] == true));
    } else if let Some(chosen) = content[&name].as_str().filter(|chosen| !chosen.is_empty()) {
        let at = labels(question).iter().position(|label| label == chosen);
        match (at.ok_or_else(|| mismatch(&format!("`{name}` is not one of those offered")))?, &mut other) {
            (at, None) => options.push(at),
            // The form starts with the first option chosen. Any other is the person's doing, and part of their words.
            (0, Some(_)) => {}
            (at, Some(other)) => *other = format!("{}, {other}", question.options[at].label),
        }
    }
    if options.is_empty() && other.is_none() {
        return Err(mismatch(&format!("question {number} has no answer")));
    }
    Ok(v1::Choice { options: options.into_iter().map(|at| at as u32).collect(), other })
}

fn words(field: &Value) -> Option<&str> {
    field.as_str().map(str::trim).filter(|words| !words.is_empty())
}

pub fn mismatch(how: &str) -> String {
    format!("the MCP client's answer does not fit the form ({how})")
}
