//! Giving a buffer away as a bare address, and taking it back.
//!
//! An address does not say which resource its block came from, so the buffer itself waits in a
//! table until it is taken back.

use std::any::{Any, type_name};
use std::collections::BTreeMap;

use cuda_driver::ext::base::{capture_error, invalid, rejected};
use cuda_driver::{Error, ErrorKind, Pod, Rejected, Result, Stream, ext};
use cuda_sys::ext::{Mutex, rank};

use crate::buffer::Buffer;

type AnyBuffer = Box<dyn Any + Send>;

/// The buffers that have been given away, by their addresses. Memory that has been imported from
/// another process twice can be in two buffers with the same address.
static GIVEN_AWAY: Mutex<BTreeMap<u64, Vec<AnyBuffer>>, { rank::RAW_BUFFERS }> =
    Mutex::new(BTreeMap::new());

impl<T: Pod + Send> Buffer<T> {
    /// Gives the elements to other code, and returns their address. `stream` is first made to wait
    /// for all work on the buffer, so the other code can read and write the elements on that
    /// stream. Does not block.
    ///
    /// The memory stays allocated, and counts as live, until you pass the address to
    /// [`from_raw`](Self::from_raw). An empty buffer is dropped, and its address is 0.
    ///
    /// The other code's work is not ordered with later replays of a graph that uses the buffer.
    ///
    /// # Errors
    ///
    /// The errors of [`Stream::with_raw`], and [`ErrorKind::Capture`] if the stream is being
    /// captured. The error contains the buffer.
    #[doc(alias = "leak")]
    pub fn into_raw(mut self, stream: &Stream) -> Result<u64, Rejected<Self>> {
        if let Err(error) = self.note_raw_write(stream) {
            return Err(rejected(error, self));
        }
        if self.byte_len() == 0 {
            return Ok(0);
        }
        let address = self.address();
        store(address, self);
        Ok(address)
    }

    /// Takes back the buffer for which [`into_raw`](Self::into_raw) returned `address`. All work
    /// that is queued on `stream` by now counts as a write of the buffer. So you can use or drop
    /// the result at once, and on any stream. Does not block.
    ///
    /// The address 0 gives an empty buffer.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidArgument`] if `into_raw` has not returned this address, or if the
    ///   buffer has been taken back since.
    /// - [`ErrorKind::TypeMismatch`] if the buffer's elements are not of type `T`.
    /// - The errors of `into_raw`.
    ///
    /// After an error, the address is as valid as it was before.
    ///
    /// # Safety
    ///
    /// The address must be the caller's to give back. All work that uses it must have finished, or
    /// be queued on `stream` or on a stream that `stream` waits for. Nothing may use it later.
    pub unsafe fn from_raw(stream: &Stream, address: u64) -> Result<Self> {
        ext::base::check()?;
        if address == 0 {
            return Self::uninit(stream, 0);
        }
        let mut buffer = take::<T>(address)?;
        match buffer.note_raw_write(stream) {
            Ok(()) => Ok(buffer),
            Err(error) => {
                store(address, buffer);
                Err(error)
            }
        }
    }

    /// Orders `stream` for a write of the buffer, and counts its work so far as that write.
    fn note_raw_write(&mut self, stream: &Stream) -> Result<()> {
        if stream.is_captured() {
            return Err(capture_error(
                "a buffer cannot be given away or taken back on a stream that is being captured",
            ));
        }
        stream.with_raw(self, |_, _| ())?;
        // The other code may make the stream wait for a second one, which then must not need an
        // event that is recorded after that wait.
        stream.hand_off()
    }
}

fn store<T: Pod + Send>(address: u64, buffer: Buffer<T>) {
    GIVEN_AWAY.lock().entry(address).or_default().push(Box::new(buffer));
}

fn take<T: Pod>(address: u64) -> Result<Buffer<T>> {
    let mut table = GIVEN_AWAY.lock();
    let Some(buffers) = table.get_mut(&address) else {
        return Err(invalid(format!(
            "{address:#x} is not from `Buffer::into_raw`, or has been taken back already"
        )));
    };
    let Some(position) = buffers.iter().position(|buffer| buffer.is::<Buffer<T>>()) else {
        let name = type_name::<T>();
        let message = format!("the buffer at {address:#x} has elements other than `{name}`");
        return Err(Error::new(ErrorKind::TypeMismatch, message));
    };
    let buffer = buffers.swap_remove(position);
    if buffers.is_empty() {
        table.remove(&address);
    }
    Ok(*buffer.downcast().expect("the type has been checked"))
}
