//! The safety levels, the tools, and the one table that says which level has which tool.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The table of tools, which says what each level allows. A level has its own rows and those of the levels below, and
/// `yolo` adds none. This macro hands the rows to the macro that it is given.
///
/// A row has the tool as the protos name it, the lowest level that has it, its [`Class`], and its name followed by the
/// others that profiles and models know it by. A file tool's row ends with its function in `palier-tools`, that
/// function's message, and the message's fields that are paths.
#[macro_export]
#[rustfmt::skip]
macro_rules! tool_table {
    ($consumer:ident) => { $consumer! {
        ReadFile        Safe        Read    ["read_file", "read"]                   => read::read_file(ReadFileArgs: path);
        Grep            Safe        Read    ["grep"]                                => grep::grep(GrepArgs: path);
        ListDir         Safe        Read    ["list_dir", "ls"]                      => list::list_dir(ListDirArgs: path);
        Glob            Safe        Read    ["glob"]                                => glob::glob(GlobArgs: path);
        WriteFile       Neutral     Write   ["write_file"]                          => write::write_file(WriteFileArgs: path);
        EditFile        Neutral     Write   ["edit_file", "edit", "search_replace"] => edit::edit_file(EditFileArgs: path);
        ApplyPatch      Neutral     Write   ["apply_patch"]                         => patch::apply_patch(ApplyPatchArgs:);
        DeletePath      Destructive Remove  ["delete_path"]                         => tree::delete_path(DeletePathArgs: path);
        MovePath        Destructive Remove  ["move_path"]                           => tree::move_path(MovePathArgs: from, to);
        Bash            Destructive Execute ["bash"];
        JobOutput       Destructive Job     ["job_output"];
        JobInput        Destructive Job     ["job_input"];
        JobStop         Destructive Job     ["job_stop"];
        AskUserQuestion Safe        Talk    ["ask_user_question"];
        ReportAmbiguity Safe        Talk    ["report_ambiguity"];
    } };
}

struct Row {
    tool: Tool,
    names: &'static [&'static str],
    level: Level,
    class: Class,
}

macro_rules! define_tools {
    ($($tool:ident $level:ident $class:ident $names:tt $(=> $module:ident::$function:ident $fields:tt)?;)*) => {
        /// A tool that Palier serves.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Tool { $($tool),* }

        const TABLE: &[Row] = &[$(Row { tool: Tool::$tool, names: &$names, level: Level::$level, class: Class::$class }),*];
    };
}
tool_table!(define_tools);

/// How much an agent may do. Each level allows all that the one before it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Reads.
    Safe,
    /// Also creates and modifies files.
    Neutral,
    /// Also deletes, renames and runs commands.
    Destructive,
    /// Unconfined, in a throwaway container.
    Yolo,
}

impl Level {
    /// Every level, lowest first.
    pub const ALL: [Self; 4] = [Self::Safe, Self::Neutral, Self::Destructive, Self::Yolo];

    /// Its spelling in a profile.
    pub fn name(self) -> &'static str {
        match self {
            Self::Safe => "safe",
            Self::Neutral => "neutral",
            Self::Destructive => "destructive",
            Self::Yolo => "yolo",
        }
    }

    /// The most tools that a session at this level can have.
    pub fn tools(self) -> ToolSet {
        Tool::all().filter(|tool| tool.level() <= self).collect()
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a tool does, which settles whether a person is asked by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Reads files. Nobody is asked.
    Read,
    /// Creates or modifies files. A person is asked, unless `auto_approve` is set.
    Write,
    /// Deletes or renames files. A person is asked.
    Remove,
    /// Runs a command. A person is asked.
    Execute,
    /// Tends a command that was already approved.
    Job,
    /// Speaks to the user or to a parent agent.
    Talk,
}

impl Tool {
    fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    /// Every tool, in the table's order.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        TABLE.iter().map(|row| row.tool)
    }

    /// The tool with this name, current or old, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|tool| tool.names().iter().any(|known| known.eq_ignore_ascii_case(name.trim())))
    }

    /// The name that a model is given.
    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    pub(crate) fn names(self) -> &'static [&'static str] {
        self.row().names
    }

    /// The lowest level that has this tool.
    pub fn level(self) -> Level {
        self.row().level
    }

    /// What it does.
    pub fn class(self) -> Class {
        self.row().class
    }

    /// A hint for frameworks: it changes nothing.
    pub fn is_read_only(self) -> bool {
        matches!(self.class(), Class::Read | Class::Talk) || self == Self::JobOutput
    }

    /// A hint for frameworks: it can delete.
    pub fn is_destructive(self) -> bool {
        matches!(self.class(), Class::Remove | Class::Execute) || self == Self::JobInput
    }

    /// The tools whose work it can do too. What a profile denies them, it denies this one.
    pub(crate) fn stands_in_for(self) -> &'static [Self] {
        match self {
            Self::Glob => &[Self::ListDir],
            Self::ApplyPatch => &[Self::WriteFile, Self::EditFile],
            _ => &[],
        }
    }

    /// Whether it works on a path, in the file worker.
    pub(crate) fn is_file_tool(self) -> bool {
        self.class() == Class::Read || self.changes_files()
    }

    /// Whether it is a file tool that writes, deletes or renames.
    pub fn changes_files(self) -> bool {
        matches!(self.class(), Class::Write | Class::Remove)
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a call does to one file. A patch writes, edits, deletes and moves, and each part is judged as that tool's call too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action {
    /// The tool that was called.
    pub tool: Tool,
    /// The tool that would do just this.
    pub like: Tool,
}

impl From<Tool> for Action {
    fn from(tool: Tool) -> Self {
        Self { tool, like: if tool == Tool::Glob { Tool::ListDir } else { tool } }
    }
}

impl Action {
    /// Whether a yes for `tool` is a yes for this. One for patches does not reach to their deletes and renames.
    pub fn is_approved_with(self, tool: Tool) -> bool {
        tool == self.like || tool == self.tool && tool.class() == self.like.class()
    }
}

/// A set of tools.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToolSet(u64);

const _: () = assert!(TABLE.len() <= u64::BITS as usize, "a ToolSet has one bit for each tool");

impl ToolSet {
    /// Whether `tool` is in the set.
    pub fn contains(self, tool: Tool) -> bool {
        self.0 & (1 << tool as u32) != 0
    }

    /// Whether the set has a tool of this class.
    pub fn has(self, class: Class) -> bool {
        self.iter().any(|tool| tool.class() == class)
    }

    /// Whether the set has no tool.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// This set and `tool`.
    #[must_use]
    pub fn with(self, tool: Tool) -> Self {
        Self(self.0 | (1 << tool as u32))
    }

    /// The tools of this set that pass `test`.
    #[must_use]
    pub fn filter(self, test: impl Fn(Tool) -> bool) -> Self {
        self.iter().filter(|tool| test(*tool)).collect()
    }

    /// The tools, in the table's order.
    pub fn iter(self) -> impl Iterator<Item = Tool> {
        Tool::all().filter(move |tool| self.contains(*tool))
    }

    /// The tools' names, in the table's order.
    pub fn names(self) -> Vec<&'static str> {
        self.iter().map(Tool::name).collect()
    }
}

impl FromIterator<Tool> for ToolSet {
    fn from_iter<I: IntoIterator<Item = Tool>>(tools: I) -> Self {
        tools.into_iter().fold(Self::default(), Self::with)
    }
}

impl fmt::Display for ToolSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.names().join(", "))
    }
}

impl fmt::Debug for ToolSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
