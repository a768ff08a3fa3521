//! Header values, in the spelling that passes every server unchanged.

/// Makes a space of each tab beside a `;` or a `,`, where HTTP gives the two the same meaning. Some servers do so
/// themselves, which would break a signature.
pub fn without_tabs(value: &str) -> String {
    const BLANKS: [char; 2] = [' ', '\t'];
    const SEPARATORS: [char; 2] = [';', ','];
    let mut result = String::with_capacity(value.len());
    let mut rest = value;
    let mut is_quoted = false;
    while let Some(character) = rest.chars().next() {
        let length = match character {
            ' ' | '\t' => rest.len() - rest.trim_start_matches(BLANKS).len(),
            '\\' if is_quoted => rest.chars().take(2).map(char::len_utf8).sum(),
            _ => character.len_utf8(),
        };
        let (taken, after) = rest.split_at(length);
        if !is_quoted && (result.ends_with(SEPARATORS) || after.starts_with(SEPARATORS)) {
            result.push_str(&taken.replace('\t', " "));
        } else {
            result.push_str(taken);
        }
        is_quoted ^= character == '"';
        rest = after;
    }
    result
}
