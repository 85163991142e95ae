//! Fetching over https from a server on loopback, behind which `git upload-pack` runs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, future};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use super::fixtures::*;
use crate::source::{Feed, GitOptions, Source};

const TOKEN: &str = "s3cret/t0ken";

#[derive(Default)]
struct Server {
    repository: PathBuf,
    origin: String,
    ca_file: String,
    hangs: AtomicBool,
    /// Where requests go once they have logged in.
    moved_to: Mutex<Option<String>>,
    logins: AtomicUsize,
    fetches: AtomicUsize,
}

impl Server {
    async fn start(home: &Path, repo: &Repo) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let mut names = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
        names.distinguished_name.push(rcgen::DnType::CommonName, address.to_string());
        let certificate = names.self_signed(&key).unwrap();
        let ca_file = home.join(format!("{}.pem", address.port())).display().to_string();
        fs::write(&ca_file, certificate.pem()).unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let tls = tls.with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap());
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap()));

        let (repository, origin) = (repo.location().into(), format!("https://{address}"));
        let server = Arc::new(Self { repository, origin, ca_file, ..Self::default() });
        let service = TowerToHyperService::new(axum::Router::new().fallback(answer).with_state(Arc::clone(&server)));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (handshake, service) = (acceptor.accept(stream), service.clone());
                tokio::spawn(async move {
                    let stream = TokioIo::new(handshake.await.ok()?);
                    hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await.ok()
                });
            }
        });
        server
    }

    fn options(&self, reference: Option<&str>, token: &str) -> GitOptions {
        let credentials = credentials(&[("LABFORM_GIT_CA_FILE", &self.ca_file), ("LABFORM_GIT_TOKEN", token)]);
        GitOptions { credentials, ..options(&format!("{}/me/lab.git", self.origin), reference) }
    }
}

async fn answer(State(server): State<Arc<Server>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    if server.hangs.load(SeqCst) {
        future::pending::<()>().await;
    }
    let login = headers.get("authorization").map(|value| BASE64_STANDARD.decode(&value.as_bytes()[6..]).unwrap());
    server.logins.fetch_add(login.iter().count(), SeqCst);
    if !login.is_some_and(|login| login.ends_with(format!(":{TOKEN}").as_bytes())) {
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"git\"")]).into_response();
    }
    if let Some(origin) = &*server.moved_to.lock().unwrap() {
        return Redirect::temporary(&format!("{origin}{uri}")).into_response();
    }
    let mut git = Command::new("git");
    git.args(["upload-pack", "--stateless-rpc"]);
    let (kind, mut reply) = if uri.path().ends_with("/info/refs") {
        server.fetches.fetch_add(1, SeqCst);
        git.arg("--advertise-refs");
        ("advertisement", b"001e# service=git-upload-pack\n0000".to_vec())
    } else {
        let request = tempfile::NamedTempFile::new().unwrap();
        fs::write(&request, body).unwrap();
        git.stdin(request.reopen().unwrap());
        ("result", Vec::new())
    };
    reply.extend(git.arg(&server.repository).output().expect("the git program").stdout);
    ([("content-type", format!("application/x-git-upload-pack-{kind}"))], reply).into_response()
}

async fn served_repository() -> Option<(PathBuf, Repo, Arc<Server>)> {
    let (home, repo) = (own_home()?, Repo::new(true));
    let server = Server::start(&home, &repo).await;
    Some((home, repo, server))
}

async fn woken_text(feed: &mut Feed) -> String {
    feed.waker().wake();
    recovered_text(feed).await
}

#[tokio::test]
async fn an_unknown_ca_and_a_wrong_token_fail_with_the_fix_and_without_the_token() {
    let Some(home) = own_home() else { return };
    let server = Server::start(&home, &Repo::new(true)).await;
    let untrusting =
        GitOptions { credentials: credentials(&[("LABFORM_GIT_TOKEN", TOKEN)]), ..server.options(None, "") };
    assert_says(&next_failure(&mut follow(untrusting)).await, "LABFORM_GIT_CA_FILE");
    assert_says(&next_failure(&mut follow(server.options(None, ""))).await, "there are none: set LABFORM_GIT_TOKEN");
    assert_eq!(server.logins.load(SeqCst), 0);

    let location = format!("{}/me/lab.git", server.origin.replace("://", "://me:hunter2@"));
    let failure = next_failure(&mut follow(GitOptions { location, ..server.options(None, "hunter3") })).await;
    assert_says(&failure, "rejected the password in the URL and LABFORM_GIT_TOKEN");
    assert!(!failure.contains("hunter"), "{failure}");
    assert_eq!(server.logins.load(SeqCst), 2);

    let no_ca = credentials(&[("LABFORM_GIT_CA_FILE", home.join("absent").to_str().unwrap())]);
    let refused = Source::git(GitOptions { credentials: no_ca, ..server.options(None, "") }).err().unwrap();
    assert_says(&refused.to_string(), "not a readable file of PEM certificates");
}

