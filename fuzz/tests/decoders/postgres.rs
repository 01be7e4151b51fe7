use freshet_connector::TypeCapacity;
use freshet_connector::partition_bounds::Bounds;
use freshet_postgres::{ColumnType, Endpoint, PostgresAddress, binary, values};
use freshet_schemas::{Kind, Value, holds_every_value};

use crate::{KINDS, VALUES};

#[test]
fn values_as_text() {
    freshet_fuzz::bytes(5_000, &[&VALUES[..], &["t", r"\x00ff"]].concat(), |bytes| {
        KINDS
            .iter()
            .for_each(|kind| drop(values::in_microseconds(*kind, &String::from_utf8_lossy(bytes))));
        KINDS.iter().filter_map(|kind| values::from_text(*kind, bytes)).count() > 0
    });
}

#[test]
fn rows_from_triggers() {
    freshet_fuzz::bytes(10_000, &[r#"(1,,"a ""b"" \\c","",é)"#], |bytes| {
        values::record_fields(bytes).is_some()
    });
}

#[test]
fn fields_of_a_copy() {
    freshet_fuzz::bytes(10_000, &[r"a\tb\\c\n\r\b\f\vé"], |bytes| {
        values::unescape_copy(bytes).is_some()
    });
}

#[test]
fn values_into_binary() {
    let types = [
        "bigint",
        "numeric",
        "date",
        "timestamp without time zone",
        "timestamp with time zone",
        "time without time zone",
        "uuid",
        "text",
    ];
    let writers = types.map(|plain| {
        let [declared, sized, plain] = [plain; 3].map(str::to_owned);
        let column = ColumnType {
            id: (0, -1),
            kind: Kind::Other,
            declared,
            sized,
            plain,
            precision: None,
            scale: None,
        };
        binary::writer(&column).unwrap()
    });
    freshet_fuzz::text(10_000, &VALUES, |text| {
        writers
            .iter()
            .filter_map(|write| write(&Value::text(text), &mut Vec::new()))
            .count()
            > 0
    });
}

#[test]
fn addresses() {
    let url = "postgres://us%40r:p%2Fw@[::1]:5433/shop?sslmode=disable&connect_timeout=5&options=-c%20a%3Db";
    freshet_fuzz::text(1_000, &[url], |url| {
        Endpoint::parse(&PostgresAddress::new(url, ".".as_ref()), "fuzz").is_ok()
    });
}

#[test]
fn partition_conditions() {
    let samples = [
        r#"((name IS NOT NULL) AND (name >= 'note'::text COLLATE "C") AND (id < 10))"#,
        r#"(NOT ((("Region")::text = ANY (ARRAY['a'::character varying(5), 'b'''::text])) OR (day IS NULL)))"#,
    ];
    freshet_fuzz::text(5_000, &samples, |text| Bounds::parse(text).is_some());
}

#[test]
fn type_names() {
    let samples = [
        "numeric(12,2)|numeric(14,3)",
        "character varying(5)|text",
        "timestamp(3) with time zone|date",
    ];
    freshet_fuzz::text(5_000, &samples, |text| {
        let Some((old, new)) = text.split_once('|') else {
            return false;
        };
        holds_every_value(new, old);
        TypeCapacity::of_standard(new).lacks(TypeCapacity::of_standard(old));
        true
    });
}
