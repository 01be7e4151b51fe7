//! Reads Oracle's data dictionary. A user sees only the tables on which it has some privilege.

use std::collections::HashSet;
use std::sync::Arc;

use freshet_connector::reader::TableListing;
use freshet_connector::{StorageLayout, TableDescription};
use freshet_schemas::{Column, ForeignKey, QualifiedName, Result, Row, Value};

use crate::cells::Cells;
use crate::errors::OracleError;
use crate::names::{fold, folded, is_own_table, owner_and_name};
use crate::relation::{Attribute, Relation, UniqueKey};
use crate::session::Session;
use crate::types::DataType;

/// Before 12c the dictionary does not say which users came with the server, and it never says so of Amazon's.
const SERVERS_USERS: &str = "'SYS', 'SYSTEM', 'ANONYMOUS', 'APEX_030200', 'APPQOSSYS', 'CTXSYS', 'DBSNMP', 'DVSYS', 'EXFSYS', \
    'FLOWS_FILES', 'LBACSYS', 'MDSYS', 'OLAPSYS', 'ORDDATA', 'ORDSYS', 'OUTLN', 'OWBSYS', 'RDSADMIN', 'SYSMAN', 'WMSYS', 'XDB'";
/// The time of the last DDL is in whole seconds, so it identifies a definition only once that second has passed.
const OBJECTS: &str = "
    select owner, object_name, object_id, object_type,
           case when last_ddl_time < sysdate - 2 / 86400 then to_char(last_ddl_time, 'YYYY-MM-DD HH24:MI:SS') end
    from all_objects where object_type in ('TABLE', 'VIEW')";

pub async fn find_by_name(session: &Session, name: &QualifiedName) -> Result<Option<Arc<Relation>>, OracleError> {
    let select = format!("{OBJECTS} and owner = $1 and object_name = $2");
    find(session, &select, &owner_and_name(name)).await
}

/// A table in the recycle bin is not found.
pub async fn find_by_id(session: &Session, id: i64) -> Result<Option<Arc<Relation>>, OracleError> {
    let select = format!("{OBJECTS} and object_id = $1 and object_name not like 'BIN$%'");
    find(session, &select, &[Value::Int(id)]).await
}

async fn find(session: &Session, select: &str, values: &[Value]) -> Result<Option<Arc<Relation>>, OracleError> {
    let Some(object) = session.query(select, values).await?.pop() else {
        return Ok(None);
    };
    read_relation(session, &object).await.map(Some)
}

/// The users' tables and views, each with its relation if it is wanted.
pub async fn list(
    session: &Session,
    wanted: &(dyn for<'n> Fn(&'n QualifiedName) -> bool + Sync),
) -> Result<Vec<(TableListing, Option<Arc<Relation>>)>, OracleError> {
    let users = if session.version < 12 {
        ""
    } else {
        " and owner in (select username from all_users where oracle_maintained = 'N')"
    };
    let select = format!(
        "{OBJECTS} and temporary = 'N' and secondary = 'N' and generated = 'N' and owner not in ({SERVERS_USERS}){users}
         and object_name not like 'BIN$%' and object_name not like 'MLOG$%' order by owner, object_name"
    );
    let mut all = Vec::new();
    for object in session.query(&select, &[]).await? {
        let name = folded(object.text(0), object.text(1));
        if is_own_table(&name) {
            continue;
        }
        let relation = if wanted(&name) {
            Some(read_relation(session, &object).await?)
        } else {
            None
        };
        let listed = TableListing {
            name,
            id: object.number(2),
            is_view: object.text(3) == "VIEW",
            signature: relation
                .as_ref()
                .map(|relation| relation.description().signature)
                .unwrap_or_default(),
            parents: relation
                .iter()
                .flat_map(|relation| &relation.foreign_keys)
                .map(|key| key.parent.clone())
                .collect(),
        };
        all.push((listed, relation));
    }
    Ok(all)
}

