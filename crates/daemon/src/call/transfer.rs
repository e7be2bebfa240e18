//! `Upload`, `Download` and `Stat`. Each is a call of a file tool, with a stream beside it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use palier_api::v1::tool_result::Output;
use palier_api::v1::{ErrorCode, UploadRequest, call_event, upload_request::Kind};
use palier_policy::Decision;
use palier_tools::{FileCall, Upload};
use palier_types::Hash;
use palier_workspace::{limits::MAX_UPLOAD_BYTES, name};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tonic::Streaming;

use super::context::Call;
use super::files;
use crate::clients::{Buffer, Buffered};
use crate::limits;
use crate::outcome::{Outcome, Stopped};
use crate::task::unblock;

/// How much is gathered before a write, and the most in one message of a download.
const PIECE_BYTES: usize = 1 << 20;

/// Each has its path.
pub enum Transfer {
    /// With the messages that follow the first.
    Upload(String, Box<Streaming<UploadRequest>>),
    /// Its bytes go to the call's events, as a command's output does.
    Download(String),
    Stat(String),
}

pub async fn serve(call: &mut Call, transfer: Transfer) -> Outcome {
    let begin =
        |call: &mut Call, file: &FileCall| call.begin(file.tool(), file.subject(), files::detail(file)).map(drop);
    match transfer {
        Transfer::Upload(path, mut messages) => {
            let session = std::sync::Arc::clone(&call.session);
            let _slot = call.cancelled.run_until_cancelled(session.upload_slots.acquire()).await;
            let mut upload = Upload { path, size: 0, hash: Hash::of(&[]) };
            let mut buffered = session.owner.identity().map(|identity| identity.buffer(Buffer::Disk));
            let received =
                call.unless_cancelled(call.receive(&mut upload, &mut messages, buffered.as_mut())).await.flatten();
            let file = FileCall::Upload(upload);
            begin(call, &file)?;
            call.run_file_tool(file, received?.as_ref()).await
        }
        Transfer::Download(path) => {
            let file = FileCall::Download(path);
            begin(call, &file)?;
            call.download(file).await
        }
        Transfer::Stat(path) => {
            let file = FileCall::Stat(path);
            begin(call, &file)?;
            call.run_file_tool(file, None).await
        }
    }
}

impl Call {
    /// Takes an upload's bytes into a file with no name, so that one which breaks off changes nothing, and a person is
    /// asked about bytes that cannot change. It takes none for a path that is denied anyway.
    async fn receive(
        &self,
        upload: &mut Upload,
        messages: &mut Streaming<UploadRequest>,
        mut remote: Option<&mut Buffered>,
    ) -> Outcome<Option<File>> {
        let call = self.executor().expand(FileCall::Upload(upload.clone()))?;
        let decision = self.session.rights.decide_file(call.tool(), &name::unescape(call.subject()), &[]);
        if call.validate().is_err() || matches!(decision, Decision::Deny { .. }) {
            return Ok(None);
        }
        let state = self.sessions.dirs.state.clone();
        let mut spool = (unblock(|| tempfile::tempfile_in(state)).await?, blake3::Hasher::new());
        let (mut piece, mut has_ended) = (Vec::new(), false);
        while !has_ended {
            let message = match remote {
                Some(_) => tokio::time::timeout(limits::REQUEST_TIME, messages.message()).await.unwrap_or(Ok(None)),
                None => messages.message().await,
            };
            match message.ok().flatten().and_then(|message| message.kind) {
                Some(Kind::Data(bytes)) => {
                    remote.as_mut().map(|buffered| buffered.add(bytes.len())).transpose().map_err(|limit| {
                        let message = format!("This client's unfinished uploads are over its `max_store` of {limit}.");
                        Stopped::error(ErrorCode::NoSpace, message)
                    })?;
                    piece.extend(bytes);
                }
                Some(Kind::End(true)) => has_ended = true,
                _ => return Err(Stopped::invalid("The upload broke off before its `end`, so nothing was changed.")),
            }
            if (upload.size + piece.len()) as u64 > MAX_UPLOAD_BYTES {
                let message =
                    format!("The upload is over the limit of {MAX_UPLOAD_BYTES} bytes, so nothing was changed.");
                return Err(Stopped::error(ErrorCode::TooLarge, message));
            }
            if has_ended || piece.len() >= PIECE_BYTES {
                upload.size += piece.len();
                let piece = std::mem::take(&mut piece);
                spool = unblock(move || {
                    spool.1.update(&piece);
                    spool.0.write_all(&piece).map(|()| spool)
                })
                .await?;
            }
        }
        upload.hash = Hash(spool.1.finalize().into());
        Ok(Some(spool.0))
    }

    async fn download(&self, call: FileCall) -> Outcome {
        let (reader, writer) = io::pipe()?;
        let _ = rustix::pipe::fcntl_setpipe_size(&writer, PIECE_BYTES);
        let (mut reader, writer) = (Receiver::from_owned_fd(reader.into())?, File::from(OwnedFd::from(writer)));
        // The pipe ends when this end of it has gone, and the worker's.
        let run = async move { self.run_file_tool(call, Some(&writer)).await };
        let relay = async {
            let mut sent = 0;
            loop {
                let mut piece = Vec::with_capacity(PIECE_BYTES);
                match self.unless_cancelled(reader.read_buf(&mut piece)).await?? {
                    0 => return Ok(sent),
                    count => sent += count as u64,
                }
                self.announce(call_event::Kind::Stdout(piece)).await;
            }
        };
        match tokio::try_join!(run, relay)? {
            (done, sent) if matches!(&done.output, Output::Stat(info) if info.size == sent) => Ok(done),
            _ => Err(Stopped::error(ErrorCode::Unavailable, "The download broke off.")),
        }
    }
}
