//! `schema_changes = "mirror"`: the first schema, the indexes that follow the rows, and large objects.

mod first_schema;
mod refusals;
mod rows;
mod trust;

use std::path::Path;
use std::process::Command;

use crate::rig::{Database, Rig, env_var, in_project};

pub const LARGE_OBJECTS: &str = "
    select oid, md5(lo_get(oid)), lomowner::regrole, lomacl, obj_description(oid, 'pg_largeobject')
    from pg_largeobject_metadata order by 1";

/// Mirrors PostgreSQL to PostgreSQL, over the embedded queue.
pub fn mirror_rig() -> Rig {
    let rig = Rig::postgres_without_kafka();
    rig.configure("schema_changes = 'mirror'\n");
    rig
}

/// Creates a schema with every kind of object, and rows.
pub fn load_schema(database: &Database) {
    database.run_file(&in_project("tests/mirror/schema.sql"));
}

/// Creates the roles of that schema on another server.
pub fn create_roles(database: &Database) {
    for role in ["shop_owner", "shop_reader"] {
        let create = format!("create role {role}");
        database.run(&format!(
            "do $$ begin {create}; exception when duplicate_object or unique_violation then null; end $$"
        ));
    }
}

/// Removes the pipeline, and with it Freshet's traces at the source. The two dumps must then be the same.
#[track_caller]
pub fn assert_same_schema(rig: &Rig) {
    let folder = env_var("PG_BIN");
    let programs = Path::new(&folder);
    rig.freshet("teardown").expect(0);
    assert_same_lines(&schema_of(&rig.source, programs), &schema_of(&rig.target, programs));
}

#[track_caller]
pub fn assert_same_lines(source: &[String], target: &[String]) {
    let lacking: Vec<_> = source.iter().filter(|line| !target.contains(line)).collect();
    let extra: Vec<_> = target.iter().filter(|line| !source.contains(line)).collect();
    assert!(source == target, "the target lacks {lacking:#?}, and has {extra:#?}");
    assert!(source.iter().any(|line| line.starts_with("CREATE TABLE")));
}

/// The lines of a dump, without those that differ from run to run or from server to server.
pub fn schema_of(database: &Database, programs: &Path) -> Vec<String> {
    let mut command = Command::new(programs.join("pg_dump"));
    command.args(["--schema-only", "--exclude-schema=freshet", &database.url()]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    // Only a long line is `pg_dump`'s own, with its random key.
    let has_key = |line: &str| line.starts_with('\\') && line.len() > 40;
    let varies = |line: &&str| has_key(line) || line.starts_with("-- Dumped");
    let dump = String::from_utf8(output.stdout).unwrap();
    dump.lines().filter(|line| !varies(line)).map(str::to_owned).collect()
}

/// Makes Freshet's programs kill or freeze themselves at a point. `file` is such as `index-built.KILL`.
fn arm(rig: &mut Rig, file: &str) {
    rig.variables
        .push(("FRESHET_CRASH_POINTS", rig.folder.path().display().to_string()));
    rig.write(file, "");
}