/// Runs a query that gives owners and names.
pub async fn table_names(session: &Session, select: &str) -> Result<HashSet<QualifiedName>, OracleError> {
    let rows = session.query(select, &[]).await?;
    Ok(rows.iter().map(|row| folded(row.text(0), row.text(1))).collect())
}

pub async fn current_scn(session: &Session) -> Result<u64, OracleError> {
    let row = session.row("select current_scn from v$database", &[]).await?;
    row.number(0).ok_or_else(|| OracleError::new("V$DATABASE has no SCN"))
}

/// Describes a table along with how its columns are stored from now on, which decoding LogMiner's numbered columns
/// takes. That is left out unless the database's character sets are Unicode.
pub async fn describe_with_storage(session: &Session, relation: &Relation) -> Result<TableDescription, OracleError> {
    const SETS: &str = "
            select count(*) from nls_database_parameters
            where parameter = 'NLS_CHARACTERSET' and value = 'AL32UTF8' or parameter = 'NLS_NCHAR_CHARACTERSET' and value = 'AL16UTF16'";
    let since = current_scn(session).await?.cast_signed();
    let is_unicode = session.row(SETS, &[]).await?.number(0) == Some(2);
    let places = relation
        .attributes
        .iter()
        .map(|attribute| attribute.segment_column_id)
        .collect();
    Ok(TableDescription {
        stored: is_unicode.then_some(StorageLayout { since, places }),
        ..relation.description()
    })
}

/// `object` is a row of `OBJECTS`.
async fn read_relation(session: &Session, object: &[Value]) -> Result<Arc<Relation>, OracleError> {
    let name = folded(object.text(0), object.text(1));
    let id = object.number(2).unwrap_or(0);
    let last_ddl_time = object.text(4);
    if !last_ddl_time.is_empty()
        && let Some(cached) = session.relation_cache.get(id, last_ddl_time)
        && cached.name == name
    {
        return Ok(cached);
    }

    let attributes = read_attributes(session, &name).await?;
    let (unique_keys, foreign_keys) = read_keys(session, &name).await?;
    let relation = Arc::new(Relation {
        name,
        id,
        is_view: object.text(3) == "VIEW",
        attributes,
        unique_keys,
        foreign_keys,
    });
    session.relation_cache.insert(relation.clone(), last_ddl_time);
    Ok(relation)
}

/// A column's type as it would be declared, from its row of `COLUMNS`.
fn declared_type(row: &[Value]) -> String {
    let name = row.text(1);
    let size = |index| row.number::<i32>(index);
    match (name, size(3), size(4)) {
        ("NUMBER", precision, scale) => DataType::Number { precision, scale }.to_string(),
        ("FLOAT", Some(bits), _) => format!("FLOAT({bits})"),
        ("VARCHAR2" | "CHAR" | "NVARCHAR2" | "NCHAR", ..) => {
            format!(
                "{name}({} {})",
                size(5).unwrap_or(1),
                if row.text(6) == "C" { "CHAR" } else { "BYTE" }
            )
        }
        ("RAW", ..) => format!("RAW({})", size(2).unwrap_or(1)),
        _ => name.to_owned(),
    }
}

