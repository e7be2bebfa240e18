//! Answering the daemon's requests, one at a time and in order.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use palier_channel::Channel;
use palier_types::Mark;

use super::requests::{At, Request, Secret};
use super::{Phase, Undo};

impl Undo {
    /// Carries out one request, and answers it. It fails only if the answer cannot be sent.
    pub fn answer(&mut self, request: Request, daemon: &Channel) -> io::Result<()> {
        use Request::*;
        // Each comes before a command, an undo or a supervisor writes to the disk by itself.
        if matches!(request, Foreign(..) | BeginLook(..) | BeginCommand(..) | OpenClaims(..) | Claim(..)) {
            self.adjust_reserve();
        }
        match request {
            SetRetention(retention, reply) => {
                self.retention = retention;
                daemon.reply(reply, io::Result::Ok(()))
            }
            Collect(reply) => daemon.reply(reply, self.collect()),
            Size(all, reply) => {
                daemon.reply(reply, all.iter().map(|at| self.size_of(&at.0)).sum::<super::Result<u64>>())
            }
            Usage(dry_run, reply) => daemon.reply(reply, self.usage(dry_run)),
            Foreign(reply) => daemon.reply(reply, self.foreign()),

            Remember(At(workspace), lists, reply) => daemon.reply(reply, self.remember(&workspace, &lists)),
            Forget(At(workspace), reply) => daemon.reply(reply, self.forget(&workspace)),
            NearestWorkspace(At(dir), reply) => daemon.reply(reply, self.nearest_workspace(&dir).map(At::from)),
            IsDisguised(At(workspace), At(dir), reply) => daemon.reply(reply, self.is_disguised(&workspace, &dir)),

            // A worker that took over in the middle of a look cannot tell which claims came before it.
            Save(_, to, batch, reply) if !batch.entries.is_empty() && !self.looks.contains(&to.workspace) => {
                daemon.reply(reply, Err("the undo store was restarted"))
            }
            Save(opening, to, batch, reply) => daemon.reply(reply, self.begin_and_save(opening.as_ref(), &to, &batch)),
            Load(hash, reply) => daemon.reply(reply, self.load(hash).map(Into::into)),
            LoadAhead(hashes, reply) => daemon.reply(reply, self.load_ahead(&hashes)),
            Content(state, reply) => daemon.reply(reply, self.content(&state)),
            Checkpoint(At(workspace), reply) => daemon.reply(reply, self.checkpoint(&workspace)),
            Entries(checkpoint, At(after), reply) => daemon.reply(reply, self.entries(checkpoint, &after)),
            BeginLook(At(workspace), reply) => {
                let begun = self.begin_look(&workspace);
                self.shortages.get_mut().remove(&workspace);
                self.looks.insert(workspace);
                daemon.reply(reply, begun)
            }
            EndLook { workspace: At(workspace), saw_changes, has_backlog, reply } => {
                let ended =
                    if self.looks.remove(&workspace) && saw_changes { self.end_look(&workspace) } else { Ok(()) };
                daemon.reply(reply, ended.and(self.note_backlog(&workspace, has_backlog)))
            }
            Shortage(At(workspace), reply) => {
                daemon.reply(reply, io::Result::Ok(self.shortages.get_mut().remove(&workspace)))
            }
            MayRemove(At(workspace), At(path), reply) => daemon.reply(reply, self.may_remove(&workspace, &path)),

            Begin(head, phase, reply) => daemon.reply(reply, self.begin(&head, phase)),
            BeginCommand(head, phase, began, checkpoint, reply) => {
                daemon.reply(reply, self.begin_command(&head, phase, began, checkpoint))
            }
            Advance(set, phase, reply) => daemon.reply(reply, self.advance(set, phase)),
            Narrow(set, done, reply) => daemon.reply(reply, self.narrow(set, &done)),
            Finish(set, notes, reply) => daemon.reply(reply, self.finish(set, Phase::Done, &notes)),
            FinishCommand(set, At(workspace), unlisted, reply) => {
                daemon.reply(reply, self.finish_command(set, &workspace, &unlisted))
            }
            FinishPreview(head, set, installs, notes, reply) => {
                daemon.reply(reply, self.finish_preview(head, set, installs, notes))
            }
            Offer(set, notes, reply) => daemon.reply(reply, self.offer(set, &notes)),
            DisputeAfter(set, At(workspace), end, reply) => {
                daemon.reply(reply, self.note_moves(set, &workspace).and_then(|_| self.dispute_after(set, end)))
            }
            Expunge { spared, workspace, since, paths, reply } => {
                let expunge = |At(path)| self.expunge(spared, &workspace.0, since, &path);
                daemon.reply(reply, paths.into_iter().try_for_each(expunge))
            }
            Spend { sets, by, paths, except, reply } => {
                let except = BTreeSet::from_iter(plain(except));
                let covers = |path: &Path| {
                    !except.contains(path) && (paths.is_empty() || paths.iter().any(|top| path.starts_with(&top.0)))
                };
                daemon.reply(reply, self.spend(&sets, by, covers).and_then(|()| self.release_held(&sets, covers)))
            }
            Discard(set, reply) => daemon.reply(reply, self.discard(set)),

            Named(id, reply) => daemon.reply(reply, self.named(&id)),
            Deltas(sets, reply) => daemon.reply(reply, self.deltas(&sets)),
            Unspent(sets, reply) => daemon.reply(reply, self.unspent(&sets)),
            RunningDeltas(At(workspace), reply) => {
                daemon.reply(reply, self.running(&workspace).and_then(|sets| self.deltas(&sets)))
            }
            List(At(workspace), limit, reply) => daemon.reply(reply, self.list(&workspace, limit)),
            Choose { workspace, id, paths, wanted, reply } => {
                daemon.reply(reply, self.choose(&workspace.0, &id, plain(paths), wanted))
            }

            OpenClaims(set, reply) => match self.open_claims(set) {
                Ok(log) => daemon.reply_with(reply, io::Result::Ok(()), &[log.as_fd()]),
                Err(error) => daemon.reply(reply, Err(error)),
            },
            Claim(set, paths, reply) => daemon.reply(reply, self.claim(set, plain(paths))),
            HasClaims(set, reply) => daemon.reply(reply, io::Result::Ok(self.has_claims(set))),
            ReleaseClaims(set, reply) => {
                self.release_claims(set);
                daemon.reply(reply, io::Result::Ok(()))
            }

            Held(At(workspace), reply) => daemon.reply(reply, self.held(&workspace)),
            Hold { head, earlier, held, released, reply } => {
                daemon.reply(reply, self.hold(head, earlier, held, &plain(released)))
            }
            AreHeld(sets, reply) => {
                daemon.reply(reply, sets.iter().try_fold(true, |all, set| self.is_held(*set).map(|it| all && it)))
            }
            StateAt(At(workspace), At(path), reply) => daemon.reply(reply, self.state_at(&workspace, &path)),

            NoteTips(files, reply) => daemon.reply(reply, self.note_tips(&files)),
            Tips(At(repository), skipped, reply) => daemon.reply(reply, self.tips(&repository, skipped)),
            Notes(At(file), reply) => daemon.reply(reply, self.notes(&file)),
            AddNotes(At(file), notes, reply) => daemon.reply(reply, self.add_notes(&file, &notes)),
            OwnSecrets(reply) => {
                let own = self.own_secrets().map(|own| own.into_iter().map(|(mark, path)| (path.into(), mark)));
                daemon.reply(reply, own.map(Vec::from_iter))
            }
            MadeByCommands(secrets, own, reply) => {
                let made = self.made_by_commands(with_paths(secrets), &own.into_iter().collect());
                daemon.reply(reply, made.map(|made| made.into_iter().map(|(path, mark)| (path.into(), mark)).collect()))
            }
            AddOwnSecrets(secrets, reply) => daemon.reply(reply, self.add_own_secrets(&with_paths(secrets))),
        }
    }
}

fn plain(paths: Vec<At>) -> Vec<PathBuf> {
    paths.into_iter().map(|At(path)| path).collect()
}

fn with_paths(secrets: Vec<Secret>) -> Vec<(PathBuf, Mark)> {
    secrets.into_iter().map(|(path, mark)| (path.into(), mark)).collect()
}
