//! How to reach the namespace: flags first, then the environment, then a named context.

use std::env;
use std::ffi::OsString;
use std::path::{self, PathBuf};

use anyhow::{Context, Result, bail};
use fencepost::process::Command;
use fencepost_client::{Client, ClientBuilder};

use super::optional::With;
use super::{context, output};

/// Where `dev` listens, and clients look, unless told otherwise.
pub const DEFAULT_PORT: u16 = 4222;

// Variables are read in `resolve`, out of clap's sight, so help and usage errors can't show them.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Brokers to connect to [env: NATS_URL] [default: nats://127.0.0.1:4222]
    #[arg(long, global = true, value_name = "URL[,URL]")]
    server: Option<String>,
    /// Take what no flag or variable gives from this `nats` context [env: NATS_CONTEXT]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace [env: FENCEPOST_NAMESPACE] [default: default]
    #[arg(long, global = true, value_name = "NAME")]
    namespace: Option<String>,
    /// Sign with the key in this file, as `agent new` writes it [env: FENCEPOST_IDENTITY]
    #[arg(long, global = true, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Refuse the namespace unless this public key administers it [env: FENCEPOST_ADMINISTRATOR]
    #[arg(long, global = true, value_name = "KEY[:SERIAL]")]
    administrator: Option<String>,
    /// User name [env: NATS_USER]
    #[arg(long, global = true)]
    user: Option<String>,
    /// Password [env: NATS_PASSWORD]
    #[arg(long, global = true, allow_hyphen_values = true)]
    password: Option<String>,
    /// Token [env: NATS_TOKEN]
    #[arg(long, global = true, allow_hyphen_values = true)]
    token: Option<String>,
    /// File with an nkey seed [env: NATS_NKEY]
    #[arg(long, global = true, value_name = "FILE")]
    nkey: Option<PathBuf>,
    /// Credentials file [env: NATS_CREDS]
    #[arg(long, global = true, value_name = "FILE")]
    creds: Option<PathBuf>,
    /// Certificate authorities to trust [env: NATS_CA]
    #[arg(long, global = true, value_name = "FILE")]
    tlsca: Option<PathBuf>,
    /// Client certificate [env: NATS_CERT]
    #[arg(long, global = true, value_name = "FILE")]
    tlscert: Option<PathBuf>,
    /// The client certificate's key [env: NATS_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    tlskey: Option<PathBuf>,
    /// Start with the TLS handshake [env: NATS_TLS_FIRST]
    #[arg(long, global = true)]
    tlsfirst: bool,
    /// JetStream domain [env: NATS_JS_DOMAIN]
    #[arg(long, global = true, value_name = "DOMAIN")]
    js_domain: Option<String>,
    /// What reply subjects begin with [env: NATS_INBOX_PREFIX] [default: _INBOX]
    #[arg(long, global = true, value_name = "PREFIX")]
    inbox_prefix: Option<String>,
}

impl Connection {
    pub async fn connect(&self) -> Result<Client> {
        Ok(self.builder()?.connect().await?)
    }

    pub fn builder(&self) -> Result<ClientBuilder> {
        Ok(self.with_trust(self.unsigned()?))
    }

    /// Without the identity and the pinned administrator.
    pub fn unsigned(&self) -> Result<ClientBuilder> {
        let all = self.resolve()?;
        let login = all.user.map(|user| (user, all.password.unwrap_or_default()));
        // A certificate's file may hold its key too.
        let certificate = all.tlscert.map(|cert| (cert.clone(), all.tlskey.unwrap_or(cert)));
        Ok(Client::builder()
            .with(flag("FENCEPOST_GROUP_COMMIT"), ClientBuilder::group_commit)
            .namespace(self.namespace())
            .with(crate::otlp::recorder(), ClientBuilder::recorder)
            .with(all.server, ClientBuilder::servers)
            .with(login, |builder, (user, password)| builder.user_and_password(user, password))
            .with(all.token, ClientBuilder::token)
            .with(all.nkey, ClientBuilder::nkey_file)
            .with(all.creds, ClientBuilder::credentials_file)
            .with(all.tlsca, ClientBuilder::tls_ca)
            .with(certificate, |builder, (cert, key)| builder.tls_client_certificate(cert, key))
            .with(all.tlsfirst.then_some(()), |builder, ()| builder.tls_first())
            .with(all.inbox_prefix, ClientBuilder::inbox_prefix)
            .with(all.js_domain, ClientBuilder::jetstream_domain))
    }

