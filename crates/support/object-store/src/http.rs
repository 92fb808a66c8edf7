//! The stores' requests, as they pass: each is logged, and its status is kept, which `object_store`'s errors hide.

use std::cell::Cell;
use std::time::Instant;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

tokio::task_local! {
    /// The HTTP status of the last response to the operation that this task runs.
    pub static LAST_STATUS: Cell<Option<u16>>;
}

#[derive(Debug)]
pub struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(LoggingClient(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct LoggingClient(HttpClient);

#[async_trait::async_trait]
impl HttpService for LoggingClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // The query may have a signature.
        let shown =
            format!("{} {}{}", request.method(), request.uri().host().unwrap_or_default(), request.uri().path());
        let start = Instant::now();
        let response = self.0.execute(request).await;
        let status = response.as_ref().ok().map(|response| response.status().as_u16());
        tracing::debug!(
            "{shown}: {} in {:.0?}",
            status.map_or("no answer".into(), |status| status.to_string()),
            start.elapsed()
        );
        LAST_STATUS.try_with(|last| last.set(status)).ok();
        response
    }
}
