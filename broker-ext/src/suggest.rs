//! "Did you mean" for mistyped names.

/// Adds the nearest of the expected names to serde's message about an unknown field or variant.
pub fn for_unknown_name(message: &str) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    let given = names.next().filter(|name| message.starts_with("unknown ") && name.len() <= 64);
    let nearest = given.and_then(|given| {
        let scored = names.map(|name| (strsim::jaro_winkler(given, name), name));
        scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0))
    });
    match nearest {
        Some((_, name)) => format!("{message}; did you mean `{name}`?"),
        None => message.to_owned(),
    }
}
