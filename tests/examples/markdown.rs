//! Finds the examples in a Markdown document, and reads the comment before each.

/// What a block is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Shell,
    /// Commands after `$ `, among the lines that they print.
    Console,
    Python,
    TypeScript,
}

/// What the comment before a block says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    None,
    NotRun,
    Run(Plan),
}

/// How to run a block. The parent module explains each field.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub given: Vec<String>,
    pub skip: Vec<String>,
    pub replace: Vec<(String, String)>,
    pub approve: bool,
    pub input: String,
    pub exits: i32,
    pub prints: Vec<String>,
    pub then: Vec<String>,
}

#[derive(Debug)]
pub struct Example {
    /// The document and the line of the opening fence.
    pub place: String,
    pub language: Language,
    pub code: String,
    pub mark: Mark,
}

/// The examples in `text`, or the first mistake in their marks.
pub fn examples(document: &str, text: &str) -> Result<Vec<Example>, String> {
    let (mut found, mut mark) = (Vec::new(), Mark::None);
    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let (place, start) = (format!("{document}:{number}"), line.trim_start());
        if let Some(comment) = start.strip_prefix("<!--") {
            let mut comment = comment.to_owned();
            while !comment.contains("-->") {
                comment = comment + "\n" + lines.next().ok_or(format!("{place}: the comment never ends"))?.0;
            }
            let inside = comment.split("-->").next().unwrap_or_default();
            mark = read_mark(inside.trim()).map_err(|mistake| format!("{place}: {mistake}"))?;
        } else if start.starts_with("```") || start.starts_with("~~~") {
            let info = start.trim_start_matches(['`', '~']);
            let (indent, fence) = (&line[..line.len() - start.len()], &start[..start.len() - info.len()]);
            let body = lines.by_ref().map(|(line, _)| line).take_while(|line| !line.trim_start().starts_with(fence));
            let code = body.map(|line| format!("{}\n", line.strip_prefix(indent).unwrap_or(line))).collect();
            match (language(info), std::mem::replace(&mut mark, Mark::None)) {
                (Some(language), mark) => found.push(Example { place, language, code, mark }),
                (None, Mark::Run(_)) => return Err(format!("{place}: a {info:?} block cannot be run")),
                (None, _) => {}
            }
        } else if !start.is_empty() && mark != Mark::None {
            return Err(format!("{place}: a mark must come right before its block"));
        }
    }
    Ok(found)
}

fn language(info: &str) -> Option<Language> {
    match info.split_whitespace().next()?.to_ascii_lowercase().as_str() {
        "sh" | "bash" | "shell" => Some(Language::Shell),
        "console" => Some(Language::Console),
        "python" | "py" => Some(Language::Python),
        "ts" | "typescript" => Some(Language::TypeScript),
        _ => None,
    }
}

fn read_mark(comment: &str) -> Result<Mark, String> {
    if let Some(reason) = comment.strip_prefix("not run") {
        let given = reason.strip_prefix(':').is_some_and(|reason| !reason.trim().is_empty());
        return if given { Ok(Mark::NotRun) } else { Err("write `not run: REASON`".to_owned()) };
    }
    if comment.split_whitespace().next() != Some("run") {
        return Ok(Mark::None);
    }
    let mut plan = Plan::default();
    for line in comment["run".len()..].lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (name, value) = line.split_once(": ").unwrap_or((line, ""));
        match (name, value.split_once(" => ")) {
            ("approve", _) if value.is_empty() => plan.approve = true,
            ("given", _) if !value.is_empty() => plan.given.push(value.to_owned()),
            ("skip", _) if !value.is_empty() => plan.skip.push(value.to_owned()),
            ("replace", Some((old, new))) => plan.replace.push((old.to_owned(), new.to_owned())),
            ("input", _) => plan.input += &format!("{value}\n"),
            ("exits", _) => plan.exits = value.parse().map_err(|_| format!("{value:?} is not an exit code"))?,
            ("prints", _) if !value.is_empty() => plan.prints.push(value.to_owned()),
            ("then", _) if !value.is_empty() => plan.then.push(value.to_owned()),
            _ => return Err(format!("cannot read {line:?}")),
        }
    }
    Ok(Mark::Run(plan))
}

#[test]
fn blocks_are_found_with_their_marks() {
    let text = "<!-- run approve\nprints: a: b\n-->\n\n  ```sh\n  one\n    two\n  ```\n~~~py\n```\n~~~\n\
                <!-- not run: it needs root -->\n```ts\n```\n```toml\n<!-- run -->\n```\n";
    let found = examples("a.md", text).unwrap();
    let plan = Plan { approve: true, prints: vec!["a: b".to_owned()], ..Plan::default() };
    assert_eq!(
        Vec::from_iter(found.iter().map(|one| (one.place.as_str(), one.language, one.code.as_str(), &one.mark))),
        [
            ("a.md:5", Language::Shell, "one\n  two\n", &Mark::Run(plan)),
            ("a.md:9", Language::Python, "```\n", &Mark::None),
            ("a.md:13", Language::TypeScript, "", &Mark::NotRun),
        ]
    );
}

#[test]
fn a_mark_that_would_check_nothing_is_a_mistake() {
    for text in ["<!-- run print: x -->", "<!-- not run -->", "<!-- run -->\nText.", "<!-- run -->\n```toml\n```"] {
        assert!(examples("a.md", text).is_err(), "{text}");
    }
}
