//! Answering a command's supervisor.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use palier_store::undo::{Request as Ask, Shortage};
use palier_supervisor::{Intent, Question, Refusal, Stored};
use palier_types::words;
use palier_workspace::Verdict;
use palier_workspace::sys::Kind;
use palier_workspace::undo::BacklogPart;
use rustix::time::{ClockId, clock_gettime};

use super::{CommandSet, Recording};
use crate::worker::Link;

/// The time in nanoseconds since 1970. No file that changes from now on gets an earlier one.
pub fn file_time() -> u64 {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec.cast_unsigned()
}

/// Answers one question. With no `recording` the command runs on a copy, where nothing is live and nothing is recorded:
/// its changes are screened if they are applied.
pub async fn answer(recording: Option<&mut Recording>, link: &mut Link, question: Question) -> io::Result<()> {
    let Some(recording) = recording else {
        return match question {
            Question::Vet(it, to) => link.reply(to, Ok(Verdict::allowing(it.content))).await,
            Question::CatchUp(to) | Question::NextStep(to) => link.reply(to, Ok(u64::MAX)).await,
            Question::Permit(.., to) => link.reply(to, Ok(true)).await,
            Question::Store(_, to) => link.reply(to, Ok(Stored::All)).await,
            Question::Protected(to) => link.reply(to, Ok(None)).await,
            Question::Masks(to) => link.reply(to, Err(io::Error::other("a preview has its masks"))).await,
            Question::OpenClaims(to) | Question::Retire(_, to) | Question::Hold(.., to) | Question::Refused(.., to) => {
                link.reply(to, Ok(())).await
            }
        };
    };
    let no_record = || io::Error::other("the command can change nothing");
    match question {
        Question::OpenClaims(to) => match open_claims(recording).await {
            Ok(log) => link.send(&to.frame(io::Result::Ok(())), log.as_ref().map(AsFd::as_fd).as_slice()).await,
            Err(error) => link.reply(to, Err(recording.note_refusal(error))).await,
        },
        Question::CatchUp(to) => {
            let now = file_time();
            let looked = async {
                let command_set = recording.command_set.as_mut().ok_or_else(no_record)?;
                // The set comes first, so that it learns whose change the command is about to overwrite.
                command_set.set().await?;
                command_set.history.lock_recorder().await.look_if_running(None).await
            };
            let looked = looked.await.map_err(|error| recording.note_refusal(error));
            link.reply(to, looked.map(|()| now)).await
        }
        Question::Store(path, to) => {
            let Some(CommandSet { history, .. }) = &recording.command_set else {
                return link.reply(to, Ok(Stored::All)).await;
            };
            let stored = match history.catch_up(BacklogPart::Beneath(path)).await {
                Ok(Some(Shortage { message, .. })) => {
                    recording.notes.push(format!("A change was refused, as were most after it, since {message}."));
                    Ok(Stored::NoRoom)
                }
                Ok(None) if history.lock_recorder().await.is_whole() => Ok(Stored::All),
                stored => stored.map(|_| Stored::Part),
            };
            link.reply(to, stored).await
        }
        Question::NextStep(to) => {
            let now = file_time();
            link.reply(to, recording.next_step().await.map(|()| now)).await
        }
        Question::Permit(path, intent, to) => {
            let is_allowed = match &recording.command_set {
                Some(CommandSet { history, .. }) if intent == Intent::Remove => {
                    history.store.ask(|reply| Ask::MayRemove(history.workspace().into(), path.into(), reply)).await
                }
                _ => Ok(false),
            };
            link.reply(to, is_allowed).await
        }
        Question::Protected(to) => {
            let found = recording.look().await.map(|snapshot| Some(snapshot.masks.supervised.clone()));
            link.reply(to, found).await
        }
        Question::Masks(to) => {
            let found = recording.look().await.map(|snapshot| {
                let palier_workspace::Masks { hidden, read_only, pinned, .. } = snapshot.masks.clone();
                palier_launcher::Masks { hidden, read_only, pinned }
            });
            link.reply(to, found).await
        }
        Question::Vet(proposal, to) => {
            let verdict = async { recording.look().await.map(drop).and(recording.index.vet(proposal).await) };
            link.reply(to, verdict.await).await
        }
        Question::Retire(proposal, to) => {
            let noted = async { recording.look().await.map(drop).and(recording.index.retire(proposal).await) };
            link.reply(to, noted.await).await
        }
        Question::Hold(mut held, released, to) => {
            let is_discarded =
                |path: &Path| recording.discarded.as_ref().is_some_and(|it| it.matches(path, Kind::File));
            held.retain(|it| !it.path.strip_prefix(recording.index.workspace()).is_ok_and(is_discarded));
            let earlier = recording.held.as_ref().map(|held| held.set);
            let stored = async {
                let command_set = recording.command_set.as_ref().ok_or_else(no_record)?;
                command_set.history.hold(&command_set.head, earlier, held, released).await
            };
            match stored.await {
                Ok(held) => recording.held = held,
                Err(error) => {
                    recording.notes.push(format!("Warning: what it wrote to protected files is lost: {error}."))
                }
            }
            link.reply(to, Ok(())).await
        }
        Question::Refused(path, refusal, to) => {
            recording.notes.push(explain(recording.index.workspace(), &path, refusal));
            link.reply(to, Ok(())).await
        }
    }
}

async fn open_claims(Recording { command_set, .. }: &mut Recording) -> io::Result<Option<OwnedFd>> {
    let Some(command_set) = command_set else { return Ok(None) };
    let set = command_set.set().await?;
    Ok(command_set.history.store.ask_with_files(|reply| Ask::OpenClaims(set, reply)).await?.1.pop())
}

fn explain(workspace: &Path, path: &Path, refusal: Refusal) -> String {
    let path = words::path(workspace, path);
    match refusal {
        Refusal::HardLink => {
            format!("Palier refused to write or link {path}: it is, or may be, another name of a protected file.")
        }
        Refusal::Repository => format!(
            "Palier refused to make a git repository around {path}, which git would then obey. Make the repository \
             first, and write that afterwards."
        ),
        Refusal::Unsearchable => format!(
            "Palier refused to move or use {path}, which it cannot search for protected files. Make all the \
             directories in it readable first."
        ),
        Refusal::TooMuch => format!(
            "Nothing was written or moved to {path}. It is protected, and Palier holds at most 4,096 such files, of 32 \
             MiB each and 64 MiB in all."
        ),
        Refusal::Unseen => format!(
            "Palier kept git from its index, since this command could not see the held {path}, and git would have \
             recorded it wrongly. Later commands do see it: run the rest again."
        ),
    }
}
