//! Makes librdkafka clients from the user's properties, and converts their errors.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use freshet_connector::Secret;
use freshet_schemas::{Error, Result};
use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::client::Client;
use rdkafka::config::{ClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, Producer};
use rdkafka::types::RDKafka;
use tokio::sync::oneshot;

use super::login::{self, Registration, TokenKeeper};
use super::properties::{Properties, wrong_property};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// How long each try to connect a new client may take.
const WARM_UP_MILLISECONDS: [u64; 4] = [25, 50, 100, 325];

/// Keeps the last reason that librdkafka gave, since a failed call says only that it timed out.
#[derive(Clone, Default)]
pub(super) struct Context {
    last_reason: Arc<Mutex<String>>,
}

impl Context {
    fn last_reason(&self) -> MutexGuard<'_, String> {
        self.last_reason.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("kafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("kafka: {error}: {reason}");
        let code = error.rdkafka_error_code();
        if !matches!(
            code,
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)
        ) {
            reason.clone_into(&mut self.last_reason());
        }
    }
}

impl ConsumerContext for Context {}

/// Connects a new client to a topic's leader. A client that is used before that waits for a timer of half a second.
/// A failure is ignored here, because the client's next call meets it again.
pub(super) fn warm_up(client: &Client<impl ClientContext>, topic: &str) {
    // A question that is asked just as the client gives up its bootstrap connection is lost, so it is soon repeated.
    for timeout in WARM_UP_MILLISECONDS.map(Duration::from_millis) {
        if client.fetch_watermarks(topic, 0, timeout).is_ok() {
            return;
        }
    }
}

/// A [`warm_up`] that runs beside whatever its owner does next.
#[derive(Default)]
pub(super) struct WarmUp(Option<oneshot::Receiver<()>>);

impl WarmUp {
    /// It gets a thread outside the runtime, since `work` may be left to close the client, which can hang.
    pub fn start(work: impl FnOnce() + Send + 'static) -> Self {
        let (sender, receiver) = oneshot::channel();
        std::thread::spawn(move || {
            work();
            let _ = sender.send(());
        });
        Self(Some(receiver))
    }

    /// Cancelling the wait loses nothing.
    pub async fn finish(&mut self) {
        if let Some(receiver) = &mut self.0 {
            let _ = receiver.await;
        }
        self.0 = None;
    }
}

/// One of rdkafka's kinds of client.
pub(super) trait ClientKind: FromClientConfigAndContext<Context> {
    /// The handle is valid for as long as the client lives.
    fn handle(&self) -> *mut RDKafka;
}

impl ClientKind for AdminClient<Context> {
    fn handle(&self) -> *mut RDKafka {
        self.inner().native_ptr()
    }
}

impl ClientKind for BaseConsumer<Context> {
    fn handle(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl ClientKind for StreamConsumer<Context> {
    fn handle(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl ClientKind for FutureProducer<Context> {
    fn handle(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

/// A client that is kept supplied with tokens, if the login has any.
pub(super) struct KafkaClient<T> {
    /// It comes first, so that it is dropped while the client still lives.
    _registration: Option<Registration>,
    client: T,
}

impl<T> Deref for KafkaClient<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

pub(super) struct ClientFactory {
    brokers: String,
    properties: Properties,
    tokens: Option<Arc<TokenKeeper>>,
    context: Context,
}

impl ClientFactory {
    pub fn new(brokers: &str, properties: &[(String, Secret)]) -> Result<Self> {
        let mut properties = Properties::new(properties)?;
        let tokens = login::start(brokers, &mut properties)?;
        Ok(Self {
            brokers: brokers.to_owned(),
            properties,
            tokens,
            context: Context::default(),
        })
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name)
    }

    /// The user's properties override `defaults` but not `fixed`. Both must use the names that `Properties` does.
    pub fn config(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let common = [
            ("bootstrap.servers", self.brokers.as_str()),
            ("client.id", "freshet"),
            // A topic that the broker made would have the broker's retention.
            ("allow.auto.create.topics", "false"),
            ("socket.keepalive.enable", "true"),
            // The OpenSSL that is built in does not know where this system keeps its authorities.
            ("ssl.ca.location", "probe"),
            // A new client waits half of this between its first connections.
            ("reconnect.backoff.ms", "20"),
            ("reconnect.backoff.max.ms", "2000"),
        ];
        let mut config = ClientConfig::new();
        for &(name, value) in common.iter().chain(defaults) {
            config.set(name, value);
        }
        for (name, value) in self.properties.iter() {
            config.set(name, value);
        }
        for &(name, value) in fixed {
            config.set(name, value);
        }
        config
    }

    /// Creates a client with the [`config`](Self::config) for these properties.
    pub fn create<T: ClientKind>(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> Result<KafkaClient<T>> {
        let created = self.config(defaults, fixed).create_with_context(self.context.clone());
        let client: T = created.map_err(|error| {
            let problem = match error {
                // The error's own text ends with the value, which may be a password.
                KafkaError::ClientConfig(_, description, name, _) => format!("`{name}`: {description}"),
                other => other.to_string(),
            };
            wrong_property(format_args!("{problem}. See librdkafka's CONFIGURATION.md"))
        })?;
        // SAFETY: `KafkaClient` drops the registration before the client.
        let registration = self
            .tokens
            .as_ref()
            .map(|tokens| unsafe { tokens.register(client.handle()) });
        Ok(KafkaClient {
            _registration: registration,
            client,
        })
    }

    /// Builds the error of a failed call, with the last reason that librdkafka gave.
    pub fn error(&self, action: &str, cause: &dyn std::fmt::Display) -> Error {
        if let Some(problem) = self.tokens.as_ref().and_then(|tokens| tokens.problem()) {
            return Error::transient(format!("Kafka at {} needs a token: {problem}", self.brokers));
        }
        let mut problem = format!("Kafka at {}, {action}: {cause}", self.brokers);
        let reason = std::mem::take(&mut *self.context.last_reason());
        if !reason.is_empty() {
            problem = format!("{problem} ({reason})");
        }

        // That reason comes only as text, so there is no code to match on.
        let remedy = if problem.to_lowercase().contains("authorization failed") {
            "Give this user the ACLs on the manual's page about security"
        } else {
            "Check the brokers and [queue]"
        };
        Error::transient(format!("{problem}. {remedy}"))
    }
}
