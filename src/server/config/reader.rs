//! Walking a TOML file while collecting every fault, each with its line and key.

use std::{
    cell::RefCell,
    fmt, fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use toml::de::{DeTable, DeValue};

use super::{Source, setting::Setting, watched::Watched};
use crate::model::printable;

/// No certificate, key or schema comes near this.
const FILE_BYTES_MAX: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    file: PathBuf,
    line: usize,
    key: String,
    message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, key, message } = self;
        f.write_str(&printable(&format!("{}:{line}: {key}: {message}", file.display())))
    }
}

#[derive(Default)]
pub struct Notes {
    pub faults: Vec<Finding>,
    pub warnings: Vec<Finding>,
    pub watched: Watched,
}

pub struct Reader<'a> {
    source: &'a Source,
    pub notes: RefCell<Notes>,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, notes: RefCell::default() }
    }

    /// `None` if the text is not TOML.
    pub fn parse(&self) -> Option<DeTable<'a>> {
        let (table, errors) = DeTable::parse_recoverable(&self.source.text);
        for error in &errors {
            let at = error.span().map_or(0, |span| span.start);
            let line = self.source.text.lines().nth(self.line_at(at) - 1).unwrap_or_default().trim();
            // A URL may hold a password, and this goes into the server's log.
            let line = line.split_once("://").map_or(line.to_owned(), |(before, _)| format!("{before}://…"));
            let message =
                format!("{}; correct the line: {}", error.message(), line.chars().take(80).collect::<String>());
            let finding = self.finding(at, "not valid TOML".into(), message);
            let faults = &mut self.notes.borrow_mut().faults;
            // One slip sets off several errors on its line.
            if faults.last().is_none_or(|last| last.line != finding.line) {
                faults.push(finding);
            }
        }
        errors.is_empty().then(|| table.into_inner())
    }

    pub fn root(&'a self, table: &'a DeTable<'a>) -> Section<'a> {
        Section { reader: self, name: String::new(), table, start: 0, known: RefCell::default() }
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.source.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    fn finding(&self, offset: usize, key: String, message: String) -> Finding {
        Finding { file: self.source.path.clone(), line: self.line_at(offset), key, message }
    }
}

/// One table. When it is dropped, each key that nobody asked for is a fault.
pub struct Section<'a> {
    pub reader: &'a Reader<'a>,
    name: String,
    table: &'a DeTable<'a>,
    start: usize,
    known: RefCell<Vec<&'static str>>,
}

impl<'a> Section<'a> {
    pub fn has(&self, key: &'static str) -> bool {
        self.value(key).is_some()
    }

    pub fn value(&self, key: &'static str) -> Option<&'a DeValue<'a>> {
        self.known.borrow_mut().push(key);
        self.table.get(key).map(|value| value.get_ref())
    }

    /// `None` if it is absent or faulty.
    pub fn optional<T: Setting>(&self, key: &'static str) -> Option<T> {
        self.check(key, T::read(self.value(key)?))
    }

    pub fn required<T: Setting>(&self, key: &'static str, remedy: &str) -> Option<T> {
        if !self.has(key) {
            self.fault(key, format!("is missing; {remedy}"));
        }
        self.optional(key)
    }

    pub fn within<T: Setting + PartialOrd + fmt::Display>(
        &self,
        key: &'static str,
        range: RangeInclusive<T>,
    ) -> Option<T> {
        let value = self.optional(key)?;
        let is_within = range.contains(&value);
        self.check(
            key,
            is_within.then_some(value).ok_or_else(|| format!("set it from {} to {}", range.start(), range.end())),
        )
    }

    pub fn check<T>(&self, key: &str, result: Result<T, impl fmt::Display>) -> Option<T> {
        result.inspect_err(|error| self.fault(key, error)).ok()
    }

