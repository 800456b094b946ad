use itertools::Itertools;

/// The error message for an unknown name: suggests a similar known name, or lists them all.
pub fn unknown_name(what: &str, name: &str, known: impl IntoIterator<Item: AsRef<str>>) -> String {
    let known = known.into_iter().map(|name| name.as_ref().to_owned()).collect_vec();
    match nearest(name, known.iter().map(String::as_str)) {
        Some(nearest) => format!("unknown {what} `{name}`; did you mean `{nearest}`?"),
        None => format!("unknown {what} `{name}`; choose from {}", known.join(", ")),
    }
}

pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let similarity = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    known.max_by(|a, b| similarity(a).total_cmp(&similarity(b))).filter(|nearest| similarity(nearest) > 0.8)
}