async fn read_attributes(session: &Session, name: &QualifiedName) -> Result<Vec<Attribute>, OracleError> {
    const COLUMNS: &str = "
        select column_name, data_type, data_length, data_precision, data_scale, char_length, char_used, nullable,
               virtual_column, default_length, segment_column_id, hidden_column
        from all_tab_cols where owner = $1 and table_name = $2 order by internal_column_id";
    let attribute = |row: &Row, follows_guard: bool| {
        let column = DataType::column(fold(row.text(0)), &declared_type(row));
        let data_type = DataType::of(&column);
        let has_default = row.number(9).is_some_and(|length: i64| length > 0);
        // An XMLTYPE is stored in hidden columns, which makes it a virtual one without an expression.
        let is_virtual = row.text(8) == "YES" && data_type != DataType::Xml;
        let column = Column {
            nullable: row.text(7) != "N",
            carried: column.carried && !is_virtual,
            ..column
        };
        Attribute {
            may_be_unstored: follows_guard && has_default && column.nullable && !is_virtual,
            column,
            data_type,
            is_virtual,
            has_default,
            segment_column_id: row.number(10),
        }
    };
    let rows = session.query(COLUMNS, &owner_and_name(name)).await?;
    let mut attributes = Vec::new();
    // Since 12.1, a hidden *guard column* says which rows store the nullable columns that were added with a default.
    let mut follows_guard = false;
    for row in &rows {
        if row.text(11) != "YES" || !row.text(0).starts_with("SYS_") {
            attributes.push(attribute(row, follows_guard));
        } else if row.text(0).starts_with("SYS_NC") && row.text(1) == "RAW" && row.text(8) != "YES" {
            follows_guard = true;
        }
    }
    Ok(attributes)
}

async fn read_keys(session: &Session, name: &QualifiedName) -> Result<(Vec<UniqueKey>, Vec<ForeignKey>), OracleError> {
    const CONSTRAINTS: &str = "
        select c.constraint_name, c.constraint_type, c.deferrable, own.column_name, parent.owner, parent.table_name, parent.column_name,
               c.validated
        from all_constraints c
        join all_cons_columns own on own.owner = c.owner and own.constraint_name = c.constraint_name and own.table_name = c.table_name
        left join all_cons_columns parent
            on parent.owner = c.r_owner and parent.constraint_name = c.r_constraint_name and parent.position = own.position
        where c.owner = $1 and c.table_name = $2 and c.constraint_type in ('P', 'U', 'R') and c.status = 'ENABLED'
        order by c.constraint_type, c.constraint_name, own.position";
    const INDEXES: &str = "
        select i.owner || '.' || i.index_name, c.column_name from all_indexes i
        join all_ind_columns c on c.index_owner = i.owner and c.index_name = i.index_name
        where i.table_owner = $1 and i.table_name = $2 and i.uniqueness = 'UNIQUE' and i.index_type <> 'LOB'
        order by i.owner, i.index_name, c.column_position";
    let table = owner_and_name(name);
    let mut unique_keys: Vec<UniqueKey> = Vec::new();
    let mut foreign_keys = Vec::new();
    let names = |rows: &[Row], index: usize| Vec::from_iter(rows.iter().map(|row| fold(row.text(index))));
    let index_rows = session.query(INDEXES, &table).await?;
    let indexes = Vec::from_iter(index_rows.chunk_by(|a, b| a[0] == b[0]).map(|rows| names(rows, 1)));
    for rows in session.query(CONSTRAINTS, &table).await?.chunk_by(|a, b| a[0] == b[0]) {
        let first = &rows[0];
        match first.text(1) {
            "R" if first.text(5).is_empty() => {}
            "R" => foreign_keys.push(ForeignKey {
                parent: folded(first.text(4), first.text(5)),
                columns: names(rows, 3).into_iter().zip(names(rows, 6)).collect(),
            }),
            // Older rows may repeat a NOVALIDATE key, unless its index is unique.
            _ if first.text(7) != "VALIDATED" && !indexes.contains(&names(rows, 3)) => {}
            constraint_type => unique_keys.push(UniqueKey {
                is_primary: constraint_type == "P",
                is_deferrable: first.text(2) == "DEFERRABLE",
                columns: names(rows, 3),
            }),
        }
    }
    for columns in indexes {
        if unique_keys.iter().all(|key| key.columns != columns) {
            unique_keys.push(UniqueKey {
                is_primary: false,
                is_deferrable: false,
                columns,
            });
        }
    }
    Ok((unique_keys, foreign_keys))
}
