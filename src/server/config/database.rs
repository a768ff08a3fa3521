//! `database`, and the settings that go with it.

use std::path::PathBuf;

use super::reader::Section;
use crate::{model::first_line, protocol::certificate::Certificate, store::postgres::Settings};

pub fn read(root: &Section<'_>) -> Option<Settings> {
    let lossless_failover = root.optional("database-lossless-failover").unwrap_or(false);
    let password_file = root.optional::<PathBuf>("database-password-file");
    password_file.as_ref().and_then(|path| root.file("database-password-file", path, first_line));
    let authorities =
        root.optional::<PathBuf>("database-ca").map(|path| root.file("database-ca", &path, Certificate::all_in));

    let url: String = root.optional("database")?;
    let settings =
        Settings::new(&url, password_file.map(|path| root.resolve(&path)), &authorities.unwrap_or(Some(Vec::new()))?);
    let mut settings = root.check("database", settings)?;
    if settings.has_password_in_url() {
        root.warn("database", "holds a password; move it to a file, and name that in `database-password-file`");
    }
    settings.lossless_failover = lossless_failover;
    Some(settings)
}
