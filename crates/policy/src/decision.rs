//! The answer to "may this call run?", and the parts of it that files and commands share.

use serde::{Deserialize, Serialize};

use crate::document::Located;

/// What the policy says of one call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Decision {
    /// It runs without a prompt.
    Allow {
        /// What allowed it, for the audit log.
        rule: String,
    },
    /// It runs if a person says yes.
    Ask,
    /// It does not run, whoever says yes.
    Deny {
        /// What was refused, by which rule, and what would allow it. Written for a model.
        message: String,
    },
}

impl Decision {
    pub(crate) fn allow(rule: impl Into<String>) -> Self {
        Self::Allow { rule: rule.into() }
    }

    pub(crate) fn deny(message: impl Into<String>) -> Self {
        Self::Deny { message: message.into() }
    }

    /// The decision on a call that needs both this and `other`: a denial beats a prompt, which beats an allowance.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (denial @ Self::Deny { .. }, _) | (_, denial @ Self::Deny { .. }) => denial,
            (Self::Allow { rule }, Self::Allow { rule: second }) if rule == second => Self::Allow { rule },
            (Self::Allow { rule }, Self::Allow { rule: second }) => Self::allow(format!("{rule}; {second}")),
            _ => Self::Ask,
        }
    }
}

/// The `permission` of a `[tools.X]` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Permission {
    Always,
    Ask,
    Never,
}

/// Whether a profile's rules can approve calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Authority {
    /// They can approve and restrict. This is for the operator's profile, in a session with no parent.
    Approves,
    /// They can only restrict. This is for an untrusted profile, and for any subagent's.
    Restricts,
}

/// One `[tools.X]` table, with its lists in the form `L` that suits the tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rule<L> {
    /// The table's name as it was written, such as `tools.search_replace`.
    pub table: String,
    pub file: String,
    pub authority: Authority,
    pub permission: Option<Located<Permission>>,
    pub allow: L,
    pub deny: L,
    /// What is asked about even under `permission = "always"`.
    pub sensitive: L,
}

impl<L> Rule<L> {
    /// The line of `permission`, if it has this value.
    pub fn says(&self, permission: Permission) -> Option<u32> {
        self.permission.as_ref().filter(|set| set.value == permission).map(|set| set.line)
    }

    /// Names one of the table's settings and where it is.
    pub fn cite(&self, setting: &str, line: u32) -> String {
        format!("[{}] {setting} ({}:{line})", self.table, self.file)
    }

    /// What this table says of a call that it does not deny, given the `allowlist` entry that covers the call.
    pub fn stance(&self, listed: Option<Located<String>>) -> Stance {
        let yes = match (listed, self.says(Permission::Always)) {
            (Some(entry), _) => self.cite(&format!("allowlist {:?}", entry.value), entry.line),
            (None, Some(line)) => self.cite("permission = \"always\"", line),
            (None, None) if self.says(Permission::Ask).is_some() => return Stance::Ask,
            (None, None) => return Stance::Silent,
        };
        match self.authority {
            Authority::Approves => Stance::Yes(yes),
            Authority::Restricts => Stance::Silent,
        }
    }

    /// The same table with its lists in another form.
    pub fn try_map<M, E>(&self, convert: impl Fn(&L) -> Result<M, E>) -> Result<Rule<M>, E> {
        Ok(Rule {
            table: self.table.clone(),
            file: self.file.clone(),
            authority: self.authority,
            permission: self.permission.clone(),
            allow: convert(&self.allow)?,
            deny: convert(&self.deny)?,
            sensitive: convert(&self.sensitive)?,
        })
    }
}

/// What a table says of a call that it does not deny. When tables disagree, the greatest wins.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stance {
    Silent,
    Yes(String),
    Ask,
}

impl Stance {
    /// The decision that several tables come to, or `None` if they leave it to the tool's default.
    pub fn settle(stances: impl Iterator<Item = Self>) -> Option<Decision> {
        match stances.max()? {
            Self::Silent => None,
            Self::Yes(rule) => Some(Decision::Allow { rule }),
            Self::Ask => Some(Decision::Ask),
        }
    }
}
