//! Works out which of a question's options a person meant. When in doubt it picks none.

use std::collections::BTreeSet;

use palier_api::v1::Question;

const NO_FIT: &str = "That fits no option.";
const SEVERAL_FIT: &str = "That fits several options: give a number after #, such as #1.";

/// Positions from 0. The one after the last option is "Other".
pub type Picked = BTreeSet<usize>;

/// The options that `typed` names, or why the question must be asked again. An empty line takes the default.
pub fn pick(question: &Question, typed: &str) -> Result<Picked, &'static str> {
    let typed = typed.trim().to_lowercase();
    if typed.is_empty() {
        return Ok(Picked::from([0]));
    }
    let mut labels: Vec<_> = question.options.iter().map(|option| option.label.trim().to_lowercase()).collect();
    labels.extend((!question.hide_other()).then(|| "other".to_owned()));

    // A label may hold commas, or be "all".
    if labels.contains(&typed) {
        return Ok(Picked::from([one(&labels, &typed)?]));
    }
    if typed == "all" && question.multi_select() {
        return Ok((0..question.options.len()).collect());
    }
    let only_numbers = typed.chars().all(|c| c.is_ascii_digit() || " ,#".contains(c));
    let parts = typed.split(|c| c == ',' || (c == ' ' && only_numbers)).map(str::trim).filter(|part| !part.is_empty());
    let picked: Picked = parts.map(|part| one(&labels, part)).collect::<Result<_, _>>()?;
    match picked.len() {
        0 => Err(NO_FIT),
        2.. if !question.multi_select() => Err("Choose only one option."),
        _ => Ok(picked),
    }
}

/// A number or a whole label, else the start of a label. `#2` is always a number, for when labels are numbers too.
fn one(labels: &[String], typed: &str) -> Result<usize, &'static str> {
    let number = |text: &str| text.parse::<usize>().ok()?.checked_sub(1).filter(|position| *position < labels.len());
    if let Some(position) = typed.strip_prefix('#').and_then(number) {
        return Ok(position);
    }
    let fitting = |fits: &dyn Fn(&str) -> bool| Picked::from_iter((0..labels.len()).filter(|at| fits(&labels[*at])));
    let mut picked = fitting(&|label| label == typed);
    picked.extend(number(typed));
    if picked.is_empty() && typed.parse::<usize>().is_err() {
        picked = fitting(&|label| label.starts_with(typed));
    }
    match (picked.pop_first(), picked.is_empty()) {
        (Some(position), true) => Ok(position),
        (Some(_), false) => Err(SEVERAL_FIT),
        (None, _) => Err(NO_FIT),
    }
}

#[cfg(test)]
mod tests {
    use palier_api::v1::QuestionOption;

    use super::*;

    fn question(labels: &[&str]) -> Question {
        let option = |label: &&str| QuestionOption { label: (*label).to_owned(), ..Default::default() };
        Question { options: labels.iter().map(option).collect(), ..Default::default() }
    }

    fn picked(question: &Question, typed: &str) -> Result<Vec<usize>, &'static str> {
        pick(question, typed).map(Vec::from_iter)
    }

    #[test]
    fn one_option_goes_by_number_or_by_text() {
        let question = question(&["Keep", "Keep, but rename", "Écraser"]);
        let cases = [("", 0), ("2", 1), (" KEEP ", 0), ("keep, but rename", 1), ("écr", 2), ("4", 3), ("Other", 3)];
        for (typed, position) in cases {
            assert_eq!(picked(&question, typed), Ok(vec![position]), "{typed}");
        }
        for typed in ["0", "5", "delete", "kee", "1,3", "all", ","] {
            assert!(pick(&question, typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn several_need_multi_select() {
        let question = Question { multi_select: Some(true), ..question(&["unit tests", "lint", "docs"]) };
        assert_eq!(picked(&question, "3 1"), Ok(vec![0, 2]));
        assert_eq!(picked(&question, "Unit Tests, 2, lint"), Ok(vec![0, 1]));
        assert_eq!(picked(&question, "ALL"), Ok(vec![0, 1, 2]));
        assert_eq!(picked(&question, "1, nonsense"), Err(NO_FIT));
    }

    #[test]
    fn a_hidden_other_cannot_be_chosen() {
        let question = Question { hide_other: Some(true), ..question(&["a", "b"]) };
        assert_eq!([pick(&question, "3"), pick(&question, "other")], [Err(NO_FIT), Err(NO_FIT)]);
    }

    #[test]
    fn a_label_that_is_another_options_number_is_not_guessed_at() {
        let question = question(&["2", "16"]);
        assert_eq!(picked(&question, "2"), Err(SEVERAL_FIT));
        assert_eq!(picked(&question, "#2"), Ok(vec![1]));
        assert_eq!(picked(&question, "16"), Ok(vec![1]));
    }
}
