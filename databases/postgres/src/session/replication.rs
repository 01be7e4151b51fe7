//! A logical replication connection, which `tokio-postgres` cannot open.
//!
//! It is built on that driver's own protocol crate and the same TLS settings, so that one address means the same for both
//! kinds of connection: a second driver would bring a second parser and a second TLS library.

use bytes::{Buf, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use freshet_schemas::{Error, Result};
use futures_util::FutureExt;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::Instant;
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding as BindingPolicy;

use super::endpoint::Endpoint;
use super::login::{START_TIME, require_same_server};
use super::read_pacer::ReadPacer;
use super::replication_socket::{OpenSocket, READ_SIZE, Socket, connection_error, open_socket};
use crate::errors::{login_error, server_error};

const COPY_BOTH_RESPONSE: u8 = b'W';
const COPY_DATA: u8 = b'd';

pub(crate) struct ReplicationConnection {
    reader: CopyReader,
    writer: CopyWriter,
}

/// The half of the connection that receives.
pub(crate) struct CopyReader {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
    pacer: Option<ReadPacer>,
    /// What ended the connection after the last bytes in the buffer, which may be the server's own reason.
    failure: Option<Error>,
    /// The id of the server's process, once the login has succeeded.
    process: Option<i32>,
}

/// The half of the connection that sends.
pub(crate) struct CopyWriter(WriteHalf<Box<dyn Socket>>);

impl ReplicationConnection {
    /// Connects to the server that the endpoint's ordinary sessions are to.
    pub async fn open(endpoint: &Endpoint) -> Result<Self> {
        let server = endpoint.server.get();
        let server = server.ok_or_else(|| connection_error("no server has been chosen"))?;
        let config = endpoint.settings.for_host(&server.host).config;
        let opening = async {
            let OpenSocket { socket, binding, pacer } = open_socket(endpoint, &config).await?;
            let (socket, writer) = tokio::io::split(socket);
            let mut connection = Self {
                reader: CopyReader::new(socket, pacer),
                writer: CopyWriter(writer),
            };
            connection.log_in(&config, binding).await?;
            connection.reader.until_ready().await?;
            let start_time = connection.first_value(&format!("select {START_TIME}")).await?;
            require_same_server(server, &start_time)?;
            connection.execute(&endpoint.session_settings()).await?;
            Ok(connection)
        };
        endpoint.within_timeout(&server.host, opening).await
    }

    /// Returns the first column of a command's only row.
    pub async fn first_value(&mut self, command: &str) -> Result<String> {
        self.writer.write(|out| frontend::query(command, out)).await?;
        let mut value = String::new();
        loop {
            match self.reader.message().await? {
                Some(Message::DataRow(row)) => {
                    let range = row.ranges().next().map_err(connection_error)?.flatten();
                    let bytes = range.and_then(|range| row.buffer().get(range));
                    value = String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
                }
                Some(Message::ReadyForQuery(_)) => return Ok(value),
                _ => {}
            }
        }
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.writer.write(|out| frontend::query(sql, out)).await?;
        self.reader.until_ready().await
    }

    /// Sends `START_REPLICATION`, and returns the two directions of the stream.
    pub async fn start(mut self, command: &str) -> Result<(CopyReader, CopyWriter)> {
        self.writer.write(|out| frontend::query(command, out)).await?;
        while self.reader.message().await?.is_some() {}
        Ok((self.reader, self.writer))
    }

    /// Sends a `COPY ... TO STDOUT`, whose rows `copied_rows` gives.
    pub async fn start_copy_out(&mut self, sql: &str) -> Result<()> {
        // The server fills its packets by itself here.
        self.reader.pacer = None;
        self.writer.write(|out| frontend::query(sql, out)).await
    }

    /// Waits for a row, and returns it with the others that have arrived. `None` stands for the end.
    pub async fn copied_rows(&mut self) -> Result<Option<Vec<Bytes>>> {
        let first = loop {
            match self.reader.message().await? {
                Some(Message::CopyData(row)) => break row,
                Some(Message::ReadyForQuery(_)) => return Ok(None),
                _ => {}
            }
        };
        let mut rows = vec![first.into_bytes()];
        while self.reader.buffer.first() == Some(&COPY_DATA)
            && let Some(Message::CopyData(row)) = parse(&mut self.reader.buffer)?
        {
            rows.push(row.into_bytes());
        }
        Ok(Some(rows))
    }

    pub fn server_process(&self) -> i32 {
        self.reader.server_process()
    }

    pub async fn close(self) -> Result<()> {
        self.writer.close().await
    }

    async fn log_in(&mut self, config: &Config, binding: Option<Vec<u8>>) -> Result<()> {
        let user = config.get_user().unwrap_or_default();
        let parameters = [
            ("user", Some(user)),
            ("database", config.get_dbname()),
            ("application_name", config.get_application_name()),
            ("options", config.get_options()),
            ("replication", Some("database")),
            ("client_encoding", Some("UTF8")),
        ];
        let parameters = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
        self.writer
            .write(|out| frontend::startup_message(parameters, out))
            .await?;

        let password = config.get_password().unwrap_or_default();
        let request = self.reader.message().await?;
        let mut offers_binding = false;
        if let Some(Message::AuthenticationSasl(body)) = &request {
            offers_binding = body
                .mechanisms()
                .any(|name| Ok(name == SCRAM_SHA_256_PLUS))
                .map_err(connection_error)?;
        }
        let binding = binding.filter(|_| config.get_channel_binding() != BindingPolicy::Disable);
        if config.get_channel_binding() == BindingPolicy::Require && !(offers_binding && binding.is_some()) {
            return Err(Error::fatal(
                "the address requires channel binding, which the server does not offer",
            ));
        }
        match request {
            Some(Message::AuthenticationOk) => Ok(()),
            Some(Message::AuthenticationCleartextPassword) => {
                self.writer.write(|out| frontend::password_message(password, out)).await
            }
            Some(Message::AuthenticationMd5Password(body)) => {
                let hash = md5_hash(user.as_bytes(), password, body.salt());
                self.writer
                    .write(|out| frontend::password_message(hash.as_bytes(), out))
                    .await
            }
            Some(Message::AuthenticationSasl(_)) => {
                let (mechanism, binding) = match binding {
                    Some(binding) if offers_binding => {
                        (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(binding))
                    }
                    Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
                    None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
                };
                self.scram(mechanism, ScramSha256::new(password, binding)).await
            }
            _ => Err(Error::fatal(
                "the server asks for a kind of login that Freshet lacks. Use scram-sha-256",
            )),
        }
    }

    async fn scram(&mut self, mechanism: &str, mut scram: ScramSha256) -> Result<()> {
        self.writer
            .write(|out| frontend::sasl_initial_response(mechanism, scram.message(), out))
            .await?;
        let Some(Message::AuthenticationSaslContinue(challenge)) = self.reader.message().await? else {
            return Err(connection_error("the server broke off the SCRAM exchange"));
        };
        scram.update(challenge.data()).map_err(connection_error)?;
        self.writer
            .write(|out| frontend::sasl_response(scram.message(), out))
            .await?;
        let Some(Message::AuthenticationSaslFinal(proof)) = self.reader.message().await? else {
            return Err(connection_error("the server broke off the SCRAM exchange"));
        };
        scram.finish(proof.data()).map_err(connection_error)
    }
}

/// Parses a message once all of it has come. The protocol crate would reserve all that a length field claims.
fn parse(buffer: &mut BytesMut) -> Result<Option<Message>> {
    match buffer[..] {
        [_, a, b, c, d, ..] if buffer.len() > u32::from_be_bytes([a, b, c, d]) as usize => {
            Message::parse(buffer).map_err(connection_error)
        }
        _ => Ok(None),
    }
}

impl CopyReader {
    fn new(socket: ReadHalf<Box<dyn Socket>>, pacer: Option<ReadPacer>) -> Self {
        Self {
            socket,
            buffer: BytesMut::new(),
            pacer,
            failure: None,
            process: None,
        }
    }

    /// The next payload of the stream that has already arrived.
    pub fn buffered(&mut self) -> Result<Option<Bytes>> {
        loop {
            match parse(&mut self.buffer)? {
                None => return Ok(None),
                Some(Message::CopyData(body)) => return Ok(Some(body.into_bytes())),
                Some(Message::ErrorResponse(body)) => return Err(error_from(&body)),
                Some(Message::NoticeResponse(_) | Message::ParameterStatus(_)) => {}
                Some(_) => return Err(connection_error("the server ended the stream")),
            }
        }
    }

    pub fn server_process(&self) -> i32 {
        self.process.unwrap_or_default()
    }

    /// Throws away what has arrived.
    pub fn discard(&mut self) {
        self.buffer.clear();
        self.end_backlog();
    }

    /// Call it when the server has nothing more to send, so that what comes next is read at once.
    pub fn end_backlog(&mut self) {
        if let Some(pacer) = &mut self.pacer {
            pacer.end_backlog(Instant::now());
        }
    }

    /// Waits for more bytes. Cancelling the wait loses nothing.
    pub async fn fill(&mut self) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        if let Some(pacer) = &self.pacer {
            pacer.wait().await;
        }
        if self.buffer.capacity() - self.buffer.len() < READ_SIZE / 4 {
            self.buffer.reserve(READ_SIZE);
        }

        let start = self.buffer.len();
        let limit = self.buffer.capacity().min(start + READ_SIZE);
        self.read().await?;
        // Under TLS, a read gives only one message. So the others that have arrived are taken too.
        while self.buffer.len() < limit && self.failure.is_none() {
            match self.read().now_or_never() {
                Some(result) => self.failure = result.err(),
                None => break,
            }
        }
        if let Some(pacer) = &mut self.pacer {
            pacer.note_read(self.buffer.len() - start, Instant::now());
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<()> {
        match self.socket.read_buf(&mut self.buffer).await.map_err(connection_error)? {
            0 => Err(connection_error("the server closed it")),
            _ => Ok(()),
        }
    }

    /// Waits for the next message. `None` stands for the start of the stream, which the protocol crate does not know.
    async fn message(&mut self) -> Result<Option<Message>> {
        loop {
            if let [COPY_BOTH_RESPONSE, a, b, c, d, ..] = self.buffer[..] {
                let length = 1 + u32::from_be_bytes([a, b, c, d]) as usize;
                if self.buffer.len() >= length {
                    self.buffer.advance(length);
                    return Ok(None);
                }
            }
            match parse(&mut self.buffer)? {
                Some(Message::ErrorResponse(body)) if self.process.is_none() => {
                    return Err(login_error(&field(&body, b'C').unwrap_or_default(), error_from(&body)));
                }
                Some(Message::ErrorResponse(body)) => return Err(error_from(&body)),
                Some(Message::BackendKeyData(body)) => self.process = Some(body.process_id()),
                Some(message) => return Ok(Some(message)),
                None => self.fill().await?,
            }
        }
    }

    async fn until_ready(&mut self) -> Result<()> {
        while !matches!(self.message().await?, Some(Message::ReadyForQuery(_))) {}
        Ok(())
    }
}

impl CopyWriter {
    pub async fn send(&mut self, payload: &[u8]) -> Result<()> {
        self.write(|out| frontend::CopyData::new(payload).map(|data| data.write(out)))
            .await
    }

    /// Ends the session in order, so that the server frees the slot at once and logs no error.
    pub async fn close(mut self) -> Result<()> {
        self.write(|out| {
            frontend::terminate(out);
            Ok(())
        })
        .await
    }

    async fn write(&mut self, message: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        message(&mut out).map_err(connection_error)?;
        self.0.write_all(&out).await.map_err(connection_error)?;
        self.0.flush().await.map_err(connection_error)
    }
}

fn field(body: &ErrorResponseBody, tag: u8) -> Option<String> {
    let found = body.fields().find(|field| Ok(field.type_() == tag)).ok()??;
    Some(String::from_utf8_lossy(found.value_bytes()).into_owned())
}

fn error_from(body: &ErrorResponseBody) -> Error {
    let code = field(body, b'C').unwrap_or_default();
    let message = field(body, b'M').unwrap_or_default();
    server_error(&code, &message, field(body, b'H').as_deref())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_fill_takes_all_that_has_arrived_and_the_end_comes_after_it() {
        // Like TLS, a chain gives one part a read.
        let parts = AsyncReadExt::chain(b"d\0\0\0\x05a".as_slice(), b"d\0\0\0\x05b".as_slice());
        let socket: Box<dyn Socket> = Box::new(tokio::io::join(parts, tokio::io::sink()));
        let mut reader = CopyReader::new(tokio::io::split(socket).0, None);

        reader.fill().await.unwrap();
        assert_eq!(reader.buffered().unwrap(), Some(Bytes::from_static(b"a")));
        assert_eq!(reader.buffered().unwrap(), Some(Bytes::from_static(b"b")));
        assert_eq!(reader.buffered().unwrap(), None);
        assert!(reader.fill().await.is_err());
    }

    #[test]
    fn damaged_frames_are_survived() {
        let samples: [&[u8]; 3] = [b"d\0\0\0\x06ab", b"E\0\0\0\x0cSFATAL\0\0", b"R\0\0\0\x08\0\0\0\0"];
        freshet_fuzz::bytes(10_000, &samples, |bytes| {
            matches!(parse(&mut bytes.into()), Ok(Some(_)))
        });
    }
}
