//! What every HTTP request passes first: its Host, its method, who sends it, and the limits.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use tonic::Status;

use super::Error;
use crate::{
    auth::{Caller, Gate, Token, uid_of},
    limit::{Allowance, Closer, Lane},
    query::{Query, Viewer},
};

pub(super) struct Guard {
    query: Arc<Query>,
    gate: Arc<Gate>,
    own_names: Vec<String>,
}

impl Guard {
    pub fn new(query: Arc<Query>, gate: Arc<Gate>) -> Arc<Self> {
        let own_names = crate::auth::own_names();
        Arc::new(Guard {
            query,
            gate,
            own_names,
        })
    }

    /// A web page can point a name of its own at this machine, and so make a visitor's browser read from us.
    /// It cannot do that with an address.
    fn check_host(&self, headers: &HeaderMap) -> Result<(), Status> {
        let authority = headers
            .get(header::HOST)
            .and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = authority.as_ref().map_or("", Authority::host);
        let config = self.query.config();
        let mut names = self.own_names.iter().chain(&config.access.http_hosts);
        let known = names.any(|own| own.eq_ignore_ascii_case(host.trim_end_matches('.')));
        if known || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
            return Ok(());
        }
        Err(Status::permission_denied(format!(
            "the Host {host:?} is not this daemon's; if it should be, add it to access.http_hosts in spulse.toml"
        )))
    }

    async fn identify(&self, headers: &HeaderMap) -> Result<Caller, Status> {
        let config = self.query.config();
        let Some(authorization) = headers.get(header::AUTHORIZATION) else {
            // On a shared machine loopback is no proof of anything, but it is no stranger from outside either.
            return match config.http_is_local() {
                true => Ok(Caller::Anonymous),
                false => Err(Status::unauthenticated(
                    "HTTP needs a token, since it is not set to a loopback address; see `spulse token create`",
                )),
            };
        };
        let token = self
            .gate
            .token(authorization.to_str().unwrap_or_default())?;
        let user = match headers
            .get_all(&config.access.user_header)
            .iter()
            .collect::<Vec<_>>()[..]
        {
            [] => None,
            [name] => Some(
                self.uid(&token, String::from_utf8_lossy(name.as_bytes()).into())
                    .await?,
            ),
            // A proxy that appends its header has left the visitor's own in place.
            _ => {
                return Err(Status::invalid_argument(
                    "the request names more than one user",
                ));
            }
        };
        Ok(Caller::Token(token, user))
    }

    /// The aggregator's machine need not know the cluster's users.
    async fn uid(&self, token: &Token, name: String) -> Result<u32, Status> {
        let clusters = token.clusters.clone();
        let find = move |query: &Query| {
            let view = query.view();
            let states = clusters
                .iter()
                .filter_map(|cluster| view.get(cluster.as_str()));
            let mut rows = states.flat_map(|cluster| cluster.state.associations.values());
            let uid = uid_of(&name)
                .or_else(|| rows.find(|row| !name.is_empty() && row.user == name)?.uid);
            uid.ok_or_else(|| {
                Status::permission_denied(format!("neither Slurm nor this machine knows {name:?}"))
            })
        };
        self.query.run(find).await
    }
}

pub(super) async fn check(
    State(guard): State<Arc<Guard>>,
    Extension(connection): Extension<Closer>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    guard.check_host(request.headers())?;
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let refusal = Error(Status::unimplemented("HTTP is read-only"));
        return Ok((
            StatusCode::METHOD_NOT_ALLOWED,
            [(header::ALLOW, "GET, HEAD")],
            refusal,
        )
            .into_response());
    }
    // It says only what the open port does, and must answer however busy the daemon is.
    if request.uri().path() == "/healthz" {
        return Ok(next.run(request).await);
    }
    let lane = match request.uri().path() {
        "/metrics" => Lane::Scrapes,
        _ => Lane::Visitors,
    };
    // Looking up the user that a login proxy names takes a turn too.
    let identify = guard.identify(request.headers());
    let caller = Allowance::whole_lane(lane).apply(identify).await?;
    request.extensions_mut().insert(caller.viewer()?);
    let call = guard.gate.call(&caller, lane)?;
    let mut response = call.answer(connection, next.run(request)).await?;
    let headers = response.headers_mut();
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    // A cache in a login proxy must not give one user's answer to the next.
    headers
        .entry(header::CACHE_CONTROL)
        .or_insert(HeaderValue::from_static("private, no-cache"));
    Ok(response)
}

/// Makes a browser ask for a token as a password, which it then sends with every request. A cookie would also go to
/// whatever other users run on the machine's other ports.
pub(super) async fn login(
    Extension(viewer): Extension<Viewer>,
    headers: HeaderMap,
) -> Result<Redirect, Error> {
    // Naming the host drops a token that the link held from the address bar.
    let host = headers
        .get(header::HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default();
    match viewer {
        Viewer::Anonymous => {
            Err(Status::unauthenticated("give a token as the password, under any name").into())
        }
        _ => Ok(Redirect::to(&format!("//{host}/"))),
    }
}