    /// Relative paths start at the configuration's folder.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.reader.source.path.parent().unwrap_or(Path::new("")).join(path)
    }

    /// Reads a file that `key` names, and has it watched for changes.
    pub fn file<T, E: fmt::Display>(
        &self,
        key: &str,
        path: &Path,
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Option<T> {
        let path = self.resolve(path);
        self.reader.notes.borrow_mut().watched.add_file(&path);
        let bytes = match fs::metadata(&path) {
            Ok(file) if !file.is_file() || file.len() > FILE_BYTES_MAX => {
                Err("it is not a plain file of up to 4 MiB; name the right one".into())
            }
            _ => fs::read(&path)
                .map_err(|error| format!("cannot read it ({error}); correct the path or the permissions")),
        };
        let parsed = bytes.and_then(|bytes| parse(&bytes).map_err(|error| error.to_string()));
        self.check(key, parsed.map_err(|error| format!("{}: {error}", path.display())))
    }

    pub fn section(&self, key: &'static str) -> Option<Section<'a>> {
        let table =
            self.value(key)?.as_table().ok_or_else(|| format!("write it as one table: [{}]", self.path_of(key)));
        Some(self.child(key, self.check(key, table)?, self.offset_of(key)))
    }

    pub fn sections(&self, key: &'static str) -> Vec<Section<'a>> {
        let Some(value) = self.value(key) else { return Vec::new() };
        let child =
            |item: &'a toml::Spanned<DeValue<'a>>| Some(self.child(key, item.get_ref().as_table()?, item.span().start));
        let sections = value.as_array().and_then(|items| items.iter().map(child).collect());
        self.check(key, sections.ok_or_else(|| format!("write each with double brackets: [[{}]]", self.path_of(key))))
            .unwrap_or_default()
    }

    pub fn fault(&self, key: &str, message: impl fmt::Display) {
        let finding = self.finding(key, message);
        self.reader.notes.borrow_mut().faults.push(finding);
    }

    /// Whether one of these dotted keys has a fault, which would explain why something seems to be missing.
    pub fn follows_fault_in(&self, keys: &[&str]) -> bool {
        self.reader.notes.borrow().faults.iter().any(|fault| keys.contains(&fault.key.as_str()))
    }

    pub fn warn(&self, key: &str, message: impl fmt::Display) {
        let finding = self.finding(key, message);
        self.reader.notes.borrow_mut().warnings.push(finding);
    }

    /// Ends the section without minding the keys that were not asked for.
    pub fn skip_rest(self) {
        self.known.borrow_mut().clear();
    }

    fn child(&self, key: &str, table: &'a DeTable<'a>, start: usize) -> Section<'a> {
        Section { reader: self.reader, name: self.path_of(key), table, start, known: RefCell::default() }
    }

    fn finding(&self, key: &str, message: impl fmt::Display) -> Finding {
        self.reader.finding(self.offset_of(key), self.path_of(key), message.to_string())
    }

    fn offset_of(&self, key: &str) -> usize {
        self.table.get_key_value(key).map_or(self.start, |(key, _)| key.span().start)
    }

    fn path_of(&self, key: &str) -> String {
        if self.name.is_empty() { key.to_owned() } else { format!("{}.{key}", self.name) }
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        let mut known = self.known.take();
        known.sort_unstable();
        known.dedup();
        for key in self.table.keys().map(|key| &**key.get_ref()).filter(|key| !known.is_empty() && !known.contains(key))
        {
            let likeness = |other: &&str| (strsim::jaro(&key.to_lowercase().replace('_', "-"), other) * 100.0) as u8;
            let remedy = match known.iter().copied().max_by_key(likeness).filter(|other| likeness(other) > 85) {
                Some(other) => format!("did you mean `{other}`?"),
                None => format!(
                    "remove it, or move it under its own heading, or above all headings if it has none. Known here: {}",
                    known.join(", ")
                ),
            };
            self.fault(key, format!("is not a setting; {remedy}"));
        }
    }
}
