//! Errors as `application/problem+json`.

use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::shapes::{Finding, ProblemDetails};
use crate::format::BadRow;
use crate::peer::request::{Refusal, RefusalKind};

#[derive(Debug, thiserror::Error)]
#[error("{}", details.detail)]
pub(super) struct Problem {
    pub status: StatusCode,
    details: Box<ProblemDetails>,
}

impl Problem {
    pub fn new(status: StatusCode, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        let (cause, remedy) = (cause.into(), remedy.into());
        let details = ProblemDetails {
            title: status.canonical_reason().unwrap_or_default().into(),
            status: status.as_u16(),
            detail: format!("{cause}; {remedy}"),
            cause,
            remedy,
            ..Default::default()
        };
        Self { status, details: Box::new(details) }
    }

    pub fn invalid(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause, remedy)
    }

    pub fn internal(cause: impl Display) -> Self {
        tracing::error!("a request failed: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string(), "please report this as a bug")
    }

    pub fn is_transient(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }

    pub fn with_rows(mut self, rows: Vec<BadRow>) -> Self {
        self.details.rows = rows;
        self
    }

    pub fn with_diagnostics(mut self, diagnostics: Vec<Finding>) -> Self {
        self.details.diagnostics = diagnostics;
        self
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.kind {
            RefusalKind::Invalid => StatusCode::BAD_REQUEST,
            RefusalKind::NotFound => StatusCode::NOT_FOUND,
            RefusalKind::Conflict => StatusCode::CONFLICT,
            RefusalKind::Precondition => StatusCode::PRECONDITION_FAILED,
            RefusalKind::Gone => StatusCode::GONE,
            RefusalKind::Full => StatusCode::INSUFFICIENT_STORAGE,
            RefusalKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, refusal.cause, refusal.remedy)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let body = serde_json::to_string(&self.details).unwrap_or_default() + "\n";
        let mut response =
            (self.status, [(header::CONTENT_TYPE, "application/problem+json")], body).into_response();
        let hint = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        response.headers_mut().extend(hint.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