    /// The same brokers, as another NATS user, whose password is in `NATS_SYSTEM_PASSWORD`.
    pub fn as_system(&self, user: Option<String>, creds: Option<PathBuf>) -> Result<ClientBuilder> {
        let password = user.as_ref().map(|_| text("NATS_SYSTEM_PASSWORD").unwrap_or_default());
        Self { user, password, creds, token: None, nkey: None, ..self.clone() }.builder()
    }

    /// Adds the identity and the pinned administrator, which hold on any broker.
    pub fn with_trust(&self, builder: ClientBuilder) -> ClientBuilder {
        builder
            .with(self.identity(), ClientBuilder::identity_file)
            .with(self.administrator(), ClientBuilder::administrator)
    }

    pub fn identity(&self) -> Option<PathBuf> {
        self.identity.clone().or_else(|| file("FENCEPOST_IDENTITY"))
    }

    pub fn administrator(&self) -> Option<String> {
        self.administrator.clone().or_else(|| text("FENCEPOST_ADMINISTRATOR"))
    }

    fn context(&self) -> Option<String> {
        self.context.clone().or_else(|| text("NATS_CONTEXT"))
    }

    /// Takes a server and a namespace that no flag, variable or context gives.
    pub fn or(&self, server: Option<String>, namespace: Option<String>) -> Self {
        let server = server.filter(|_| self.context().is_none());
        Self {
            server: self.server.clone().or_else(|| text("NATS_URL")).or(server),
            namespace: self.namespace.clone().or_else(|| text("FENCEPOST_NAMESPACE")).or(namespace),
            ..self.clone()
        }
    }

    /// Names a namespace and its brokers in a prompt, without any credentials in their URLs.
    pub fn describe(&self, namespace: &str) -> Result<String> {
        let servers = self.resolve()?.server_or_default();
        // A password may hold a comma, so all before the last `@` goes.
        let hosts = servers.rsplit('@').next().unwrap_or_default();
        Ok(format!("the namespace {namespace} on {hosts}"))
    }

    pub fn namespace(&self) -> String {
        let given = self.namespace.clone().or_else(|| text("FENCEPOST_NAMESPACE"));
        given.unwrap_or_else(|| "default".to_owned())
    }

    pub fn domain_and_inbox_prefix(&self) -> Result<(Option<String>, Option<String>)> {
        self.resolve().map(|all| (all.js_domain, all.inbox_prefix))
    }

    /// The namespace, a space, and where it is.
    pub fn home(&self) -> Result<String> {
        let all = self.resolve()?;
        let domain = all.js_domain.as_deref().unwrap_or_default();
        Ok(format!("{} {} {domain}", self.namespace(), all.server_or_default()))
    }

    fn server_or_default(&self) -> String {
        self.server.clone().unwrap_or_else(|| format!("nats://127.0.0.1:{DEFAULT_PORT}"))
    }

