//! What a handler asks about its caller, whom the connection has already identified.

use tonic::{Request, Status};

use crate::{auth::Caller, query::Viewer};

#[derive(Clone)]
pub(super) struct Callers;

impl Callers {
    pub fn of<'a, T>(&self, request: &'a Request<T>) -> Result<&'a Caller, Status> {
        request
            .extensions()
            .get()
            .ok_or_else(|| Status::unauthenticated("the caller is not known"))
    }

    pub fn viewer<T>(&self, request: &Request<T>) -> Result<Viewer, Status> {
        self.of(request)?.viewer()
    }

    /// Refuses a caller who may not change what is stored.
    pub fn require_admin<T>(&self, request: &Request<T>) -> Result<(), Status> {
        self.of(request)?.require_admin()
    }
}