#[tokio::test]
async fn the_token_does_not_follow_a_redirect_to_another_server() {
    let Some(home) = own_home() else { return };
    let repo = Repo::new(true);
    let (server, other) = (Server::start(&home, &repo).await, Server::start(&home, &repo).await);
    // Trusts the other server's certificate as well, so that nothing but the redirect is in the way.
    Source::git(other.options(None, "")).unwrap();
    for origin in [other.origin.replace("127.0.0.1", "localhost"), other.origin.clone()] {
        *server.moved_to.lock().unwrap() = Some(origin);
        assert_says(&next_failure(&mut follow(server.options(None, TOKEN))).await, "give --git");
        assert_eq!(other.logins.load(SeqCst), 0);
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn a_server_that_never_speaks_times_out_over_every_protocol() {
    let Some(_) = own_home() else { return };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let feeds =
        ["https", "http", "ssh", "git"].map(|scheme| follow(options(&format!("{scheme}://{address}/lab"), None)));
    for mut feed in feeds {
        assert_says(&next_failure(&mut feed).await, "stopped answering");
    }
}

#[tokio::test]
#[ignore = "needs the git program"]
async fn a_remote_is_followed_through_rewrites_deletions_and_tags() {
    let Some((_, repo, server)) = served_repository().await else { return };
    let mut head = follow(server.options(None, TOKEN));
    assert_says(&next_failure(&mut head).await, "default branch has no commit");
    repo.annotate("trunk", repo.commit(None, "decoy"));
    let decoy = repo.push("main", "decoy");
    fs::write(repo.git.path().join("refs/tags/HEAD"), format!("{decoy}\n")).unwrap();
    let latin_1 = [format!("{decoy} refs/heads/caf").as_bytes(), b"\xe9\n"].concat();
    fs::write(repo.git.path().join("packed-refs"), latin_1).unwrap();
    let first = repo.push("trunk", "first");
    assert_eq!(woken_text(&mut head).await, "first");
    repo.point("refs/heads/trunk", repo.commit(None, "rewritten"));
    assert_eq!(woken_text(&mut head).await, "rewritten");
    assert_eq!(text(head.archive().at(&first.to_string()).await), "first");
    repo.git.set_head("refs/heads/main").unwrap();
    assert_eq!(woken_text(&mut head).await, "decoy");

    repo.push("labs/live", "branch");
    repo.annotate("labs/live", repo.commit(None, "annotated"));
    let mut named = follow(server.options(Some("labs/live"), TOKEN));
    assert_eq!(next_text(&mut named).await, "branch");
    repo.delete("refs/heads/labs/live");
    assert_eq!(woken_text(&mut named).await, "annotated");
    repo.annotate("labs/live", first);
    assert_eq!(woken_text(&mut named).await, "first");
    repo.annotate("labs/live", repo.git.blob(b"no commit").unwrap());
    named.waker().wake();
    assert_says(&next_failure(&mut named).await, "does not point at a commit");
    repo.delete("refs/tags/labs/live");
    assert_says(&next_failure(&mut named).await, "no branch or tag");
}

#[tokio::test]
#[ignore = "needs the git program"]
async fn a_remote_is_polled_and_after_hanging_gives_the_current_snapshot_again() {
    let Some((_, repo, server)) = served_repository().await else { return };
    let first = repo.push("trunk", "first");
    let polled = GitOptions { interval: Duration::from_millis(100), ..server.options(None, TOKEN) };
    let mut feed = Source::git(polled).unwrap().follow().unwrap();
    assert_eq!(next_text(&mut feed).await, "first");
    repo.push("trunk", "second");
    let second = next(&mut feed).await.unwrap();

    server.hangs.store(true, SeqCst);
    assert_says(&next_failure(&mut feed).await, "stopped answering");
    assert_eq!(text(feed.archive().at(&first.to_string()).await), "first");
    server.hangs.store(false, SeqCst);
    let again = next(&mut feed).await.unwrap();
    assert_eq!((again.revision, again.seen_at), (second.revision, second.seen_at));

    drop(feed);
    tokio::time::sleep(Duration::from_millis(300)).await;
    let fetches = server.fetches.load(SeqCst);
    tokio::time::sleep(Duration::from_millis(700)).await;
    assert!(server.fetches.load(SeqCst) <= fetches + 1);
}

#[tokio::test]
#[ignore = "needs the git program"]
async fn a_burst_of_wakes_is_one_fetch() {
    let Some((_, repo, server)) = served_repository().await else { return };
    repo.push("trunk", "first");
    let mut feed = follow(server.options(Some("trunk"), TOKEN));
    assert_eq!(next_text(&mut feed).await, "first");
    repo.push("trunk", "second");
    (0..100).for_each(|_| feed.waker().wake());
    assert_eq!(next_text(&mut feed).await, "second");
    assert_quiet(&mut feed).await;
    assert_eq!(server.fetches.load(SeqCst), 2);
}

#[tokio::test]
#[ignore = "needs the git program"]
async fn a_broken_clone_is_made_again() {
    let Some((home, repo, server)) = served_repository().await else { return };
    repo.push("trunk", "first");
    let mut feed = follow(server.options(None, TOKEN));
    assert_eq!(next_text(&mut feed).await, "first");
    let entries = |directory: &Path| fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let clone = entries(&home).map(|entry| entry.join("clone.git")).find(|clone| clone.exists()).unwrap();

    let spoil = |file: PathBuf| fs::remove_file(&file).and_then(|()| fs::write(file, "rubbish")).unwrap();
    let spoil_packs = |kind: &str| {
        entries(&clone.join("objects/pack")).filter(|file| file.extension().unwrap() == kind).for_each(spoil);
    };
    let damages: [&dyn Fn(); 6] = [
        &|| spoil_packs("pack"),
        &|| spoil_packs("idx"),
        &|| spoil(clone.join("config")),
        &|| spoil(clone.join("refs/labform/last")),
        &|| fs::write(clone.join("refs/labform/last.lock"), "").unwrap(),
        &|| fs::remove_dir_all(clone.join("objects")).unwrap(),
    ];
    for (number, damage) in damages.iter().enumerate() {
        for is_pushed in [false, true] {
            damage();
            let content = if is_pushed { number + 1 } else { number }.to_string();
            if is_pushed || number == 0 {
                repo.push("trunk", &content);
            }
            feed.refresh();
            assert_eq!(next_text(&mut feed).await, content);
        }
    }
}

#[tokio::test]
#[ignore = "needs the git program"]
async fn after_a_restart_an_earlier_commit_is_fetched_if_the_server_still_gives_it_out() {
    let Some((_, repo, server)) = served_repository().await else { return };
    let first = repo.push("trunk", "first").to_string();
    repo.push("trunk", "second");
    let restart = || follow(server.options(None, TOKEN));
    assert_eq!(text(restart().archive().at(&first).await), "first");

    repo.point("refs/heads/trunk", repo.commit(None, "rewritten"));
    assert_says(&restart().archive().at(&first).await.unwrap_err().to_string(), "is no longer there");
    repo.git.config().unwrap().set_bool("uploadpack.allowAnySHA1InWant", true).unwrap();
    assert_eq!(text(restart().archive().at(&first).await), "first");
}

#[tokio::test]
#[ignore = "needs the git program"]
async fn a_login_may_come_from_the_url_or_from_the_credential_helper() {
    let Some((home, repo, server)) = served_repository().await else { return };
    repo.push("trunk", "private");
    let location = format!("{}/me/lab.git", server.origin.replace("://", "://me:s3cret%2Ft0ken@"));
    assert_eq!(next_text(&mut follow(GitOptions { location, ..server.options(None, "") })).await, "private");
    let helper = format!("[credential]\nhelper = \"!f() {{ echo username=me; echo password={TOKEN}; }}; f\"\n");
    fs::write(home.join(".gitconfig"), helper).unwrap();
    assert_eq!(next_text(&mut follow(server.options(None, ""))).await, "private");
}

#[tokio::test]
#[ignore = "needs the git program"]
async fn a_remote_with_sha_256_is_named_as_such() {
    let Some(home) = own_home() else { return };
    let repo = Repo::new(true);
    fs::remove_dir_all(repo.directory.path()).unwrap();
    git(&home, &["init", "--object-format=sha256", &repo.location()]);
    git(repo.directory.path(), &["commit", "--allow-empty", "-m", "Start"]);
    let server = Server::start(&home, &repo).await;
    assert_says(&next_failure(&mut follow(server.options(None, TOKEN))).await, "reads only SHA-1 repositories");
}

#[tokio::test]
async fn a_refused_token_is_explained_by_where_it_came_from() {
    let Some((home, _repo, server)) = served_repository().await else { return };
    let file = home.join("token");
    let refusal = async |variable, value: &str| {
        let credentials = credentials(&[("LABFORM_GIT_CA_FILE", &server.ca_file), (variable, value)]);
        match next(&mut follow(GitOptions { credentials, ..server.options(None, "") })).await {
            Err(crate::source::Error::Refused { reason, .. }) => reason,
            other => panic!("{other:?}"),
        }
    };
    let advice = "a new LABFORM_GIT_TOKEN needs a restart; a file named in LABFORM_GIT_TOKEN_FILE does not";
    assert_says(&refusal("LABFORM_GIT_TOKEN", "wrong").await, advice);
    assert_says(&refusal("LABFORM_GIT_TOKEN_FILE", file.to_str().unwrap()).await, "token, which cannot be read");
    fs::write(&file, "wrong").unwrap();
    assert_says(&refusal("LABFORM_GIT_TOKEN_FILE", file.to_str().unwrap()).await, "token, which needs no restart");
}
