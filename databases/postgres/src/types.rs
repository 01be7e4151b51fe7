//! Looks up what a column's type means, and the user-defined types behind it.

use freshet_schemas::{Column, Kind, Result, UserType};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::catalog_client::CatalogClient;
use crate::errors::{classify, unreadable_catalog};

/// Objects with a lower oid came with the server.
const FIRST_USER_OID: u32 = 16_384;

/// A type as the catalog and the log give it: its oid and its modifier.
pub(crate) type TypeId = (u32, i32);

/// Packs a type's id into the one number that a table's description keeps.
pub(crate) fn code((oid, modifier): TypeId) -> i64 {
    i64::from(modifier) << 32 | i64::from(oid)
}

pub(crate) fn from_code(code: i64) -> TypeId {
    (code as u32, (code >> 32) as i32)
}

/// A column's type, and its base type if it is a domain.
#[derive(Clone, Debug)]
pub struct ColumnType {
    pub id: TypeId,
    pub kind: Kind,
    /// The type as it was declared, which may be a domain.
    pub declared: String,
    /// The base type with its modifier. A cast to it rounds as the column does.
    pub sized: String,
    /// The base type alone. A cast to it never shortens a value, so the column's own check can refuse it.
    pub plain: String,
    pub precision: Option<i32>,
    pub scale: Option<i32>,
}

impl ColumnType {
    /// Casts a value of this type to its base type, since an enum's operators do not see through a domain.
    pub fn without_domain(&self, value: &str) -> String {
        if self.declared == self.sized {
            value.to_owned()
        } else {
            format!("{value}::{}", self.plain)
        }
    }

    pub fn column(&self, name: &str) -> Column {
        Column {
            precision: self.precision,
            scale: self.scale,
            ..Column::new(name, self.kind, &self.declared)
        }
    }
}

/// Looks up each type. One that has been dropped since the log named it counts as text.
pub(crate) async fn resolve(client: &dyn CatalogClient, types: &[TypeId]) -> Result<Vec<ColumnType>> {
    const QUERY: &str = "
        select coalesce(base.oid, 25::oid), coalesce(base.modifier, -1), coalesce(base.category, 'S'),
               case when base.oid is null then 'text' else format_type(asked.oid, asked.modifier) end,
               coalesce(format_type(base.oid, base.modifier), 'text'), coalesce(format_type(base.oid, -1), 'text')
        from unnest($1::oid[], $2::int[]) with ordinality asked (oid, modifier, place)
        left join lateral (
            with recursive chain (oid, modifier) as (
                select asked.oid, asked.modifier
                union all
                select t.typbasetype, t.typtypmod from chain join pg_type t on t.oid = chain.oid and t.typtype = 'd')
            select chain.*, t.typcategory::text as category
            from chain join pg_type t on t.oid = chain.oid and t.typtype <> 'd') base on true
        order by asked.place";
    let (oids, modifiers): (Vec<u32>, Vec<i32>) = types.iter().copied().unzip();
    let rows = client
        .query_catalog(QUERY, &[&oids, &modifiers])
        .await
        .map_err(classify)?;
    let resolved = rows.iter().zip(types).map(|(row, &id)| {
        let kind = kind_of(row.get(0), row.get(2));
        let (precision, scale) = sizes(kind, row.get(1));
        ColumnType {
            id,
            kind,
            declared: row.get(3),
            sized: row.get(4),
            plain: row.get(5),
            precision,
            scale,
        }
    });
    Ok(resolved.collect())
}

/// `category` is the catalog's `typcategory`.
pub(crate) fn kind_of(oid: u32, category: &str) -> Kind {
    match Type::from_oid(oid) {
        Some(Type::BOOL) => Kind::Boolean,
        Some(Type::INT2 | Type::INT4 | Type::INT8 | Type::OID) => Kind::Integer,
        Some(Type::NUMERIC) => Kind::Decimal,
        Some(Type::FLOAT4 | Type::FLOAT8) => Kind::Float,
        Some(Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME) => Kind::Text,
        Some(Type::BYTEA) => Kind::Bytes,
        Some(Type::DATE) => Kind::Date,
        Some(Type::TIME) => Kind::Time,
        Some(Type::TIMETZ) => Kind::TimeTz,
        Some(Type::TIMESTAMP) => Kind::Timestamp,
        Some(Type::TIMESTAMPTZ) => Kind::TimestampTz,
        Some(Type::INTERVAL) => Kind::Interval,
        Some(Type::UUID) => Kind::Uuid,
        Some(Type::JSON | Type::JSONB) => Kind::Json,
        Some(Type::XML) => Kind::Xml,
        _ if category == "A" => Kind::Array,
        _ => Kind::Other,
    }
}

