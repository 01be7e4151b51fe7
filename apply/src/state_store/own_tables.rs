//! Runs SQL on one apply's rows in Freshet's own tables.

use std::collections::BTreeSet;

use freshet_schemas::{Error, Result, Row, Time, Value};
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::encoding::{aggregate, escape_non_ascii, first_integer, integer, text, unreadable};
use crate::target::TargetConnection;

const REPORTS_PER_PAGE: usize = 100;
const NUMBERS_PER_WINDOW: i64 = 500;

/// What [`numbered_report`] needs of an exception that may be closed.
pub(super) const EXCEPTION_COLUMNS: &str = "ordinal, report, state, revised";

/// Says whose rows are meant, and in which form the target stores them.
pub(super) struct Scope {
    /// The apply's name in the configuration.
    pub name: String,
    /// `PREFIX.NAME`, under which the apply's rows are stored.
    pub owner: String,
    /// The version of the tables, or `None` while they are missing.
    pub format: Option<i64>,
    /// False where the target's encoding lacks some characters.
    pub supports_all_characters: bool,
}

impl Scope {
    /// Returns the id by which an operator knows an exception.
    pub fn exception_id(&self, number: i64) -> String {
        format!("{}-{number}", self.name)
    }

    /// Returns the owner of the row that keeps the highest purged number. No apply's name has a space.
    pub fn purged_owner(&self) -> Value {
        Value::text(format!("{} purged", self.owner))
    }

    /// Returns JSON text in a form that the target can store.
    pub fn storable(&self, json: String) -> Value {
        if self.supports_all_characters || json.is_ascii() {
            Value::text(json)
        } else {
            Value::text(escape_non_ascii(&json))
        }
    }

    pub fn to_json(&self, value: &impl Serialize) -> Result<Value> {
        let json = serde_json::to_string(value).map_err(|error| Error::fatal(format!("cannot write JSON: {error}")))?;
        Ok(self.storable(json))
    }
}

/// In the SQL that these methods take, `{table}` is the table, `$1` is the apply, and the given values follow.
/// While the tables are missing, they count as empty.
pub(super) struct OwnTables<'a> {
    pub target: &'a mut TargetConnection,
    pub scope: &'a Scope,
}

impl<'a> OwnTables<'a> {
    pub fn new(target: &'a mut TargetConnection, scope: &'a Scope) -> Self {
        Self { target, scope }
    }

    fn bind(&self, table: &str, sql: &str, values: impl IntoIterator<Item = Value>) -> (String, Vec<Value>) {
        let sql = sql.replace("{table}", &self.target.own_table(table));
        let mut all_values = vec![Value::text(&self.scope.owner)];
        all_values.extend(values);
        (sql, all_values)
    }

    pub async fn read(&mut self, table: &str, sql: &str, values: impl IntoIterator<Item = Value>) -> Result<Vec<Row>> {
        if self.scope.format.is_none() {
            return Ok(Vec::new());
        }
        let (sql, values) = self.bind(table, sql, values);
        self.target.query(&sql, &values).await
    }

    /// Reads at most `limit` rows.
    pub async fn read_first(&mut self, limit: usize, table: &str, sql: &str, values: Vec<Value>) -> Result<Vec<Row>> {
        let sql = self.target.first_rows(sql, &limit.to_string());
        self.read(table, &sql, values).await
    }

    /// Returns the number of rows that the statement has changed.
    pub async fn write(&mut self, table: &str, sql: &str, values: impl IntoIterator<Item = Value>) -> Result<u64> {
        if self.scope.format.is_none() {
            return Ok(0);
        }
        let (sql, values) = self.bind(table, sql, values);
        self.target.change(&sql, &values).await
    }

    /// Commits the open transaction if the update finds a row, and returns whether it has.
    pub async fn update_and_commit(
        &mut self,
        table: &str,
        update: &str,
        values: impl IntoIterator<Item = Value>,
    ) -> Result<bool> {
        let (update, values) = self.bind(table, update, values);
        self.target.update_and_commit(&update, &values).await
    }

