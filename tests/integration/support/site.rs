//! What `watch --listen` serves.

use super::http::RUNTIME;
use super::{PATIENCE, Running};

pub struct Site {
    pub url: String,
}

impl Site {
    /// Waits until the process has said where it listens.
    #[track_caller]
    pub fn of(process: &mut Running) -> Self {
        let line = process.wait_for_output("listening on http://127.0.0.1:");
        Self { url: line.split(' ').find(|word| word.starts_with("http://")).unwrap().to_owned() }
    }

    /// The status and the body.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        let request = client.request(method.parse().unwrap(), format!("{}{path}", self.url)).body(body.to_owned());
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        RUNTIME.block_on(async {
            let reply = request.send().await.unwrap();
            (reply.status().as_u16(), reply.text().await.unwrap())
        })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        self.request("GET", path, &[], "")
    }

    /// The value of one series, named as the text format does.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (_, text) = self.get("/metrics");
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok());
        let Some(value) = value else { panic!("no series {series} in:\n{text}") };
        value
    }
}
