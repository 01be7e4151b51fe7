//! Keeps prepared statements, and sends them without waiting for the answers to those before them.
//!
//! The driver sends a request when its future is first polled, and the server takes them in that order. After one has
//! failed, the rest of the transaction fails too, so the first error is the one that counts.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;

use foldhash::HashMap;
use freshet_connector::target::WriteError;
use freshet_schemas::{Error, Result};
use futures_util::future::{join_all, maybe_done};
use futures_util::{FutureExt, TryStreamExt};
use tokio::task::JoinError;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};
use tokio_util::task::AbortOnDropHandle;

use super::errors::write_error;
use super::statement::{Array, Query};
use crate::errors::{classify, is_about_data};

/// A plan that was kept from when a table was small would scan it for ever. Our lookups hit cached pages.
pub(super) const PLANNER_SETTINGS: &str =
    "set plan_cache_mode = force_custom_plan; set random_page_cost = 1.1; set work_mem = '32MB'";
/// Planning takes longer than writing thirty rows. A plan that may not scan can be kept.
pub(super) const KEEP_PLANS: &str = "set local plan_cache_mode = force_generic_plan; set local enable_seqscan = off";
/// Undoes [`KEEP_PLANS`].
pub(super) const PLAN_AFRESH: &str =
    "set local plan_cache_mode = force_custom_plan; set local enable_seqscan to default";
const MAX_STATEMENTS: usize = 10_000;

type DriverResult<T> = Result<T, tokio_postgres::Error>;

pub(super) struct Pipeline {
    client: Arc<Client>,
    /// The requests whose answers have not been looked at yet.
    posted: Vec<AbortOnDropHandle<DriverResult<()>>>,
    /// The prepared statements, by their text.
    statements: HashMap<Arc<str>, Statement>,
}

/// What the server has answered to a query.
pub(super) struct Answer {
    pub rows: Vec<Row>,
    /// The number of rows that the statement has written or selected.
    pub count: u64,
}

/// Queries that run one after the other. If it is dropped unfinished, the caller must go back to a savepoint.
#[derive(Default)]
pub(super) struct Series {
    /// The answer to a setting is `None`.
    sent: Vec<AbortOnDropHandle<DriverResult<Option<Answer>>>>,
    /// The queries from the first whose statement has yet to be prepared.
    waiting: Vec<Query>,
    keeps_plans: bool,
}

impl Pipeline {
    pub fn new(client: Arc<Client>) -> Self {
        Self {
            client,
            posted: Vec::new(),
            statements: HashMap::default(),
        }
    }

    /// Sends SQL that no data can make fail, and does not wait for the answer.
    pub fn post(&mut self, sql: &'static str) {
        let client = self.client.clone();
        self.post_request(async move { client.batch_execute(sql).await });
    }

    pub fn post_request(&mut self, request: impl Future<Output = DriverResult<()>> + Send + 'static) {
        self.posted.push(start(request));
    }

    /// Waits for the posted requests. Call it before anything that would hide their failure: a commit, or going back to
    /// a savepoint.
    pub async fn settle(&mut self) -> Result<()> {
        for request in self.posted.drain(..) {
            request.await.map_err(crashed)?.map_err(classify)?;
        }
        Ok(())
    }

    /// Returns the prepared statement for this text.
    pub async fn statement(&mut self, sql: &str) -> DriverResult<Statement> {
        if !self.statements.contains_key(sql) {
            self.prepare_all(vec![Arc::from(sql)]).await?;
        }
        Ok(self.statements[sql].clone())
    }

    pub fn forget_statements(&mut self) {
        self.statements.clear();
    }

    async fn prepare_all(&mut self, mut texts: Vec<Arc<str>>) -> DriverResult<()> {
        if self.statements.len() >= MAX_STATEMENTS {
            self.forget_statements();
        }
        texts.retain(|sql| !self.statements.contains_key(sql));
        let mut seen = HashSet::new();
        texts.retain(|sql| seen.insert(sql.clone()));

        let mut prepared = join_all(texts.iter().map(|sql| self.client.prepare(sql))).await;
        // A statement that looks up a type takes several requests, and may fail only because a later one has.
        if let Some(cause) = prepared
            .iter()
            .position(|outcome| outcome.as_ref().is_err_and(is_about_data))
        {
            return prepared.swap_remove(cause).map(drop);
        }
        for (sql, statement) in texts.into_iter().zip(prepared) {
            self.statements.insert(sql, statement?);
        }
        Ok(())
    }

