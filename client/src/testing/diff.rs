//! A short line diff.

const CONTEXT_LINES: usize = 2;
const LINES_MAX: usize = 40;
const LINE_CHARACTERS: usize = 160;
/// How far ahead to look for the line where two texts agree again.
const LOOKAHEAD_LINES: usize = 200;

/// Empty only if the texts are equal.
pub(super) fn diff(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let (mut old, mut new) = (&old[..], &new[..]);
    let mut lines = Vec::new();
    while old != new && lines.len() <= LINES_MAX {
        let shared = old.iter().zip(new).take_while(|(old, new)| old == new).count();
        let after_last = if lines.is_empty() { 0 } else { shared.min(CONTEXT_LINES) };
        let before_next = shared.saturating_sub(CONTEXT_LINES).max(after_last);
        lines.extend(show(' ', &old[..after_last], 0));
        if before_next > after_last {
            lines.push(format!("  ({} equal lines)", before_next - after_last));
        }
        lines.extend(show(' ', &old[before_next..shared], 0));
        (old, new) = (&old[shared..], &new[shared..]);

        let (removed, added) = next_agreement(old, new);
        let alike = old[..removed].first().zip(new[..added].first()).map_or(0, |(old, new)| {
            old.chars().zip(new.chars()).take_while(|(old, new)| old == new).count()
        });
        lines.extend(show('-', &old[..removed], alike).chain(show('+', &new[..added], alike)));
        (old, new) = (&old[removed..], &new[added..]);
    }
    if lines.len() > LINES_MAX {
        lines.truncate(LINES_MAX);
        lines.push("  (and more)".to_owned());
    } else if !lines.is_empty() {
        lines.extend(show(' ', &old[..old.len().min(CONTEXT_LINES)], 0));
    }
    lines
}

/// The fewest lines to skip in each text for them to start alike.
fn next_agreement(old: &[&str], new: &[&str]) -> (usize, usize) {
    let skips = (1..LOOKAHEAD_LINES).flat_map(|sum| (0..=sum).map(move |left| (left, sum - left)));
    let mut skips = skips.filter(|&(left, right)| left < old.len() && right < new.len());
    skips.find(|&(left, right)| old[left] == new[right]).unwrap_or((old.len(), new.len()))
}

/// A long line is cut down to the part around the character `focus`.
fn show(sign: char, lines: &[&str], focus: usize) -> impl Iterator<Item = String> {
    lines.iter().take(LINES_MAX + 1).map(move |line| {
        let text = line.strip_suffix('\n').unwrap_or(line);
        let excess = text.chars().count().saturating_sub(LINE_CHARACTERS);
        let skipped = focus.saturating_sub(LINE_CHARACTERS / 2).min(excess);
        let part: String = text.chars().skip(skipped).take(LINE_CHARACTERS).collect();
        let [head, tail] = [skipped > 0, skipped < excess].map(|cut| if cut { "…" } else { "" });
        let end = if sign != ' ' && text == *line { " (no line end)" } else { "" };
        format!("{sign} {head}{part}{tail}{end}")
    })
}

#[cfg(test)]
mod tests {
    use super::diff;

    #[test]
    fn shows_each_change_with_a_little_context() {
        assert!(diff("a\nb", "a\nb").is_empty());
        assert_eq!(diff("a\n", "a"), ["- a", "+ a (no line end)"]);
        assert_eq!(
            diff("1\n2\n3\n4\n5\n6\n7\n8\n", "0\n1\n2\n3\n4\n5\n6\n8\n"),
            ["+ 0", "  1", "  2", "  (2 equal lines)", "  5", "  6", "- 7", "  8"]
        );
    }

    #[test]
    fn stays_short_and_keeps_the_difference_in_sight() {
        assert_eq!(diff("", &"x\n".repeat(100_000)).len(), 41);
        let [old, new] = ["a", "b"].map(|middle| format!("{0}{middle}{0}\n", "é".repeat(999)));
        let lines = diff(&old, &new);
        assert!(lines[0].contains("éaé") && lines[1].contains("ébé") && lines[1].len() < 400);
    }
}
