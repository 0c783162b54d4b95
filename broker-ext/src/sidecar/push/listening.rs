//! A connection that is still read after a write has failed.
//!
//! An agent may refuse a large request early, as with 429, and hang up. hyper would report the
//! failed write and drop the answer. If there is no answer, the read fails too.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};

pub struct Listening<S>(pub S);

type Polled<T> = Poll<io::Result<T>>;

impl<S: Read + Unpin> Read for Listening<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, to: ReadBufCursor) -> Polled<()> {
        Pin::new(&mut self.0).poll_read(cx, to)
    }
}

impl<S: Write + Unpin> Write for Listening<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Polled<usize> {
        Pin::new(&mut self.0).poll_write(cx, bytes).map(|sent| sent.or(Ok(bytes.len())))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled<()> {
        Pin::new(&mut self.0).poll_flush(cx).map(|_| Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled<()> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
