//! Runs the catalog queries that come once for each table.
//!
//! The server takes ten times as long to plan such a query as to run it. So a connection that goes through many tables
//! keeps the plans.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join3;
use tokio::sync::Mutex;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Error, Row, Statement};

const USE_KEPT_PLAN: &str = "set plan_cache_mode = force_generic_plan";

/// A connection on which the catalog can be read, with or without [`KeptPlans`].
#[async_trait]
pub(crate) trait CatalogClient: Sync {
    /// The same connection, for any other statement.
    fn plain(&self) -> &Client;

    /// The text must be one of a fixed few, since its plan may be kept for as long as the connection lasts.
    async fn query_catalog(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, Error> {
        self.plain().query(sql, parameters).await
    }
}

impl CatalogClient for Client {
    fn plain(&self) -> &Client {
        self
    }
}

impl CatalogClient for Arc<Client> {
    fn plain(&self) -> &Client {
        self
    }
}

/// Plans each query once. The server plans it again if the search path or the catalog's statistics have changed.
pub(crate) struct KeptPlans {
    client: Arc<Client>,
    /// SQL that gives the connection its usual `plan_cache_mode` back.
    usual_settings: &'static str,
    statements: Mutex<HashMap<String, Statement>>,
}

impl KeptPlans {
    pub fn new(client: Arc<Client>, usual_settings: &'static str) -> Self {
        Self {
            client,
            usual_settings,
            statements: Mutex::default(),
        }
    }

    async fn statement(&self, sql: &str) -> Result<Statement, Error> {
        let mut statements = self.statements.lock().await;
        if let Some(statement) = statements.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

#[async_trait]
impl CatalogClient for KeptPlans {
    fn plain(&self) -> &Client {
        &self.client
    }

    async fn query_catalog(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, Error> {
        let statement = self.statement(sql).await?;
        // The plan of a statement without parameters is kept under any setting.
        if parameters.is_empty() {
            return self.client.query(&statement, parameters).await;
        }

        // The three go out in this order, in one round trip.
        let setting = self.client.batch_execute(USE_KEPT_PLAN);
        let querying = self.client.query(&statement, parameters);
        let restoring = self.client.batch_execute(self.usual_settings);
        let (set, rows, restored) = join3(setting, querying, restoring).await;
        set?;
        let rows = rows?;
        restored?;
        Ok(rows)
    }
}
