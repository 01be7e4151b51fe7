//! Subsets, transforms, column rules and renames, and what `check` and the samples make of them.

use std::sync::Arc;

use freshet_rules::{Evaluator, RuleSet, run_samples};
use freshet_schemas::*;
use serde_json::json;

fn customer() -> TableSchema {
    let columns = [
        ("id", Kind::Integer),
        ("region", Kind::Text),
        ("notes", Kind::Text),
        ("shop", Kind::Integer),
    ];
    let columns = columns.map(|(name, kind)| Column::new(name, kind, "native")).to_vec();
    let mut table = Table::new(QualifiedName::new("public", "customer"), "postgres", columns, vec![0]);
    table.unique_keys = vec![vec![1, 3], vec![2]];
    table
        .attributes
        .set_foreign_keys(&[link("public", "shop", "shop", "id")]);
    Arc::new(table)
}

fn link(schema: &str, parent: &str, own: &str, other: &str) -> ForeignKey {
    ForeignKey {
        parent: QualifiedName::new(schema, parent),
        columns: vec![(own.into(), other.into())],
    }
}

/// `?` is a value that was not logged.
fn row(region: &str, notes: &str) -> Row {
    let text = |text| if text == "?" { Value::Absent } else { Value::text(text) };
    vec![
        Value::Int(1),
        text(region),
        text(notes),
        if region == "?" { Value::Absent } else { Value::Int(5) },
    ]
}

fn evaluator(script: &str) -> Evaluator {
    Evaluator::new(Arc::new(RuleSet::compile("r.rhai", script).unwrap()))
}

fn run(script: &str, change: RowChange) -> Result<Option<RowChange>> {
    let passed = evaluator(script).run(
        &Transaction::new("east", "1", Position::lsn(16), Time(0)),
        Change::Row(change),
    )?;
    Ok(passed.map(|change| {
        if let Change::Row(change) = change {
            change
        } else {
            panic!()
        }
    }))
}

const SUBSET: &str = r#"include("public.*"); subset("customer", |row| row.region == "EU");"#;

#[test]
fn an_update_that_crosses_a_subset_becomes_a_whole_insert_or_a_delete() {
    let t = customer();
    let update = |old, new| run(SUBSET, RowChange::update(&t, row(old, "long"), row(new, "?"))).unwrap();
    assert_eq!(
        update("EU", "EU"),
        Some(RowChange::update(&t, row("EU", "long"), row("EU", "?")))
    );
    assert_eq!(update("US", "EU"), Some(RowChange::insert(&t, row("EU", "long"))));
    assert_eq!(update("EU", "US"), Some(RowChange::delete(&t, row("EU", "long"))));
    assert_eq!(update("US", "US"), None);
    assert_eq!(run(SUBSET, RowChange::delete(&t, row("US", ""))), Ok(None));
}

#[test]
fn a_subset_copes_where_only_the_key_of_the_old_row_is_logged() {
    let t = customer();
    let key = || row("?", "?");
    let update = |new| run(SUBSET, RowChange::update(&t, key(), new)).unwrap();
    assert_eq!(update(row("EU", "n")), Some(RowChange::upsert(&t, row("EU", "n"))));
    assert_eq!(update(row("US", "private")), Some(RowChange::erase(&t, key())));
    assert_eq!(update(row("EU", "?")).unwrap().op, Op::Update);
    assert_eq!(
        run(SUBSET, RowChange::delete(&t, key())),
        Ok(Some(RowChange::erase(&t, key())))
    );
    assert_eq!(
        run(SUBSET, RowChange::upsert(&t, row("US", "private"))),
        Ok(Some(RowChange::erase(&t, key())))
    );
    let partial = run(SUBSET, RowChange::update(&t, row("US", "?"), row("EU", "?"))).unwrap_err();
    assert!(partial.message.contains("did not log"), "{partial}");
}

