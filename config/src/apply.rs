//! `[apply.NAME]`.

use std::path::PathBuf;

use freshet_connector::Connectors;
use freshet_schemas::{Pattern, QualifiedName};

use crate::capture::{CaptureConfig, CaptureScope};
use crate::conflicts::{self, Conflicts, read_conflicts};
use crate::database::{DatabaseSetting, DatabaseUse, read_database};
use crate::entry::{RULES, from_setting, read_inputs, read_rules};
use crate::queues::ENTRY_QUEUE;
use crate::reader::kinds::{ChoiceOrFirst, Count, FlagOr, NamedSections, Names, SectionSpec, TextOr, Texts};
use crate::reader::{Section, Setting};
use crate::topology::Route;

#[derive(Clone, Copy)]
enum OnError {
    Continue,
    Stop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SchemaChanges {
    Additions,
    All,
    Mirror,
}

const FROM: Setting<Texts> = from_setting("One staging or capture");
const FIRE_TRIGGERS: Setting<FlagOr> = Setting::new(
    "fire_triggers",
    "Whether the target's triggers and foreign keys act",
    FlagOr(false),
);
const SCHEMA_CHANGES: Setting<ChoiceOrFirst<SchemaChanges>> = Setting::new(
    "schema_changes",
    "all also applies renames, drops and changes of type, and mirror the whole schema",
    ChoiceOrFirst(&[
        ("additions", SchemaChanges::Additions),
        ("all", SchemaChanges::All),
        ("mirror", SchemaChanges::Mirror),
    ]),
);
const TRUSTED_ROLES: Setting<Names> = Setting::new(
    "trusted_roles",
    "The source's roles whose code a mirror may run as the target's user",
    Names,
);
const LOWER_CASE_NAMES: Setting<FlagOr> = Setting::new(
    "lower_case_names",
    "Whether schemas, tables and columns get names in lower case",
    FlagOr(false),
);
const PARALLELISM: Setting<Count> = Setting::new(
    "parallelism",
    "How many connections write at once",
    Count {
        default: 1,
        max: Some(64),
    },
);
const ON_ERROR: Setting<ChoiceOrFirst<OnError>> = Setting::new(
    "on_error",
    "stop pauses apply while an exception is open",
    ChoiceOrFirst(&[("continue", OnError::Continue), ("stop", OnError::Stop)]),
);
const MAX_OPEN_EXCEPTIONS: Setting<Count> = Setting::new(
    "max_open_exceptions",
    "Apply pauses while this many are open",
    Count {
        default: 10_000,
        max: None,
    },
);
const TAG: Setting<TextOr> = Setting::new(
    "tag",
    "What a capture of the target sees on apply's changes",
    TextOr("applied"),
);
const CAPTURED_BY: Setting<Names> = Setting::new("captured_by", "The captures that read the target", Names);

pub(crate) const APPLIES: Setting<NamedSections> = Setting::new(
    "apply",
    "Executes records on a target",
    NamedSections(SectionSpec {
        name: "apply",
        settings: &[
            &FROM,
            &DatabaseUse::Target,
            &RULES,
            &FIRE_TRIGGERS,
            &SCHEMA_CHANGES,
            &TRUSTED_ROLES,
            &LOWER_CASE_NAMES,
            &conflicts::HANDLERS,
            &conflicts::TABLES,
            &conflicts::TYPES,
            &PARALLELISM,
            &ON_ERROR,
            &MAX_OPEN_EXCEPTIONS,
            &TAG,
            &CAPTURED_BY,
            &ENTRY_QUEUE,
        ],
    }),
);

#[derive(Clone, Debug)]
pub struct ApplyConfig {
    pub name: String,
    pub from: String,
    /// One for each capture whose changes reach this apply.
    pub routes: Vec<Route>,
    pub target: DatabaseSetting,
    pub connectors: Connectors,
    pub rules: Option<PathBuf>,
    /// Whether the target's triggers, foreign keys and cascades act on applied rows.
    pub fire_triggers: bool,
    pub conflicts: Conflicts,
    /// Apply pauses while this many exceptions are open.
    pub max_open_exceptions: u64,
    /// What a capture of the target sees on the changes that this apply writes.
    pub tag: String,
    /// The captures that read the target. A change that has been through one of these captures
    /// is not applied to that capture's tables.
    pub target_captures: Vec<CaptureScope>,
    /// The capture of the target that alone feeds this apply, if there is one. A hub's apply rightly writes what
    /// another capture reads.
    pub own_capture: Option<CaptureScope>,
    /// The captures whose changes reach the target through any apply.
    pub upstream_captures: Vec<CaptureScope>,
    /// Whether what the target's own users write comes round to one of this apply's sources.
    pub is_two_way: bool,
    /// Whether schema changes other than additions are applied.
    pub destructive: bool,
    /// Whether the target gets the source's whole schema, and not only its tables.
    pub mirrors: bool,
    /// It is set if the apply mirrors, and has exactly one capture behind it.
    pub mirrored: Option<MirroredSource>,
    /// The source's roles whose code a mirror may run with the rights of the target's user.
    pub trusted_roles: Vec<String>,
    /// Whether the letters A to Z in the names of schemas, tables and columns become a to z, after the rules.
    pub lower_case_names: bool,
    /// How many connections write rows at once.
    pub parallelism: usize,
}

/// Where a mirror's schema and rows come from.
#[derive(Clone, Debug)]
pub struct MirroredSource {
    pub capture: CaptureConfig,
    /// Those of the capture, of the stagings on the way, and of the apply.
    pub rule_files: Vec<PathBuf>,
}

impl ApplyConfig {
    /// Whether it mirrors a source of the target's own kind, whose schema needs no translation.
    ///
    /// An apply's machine may lack the source's address. The kind then counts as another.
    pub fn mirrors_same_kind(&self) -> bool {
        let kind_of = |database: &DatabaseSetting| Some(database.as_ref().ok()?.dialect().name());
        let source_kind = self
            .mirrored
            .as_ref()
            .and_then(|source| kind_of(&source.capture.source));
        source_kind.is_some() && source_kind == kind_of(&self.target)
    }

