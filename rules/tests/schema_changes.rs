//! What the rules make of schema changes.

use std::sync::Arc;

use freshet_rules::{Evaluator, RuleSet, first_rule_against_schema_changes};
use freshet_schemas::SchemaAction::*;
use freshet_schemas::*;

fn table_schema(name: &str, columns: &[&str]) -> TableSchema {
    let columns = columns
        .iter()
        .map(|name| Column::new(*name, Kind::Text, "text"))
        .collect();
    Arc::new(Table::new(
        QualifiedName::new("public", name),
        "postgres",
        columns,
        vec![0],
    ))
}

fn of_column(action: SchemaAction, before: &[&str], after: &[&str], column: &str) -> SchemaChange {
    let change = SchemaChange::new(action, Some(&table_schema("t", before)), &table_schema("t", after));
    SchemaChange {
        column: Some(column.into()),
        ..change
    }
}

fn added(column: &str) -> SchemaChange {
    SchemaChange {
        fill: Value::text("default"),
        ..of_column(AddColumn, &["id"], &["id", column], column)
    }
}

fn renamed(old: &str, new: &str) -> SchemaChange {
    SchemaChange {
        previous_name: Some(old.into()),
        ..of_column(RenameColumn, &["id", old], &["id", new], new)
    }
}

fn run(script: &str, change: SchemaChange) -> Result<Option<SchemaChange>> {
    let mut evaluator = Evaluator::new(Arc::new(RuleSet::compile("r.rhai", script).unwrap()));
    let transaction = Transaction::new("east", "1", Position::lsn(16), Time(0));
    let passed = evaluator.run(&transaction, Change::Schema(change.into()))?;
    Ok(passed.map(|change| {
        if let Change::Schema(change) = change {
            *change
        } else {
            panic!()
        }
    }))
}

#[test]
fn an_added_column_gets_the_rules_names_and_its_fill_their_transforms() {
    let script = r#"
        rename_table("public.t", "dw.u"); rename_column("public.t", "a", "b");
        transform("public.t", |row| { row.a = row.a.to_upper(); row });"#;
    let change = run(script, added("a")).unwrap().unwrap();
    assert_eq!(
        (change.table.name.to_string(), change.column),
        ("dw.u".into(), Some("b".into()))
    );
    assert_eq!(change.fill, Value::text("DEFAULT"));
}

#[test]
fn a_change_of_a_hidden_column_goes_no_further() {
    for script in [
        r#"drop_column("public.t", "a");"#,
        r#"keep_columns("public.t", ["id"]);"#,
    ] {
        assert_eq!(run(script, added("a")), Ok(None));
        assert_eq!(run(script, of_column(DropColumn, &["id", "a"], &["id"], "a")), Ok(None));
    }
}

#[test]
fn a_rename_into_a_hidden_name_is_a_drop() {
    let change = run(r#"drop_column("public.t", "b");"#, renamed("a", "b"))
        .unwrap()
        .unwrap();
    assert_eq!((change.action, change.column), (DropColumn, Some("a".into())));
}

#[test]
fn a_filter_sees_the_action_and_one_that_reads_a_column_is_not_asked() {
    assert_eq!(
        run(
            r#"exclude("public.*", |change| change.action == "add_column");"#,
            added("a")
        ),
        Ok(None)
    );
    assert!(
        run(r#"exclude("public.*", |change| change.row.id == "1");"#, added("a"))
            .unwrap()
            .is_some()
    );
}

#[test]
fn definitions_do_not_pass_rules_that_drop_a_column() {
    let passes = |script: &str| {
        let mut evaluator = Evaluator::new(Arc::new(RuleSet::compile("r.rhai", script).unwrap()));
        let transaction = Transaction::new("east", "1", Position::lsn(16), Time(0));
        let objects = ObjectChange::new("postgres", Extent::Changed, Vec::new());
        let passed = evaluator.run(&transaction, Change::Objects(objects.into()));
        passed.unwrap().is_some()
    };
    assert!(!passes(r#"drop_column("public.t", "pin");"#));
    assert!(!passes(r#"keep_columns("public.t", ["id"]);"#));
    assert!(passes(r#"transform("public.t", |row| { row.pin = "x"; row });"#));
}

#[test]
fn a_filter_on_any_action_is_against_schema_changes() {
    let is_against = |script: &str| {
        let rules = RuleSet::compile("r.rhai", script).unwrap();
        first_rule_against_schema_changes(&rules).is_some()
    };
    let names: Vec<_> = SchemaAction::all().map(SchemaAction::name).collect();
    assert_eq!(
        names.join(" "),
        "create_table rename_table drop_table add_column rename_column retype_column relax_column drop_column \
         add_partition drop_partition change_key"
    );
    for name in names {
        let excluding = format!(r#"exclude("t", |change| change.action == "{name}");"#);
        let including = format!(r#"include("t", |change| change.action != "{name}");"#);
        assert!(is_against(&excluding), "{excluding}");
        assert!(is_against(&including), "{including}");
    }
    assert!(!is_against(r#"exclude("t", |change| change.op == "delete");"#));
}
