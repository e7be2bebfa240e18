//! The handles by which workers reach the commands' temporary directory and home.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use crate::sync::lock;

/// The handles of one launcher. One that takes over from one that died has a new `/tmp`.
pub struct ScratchHandles([OwnedFd; 2]);

impl ScratchHandles {
    /// Takes them from the start of what came with a launcher's report.
    pub(super) fn take(files: &mut impl Iterator<Item = OwnedFd>) -> io::Result<Self> {
        let handles = files.next().zip(files.next()).ok_or_else(|| io::Error::other("the launcher sent no /tmp"))?;
        Ok(Self(handles.into()))
    }

    pub fn tmp(&self) -> BorrowedFd<'_> {
        self.0[0].as_fd()
    }

    pub fn home(&self) -> BorrowedFd<'_> {
        self.0[1].as_fd()
    }
}

/// Where the current ones are found.
#[derive(Clone)]
pub struct ScratchSlot(Arc<Mutex<Arc<ScratchHandles>>>);

impl ScratchSlot {
    pub(super) fn new(handles: ScratchHandles) -> Self {
        Self(Arc::new(Mutex::new(handles.into())))
    }

    pub fn get(&self) -> Arc<ScratchHandles> {
        Arc::clone(&lock(&self.0))
    }

    pub(super) fn set(&self, handles: ScratchHandles) {
        *lock(&self.0) = handles.into();
    }
}