    /// Reads rows by their numbers. In the query, `{among}` is the condition that a row has one of them.
    pub async fn read_among(&mut self, table: &str, select: &str, numbers: &BTreeSet<i64>) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for (sql, values) in self.statements_among(select, &[], numbers) {
            let found = self.read(table, &sql, values).await?;
            rows.extend(found);
        }
        Ok(rows)
    }

    /// Changes rows by their numbers. In the statement, `{among}` is the condition that a row has one of them.
    pub async fn write_among(
        &mut self,
        table: &str,
        sql: &str,
        values: &[Value],
        numbers: &BTreeSet<i64>,
    ) -> Result<()> {
        for (sql, values) in self.statements_among(sql, values, numbers) {
            self.write(table, &sql, values).await?;
        }
        Ok(())
    }

    /// The numbers should lie close together, since the statements read the whole range that they span.
    fn statements_among(&self, sql: &str, values: &[Value], numbers: &BTreeSet<i64>) -> Vec<(String, Vec<Value>)> {
        let (Some(&first), Some(&last)) = (numbers.first(), numbers.last()) else {
            return Vec::new();
        };
        let parameter = values.len() + 2;
        let in_range = format!("ordinal between ${parameter} and ${}", parameter + 1);
        let values = [values, &[Value::Int(first), Value::Int(last)]].concat();
        if numbers.len() as i64 == last - first + 1 {
            return vec![(sql.replace("{among}", &in_range), values)];
        }

        let mut statements = Vec::new();
        for (list, list_values) in self.target.integers(numbers, parameter + 2) {
            // The `case` keeps a planner without statistics from joining the list anew for each row.
            let among = format!("{in_range} and case when ordinal in (select value from {list}) then 1 else 0 end = 1");
            statements.push((sql.replace("{among}", &among), [values.clone(), list_values].concat()));
        }
        statements
    }

    /// Returns the first number after this one whose row meets the condition. The condition knows the row as `own`.
    pub async fn next_where(
        &mut self,
        table: &str,
        condition: &str,
        values: &[Value],
        after: i64,
    ) -> Result<Option<i64>> {
        let parameter = values.len() + 2;
        let select = format!(
            "select ordinal from {{table}} own where apply = $1 and ordinal > ${parameter} and {condition} order by ordinal"
        );
        let values = [values, &[Value::Int(after)]].concat();
        let rows = self.read_first(1, table, &select, values).await?;
        first_integer(&rows)
    }

    /// Reads some of the next rows that meet the condition, in order. It returns none only if there are no more.
    ///
    /// Unlike a limit, a range of numbers keeps the query short whatever plan the database chooses.
    pub async fn read_window(
        &mut self,
        table: &str,
        columns: &str,
        condition: &str,
        values: &[Value],
        mut after: i64,
    ) -> Result<Vec<Row>> {
        let parameter = values.len() + 2;
        let select = format!(
            "select {columns} from {{table}} where apply = $1 and {condition} and ordinal between ${parameter} and ${}
             order by ordinal",
            parameter + 1
        );
        while let Some(first) = self.next_where(table, condition, values, after).await? {
            after = first + NUMBERS_PER_WINDOW - 1;
            let values = [values, &[Value::Int(first), Value::Int(after)]].concat();
            let rows = self.read(table, &select, values).await?;
            // Another process may have changed the first row in between.
            if !rows.is_empty() {
                return Ok(rows);
            }
        }
        Ok(Vec::new())
    }

    /// Returns the number for the next exception or conflict. The numbers of purged ones are not used again.
    pub async fn next_number(&mut self, table: &str) -> Result<i64> {
        const SELECT: &str = "
            select coalesce(max(highest), 0) + 1 from (
                select max(ordinal) as highest from {table} where apply = $1
                union all select max(ordinal) from {table} where apply = $2) numbers";
        let purged_owner = self.scope.purged_owner();
        let rows = self.read(table, SELECT, [purged_owner]).await?;
        aggregate(&rows)
    }

    /// Reads the page of reports after the one numbered `after`, each with its number.
    pub async fn report_page(&mut self, table: &str, condition: &str, after: i64) -> Result<Vec<(i64, Json)>> {
        let select = format!(
            "select ordinal, report from {{table}} where apply = $1 and ordinal > $2 and {condition} order by ordinal"
        );
        let values = vec![Value::Int(after)];
        let rows = self.read_first(REPORTS_PER_PAGE, table, &select, values).await?;
        rows.iter().map(numbered_report).collect()
    }
}

/// Reads a number and a report.
pub(super) fn numbered_report(row: &Row) -> Result<(i64, Json)> {
    let report: Map<_, _> = serde_json::from_str(&report_text(row)?).map_err(|_| unreadable())?;
    Ok((integer(row, 0)?, report.into()))
}

/// Returns a report as JSON text. If the row has all [`EXCEPTION_COLUMNS`], the report gets its state from them, since
/// closing many exceptions at once does not rewrite their reports.
///
/// It edits the text, because parsing each report would take longer than applying its transaction.
pub(super) fn report_text(row: &Row) -> Result<String> {
    let stored = text(row, 1)?;
    let state = if row.len() > 2 { text(row, 2)? } else { "open" };
    // The state follows the id, so no column of that name comes before it.
    if state != "open"
        && let Some((start, rest)) = stored.split_once(r#","state":"#)
        && let Some(rest) = rest.strip_prefix(r#""open""#)
        && let Some(fields) = rest.strip_suffix('}')
    {
        let edited = if state == "applied" { r#","edited":false"# } else { "" };
        let closed = Time(integer(row, 3)?);
        return Ok(format!(
            r#"{start},"state":"{state}"{fields}{edited},"closed":"{closed}"}}"#
        ));
    }
    Ok(stored.to_owned())
}
