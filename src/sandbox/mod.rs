//! A lab on one machine: a real API server, a Proxmox simulator and stand-in controllers.
//!
//! Everything listens on loopback only. The user's kubeconfig and `PROXMOX_` variables are never read.

mod client;
mod controllers;
mod crds;
mod directory;
mod discovery;
mod error;
mod hardware;
mod images;
mod kinds;
mod owners;
mod proxmox;
mod releases;
mod servers;
mod tls;
mod webhook;

use std::path::{Path, PathBuf};

use kube::Client;
use tokio::task::JoinSet;

use crate::manifest::{Lab, spec};
use crds::Crds;
use directory::Directory;
pub use directory::shell_quoted;
pub use error::Error;
pub use proxmox::Generation;
use proxmox::Simulator;
use servers::Servers;

pub struct Options<'a> {
    pub dir: &'a Path,
    /// The simulator gets the hardware that this lab assumes.
    pub lab: &'a Lab,
    pub controllers: bool,
    pub generation: Generation,
    /// Another sandbox's kubeconfig. Its API server is used, and the stand-ins keep to the lab's namespace.
    pub join: Option<&'a Path>,
}

/// Dropping it, or the future that starts it, kills its servers too; `stop` also waits for them to be gone.
pub struct Sandbox {
    tasks: JoinSet<()>,
    kubernetes: Kubernetes,
    client: Client,
    simulator: Simulator,
    directory: Directory,
}

enum Kubernetes {
    Own { servers: Box<Servers>, crds: String },
    Joined { namespace: String },
}

impl Sandbox {
    /// Returns when everything is ready and the directory has its `env` file.
    pub async fn start(options: Options<'_>) -> Result<Self, Error> {
        let lab = options.lab.spec();
        let directory = Directory::claim(options.dir)?;
        let setup = hardware::setup(lab, options.generation, directory.path(directory::PROXMOX_LOG));
        let simulator = Simulator::start(setup).await.map_err(Error::step("start the Proxmox simulator"))?;
        directory.write(directory::PROXMOX_CA, simulator.ca_pem())?;

        let (kubernetes, client, crds) = match options.join {
            Some(kubeconfig) => {
                let text = std::fs::read_to_string(kubeconfig).map_err(Error::file("read", kubeconfig))?;
                let client = client::connect(&directory.write(directory::KUBECONFIG, &text)?).await?;
                (Kubernetes::Joined { namespace: lab.namespace().to_owned() }, client, None)
            }
            None => {
                let crds = Crds::load()?;
                let (servers, client) = Servers::start(&directory).await?;
                (Kubernetes::Own { servers: Box::new(servers), crds: crds.origin.clone() }, client, Some(crds))
            }
        };
        let mut sandbox = Self { tasks: JoinSet::new(), kubernetes, client, simulator, directory };
        match sandbox.set_up(lab, crds, options.controllers).await {
            Ok(()) => Ok(sandbox),
            Err(error) => {
                sandbox.stop().await;
                Err(error)
            }
        }
    }

    async fn set_up(&mut self, lab: &spec::Lab, crds: Option<Crds>, controllers: bool) -> Result<(), Error> {
        let kubeconfig = self.kubeconfig();
        self.simulator
            .set_management_kubeconfig(std::fs::read_to_string(&kubeconfig).map_err(Error::file("read", &kubeconfig))?);
        if let Some(crds) = crds {
            crds.install(&self.client).await?;
        }
        let (providers, config) = (self.providers_dir(), self.config_dir());
        directory::recreate(&providers)?;
        // Providers are cluster-wide, so a sandbox that has joined another has none to install.
        if let Kubernetes::Own { .. } = self.kubernetes {
            releases::write(&providers)?;
            if controllers {
                self.tasks.spawn(controllers::providers::run(self.client()));
                owners::build(&self.client, lab).await?;
            }
        }
        if controllers {
            let namespace = match &self.kubernetes {
                Kubernetes::Own { .. } => None,
                Kubernetes::Joined { namespace } => Some(namespace.clone()),
            };
            webhook::start(&self.client, namespace.as_deref(), &mut self.tasks).await?;
            self.tasks.spawn(controllers::run(self.client(), namespace, self.simulator.guests()));
        }
        let images = images::serve(&mut self.tasks).await?;
        let variables = [
            ("KUBECONFIG", self.kubeconfig().display().to_string()),
            ("PROXMOX_URL", self.proxmox_url().to_owned()),
            ("PROXMOX_TOKEN", self.proxmox_token().to_owned()),
            ("PROXMOX_SECRET", self.proxmox_secret().to_owned()),
            ("PROXMOX_CA_FILE", self.proxmox_ca_file().display().to_string()),
            ("LABFORM_PROVIDERS_DIR", providers.display().to_string()),
            ("LABFORM_DEBIAN_IMAGES", images),
            ("LABFORM_CONFIG_DIR", config.display().to_string()),
        ];
        self.directory.write(directory::ENV, &directory::exports(&variables)).map(drop)
    }

    pub fn env_file(&self) -> PathBuf {
        self.directory.path(directory::ENV)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.directory.path(directory::KUBECONFIG)
    }

    pub fn providers_dir(&self) -> PathBuf {
        self.directory.scratch().join("providers")
    }

    pub fn config_dir(&self) -> PathBuf {
        self.directory.scratch().join("config")
    }

    /// An administrator's client, whose user agent is the stand-ins' and not labform's.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn proxmox_url(&self) -> &str {
        self.simulator.url()
    }

    pub fn proxmox_token(&self) -> &str {
        self.simulator.token_id()
    }

    pub fn proxmox_secret(&self) -> &str {
        self.simulator.secret()
    }

    pub fn proxmox_ca_file(&self) -> PathBuf {
        self.directory.path(directory::PROXMOX_CA)
    }

    /// Where the CRDs come from, in words.
    pub fn crds(&self) -> &str {
        match &self.kubernetes {
            Kubernetes::Own { crds, .. } => crds,
            Kubernetes::Joined { .. } => "those of the sandbox that was joined",
        }
    }

    /// Resolves only if a server or the stand-ins die.
    pub async fn failure(&mut self) -> Error {
        let servers = async {
            match &mut self.kubernetes {
                Kubernetes::Own { servers, .. } => servers.ended().await,
                Kubernetes::Joined { .. } => std::future::pending().await,
            }
        };
        tokio::select! {
            error = servers => error,
            Some(Err(error)) = self.tasks.join_next() => Error::step("keep the stand-in controllers running")(error),
        }
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        match self.kubernetes {
            Kubernetes::Own { servers, .. } => servers.stop().await,
            Kubernetes::Joined { namespace } => webhook::unregister(&self.client, &namespace).await,
        }
    }
}
