use std::fmt;

/// An address within the dashboard. Paths are relative, so that a proxy can serve it below any folder.
#[derive(Clone, Debug)]
pub struct Url {
    pub path: String,
    pub params: Vec<(String, String)>,
}

impl Url {
    pub fn new(path: &str) -> Self {
        Url {
            path: path.into(),
            params: Vec::new(),
        }
    }

    /// The parameter's first value; empty if it has none.
    pub fn get(&self, name: &str) -> &str {
        self.params
            .iter()
            .find(|(own, _)| own == name)
            .map_or("", |(_, value)| value)
    }

    /// The parameter's values, but for the empty ones that forms send.
    pub fn all(&self, name: &str) -> Vec<String> {
        self.params
            .iter()
            .filter(|(own, value)| own == name && !value.is_empty())
            .map(|(_, value)| value.clone())
            .collect()
    }

    /// Another path, with these of the parameters.
    pub fn to(&self, path: &str, names: &[&str]) -> Url {
        let kept = self
            .params
            .iter()
            .filter(|(name, value)| names.contains(&name.as_str()) && !value.is_empty());
        Url {
            path: path.into(),
            params: kept.cloned().collect(),
        }
    }

    pub fn add(mut self, name: &str, value: impl ToString) -> Url {
        let param = (name.to_owned(), value.to_string());
        if !param.1.is_empty() && !self.params.contains(&param) {
            self.params.push(param);
        }
        self
    }

    /// An empty value removes the parameter.
    pub fn set(mut self, name: &str, value: impl ToString) -> Url {
        self.params.retain(|(own, _)| own != name);
        self.add(name, value)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.params)
            .finish();
        write!(
            f,
            "{}{}{query}",
            self.path,
            if query.is_empty() { "" } else { "?" }
        )
    }
}
