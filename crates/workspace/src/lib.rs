//! Which files of a workspace are protected, and what may go live in them.
//!
//! A protected file is one that programs outside the sandbox obey. [`Protected`] says whether a path is one, even
//! before it exists. What an agent writes there goes live only if the person already had it ([`git::History`]), or if it
//! is of a form that runs nothing ([`git::config`], [`git::pointers`]).

pub mod git;
pub mod names;
mod patterns;
mod protected;
pub mod sys;
mod trace;
mod vetting;

pub use patterns::Patterns;
pub use protected::{Protected, ProtectedSpec, Role};
pub use trace::Trace;
pub use vetting::{Proposal, Verdict, held_over};
