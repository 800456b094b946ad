//! Tables and paragraphs that are broken only between words.

use comfy_table::{ContentArrangement, Table, presets};
use itertools::Itertools;

const GAP: u16 = 2;
/// A narrower column would hold only a word or two on each line.
const MIN_WRAPPED_WIDTH: usize = 24;

/// Rows under a heading, in aligned columns with no borders. If the table is wider than `width`, the last
/// column is wrapped, or goes below the others.
pub fn table<const N: usize>(
    width: Option<usize>,
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = std::iter::once(heading.map(String::from)).chain(rows).collect_vec();
    let whole = aligned(rows.iter().map(|row| row.to_vec()));
    let Some(width) = width.filter(|&width| widest(whole.lines()) > width) else { return whole };

    let leading = aligned(rows.iter().map(|row| row[..N - 1].to_vec()));
    let last = || rows.iter().map(|row| &row[N - 1]);
    let available = width.saturating_sub(widest(leading.lines()) + usize::from(GAP));
    if available >= widest(last().flat_map(|cell| cell.split(' '))).max(MIN_WRAPPED_WIDTH) {
        return aligned(rows.iter().map(|row| [&row[..N - 1], &[wrapped(&row[N - 1], available)]].concat()));
    }
    let indent = " ".repeat(GAP.into());
    let below = |cell: &String| {
        let lines = wrapped(cell, width.saturating_sub(indent.len()));
        lines.lines().map(|line| format!("\n{indent}{line}")).join("")
    };
    leading.lines().zip(last()).map(|(line, cell)| format!("{line}{}", below(cell))).join("\n")
}

/// Wraps text between words. A word that is longer than `width` stays whole.
pub fn wrapped(text: &str, width: usize) -> String {
    let width = u16::try_from(width.max(widest(text.split(' ')))).unwrap_or(u16::MAX);
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_width(width).add_row([text]).column_iter_mut().for_each(|column| {
        column.set_padding((0, 0));
    });
    table.trim_fmt()
}

/// Aligns any number of columns, and wraps no cell.
pub fn aligned(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows).column_iter_mut().for_each(|column| {
        column.set_padding((0, GAP));
    });
    table.trim_fmt()
}

fn widest<'a>(texts: impl Iterator<Item = &'a str>) -> usize {
    texts.map(|text| text.chars().count()).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(width: Option<usize>, last: &str) -> String {
        table(width, ["NAME", "NOTE"], [["first row".into(), last.into()], ["b".into(), String::new()]])
    }

    #[test]
    fn the_last_column_is_wrapped_between_words() {
        let note = "one two three four five six seven eight";
        assert_eq!(shown(None, note), format!("NAME       NOTE\nfirst row  {note}\nb"));
        let wrapped = "NAME       NOTE\nfirst row  one two three four five\n           six seven eight\nb";
        assert_eq!(shown(Some(36), note), wrapped);
    }

    #[test]
    fn a_word_with_no_room_goes_below_whole() {
        let hash = "f".repeat(64);
        for width in [0, 70] {
            assert_eq!(shown(Some(width), &hash), format!("NAME\n  NOTE\nfirst row\n  {hash}\nb"));
        }
    }
}
