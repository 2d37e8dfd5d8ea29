//! A descriptor on a Unix socket: the number of its bytes, those, and one more for each file.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use cuda_driver::ext::base::invalid;
use cuda_driver::{Error, Result};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use super::Descriptor;
use super::format::Contents;

/// Far more than any descriptor has, and little enough to allocate on a stranger's word.
const MOST_BYTES: u32 = 1 << 20;

impl Descriptor {
    /// Writes it to a blocking `socket`, for [`receive`](Self::receive) at the other end. Blocks
    /// while the socket is full.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io).
    pub fn send(&self, socket: &UnixStream) -> Result<()> {
        let bytes = self.to_bytes();
        let message = [&(bytes.len() as u32).to_le_bytes(), &bytes[..]].concat();
        let sent = send_all(socket, &message, &[]).and_then(|()| {
            self.files.iter().try_for_each(|file| send_all(socket, &[0], &[file.as_fd()]))
        });
        sent.map_err(|error| Error::from(error).context("sending a descriptor"))
    }

    /// Blocks until one has come from `socket`, and reads nothing beyond it.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io), also if the socket ends within it, and those of
    /// [`from_parts`](Self::from_parts).
    pub fn receive(socket: &UnixStream) -> Result<Self> {
        let receive = |mut socket: &UnixStream| {
            let mut len = [0; 4];
            socket.read_exact(&mut len)?;
            let len @ ..=MOST_BYTES = u32::from_le_bytes(len) else {
                return Err(invalid("the bytes are no descriptor"));
            };
            let mut bytes = vec![0; len as usize];
            socket.read_exact(&mut bytes)?;
            let contents = Contents::parse(&bytes)?;
            let files =
                (0..contents.files()).map(|_| receive_file(socket)).collect::<io::Result<_>>()?;
            Ok(Self { contents, files })
        };
        receive(socket).map_err(|error| error.context("receiving a descriptor"))
    }
}

/// `files` are at most one, and go with the first byte. A closed socket is an error, not a signal.
fn send_all(socket: &UnixStream, mut bytes: &[u8], files: &[BorrowedFd]) -> io::Result<()> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut room);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    while !bytes.is_empty() {
        let send = || sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL);
        bytes = &bytes[retry_on_intr(send)?..];
        control.clear();
    }
    Ok(())
}

fn receive_file(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, flags) = (RecvAncillaryBuffer::new(&mut room), RecvFlags::CMSG_CLOEXEC);
    retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags))?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    file.ok_or_else(|| {
        io::Error::other("a file is missing: it is truncated, or this process has too many open")
    })
}
