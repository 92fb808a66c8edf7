//! The routes, and the headers that every response gets.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Instant;

use alluvion_core::Result;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use crate::state::Shared;
use crate::{access, api, metrics};

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The page's files: route, content type and content.
const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../page/icon.svg")),
    ("/app.js", SCRIPT, include_str!("../page/app.js")),
    ("/chart.js", SCRIPT, include_str!("../page/chart.js")),
    ("/columns.js", SCRIPT, include_str!("../page/columns.js")),
    ("/diagram.js", SCRIPT, include_str!("../page/diagram.js")),
    ("/dom.js", SCRIPT, include_str!("../page/dom.js")),
    ("/jobs.js", SCRIPT, include_str!("../page/jobs.js")),
    ("/parts.js", SCRIPT, include_str!("../page/parts.js")),
    ("/syncs.js", SCRIPT, include_str!("../page/syncs.js")),
];

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Serves HTTP on its own thread until the process ends.
pub fn start(listener: TcpListener, token: Option<String>, shared: Arc<Shared>) -> Result<()> {
    let files = FILES.into_iter().fold(Router::new(), |router, (path, kind, content)| {
        router.route(path, get(([(CONTENT_TYPE, kind)], content)))
    });
    let watched = Router::new()
        .route("/metrics", get(metrics::metrics))
        .route("/api/syncs", get(api::syncs))
        .route("/api/syncs/{name}", get(api::sync))
        .route("/api/syncs/{name}/run", post(api::run))
        .route("/api/syncs/{name}/cancel", post(api::cancel))
        .route("/api/syncs/{name}/reload", post(api::reload))
        .route("/api/jobs", get(api::jobs))
        .route("/api/jobs/{id}", get(api::job))
        .route_layer(from_fn_with_state(Arc::clone(&shared), note_look));
    let router = files
        .merge(watched)
        .route("/healthz", get("ok\n"))
        .fallback(async || api::refusal(StatusCode::NOT_FOUND, "there is no such route"))
        .layer(from_fn_with_state(token.map(Arc::<str>::from), guard))
        .with_state(shared);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    std::thread::Builder::new()
        .name("http".to_owned())
        .spawn(move || runtime.block_on(async { axum::serve(listener, router).await }))?;
    Ok(())
}

/// While somebody looks, the destinations are watched for the jobs of other processes.
async fn note_look(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    shared.state().looked_at = Some(Instant::now());
    next.run(request).await
}

async fn guard(State(token): State<Option<Arc<str>>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let is_private = path != "/healthz" && !FILES.iter().any(|(own, ..)| *own == path);
    let mut response = match access::check(request.method(), request.headers(), token.as_deref(), is_private) {
        Ok(()) => next.run(request).await,
        Err((status, reason)) => api::refusal(status, reason).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
