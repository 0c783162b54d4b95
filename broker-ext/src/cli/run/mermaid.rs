//! A run as a Mermaid flowchart.

use fencepost_client::State;
use fencepost_client::run::Run;

use super::fold::Row;
use super::tree;
use crate::cli::output::escape;

const STYLES: [&str; 3] = [
    "classDef good stroke:#2e7d32",
    "classDef bad stroke:#c62828,stroke-width:2px",
    "classDef orphan stroke:#ef6c00,stroke-width:2px,stroke-dasharray:4",
];

pub fn render(run: &Run, rows: &[Row]) -> String {
    let mut lines = Vec::new();
    for (number, row) in rows.iter().enumerate() {
        let [queued, working, waiting] = row.spans();
        let spans = format!("queued {queued}, working {working}, waiting {waiting}");
        let parts = [row.title(), row.state(), spans, row.spent()].into_iter().chain(row.remarks());
        let class = match row.node.state {
            _ if row.is_orphan => ":::orphan",
            State::Succeeded => ":::good",
            state if state.is_final() => ":::bad",
            _ => "",
        };
        lines.push(format!("n{number}[{}]{class}", label(parts)));
        lines.extend(
            row.above.map(|above| format!("n{above} -->|{}| n{number}", label([row.edge()]))),
        );
    }
    let summary = tree::summary(run).into_iter().map(|(name, value)| format!("{name} {value}"));
    let summary = summary.collect::<Vec<_>>().join("\n");
    lines.push(format!("summary[{}]", label(summary.lines().map(String::from))));
    lines.extend(STYLES.map(String::from));
    format!("flowchart LR\n  {}", lines.join("\n  "))
}

fn label(lines: impl IntoIterator<Item = String>) -> String {
    let lines = lines.into_iter().filter(|line| !line.is_empty()).map(|line| text(&line));
    format!("\"{}\"", lines.collect::<Vec<_>>().join("<br>"))
}

/// Writes all that could be Mermaid, Markdown or HTML as character codes.
fn text(line: &str) -> String {
    let code = |character: char| match character {
        plain if plain.is_alphanumeric() || " .,-".contains(plain) => plain.to_string(),
        other => format!("#{};", u32::from(other)),
    };
    // Mermaid takes any line with `direction TB` in it for a statement, quoted or not.
    escape::line(line).chars().map(code).collect::<String>().replace("direction", "#100;irection")
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_becomes_character_codes() {
        assert_eq!(
            super::text("é\"]<b>`%%#\ndirection TB"),
            "é#34;#93;#60;b#62;#96;#37;#37;#35;#92;n#100;irection TB"
        );
    }
}