    /// The captures that may read what this apply writes, which its own capture never does.
    pub fn onward_captures(&self) -> impl Iterator<Item = &str> {
        let own = self.own_capture.as_ref().map(|capture| capture.name.as_str());
        let names = self.target_captures.iter().map(|capture| capture.name.as_str());
        names.filter(move |name| Some(*name) != own)
    }

    /// Why this apply must not write a table, if it would overwrite its own source with what the rules give.
    pub fn self_write(&self, table: &QualifiedName) -> Option<String> {
        let own = self.own_capture.as_ref()?;
        if !own.matches(table) {
            return None;
        }
        let capture = &own.name;
        Some(format!(
            "it would write {table}, which its own capture `{capture}` reads. Use rename_schema, or narrow `tables`"
        ))
    }

    /// Whether the capture reads this apply's target.
    pub fn is_captured_by(&self, capture: &str) -> bool {
        self.target_captures.iter().any(|scope| scope.name == capture)
    }
}

/// `at_target` names the captures whose source has the address of this apply's target. The fields that depend on the
/// other applies are left for `topology` to fill in.
pub(crate) fn read_apply(
    name: String,
    section: &mut Section,
    streams: &[String],
    captures: &[CaptureConfig],
    at_target: Vec<String>,
) -> ApplyConfig {
    let mut from = read_inputs(&FROM, section, streams);
    if from.len() > 1 {
        section.report("an apply reads one stream. Join several in a [staging.NAME] first");
    }

    let mut captured_by = CAPTURED_BY.read(section);
    if captured_by.is_empty() {
        captured_by = at_target;
    }
    let target_captures = captured_by
        .into_iter()
        .map(|name| capture_scope(name, captures))
        .collect();

    let on_error = ON_ERROR.read(section);
    let max_open = MAX_OPEN_EXCEPTIONS.read(section);
    let schema_changes = SCHEMA_CHANGES.read(section);
    ApplyConfig {
        name,
        from: from.pop().unwrap_or_default(),
        parallelism: PARALLELISM.read(section) as usize,
        target: read_database(section, DatabaseUse::Target),
        connectors: section.document.connectors,
        rules: read_rules(section),
        fire_triggers: FIRE_TRIGGERS.read(section),
        lower_case_names: LOWER_CASE_NAMES.read(section),
        conflicts: read_conflicts(section),
        max_open_exceptions: match on_error {
            OnError::Continue => max_open,
            OnError::Stop => 1,
        },
        tag: TAG.read(section).text,
        destructive: schema_changes != SchemaChanges::Additions,
        mirrors: schema_changes == SchemaChanges::Mirror,
        mirrored: None,
        trusted_roles: TRUSTED_ROLES.read(section),
        target_captures,
        own_capture: None,
        routes: Vec::new(),
        upstream_captures: Vec::new(),
        is_two_way: false,
    }
}

/// A capture that is not in this configuration may read any table.
fn capture_scope(name: String, captures: &[CaptureConfig]) -> CaptureScope {
    match captures.iter().find(|capture| capture.name.eq_ignore_ascii_case(&name)) {
        Some(capture) => capture.scope(),
        None => CaptureScope {
            name,
            tables: Vec::from_iter("*".parse::<Pattern>()),
        },
    }
}