    pub async fn query(&mut self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> DriverResult<Vec<Row>> {
        let statement = self.statement(sql).await?;
        self.client.query(&statement, parameters).await
    }

    /// Returns the answer to each query. After a data error, the caller must go back to a savepoint.
    pub async fn run_queries(&mut self, queries: Vec<Query>) -> Result<Vec<Answer>, WriteError> {
        let mut series = Series::default();
        for query in queries {
            self.add(&mut series, query);
        }
        self.finish(series).await
    }

    /// Sends the query at once if it can, so that the server runs it while the caller encodes the next.
    pub fn add(&self, series: &mut Series, query: Query) {
        if series.waiting.is_empty() && self.statements.contains_key(&query.sql) {
            self.send(series, query);
        } else {
            series.waiting.push(query);
        }
    }

    /// Returns the answer to each query. After a data error, the caller must go back to a savepoint.
    pub async fn finish(&mut self, mut series: Series) -> Result<Vec<Answer>, WriteError> {
        let waiting = std::mem::take(&mut series.waiting);
        let texts = Vec::from_iter(waiting.iter().map(|query| query.sql.clone()));
        let prepared = self.prepare_all(texts).await;
        if prepared.is_ok() {
            for query in waiting {
                self.send(&mut series, query);
            }
            self.keep_plans(&mut series, false);
        }

        self.settle().await?;
        let mut answers = Vec::new();
        for request in series.sent {
            let answer = request.await.map_err(crashed)?;
            answers.extend(answer.map_err(write_error)?);
        }
        prepared.map_err(write_error)?;
        Ok(answers)
    }

    /// The query's statement must have been prepared.
    fn send(&self, series: &mut Series, query: Query) {
        self.keep_plans(series, query.has_one_plan);
        let statement = self.statements[&query.sql].clone();
        let request = run(self.client.clone(), statement, query.parameters);
        series.sent.push(start(request));
    }

    fn keep_plans(&self, series: &mut Series, keeps_plans: bool) {
        if series.keeps_plans == keeps_plans {
            return;
        }
        series.keeps_plans = keeps_plans;
        let setting = if keeps_plans { KEEP_PLANS } else { PLAN_AFRESH };
        let client = self.client.clone();
        let request = async move { client.batch_execute(setting).await.map(|()| None) };
        series.sent.push(start(request));
    }
}

async fn run(client: Arc<Client>, statement: Statement, parameters: Vec<Array>) -> DriverResult<Option<Answer>> {
    let stream = client.query_raw(&statement, parameters).await?;
    let mut stream = pin!(stream);
    let mut rows = Vec::new();
    while let Some(row) = stream.try_next().await? {
        rows.push(row);
    }
    let count = stream.rows_affected().unwrap_or_default();
    Ok(Some(Answer { rows, count }))
}

/// Sends a request now. A task takes its answer, since the driver holds back all later ones until that is taken.
fn start<T: Send + 'static>(request: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<T> {
    let mut request = Box::pin(request);
    let early_answer = (&mut request).now_or_never();
    AbortOnDropHandle::new(tokio::spawn(async move {
        match early_answer {
            Some(answer) => answer,
            None => request.await,
        }
    }))
}

fn crashed(error: JoinError) -> Error {
    Error::fatal(format!("a request crashed: {error}"))
}

/// Starts the requests in order, which `join_all` alone does not promise, and waits for all their answers.
pub(super) async fn send_in_order<F: Future>(requests: Vec<F>) -> Vec<F::Output> {
    let start = |request| {
        let mut request = Box::pin(maybe_done(request));
        (&mut request).now_or_never();
        request
    };
    let mut started: Vec<_> = requests.into_iter().map(start).collect();
    join_all(&mut started).await;
    started
        .iter_mut()
        .filter_map(|request| request.as_mut().take_output())
        .collect()
}
