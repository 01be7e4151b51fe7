//! Reads a source's portable schema, and passes it through the rules on its way to an apply.
//!
//! Nothing of what the rules hide may show at the target, and no constraint may refuse what they give. So an object
//! is left if a rule changes one of its columns, and a foreign key also if a rule may hold back the rows it refers to.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use freshet_capture::Tables;
use freshet_config::{ApplyConfig, Config};
use freshet_connector::portable::{
    DefaultValue, Definition, LeftObject, PortableSchema, PortableSource, PortableTable, Reference,
};
use freshet_connector::reader::TableListing;
use freshet_rules::{Evaluator, RuleSet, RuleSource, keeps_rows, lower_case_clash};
use freshet_schemas::{Error, QualifiedName, Result, TableSchema, read_text_file};

pub(super) struct SchemaSource<'a> {
    config: &'a Config,
    apply: &'a ApplyConfig,
    tables: Tables,
    /// Why tables of the last description cannot arrive: the rules fail on them, or the target cannot have their names.
    refusals: Vec<String>,
}

impl<'a> SchemaSource<'a> {
    pub async fn open(config: &'a Config, apply: &'a ApplyConfig) -> Result<Self> {
        let name = &apply.routes[0].capture;
        let found = config.captures.iter().find(|capture| capture.name == *name);
        let capture =
            found.ok_or_else(|| Error::usage(format!("the configuration no longer has the capture `{name}`")))?;
        let tables = Tables::connect(capture).await?;
        Ok(Self {
            config,
            apply,
            tables,
            refusals: Vec::new(),
        })
    }

    fn portable(&mut self) -> Result<&mut dyn PortableSource> {
        let found = self.tables.reader.portable();
        found.ok_or_else(|| Error::usage("this kind of source cannot be mirrored into another kind"))
    }

    /// A text that changes whenever the schema does, or a rule file, since the rules decide what is left.
    pub async fn version(&mut self) -> Result<String> {
        let (listings, _) = self.tables.list().await?;
        let version = self.portable()?.schema_version(&schemas_of(&listings)).await?;
        let rule_files = self.apply.mirrored.iter().flat_map(|source| &source.rule_files);
        let rules: Vec<_> = rule_files.map(|path| read_text_file(path).ok()).collect();
        Ok(format!("{} {version} {rules:?}", listings.len()))
    }

    /// Returns the schema with the names that it has after the rules.
    pub async fn describe(&mut self) -> Result<PortableSchema> {
        let rules = RouteRules::load(self.config, self.apply)?;
        self.tables.reader.begin().await?;
        let (mut listings, _) = self.tables.list().await?;
        listings.retain(|listing| !rules.drops(&listing.name));
        let mut schema = self.portable()?.other_objects(&schemas_of(&listings)).await?;
        let mut inputs = HashMap::new();
        for listing in &listings {
            if let Some(table) = self.tables.table_schema(listing).await? {
                schema.tables.push(self.portable()?.table_objects(&table).await?);
                inputs.insert(table.name.clone(), table);
            }
        }
        self.tables.reader.end().await?;

        self.refusals.clear();
        let sequence_names = schema.sequences.iter().map(|sequence| &sequence.name);
        let names: Vec<_> = inputs.keys().chain(sequence_names).cloned().collect();
        let clashes = rules.clashes(&names);
        for mut sequence in std::mem::take(&mut schema.sequences) {
            if let Some(clash) = clashes.get(&sequence.name) {
                self.refuse(&mut schema, format!("sequence {}", sequence.name), clash.clone());
                continue;
            }
            sequence.name = rules.at_apply.spell_qualified(&sequence.name);
            schema.sequences.push(sequence);
        }
        for mut portable in std::mem::take(&mut schema.tables) {
            self.refusals.extend(rules.long_columns(&portable.table));
            let object = format!("table {}", portable.table.name);
            let passed = match clashes.get(&portable.table.name) {
                Some(clash) => Err(clash.clone()),
                None => rules.pass_table(&mut portable, &inputs).map_err(|error| error.message),
            };
            match passed {
                Ok(()) => schema.tables.push(portable),
                Err(reason) => self.refuse(&mut schema, object, reason),
            }
        }
        Ok(schema)
    }

    /// As [`Self::describe`], but it fails if a table cannot arrive.
    pub async fn describe_whole(&mut self) -> Result<PortableSchema> {
        let schema = self.describe().await?;
        if !self.refusals.is_empty() {
            return Err(Error::usage(self.refusals.join("\n")));
        }
        Ok(schema)
    }

    /// One table's fault must not keep the others from following.
    fn refuse(&mut self, schema: &mut PortableSchema, object: String, reason: String) {
        schema.left.push(LeftObject::new(object, &reason));
        if !self.refusals.contains(&reason) {
            self.refusals.push(reason);
        }
    }
}

fn schemas_of(listings: &[TableListing]) -> Vec<String> {
    let schemas: BTreeSet<_> = listings.iter().map(|listing| listing.name.schema.clone()).collect();
    schemas.into_iter().collect()
}

/// The rules of the capture, the stagings and the apply, in that order. Under `mirror`, only the last changes names.
struct RouteRules<'a> {
    capture: &'a str,
    stages: Vec<Evaluator>,
    /// The rules of the last stage, which say how names are spelled at the target.
    at_apply: Arc<RuleSet>,
    max_name_bytes: usize,
}

