//! Finds the name that a user probably meant.

/// Returns "; did you mean `x`?" for the known name nearest to `typed`, or nothing if none is near.
pub fn did_you_mean<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> String {
    let typed = typed.to_lowercase();
    let tolerance = (typed.chars().count() / 3).clamp(1, 8);
    known
        .into_iter()
        .filter(|name| name.as_ref().len().abs_diff(typed.len()) <= 4 * tolerance && typed.len() < 256)
        .map(|name| (strsim::osa_distance(&typed, &name.as_ref().to_lowercase()), name))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map_or_else(String::new, |(_, name)| format!("; did you mean `{}`?", name.as_ref()))
}
