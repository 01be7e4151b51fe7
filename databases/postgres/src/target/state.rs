//! The SQL for Freshet's own tables at the target, such as checkpoints and exceptions.

use std::collections::BTreeSet;

use async_trait::async_trait;
use freshet_connector::quote;
use freshet_connector::target::{StateSql, json_array};
use freshet_schemas::{QualifiedName, Result, Row, Value};
use tokio_postgres::types::{ToSql, Type};

use super::connection::PostgresTarget;
use super::create::create_schema;
use super::pipeline::send_in_order;
use crate::catalog_client::CatalogClient;
use crate::constants::OWN_SCHEMA;
use crate::errors::classify;

#[async_trait]
impl StateSql for PostgresTarget {
    fn own_table(&self, name: &str) -> String {
        format!("{OWN_SCHEMA}.{}", quote(name))
    }

    fn own_name(&self, name: &str) -> QualifiedName {
        QualifiedName::new(OWN_SCHEMA, name)
    }

    async fn has_own_table(&mut self, name: &str) -> Result<bool> {
        const QUERY: &str = "select from pg_tables where schemaname = $1::text and tablename = $2::text";
        let found = self.plans.query_catalog(QUERY, &[&OWN_SCHEMA, &name]).await;
        Ok(!found.map_err(classify)?.is_empty())
    }

    async fn create_own_table(&mut self, name: &str, columns: &str) -> Result<()> {
        create_schema(&self.client, OWN_SCHEMA).await?;
        let columns = columns.replace(" blob", " bytea").replace(" clob", " text");
        let create = format!("create table {} ({columns})", self.own_table(name));
        self.client.batch_execute(&create).await.map_err(classify)
    }

    async fn supports_all_characters(&mut self) -> Result<bool> {
        let select = "select current_setting('server_encoding') in ('UTF8', 'SQL_ASCII')";
        Ok(self.client.query_one(select, &[]).await.map_err(classify)?.get(0))
    }

    async fn query(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Row>> {
        let bound = bind_all(values);
        let parameters: Vec<_> = bound.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
        let rows = self.pipeline.query(sql, &parameters).await.map_err(classify)?;
        rows.iter().map(read_row).collect()
    }

    async fn change(&mut self, sql: &str, values: &[Value]) -> Result<u64> {
        let statement = self.pipeline.statement(sql).await.map_err(classify)?;
        self.client
            .execute_raw(&statement, bind_all(values))
            .await
            .map_err(classify)
    }

    async fn change_each(&mut self, sql: &str, lists: &[Vec<Value>]) -> Result<()> {
        let statement = self.pipeline.statement(sql).await.map_err(classify)?;
        let mut requests = Vec::with_capacity(lists.len());
        for values in lists {
            requests.push(self.client.execute_raw(&statement, bind_all(values)));
        }
        for answer in send_in_order(requests).await {
            answer.map_err(classify)?;
        }
        Ok(())
    }

    fn integers(&self, integers: &BTreeSet<i64>, first: usize) -> Vec<(String, Vec<Value>)> {
        vec![(
            format!("(select value::bigint from json_array_elements_text(${first}::text::json)) as list"),
            json_array(integers),
        )]
    }
}

pub(super) fn bind_all(values: &[Value]) -> Vec<Box<dyn ToSql + Sync + Send + '_>> {
    values.iter().map(bind).collect()
}

fn bind(value: &Value) -> Box<dyn ToSql + Sync + Send + '_> {
    match value {
        Value::Int(number) => Box::new(number),
        Value::Text(text) => Box::new(text.as_str()),
        other => Box::new(other.as_bytes()),
    }
}

fn read_row(row: &tokio_postgres::Row) -> Result<Row> {
    let read = |index: usize| match *row.columns()[index].type_() {
        Type::INT8 => row.try_get(index).map(Value::Int),
        Type::INT4 => row.try_get::<_, i32>(index).map(|number| Value::Int(number.into())),
        Type::BYTEA => row.try_get(index).map(Value::Bytes),
        _ => row.try_get::<_, &str>(index).map(Value::text),
    };
    (0..row.len()).map(|index| read(index).map_err(classify)).collect()
}
