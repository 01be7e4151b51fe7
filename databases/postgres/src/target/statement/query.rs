//! A statement with its parameters, and how values pass in and out of it as text.

use std::borrow::Cow;
use std::error::Error;
use std::sync::Arc;

use bytes::BytesMut;
use freshet_connector::quote;
use freshet_connector::target::DataError;
use freshet_schemas::{Kind, Value};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::encoding::Array;
use crate::catalog::Attribute;
use crate::values;

pub(super) type BuildResult<T> = Result<T, DataError>;

pub(crate) struct Query {
    pub sql: Arc<str>,
    /// The first numbers the rows from 1, and each of the others has the values of one column.
    pub parameters: Vec<Array>,
    /// Whether one plan will do, however its table grows.
    pub has_one_plan: bool,
}

/// Bytes that are sent as text. The server judges whether they are valid.
#[derive(Debug)]
pub(crate) struct Text<'a>(pub Cow<'a, [u8]>);

impl ToSql for Text<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(sql_type: &Type) -> bool {
        *sql_type == Type::TEXT
    }

    to_sql_checked!();
}

/// SQL for a column of the target's row.
pub(crate) fn target_column(attribute: &Attribute) -> String {
    format!("t.{}", quote(&attribute.name))
}

/// SQL for a value as its type's output function prints it, which a cast to text does not always use.
/// `is null` would also be true of a composite whose fields are all NULL.
pub(crate) fn printed(value: &str) -> String {
    format!("case when num_nulls({value}) = 0 then concat({value}) end")
}

/// Parses a value that [`printed`] has given.
pub(crate) fn read_printed(kind: Kind, text: Option<&str>) -> Value {
    let Some(text) = text else {
        return Value::Null;
    };
    values::from_text(kind, text.as_bytes()).unwrap_or_else(|| Value::text(text))
}