#[test]
fn a_subset_admits_its_table_and_no_other() {
    let rules = evaluator(r#"subset("customer", |row| true);"#);
    assert!(!rules.drops_table(&customer().name) && rules.drops_table(&QualifiedName::new("public", "other")));
}

#[test]
fn a_transform_edits_both_rows_and_invents_no_value_that_was_not_logged() {
    let t = customer();
    let upper = r#"transform("customer", |row| { row.notes = (row.notes ?? "none").to_upper(); row });"#;
    let edited = run(upper, RowChange::update(&t, row("EU", "long"), row("US", "?")))
        .unwrap()
        .unwrap();
    assert_eq!((edited.old, edited.new), (row("EU", "LONG"), row("US", "LONG")));
    let unseen = RowChange::update(&t, row("?", "?"), row("US", "?"));
    assert_eq!(run(upper, unseen.clone()), Ok(Some(unseen.clone())));
    let derived = run(
        r#"transform("customer", |row| { row.region = row.notes.left(2); row });"#,
        unseen,
    )
    .unwrap()
    .unwrap();
    assert_eq!(derived.new[1], Value::Absent);
    let clock = r#"transform("customer", |row| { row.notes = now(); row });"#;
    assert_eq!(
        run(clock, RowChange::delete(&t, row("EU", "n"))).unwrap().unwrap().old,
        row("EU", "?")
    );
}

#[test]
fn column_rules_and_renames_change_rows_keys_and_references_together() {
    let script = r#"
        cast_column("customer", "Store", "text");
        drop_column("customer", "NOTES"); drop_column("public.*", "absent");
        rename_column("customer", "shop", "store"); rename_column("shop", "id", "number");
        add_column("customer", "site", source()); add_column("customer", "op", operation());
        add_column("customer", "at", commit_time()); add_column("customer", "since", "2026-1-2", "date");
        rename_schema("public", "crm"); rename_table("customer", "client"); rename_table("shop", "geo.\"Sto.re\"");"#;
    let change = run(script, RowChange::update(&customer(), row("EU", "n"), row("US", "n")))
        .unwrap()
        .unwrap();
    assert_eq!(
        serde_json::Value::from(json::change(&Change::Row(change.clone()))),
        json!({"op": "update", "table": "crm.client", "old": {"id": 1, "region": "EU", "store": "5"}, "new": {
            "id": 1, "region": "US", "store": "5", "site": "east", "op": "update", "at": "1970-01-01 00:00:00+00",
            "since": "2026-01-02"}})
    );
    let table = &change.table;
    assert_eq!((&table.key, &table.unique_keys), (&vec![0], &vec![vec![1, 2]]));
    assert_eq!(
        table.attributes.foreign_keys(),
        [link("geo", "Sto.re", "store", "number")]
    );
    assert_eq!(table.columns.iter().filter(|column| column.compared).count(), 3);
    let kept = evaluator(r#"keep_columns("customer", ["shop", "id"]);"#)
        .output_schema(&customer())
        .unwrap()
        .unwrap();
    assert_eq!(
        kept.columns.iter().map(|column| &*column.name).collect::<Vec<_>>(),
        ["id", "shop"]
    );
}

#[test]
fn a_cast_is_exact_or_fails() {
    let cast = |kind: &str, text: &str| {
        let script = format!(r#"cast_column("customer", "notes", "{kind}");"#);
        let change = run(&script, RowChange::insert(&customer(), row("EU", text)));
        change
            .map(|change| json::value(&change.unwrap().new[2]))
            .map_err(|error| assert!(!error.message.contains(text)))
    };
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    for (kind, text, expected) in [
        ("bigint", " 42.00", json!(42)),
        ("Numeric", "1.50e2", json!("150")),
        ("float", "0.5", json!(0.5)),
        ("boolean", "Y", json!(true)),
        ("bytes", "A", json!("\\x41")),
        ("date", "2026-01-01 23:30-01", json!("2026-01-02")),
        ("timestamptz", "2026-01-01T10:00+02:00", json!("2026-01-01 08:00:00+00")),
        ("uuid", &uuid.replace('-', "").to_uppercase(), json!(uuid)),
        ("json", "[1]", json!("[1]")),
    ] {
        assert_eq!(cast(kind, text), Ok(expected), "{kind}");
    }
    for (kind, text) in [
        ("integer", "4.5"),
        ("integer", "1e30"),
        ("date", "2026-02-30"),
        ("json", "{x"),
        ("uuid", "abc"),
    ] {
        assert_eq!(cast(kind, text), Err(()), "{kind}");
    }
}

#[test]
fn a_column_rule_that_cannot_hold_lets_nothing_through() {
    for (script, expected) in [
        (
            r#"drop_column("customer", "nots");"#,
            "r.rhai:1:1: public.customer has no column `nots`",
        ),
        (r#"keep_columns("customer", ["region"]);"#, "remove a key column"),
        (
            r#"rename_column("customer", "notes", "region");"#,
            "two columns called `region`",
        ),
    ] {
        let error = run(script, RowChange::insert(&customer(), row("EU", "n"))).unwrap_err();
        assert!(
            error.severity == Severity::Rule && error.message.contains(expected),
            "{error}"
        );
    }
    let wrong = RuleSet::compile("r.rhai", r#"rename_column("customer", ());"#)
        .err()
        .unwrap();
    assert!(
        wrong
            .message
            .contains(r#"write rename_column("public.customer", "name", "full_name")"#),
        "{wrong}"
    );
}

#[test]
fn messages_have_rule_sets_of_their_own() {
    let passes = |script: &str, subject: &str| {
        let message = Change::Message(UserMessage {
            subject: subject.into(),
            body: b"hello".to_vec(),
        });
        evaluator(script)
            .run(&Transaction::new("s", "1", Position::lsn(1), Time(0)), message)
            .unwrap()
            .is_some()
    };
    assert!(passes(r#"include("public.t"); exclude("*");"#, "any"));
    let script = r#"include_message("order.*"); exclude_message("*.draft", |message| message.body == "hello");"#;
    assert_eq!(
        ["Order.paid", "order.draft", "other"].map(|subject| passes(script, subject)),
        [true, false, false]
    );
    assert!(!evaluator(script).drops_table(&customer().name));
}

#[test]
fn a_rule_keeps_its_count_when_the_file_is_edited() {
    let mut evaluator = Evaluator::default();
    let mut totals = Vec::new();
    for script in [SUBSET.to_owned(), format!("exclude(\"other\");\n{SUBSET}")] {
        evaluator.set_rules(Arc::new(RuleSet::compile("r.rhai", &script).unwrap()), &mut totals);
        for region in ["EU", "US"] {
            let change = Change::Row(RowChange::insert(&customer(), row(region, "")));
            evaluator
                .run(&Transaction::new("s", "1", Position::lsn(1), Time(0)), change)
                .unwrap();
        }
        evaluator.take_matches().add_to(&mut totals);
    }
    let totals: Vec<_> = totals
        .iter()
        .map(|total| (&*total.rule, total.line, total.matches))
        .collect();
    assert_eq!(
        totals,
        [
            ("exclude(\"other\")", 1, 0),
            ("include(\"public.*\")", 2, 4),
            ("subset(\"customer\")", 2, 2)
        ]
    );
}

#[test]
fn check_names_unknown_tables_and_columns_also_inside_closures() {
    let script = r#"exclude("public.audit_*");
        exclude("custmer");
        let wanted = "EU"; subset("customer", |row| row.id > 0 && row.regoin.to_upper() == wanted);
        exclude("customer", |change| change.op == "delete" && change.old["nots"] == change.row.notes);
        drop_column("public.*", "tax_id");
        drop_column("customer", "tax_id");
        rename_column("customer", "shop", "store"); cast_column("customer", "store", "text");
        dml_handler("customer", |change, db| db.apply());"#;
    let (findings, _) = evaluator(script).check(&[customer()], false);
    let findings: Vec<_> = findings
        .iter()
        .map(|finding| (finding.is_mistake, finding.message.split(". ").next().unwrap()))
        .collect();
    assert_eq!(
        findings,
        [
            (
                false,
                "r.rhai:1:1: exclude(\"public.audit_*\") matches no table that gets here"
            ),
            (true, "r.rhai:2:9: exclude(\"custmer\") matches no table that gets here"),
            (true, "r.rhai:3:28: public.customer has no column `regoin`"),
            (true, "r.rhai:4:9: public.customer has no column `nots`"),
            (true, "r.rhai:5:9: public.customer has no column `tax_id`"),
            (true, "r.rhai:6:9: public.customer has no column `tax_id`"),
            (false, "r.rhai:8:9: dml_handler(\"customer\") runs only at an apply"),
        ]
    );
}

#[test]
fn a_sample_fails_on_each_kind_of_difference() {
    let rules = r#"subset("t", |row| row.n < 10); transform("t", |row| { row.n *= 1.10; row });"#;
    let insert = |n: &str| format!(r#"{{"op": "insert", "table": "s.t", "new": {{"id": 1, "n": {n}}}}}"#);
    for (n, expectation, failure) in [
        ("2.0", format!(r#""expect": {}"#, insert("2.2")), None),
        ("20", r#""expect": null"#.to_owned(), None),
        ("[]", r#""error": "cannot be compared""#.to_owned(), None),
        (
            "2.0",
            format!(r#""expect": {}"#, insert("2.2000000000000000001")),
            Some("`new` has \"2.20\" in `n`"),
        ),
        (
            "2.0",
            r#""expect": {"op": "insert", "new": {"n": 2.2}}"#.to_owned(),
            Some("also has `id`"),
        ),
        (
            "2.0",
            r#""expect": {"op": "delete"}"#.to_owned(),
            Some("the operation is insert"),
        ),
        (
            "2.0",
            r#""expect": {"op": "insert", "table": "s.u"}"#.to_owned(),
            Some("the table is s.t"),
        ),
        ("2.0", r#""expect": null"#.to_owned(), Some("was not dropped")),
        ("20", format!(r#""expect": {}"#, insert("22")), Some("was dropped")),
        ("2.0", r#""error": "x""#.to_owned(), Some("no rule failed")),
        ("[]", r#""expect": null"#.to_owned(), Some("cannot be compared")),
    ] {
        let samples = format!(r#"{{"cases": [{{"change": {}, {expectation}}}]}}"#, insert(n));
        let result = run_samples(Arc::new(RuleSet::compile("r.rhai", rules).unwrap()), "s.json", &samples)
            .unwrap()
            .remove(0);
        let is_expected = result
            .failure
            .as_ref()
            .map(|found| failure.is_some_and(|failure| found.contains(failure)));
        assert_eq!(is_expected, failure.map(|_| true), "{samples}: {result:?}");
    }
}

#[test]
fn what_a_transform_may_edit_is_not_relied_on() {
    let transaction = Transaction::new("s", "1", Position::lsn(1), Time(0));
    for (body, edits_region, edits_key) in [
        ("if row.id == 1 && row.region == 2 { throw 1 } row", false, false),
        ("row.ID += 1; return row;", false, true),
        ("row.region.make_lower(); row", true, true),
        ("helper(row)", true, true),
        ("for name in names { row[name] = () } row", true, true),
    ] {
        let mut rules = evaluator(&format!(
            "fn helper(r) {{ r }} let names = []; transform(\"customer\", |row| {{ if true {{ throw 1 }} {body} }});"
        ));
        let partition = Partition::new(QualifiedName::new("public", "eu"), Some("(region = 'EU')".into()));
        let truncate = Change::Truncate(Truncate {
            table: customer(),
            partition: Some(partition.into()),
        });
        let Ok(Some(Change::Truncate(passed))) = rules.run(&transaction, truncate) else {
            panic!()
        };
        assert_eq!(passed.partition.unwrap().condition.is_none(), edits_region, "{body}");
        let approximate = rules.approximate(&transaction, Change::Row(RowChange::insert(&customer(), row("EU", ""))));
        assert_eq!(
            matches!(approximate, Ok(Some(Change::Truncate(_)))),
            edits_key,
            "{body}"
        );
    }
}

#[test]
fn an_approximate_change_has_the_key_that_a_working_transform_gives() {
    let transaction = Transaction::new("s", "1", Position::lsn(1), Time(0));
    let mut rules = evaluator("transform(\"customer\", |row| { row.id = 77; row });");
    let approximate = rules.approximate(&transaction, Change::Row(RowChange::insert(&customer(), row("EU", ""))));
    let Ok(Some(Change::Row(approximate))) = approximate else {
        panic!("{approximate:?}")
    };
    assert_eq!(approximate.table.key_of(&approximate.new), [Value::Int(77)]);
}

/// Apply keeps a copy of the changes that can fail.
#[test]
fn only_a_closure_a_cast_or_a_rule_that_does_not_fit_can_fail() {
    let changes = [Change::Row(RowChange::insert(&customer(), row("EU", "x")))];
    for (script, can_fail) in [
        (r#"drop_column("customer", "notes");"#, false),
        (r#"rename_column("customer", "notes", "remarks");"#, false),
        (r#"add_column("customer", "site", "east");"#, false),
        (r#"transform("other", |row| row);"#, false),
        (r#"drop_column("customer", "misspelt");"#, true),
        (r#"cast_column("customer", "notes", "integer");"#, true),
        (r#"transform("customer", |row| row.notes);"#, true),
    ] {
        let mut evaluator = evaluator(script);
        assert_eq!(evaluator.can_fail(&changes), can_fail, "{script}");
        let transaction = Transaction::new("east", "1", Position::lsn(16), Time(0));
        let result = evaluator.run(&transaction, changes[0].clone());
        assert_eq!(result.is_err(), can_fail, "{script}");
    }
}
