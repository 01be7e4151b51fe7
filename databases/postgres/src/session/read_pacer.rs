//! Pauses between the reads of a backlog, so that a server on the same machine sends it in large packets.
//!
//! The server sends each change by itself. Over loopback, each then passes through the whole network stack and wakes
//! the reader, which costs as much as decoding it. But while the reader's window is closed, the changes join each other
//! in the server's send buffer. So the window is kept small, and a reader that has taken all there is pauses while
//! that buffer fills. It comes back before the buffer is full, so the server does not wait.
//!
//! That needs loopback's large send buffer and short round trip. Other connections are read as the data comes.

use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};

/// Linux doubles this, which gives its usual first size. Setting it keeps it from growing.
const RECEIVE_BUFFER: usize = 64 << 10;
/// There is a backlog once this much has come since the server last had nothing to send.
const MIN_BACKLOG: usize = 4 << 20;
/// A read of less than a full packet shows that the send buffer is empty.
const FULL_READ: usize = 30 << 10;
/// What the server should write during a pause. On loopback, Linux gives it a send buffer of 2.5 MiB or more.
const BYTES_PER_PAUSE: usize = 3 << 19;
const MAX_PAUSE: Duration = Duration::from_millis(40);
/// At least this much is read between two pauses, which limits their cost where the send buffer is smaller.
const MIN_TURN: usize = 512 << 10;

pub(super) struct ReadPacer {
    backlog_bytes: usize,
    /// A turn lasts from the start of one pause to the start of the next.
    turn_start: Instant,
    turn_bytes: usize,
    pause_end: Option<Instant>,
}

impl ReadPacer {
    /// Fixes the window of a socket that has just connected. Returns `None` if pauses would not pay on it.
    pub fn attach(socket: &TcpStream) -> Option<Self> {
        if !is_loopback(socket) {
            return None;
        }
        SockRef::from(socket).set_recv_buffer_size(RECEIVE_BUFFER).ok()?;
        Some(Self::new(Instant::now()))
    }

    fn new(now: Instant) -> Self {
        Self {
            backlog_bytes: 0,
            turn_start: now,
            turn_bytes: 0,
            pause_end: None,
        }
    }

    /// Waits until the next read is due. Cancelling the wait loses nothing.
    pub async fn wait(&self) {
        if let Some(end) = self.pause_end
            && Instant::now() < end
        {
            sleep_until(end).await;
        }
    }

    pub fn note_read(&mut self, bytes: usize, now: Instant) {
        self.pause_end = None;
        self.backlog_bytes = self.backlog_bytes.saturating_add(bytes);
        self.turn_bytes = self.turn_bytes.saturating_add(bytes);
        if bytes >= FULL_READ || self.backlog_bytes < MIN_BACKLOG || self.turn_bytes < MIN_TURN {
            return;
        }

        // The server is taken to go on at the rate of this turn.
        let turn = now - self.turn_start;
        let pause = turn.mul_f64(BYTES_PER_PAUSE as f64 / self.turn_bytes as f64);
        self.pause_end = Some(now + pause.min(MAX_PAUSE));
        self.turn_start = now;
        self.turn_bytes = 0;
    }

    /// Ends any pause. There is no other until a new backlog has begun.
    pub fn end_backlog(&mut self, now: Instant) {
        *self = Self::new(now);
    }
}

/// Goes by the size of a packet and by the handshake's round trip, since a loopback address may be forwarded elsewhere.
#[cfg(target_os = "linux")]
fn is_loopback(socket: &TcpStream) -> bool {
    use std::os::fd::AsRawFd;

    const MAX_ROUND_TRIP_MICROSECONDS: u32 = 500;
    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: The struct has only integers, for which zero is a value.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    // SAFETY: The socket is open, and the kernel writes at most `length` bytes, which is the size of `info`.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut length,
        )
    };
    status == 0 && info.tcpi_snd_mss as usize >= FULL_READ && info.tcpi_rtt <= MAX_ROUND_TRIP_MICROSECONDS
}

#[cfg(not(target_os = "linux"))]
fn is_loopback(_: &TcpStream) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads `bytes` in all, ending with a short read, and returns the pause that follows.
    fn pause_after(pacer: &mut ReadPacer, bytes: usize, now: Instant) -> Option<Duration> {
        pacer.note_read(bytes - 100, now);
        assert_eq!(pacer.pause_end, None);
        pacer.note_read(100, now);
        pacer.pause_end.map(|end| end - now)
    }

    #[test]
    fn only_a_backlog_is_paced_and_a_fast_server_gets_short_pauses() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs_f64(seconds);
        let mut pacer = ReadPacer::new(start);
        assert_eq!(pause_after(&mut pacer, MIN_BACKLOG - 1, at(0.5)), None);
        assert_eq!(pause_after(&mut pacer, MIN_TURN, at(1.0)), Some(MAX_PAUSE));

        // Four times the wanted bytes have come in 62.5 ms.
        let pause = pause_after(&mut pacer, 4 * BYTES_PER_PAUSE, at(1.0625));
        assert_eq!(pause, Some(Duration::from_micros(15_625)));
        assert_eq!(pause_after(&mut pacer, MIN_TURN - 1, at(2.0)), None);
        assert_eq!(pause_after(&mut pacer, MIN_TURN, at(3.0)), Some(MAX_PAUSE));

        pacer.end_backlog(at(3.0));
        assert_eq!(pacer.pause_end, None);
        assert_eq!(pause_after(&mut pacer, MIN_BACKLOG - 1, at(4.0)), None);
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn loopback_is_paced_and_a_link_with_ethernets_packets_is_not() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        // A busy machine may delay one handshake.
        let mut paced = 0;
        for _ in 0..5 {
            let socket = TcpStream::connect(address).await.unwrap();
            paced += usize::from(ReadPacer::attach(&socket).is_some());
        }
        assert!(paced > 0);

        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        SockRef::from(&socket).set_tcp_mss(1_460).unwrap();
        let socket = socket.connect(address).await.unwrap();
        assert!(ReadPacer::attach(&socket).is_none());
    }
}