/// Unpacks the precision and the scale from a type's modifier.
fn sizes(kind: Kind, modifier: i32) -> (Option<i32>, Option<i32>) {
    const HEADER: i32 = 4;
    match kind {
        _ if modifier < 0 => (None, None),
        Kind::Decimal => {
            let packed = modifier - HEADER;
            // The scale is 11 bits with a sign.
            let scale = ((packed & 0x7FF) ^ 1024) - 1024;
            (Some(packed >> 16), Some(scale))
        }
        Kind::Text => (Some(modifier - HEADER), None),
        Kind::Time | Kind::TimeTz | Kind::Timestamp | Kind::TimestampTz => (None, Some(modifier)),
        _ => (None, None),
    }
}

/// SQL for an array of the user-defined types behind those that `$seed` selects, each after those that it uses.
/// 16384 is `FIRST_USER_OID`.
macro_rules! used_types {
    ($seed:literal) => {
        concat!(
            "array(with recursive used (oid, depth) as (
                select oid, 0 from (",
            $seed,
            ") seed (oid) where oid >= 16384
                union
                select part.oid, used.depth + 1 from used join pg_type t on t.oid = used.oid, lateral (
                    select t.typbasetype union all select t.typelem
                    union all select atttypid from pg_attribute where attrelid = t.typrelid and attnum > 0
                    union all select rngsubtype from pg_range where rngtypid = t.oid
                    union all select rngtypid from pg_range where rngmultitypid = t.oid) part (oid)
                where part.oid >= 16384)
            select oid from used group by oid order by max(depth) desc, oid)"
        )
    };
}
pub(super) use used_types;

/// SQL for a JSON array of the enums, domains, composites and ranges among `oids`, an array.
/// Those of an extension are left out: only the extension can create them.
pub(crate) fn user_types_json(oids: &str) -> String {
    format!(
        "to_json(array(
        select json_build_object(
            'name', json_build_object('schema', s.nspname, 'name', t.typname),
            'form', case t.typtype when 'e' then 'Enum' when 'd' then 'Domain' when 'r' then 'Range' else 'Composite' end,
            'labels', array(select enumlabel::text from pg_enum where enumtypid = t.oid order by enumsortorder)
                || fields.names
                || array(select m.typname::text from pg_range join pg_type m on m.oid = rngmultitypid where rngtypid = t.oid),
            'parts', array(select format_type(t.typbasetype, t.typtypmod) where t.typtype = 'd')
                || fields.types
                || array(select format_type(rngsubtype, null) from pg_range where rngtypid = t.oid))
        from unnest({oids}) with ordinality listed (oid, place)
        join pg_type t on t.oid = listed.oid join pg_namespace s on s.oid = t.typnamespace,
        lateral (select array_agg(attname::text order by attnum) as names,
                        array_agg(format_type(atttypid, atttypmod) order by attnum) as types
                 from pg_attribute where attrelid = t.typrelid and attnum > 0 and not attisdropped) fields
        where (t.typtype in ('e', 'd', 'r') or (select relkind from pg_class where oid = t.typrelid) = 'c')
          and not exists (select from pg_depend where classid = 'pg_type'::regclass and objid = t.oid and deptype = 'e')
        order by listed.place))"
    )
}

/// The user-defined types behind these types, as they are now.
pub(crate) async fn user_types(client: &Client, types: impl Iterator<Item = TypeId>) -> Result<Vec<UserType>> {
    let oids: Vec<_> = types.map(|(oid, _)| oid).filter(|&oid| oid >= FIRST_USER_OID).collect();
    if oids.is_empty() {
        return Ok(Vec::new());
    }
    let query = format!(
        "select {}::text",
        user_types_json(used_types!("select unnest($1::oid[])"))
    );
    let row = client.query_one(&query, &[&oids]).await.map_err(classify)?;
    serde_json::from_str(row.get(0)).map_err(unreadable_catalog)
}
