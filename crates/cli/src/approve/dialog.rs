//! The exchange over one prompt: what to ask next, and what each line typed in reply means.

use palier_api::v1::prompt::Kind;
use palier_api::v1::{self, Verdict};
use palier_text::prompt::{self, ANSWERS};

use super::choice;
use super::rows::Rows;

/// Refuses to answer questions. It starts with a slash because "no" is often an answer.
const DECLINE: &str = "/decline";

pub struct Dialog {
    pub prompt: v1::Prompt,
    /// One for each question that has been answered.
    choices: Vec<v1::Choice>,
    /// The options that were chosen along with "Other", while its text is awaited.
    with_other: Option<Vec<u32>>,
}

/// What a line led to.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// The same question is still open. This says why.
    Again(&'static str),
    /// There is another question to show.
    Next,
    /// The prompt has its answer.
    Done(v1::AnswerPromptRequest),
}

enum Topic<'a> {
    Approval(&'a v1::Approval),
    /// The question that is open, and how many there are.
    Question(&'a v1::Question, usize),
}

impl Dialog {
    /// `None` for a kind of prompt that this version cannot show, and so must not answer.
    pub fn new(prompt: v1::Prompt) -> Option<Self> {
        let known = match prompt.kind.as_ref()? {
            Kind::Approval(_) => true,
            Kind::Questions(asked) => !asked.questions.is_empty(),
        };
        known.then_some(Self { prompt, choices: Vec::new(), with_other: None })
    }

    /// Goes back to the first question.
    pub fn restart(&mut self) {
        self.choices.clear();
        self.with_other = None;
    }

    pub fn is_approval(&self) -> bool {
        matches!(self.topic(), Topic::Approval(_))
    }

    /// What to show for the open question, on rows of `width` columns.
    pub fn rows(&self, width: usize) -> Rows {
        Rows::new(prompt::pages(&self.prompt).swap_remove(self.choices.len()), width)
    }

    /// The line that lists the possible answers.
    pub fn invitation(&self) -> String {
        match self.topic() {
            Topic::Approval(approval) => {
                format!("Allow? {}:", Vec::from_iter(prompt::answers(approval).map(|answer| answer.hint)).join(", "))
            }
            Topic::Question(question, _) if question.options.is_empty() || self.with_other.is_some() => {
                "Your answer, in your own words (or /decline):".to_owned()
            }
            Topic::Question(question, _) if question.multi_select() => {
                "Your answer: numbers or labels with commas, or all (Enter = 1, or /decline):".to_owned()
            }
            Topic::Question(..) => "Your answer: a number or a label (Enter = 1, or /decline):".to_owned(),
        }
    }

    /// Takes one line that the person entered.
    pub fn reply(&mut self, line: &str) -> Step {
        let line = line.trim();
        let (word, rest) = line.split_once([' ', ',', ':']).map_or((line, ""), |(word, rest)| (word, rest.trim()));
        let word = word.to_lowercase();
        let (question, count) = match self.topic() {
            Topic::Question(..) if word == DECLINE => return self.done(Verdict::Decline, rest),
            Topic::Question(question, count) => (question, count),
            Topic::Approval(approval) => return self.decide(approval, &word, rest),
        };
        let choice = if question.options.is_empty() || self.with_other.is_some() {
            if line.is_empty() {
                return Step::Again("An empty line is not an answer.");
            }
            v1::Choice { options: self.with_other.take().unwrap_or_default(), other: Some(line.to_owned()) }
        } else {
            let mut picked = match choice::pick(question, line) {
                Ok(picked) => picked,
                Err(why) => return Step::Again(why),
            };
            let wants_other = picked.remove(&question.options.len());
            let options = picked.into_iter().map(|position| position as u32).collect();
            if wants_other {
                self.with_other = Some(options);
                return Step::Again("You chose Other.");
            }
            v1::Choice { options, other: None }
        };
        if self.choices.len() + 1 < count {
            self.choices.push(choice);
            return Step::Next;
        }
        let choices = self.choices.iter().cloned().chain([choice]).collect();
        Step::Done(v1::AnswerPromptRequest { choices, ..self.answer(Verdict::Once) })
    }

    fn decide(&self, approval: &v1::Approval, word: &str, rest: &str) -> Step {
        let typed = ANSWERS.iter().find(|answer| word == answer.word || word == &answer.word[..1]);
        let is_offered = |verdict| prompt::answers(approval).any(|answer| answer.verdict == verdict);
        // A yes with more after it may be "yes, but ...", which cannot be honoured.
        match (typed.map(|answer| answer.verdict), rest) {
            (Some(Verdict::Decline), reason) => self.done(Verdict::Decline, reason),
            (Some(yes), "") if is_offered(yes) => self.done(yes, ""),
            (Some(Verdict::Session), "") => Step::Again("This request cannot be allowed for the session."),
            (Some(Verdict::Always), "") => Step::Again("This request cannot be allowed always."),
            _ => Step::Again("That is not one of the answers."),
        }
    }

    fn done(&self, verdict: Verdict, reason: &str) -> Step {
        Step::Done(v1::AnswerPromptRequest { reason: reason.to_owned(), ..self.answer(verdict) })
    }

    fn answer(&self, verdict: Verdict) -> v1::AnswerPromptRequest {
        v1::AnswerPromptRequest { prompt_id: self.prompt.id.clone(), verdict: verdict.into(), ..Default::default() }
    }

    fn topic(&self) -> Topic<'_> {
        match self.prompt.kind.as_ref().expect("a dialog is made only for a prompt of a known kind") {
            Kind::Approval(approval) => Topic::Approval(approval),
            Kind::Questions(asked) => Topic::Question(&asked.questions[self.choices.len()], asked.questions.len()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(scopes: &[&str], line: &str) -> Option<(Verdict, String)> {
        let session_scopes = scopes.iter().map(|scope| (*scope).to_owned()).collect();
        let kind = Some(Kind::Approval(v1::Approval { session_scopes, ..Default::default() }));
        match Dialog::new(v1::Prompt { kind, ..Default::default() }).unwrap().reply(line) {
            Step::Done(answer) => Some((answer.verdict(), answer.reason)),
            _ => None,
        }
    }

    #[test]
    fn only_a_plain_yes_approves() {
        assert_eq!(verdict(&[], " Y "), Some((Verdict::Once, String::new())));
        assert_eq!(verdict(&["ls"], "s"), Some((Verdict::Session, String::new())));
        assert_eq!(verdict(&[], "no, use Git"), Some((Verdict::Decline, "use Git".to_owned())));
        for line in ["", "s", "a", "yy", "yes but not the tests", "1", "\u{1b}[0n"] {
            assert_eq!(verdict(&[], line), None, "{line}");
        }
    }
}