    /// A command whose environment leads it to the same namespace.
    pub fn command(&self, argv: &[OsString]) -> Result<Command> {
        let variables = self.variables()?.into_iter();
        Ok(variables.fold(Command::new(argv), |command, (name, value)| match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        }))
    }

    /// `None` means unset.
    fn variables(&self) -> Result<Vec<(&'static str, Option<OsString>)>> {
        let all = self.resolve()?;
        let server = all.server_or_default();
        let texts = [
            ("NATS_URL", Some(server)),
            ("FENCEPOST_NAMESPACE", Some(self.namespace())),
            ("FENCEPOST_ADMINISTRATOR", self.administrator()),
            // The context's settings are all among these.
            ("NATS_CONTEXT", None),
            // A command's stderr is read as text, and wrapped by this process.
            (output::LOG_FORMAT, None),
            ("NATS_USER", all.user),
            ("NATS_PASSWORD", all.password),
            ("NATS_TOKEN", all.token),
            ("NATS_TLS_FIRST", all.tlsfirst.then(|| "true".to_owned())),
            ("NATS_JS_DOMAIN", all.js_domain),
            ("NATS_INBOX_PREFIX", all.inbox_prefix),
        ];
        let files = [
            ("FENCEPOST_IDENTITY", self.identity()),
            ("NATS_NKEY", all.nkey),
            ("NATS_CREDS", all.creds),
            ("NATS_CA", all.tlsca),
            ("NATS_CERT", all.tlscert),
            ("NATS_KEY", all.tlskey),
        ];
        let mut variables = Vec::from(texts.map(|(name, text)| (name, text.map(Into::into))));
        for (name, file) in files {
            let file = file.map(path::absolute).transpose();
            let file = file.with_context(|| format!("cannot make {name} an absolute path"))?;
            variables.push((name, file.map(Into::into)));
        }
        Ok(variables)
    }

    /// Fills in from the environment. A way to authenticate that is given by flag replaces the
    /// environment's other ways.
    fn resolve(&self) -> Result<Self> {
        let mut all = self.clone();
        let login = all.user.is_some() || all.password.is_some();
        if !login && all.token.is_none() && all.nkey.is_none() && all.creds.is_none() {
            all.user = text("NATS_USER");
            all.token = text("NATS_TOKEN");
            all.nkey = file("NATS_NKEY");
            all.creds = file("NATS_CREDS");
        } else if login {
            all.user = all.user.or_else(|| text("NATS_USER"));
        }
        if all.user.is_some() {
            all.password = all.password.or_else(|| text("NATS_PASSWORD"));
        } else if all.password.is_some() {
            bail!("--password needs a user: give --user, or set NATS_USER");
        }
        all.server = all.server.or_else(|| text("NATS_URL"));
        all.tlsca = all.tlsca.or_else(|| file("NATS_CA"));
        all.tlscert = all.tlscert.or_else(|| file("NATS_CERT"));
        if all.tlscert.is_some() {
            all.tlskey = all.tlskey.or_else(|| file("NATS_KEY"));
        } else if all.tlskey.is_some() {
            bail!("--tlskey needs a certificate: give --tlscert, or set NATS_CERT");
        }
        all.tlsfirst |= flag("NATS_TLS_FIRST") == Some(true);
        all.inbox_prefix = all.inbox_prefix.or_else(|| text("NATS_INBOX_PREFIX"));
        all.js_domain = all.js_domain.or_else(|| text("NATS_JS_DOMAIN"));
        if let Some(name) = self.context() {
            all.fill_from(&context::Context::load(&name)?)?;
        }
        Ok(all)
    }

    /// A way to authenticate, or a certificate with its key, is taken whole or not at all.
    fn fill_from(&mut self, context: &context::Context) -> Result<()> {
        if self.server.is_none() {
            self.server = context.text("url")?;
        }
        if self.user.is_none()
            && self.token.is_none()
            && self.nkey.is_none()
            && self.creds.is_none()
        {
            // The first that is set counts, as for the `nats` command.
            if let Some(user) = context.text("user")? {
                self.password = text("NATS_PASSWORD").or(context.text("password")?);
                self.user = Some(user);
            } else if let Some(creds) = context.file("creds")? {
                self.creds = Some(creds);
            } else if let Some(nkey) = context.file("nkey")? {
                self.nkey = Some(nkey);
            } else {
                self.token = context.text("token")?;
            }
        }
        if self.tlsca.is_none() {
            self.tlsca = context.file("ca")?;
        }
        if self.tlscert.is_none() {
            (self.tlscert, self.tlskey) = (context.file("cert")?, context.file("key")?);
        }
        self.tlsfirst |= text("NATS_TLS_FIRST").is_none() && context.flag("tls_first")?;
        self.js_domain = self.js_domain.take().or(context.text("jetstream_domain")?);
        self.inbox_prefix = self.inbox_prefix.take().or(context.text("inbox_prefix")?);
        Ok(())
    }
}

fn text(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn flag(name: &str) -> Option<bool> {
    text(name).map(|flag| flag != "0" && flag != "false")
}

fn file(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
