//! Writing to standard output.

use anyhow::Result;

use crate::model::printable;

/// Like `println!`, but a closed pipe is an error and not a panic.
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stdout(), $($format)*).map_err(anyhow::Error::from)
    }};
}
pub(super) use say;

/// Prints rows in aligned columns. Cells may hold anyone's text.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let rows: Vec<_> =
        std::iter::once(heading.map(String::from)).chain(rows).map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        say!("{}", cells.join("  ").trim_end())
    })
}
