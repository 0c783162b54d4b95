//! Aligned columns with no borders and no wrapping, so that an id can be copied or grepped.

use comfy_table::{ColumnConstraint, Table, Width, presets};

use super::escape;

const GAP: u16 = 2;

/// Lays out rows. A cell may have several lines.
pub fn render<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    Pages::new().render(rows)
}

/// Lays out a long table a page at a time. Columns widen as needed and never narrow.
pub struct Pages<const N: usize> {
    widths: [u16; N],
}

impl<const N: usize> Pages<N> {
    pub fn new() -> Self {
        Self { widths: [0; N] }
    }

    pub fn render(&mut self, rows: impl IntoIterator<Item = [String; N]>) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.add_rows(rows.into_iter().map(|row| row.map(|cell| escape::lines(&cell))));
        let needed = table.column_max_content_widths();
        for ((column, width), needed) in table.column_iter_mut().zip(&mut self.widths).zip(needed) {
            *width = needed.saturating_add(GAP).max(*width);
            column.set_padding((0, GAP));
            column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(*width)));
        }
        table.trim_fmt()
    }
}

#[cfg(test)]
mod tests {
    use super::Pages;

    #[test]
    fn a_later_page_lines_up_with_the_first() {
        let mut pages = Pages::new();
        assert_eq!(pages.render([["wide".into(), "1".into()]]), "wide  1");
        assert_eq!(pages.render([["a".into(), "2".into()]]), "a     2");
    }
}
