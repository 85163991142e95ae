//! A stand-in for the server of Debian's cloud images, for `init` to ask. Its one image is a line of text.

use std::net::Ipv4Addr;

use axum::response::Html;
use axum::routing::get;
use sha2::{Digest, Sha512};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::Error;

const BUILD: &str = "20260101-1";
const IMAGE: &str = "This stands in for a disk image in labform's sandbox.\n";

/// Returns its URL.
pub async fn serve(tasks: &mut JoinSet<()>) -> Result<String, Error> {
    let name = format!("debian-13-generic-amd64-{BUILD}.qcow2");
    let listing = Html(format!(r#"<a href="{BUILD}/">{BUILD}/</a> <a href="latest/">latest/</a>"#));
    let app = axum::Router::new()
        .route("/", get(listing))
        .route(&format!("/{BUILD}/SHA512SUMS"), get(format!("{}  {name}\n", hex::encode(Sha512::digest(IMAGE)))))
        .route(&format!("/{BUILD}/{name}"), get(IMAGE));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(Error::step("listen on 127.0.0.1"))?;
    let url = format!("http://{}", listener.local_addr().map_err(Error::step("listen on 127.0.0.1"))?);
    tasks.spawn(async move { axum::serve(listener, app).await.unwrap_or(()) });
    Ok(url)
}
