//! Paging through rows that are sorted by cluster and key. A token names the next row, so pages stay in step while
//! rows come and go.

use tonic::Status;

use super::{Result, Sight};

const DEFAULT_SIZE: usize = 1000;
const MAX_SIZE: usize = 10_000;

/// A page of rows, and the token of the next one. `rows_from` gives a cluster's rows from a key on, or from the start.
pub(super) fn page<'a, Row, Out, Rows: Iterator<Item = Row>>(
    sights: &'a [Sight],
    (size, token): (u32, &str),
    rows_from: impl Fn(&'a Sight, Option<&str>) -> Result<Rows>,
    key: impl Fn(&Row) -> String,
    mut present: impl FnMut(&'a Sight, Row) -> Out,
) -> Result<(Vec<Out>, String)> {
    let size = match size as usize {
        0 => DEFAULT_SIZE,
        size @ ..=MAX_SIZE => size,
        _ => {
            return Err(Status::invalid_argument(format!(
                "a page holds at most {MAX_SIZE} rows"
            )));
        }
    };
    let from = (!token.is_empty())
        .then(|| token.rsplit_once('/').ok_or_else(bad_token))
        .transpose()?;
    let mut page = Vec::new();
    for sight in sights
        .iter()
        .filter(|sight| from.is_none_or(|(cluster, _)| *sight.name >= *cluster))
    {
        for row in rows_from(
            sight,
            from.filter(|(cluster, _)| sight.name == *cluster)
                .map(|(_, key)| key),
        )? {
            if page.len() == size {
                return Ok((page, format!("{}/{}", sight.name, key(&row))));
            }
            page.push(present(sight, row));
        }
    }
    Ok((page, String::new()))
}

pub(super) fn bad_token() -> Status {
    Status::invalid_argument("the page token is not one that this call returned")
}