impl<'a> RouteRules<'a> {
    fn load(config: &Config, apply: &'a ApplyConfig) -> Result<Self> {
        let route = &apply.routes[0];
        let rules_of = |entry: &str| {
            let file = config.entries().find_map(|(name, file)| file.filter(|_| name == entry));
            RuleSource::new(file, config.lowers_names(entry)).load()
        };
        let mut stages = Vec::new();
        for entry in [&route.capture].into_iter().chain(&route.stagings) {
            stages.push(Evaluator::new(rules_of(entry)?));
        }
        let at_apply = rules_of(&apply.name)?;
        stages.push(Evaluator::new(at_apply.clone()));

        let target = apply.target.clone()?;
        let max_name_bytes = target.dialect().capabilities().max_name_bytes;
        Ok(Self {
            capture: &route.capture,
            stages,
            at_apply,
            max_name_bytes,
        })
    }

    fn drops(&self, table: &QualifiedName) -> bool {
        self.stages.iter().any(|stage| stage.drops_table(table))
    }

    /// Returns a message for each name that would become the same as another.
    fn clashes(&self, names: &[QualifiedName]) -> HashMap<QualifiedName, String> {
        let mut by_spelling: HashMap<_, BTreeSet<_>> = HashMap::new();
        for name in names {
            let mut stored = self.at_apply.spell(&name.name);
            while stored.len() > self.max_name_bytes {
                stored.pop();
            }
            by_spelling
                .entry((self.at_apply.spell(&name.schema), stored))
                .or_default()
                .insert(name);
        }
        let mut clashes = HashMap::new();
        for alike in by_spelling.into_values() {
            let mut names = alike.iter().copied();
            let (Some(first), Some(second)) = (names.next(), names.next()) else {
                continue;
            };
            let clash = lower_case_clash([first, second]).unwrap_or_else(|| {
                format!(
                    "{first} and {second} would have one name, since the target cuts names at {} bytes. Rename one at \
                     the source",
                    self.max_name_bytes
                )
            });
            clashes.extend(alike.into_iter().map(|name| (name.clone(), clash.clone())));
        }
        clashes
    }

    /// Returns a message for each column that the target would create under a shorter name, and then not find.
    fn long_columns(&self, table: &TableSchema) -> Vec<String> {
        let limit = self.max_name_bytes;
        let mut messages = Vec::new();
        for column in &table.columns {
            if column.carried && column.name.len() > limit {
                messages.push(format!(
                    "the name of the column `{}` of {} has more than the target's {limit} bytes. Rename it at the \
                     source, or set schema_changes = \"all\" and use rename_column",
                    column.name, table.name
                ));
            }
        }
        messages
    }

    fn output(&self, table: &TableSchema) -> Result<TableSchema> {
        let mut table = table.clone();
        for stage in &self.stages {
            table = stage.output_schema(&table)?.unwrap_or(table);
        }
        Ok(table)
    }

    /// The name with which a column arrives, or the reason for leaving what uses it.
    fn column(&self, table: &TableSchema, column: &str) -> Result<String, String> {
        let changed = || format!("a rule changes or hides `{column}` of {}", table.name);
        let mut name = column.to_owned();
        let mut schema = table.clone();
        for stage in &self.stages {
            name = stage.unchanged_column(&schema, &name).ok_or_else(changed)?;
            schema = stage.output_schema(&schema).ok().flatten().ok_or_else(changed)?;
        }
        Ok(name)
    }

    /// Whether rows that the source has deleted may stay at the target.
    fn keeps_rows(&self, table: &TableSchema) -> bool {
        self.stages
            .iter()
            .any(|stage| keeps_rows(stage.rules(), self.capture, table))
    }

    /// `inputs` has all tables as the source describes them.
    fn pass_table(&self, portable: &mut PortableTable, inputs: &HashMap<QualifiedName, TableSchema>) -> Result<()> {
        let input = portable.table.clone();
        portable.table = self.output(&input)?;
        for mut object in std::mem::take(&mut portable.objects) {
            let passed = self.pass_object(&mut object.definition, &input, inputs);
            let name = object.name.map(|name| self.at_apply.spell(&name));
            portable.add(object.label, name, passed.map(|()| object.definition));
        }
        Ok(())
    }

    fn pass_object(
        &self,
        definition: &mut Definition,
        table: &TableSchema,
        inputs: &HashMap<QualifiedName, TableSchema>,
    ) -> Result<(), String> {
        for (name, _) in definition.columns_mut() {
            *name = self.column(table, name)?;
        }
        let compares_rows = match definition {
            Definition::Default {
                value: DefaultValue::NextValue(sequence),
                ..
            } => {
                *sequence = self.at_apply.spell_qualified(sequence);
                false
            }
            Definition::ForeignKey(reference) => {
                self.pass_parent(reference, inputs)?;
                true
            }
            Definition::Unique { .. } => true,
            Definition::Index(index) => index.is_unique,
            _ => false,
        };
        if compares_rows && self.keeps_rows(table) {
            return Err("a rule keeps rows that the source deletes".to_owned());
        }
        Ok(())
    }

    fn pass_parent(
        &self,
        reference: &mut Reference,
        inputs: &HashMap<QualifiedName, TableSchema>,
    ) -> Result<(), String> {
        let name = &reference.parent;
        let parent = inputs.get(name).ok_or_else(|| format!("{name} does not arrive"))?;
        if self.stages.iter().any(|stage| stage.rules().filters_rows(name)) {
            return Err(format!("a rule filters the rows of {name}"));
        }
        for column in &mut reference.parent_columns {
            *column = self.column(parent, column)?;
        }
        reference.parent = self.at_apply.spell_qualified(&parent.name);
        Ok(())
    }
}
