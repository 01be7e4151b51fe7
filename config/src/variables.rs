//! `${NAME}` in a setting stands for that environment variable, and `$${` for a literal `${`.

use std::ops::Range;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) fn expand(template: &str, environment: Environment) -> Result<String, String> {
    expand_escaping(template, 0..0, environment)
}

/// A variable in the user or password of a URL is percent-encoded, so that it may hold `@`, `/` or `%`.
pub(crate) fn expand_url(template: &str, environment: Environment) -> Result<String, String> {
    let credentials = template.find("://").unwrap_or(0)..template.rfind('@').unwrap_or(0);
    expand_escaping(template, credentials, environment)
}

fn expand_escaping(template: &str, escaped: Range<usize>, environment: Environment) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (name, after) = after
            .split_once('}')
            .filter(|(name, _)| name.trim().chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
            .ok_or("`${` must be followed by a variable's name and `}`. Write `$${` for a literal `${`")?;
        let value = environment(name.trim())
            .ok_or_else(|| format!("the environment variable {name} is not set. Set it, or write the value here"))?;
        expanded.push_str(before);
        if escaped.contains(&(template.len() - rest.len() + before.len())) {
            expanded.extend(utf8_percent_encode(&value, NON_ALPHANUMERIC));
        } else {
            expanded.push_str(&value);
        }
        rest = after;
    }
    Ok(expanded + rest)
}
