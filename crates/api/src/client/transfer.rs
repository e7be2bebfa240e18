//! Files as streams of bytes, in constant memory.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::Client;
use crate::v1::{self, download_response, upload_request};

/// The most bytes in one message.
const PIECE_BYTES: usize = 1 << 20;

/// Why a transfer has no result.
#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    /// The caller's own source or sink failed.
    #[error(transparent)]
    Local(#[from] io::Error),
    /// A fault of the request or of the daemon.
    #[error(transparent)]
    Daemon(#[from] tonic::Status),
}

impl Client {
    /// Makes the file at `path` hold all that `source` gives. If reading that fails, the file stays as it is.
    pub async fn upload(
        &mut self,
        session: &str,
        path: &str,
        mut source: impl AsyncRead + Unpin,
    ) -> Result<v1::ToolResult, TransferError> {
        let (sender, messages) = mpsc::channel(2);
        let feed = async move {
            let mut next =
                upload_request::Kind::Start(v1::UploadStart { session_id: session.into(), path: path.into() });
            // The daemon may refuse the path before it has taken any bytes.
            while sender.send(v1::UploadRequest { kind: Some(next) }).await.is_ok() {
                let mut piece = Vec::with_capacity(PIECE_BYTES);
                if source.read_buf(&mut piece).await? == 0 {
                    let _ = sender.send(v1::UploadRequest { kind: Some(upload_request::Kind::End(true)) }).await;
                    break;
                }
                next = upload_request::Kind::Data(piece);
            }
            io::Result::Ok(())
        };
        tokio::select! {
            Err(error) = feed => Err(error.into()),
            response = self.agent.upload(ReceiverStream::new(messages)) => {
                response?.into_inner().result.ok_or_else(no_result)
            }
        }
    }

    /// Writes the bytes of the file at `path` to `sink`. They are all there only if the result is ok.
    pub async fn download(
        &mut self,
        session: &str,
        path: &str,
        mut sink: impl AsyncWrite + Unpin,
    ) -> Result<v1::ToolResult, TransferError> {
        let request = v1::DownloadRequest { session_id: session.into(), path: path.into() };
        let mut messages = self.agent.download(request).await?.into_inner();
        while let Some(message) = messages.message().await? {
            match message.kind {
                Some(download_response::Kind::Data(bytes)) => sink.write_all(&bytes).await?,
                Some(download_response::Kind::Result(result)) => return Ok(sink.flush().await.map(|()| result)?),
                None => {}
            }
        }
        Err(no_result())
    }
}

fn no_result() -> TransferError {
    tonic::Status::internal("the daemon sent no result").into()
}
