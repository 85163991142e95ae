//! Small public files from the web. No credentials are sent, so redirects may be followed.

use std::time::Duration;

use url::Url;

use crate::base::address::is_loopback;
use crate::base::text::error_chain;
use crate::model::marks::USER_AGENT;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The body, or why there is none. `limit` is in bytes, and `timeout` covers the whole exchange.
pub async fn download(url: &str, limit: usize, timeout: Duration) -> Result<Vec<u8>, String> {
    let url = Url::parse(url).map_err(|error| format!("it is not a URL ({error})"))?;
    let failed = |error: reqwest::Error| match error.status() {
        Some(status) => format!("the server answered {status}"),
        None if error.is_timeout() => "the server did not answer in time".to_owned(),
        None => error_chain(&error.without_url()),
    };
    let mut client = reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .https_only(url.scheme() == "https")
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(timeout);
    if is_loopback(url.host_str()) {
        client = client.no_proxy();
    }
    let reply = client.build().map_err(failed)?.get(url).send().await.map_err(failed)?;
    let (mut reply, mut body) = (reply.error_for_status().map_err(failed)?, Vec::new());
    while let Some(chunk) = reply.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > limit {
            return Err(format!("it is larger than the limit of {} MiB", limit >> 20));
        }
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use axum::response::Redirect;
    use axum::routing::get;

    use super::*;

    #[tokio::test]
    async fn a_download_follows_redirects_and_keeps_to_its_limits() {
        let app = axum::Router::new()
            .route("/file", get(async || "content"))
            .route("/moved", get(async || Redirect::temporary("/file")))
            .route("/large", get(async || vec![0; (1 << 20) + 1]))
            .route("/silent", get(std::future::pending::<()>));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, app).into_future());
        let fetch = async |path: &str, milliseconds| {
            download(&format!("http://{address}/{path}"), 1 << 20, Duration::from_millis(milliseconds)).await
        };
        assert_eq!(fetch("moved", 60_000).await.unwrap(), b"content");
        assert_eq!(fetch("missing", 60_000).await.unwrap_err(), "the server answered 404 Not Found");
        assert_eq!(fetch("large", 60_000).await.unwrap_err(), "it is larger than the limit of 1 MiB");
        assert_eq!(fetch("silent", 50).await.unwrap_err(), "the server did not answer in time");
    }
}
