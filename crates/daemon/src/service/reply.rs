//! What the services' methods return.

use std::pin::Pin;

use tokio_stream::Stream;
use tonic::{Response, Status};

pub type Reply<T> = Result<Response<T>, Status>;
pub type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;
