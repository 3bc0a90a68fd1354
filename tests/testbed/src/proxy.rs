//! Real proxies, with host names that only they can resolve.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Ca, Identity, Process, command, free_address, scratch, write};

/// microsocks or tinyproxy. It resolves only `localhost` and the names it is given, and never
/// asks DNS. It dereferences to its [`Process`].
pub struct Proxy {
    /// Where it listens.
    pub address: SocketAddr,
    /// Its URL, with any user and password.
    pub url: String,
    hosts: PathBuf,
    process: Process,
}

impl Proxy {
    /// A SOCKS5 proxy.
    pub fn socks5() -> Self {
        Self::microsocks(None)
    }

    /// A SOCKS5 proxy that requires this user and password.
    pub fn socks5_with_password(user: &str, password: &str) -> Self {
        Self::microsocks(Some((user, password)))
    }

    /// An HTTP proxy that allows CONNECT to any port.
    pub fn connect() -> Self {
        Self::tinyproxy(None)
    }

    /// An HTTP proxy that requires this user and password, both of letters and digits.
    pub fn connect_with_password(user: &str, password: &str) -> Self {
        Self::tinyproxy(Some((user, password)))
    }

    /// Makes `name` resolve to `ip` from now on. The first address given for a name wins.
    pub fn add_host(&self, name: &str, ip: impl Into<IpAddr>) {
        let mut hosts = File::options().append(true).open(&self.hosts).expect("open hosts");
        hosts.write_all(format!("{} {name}\n", ip.into()).as_bytes()).expect("add a host");
    }

    /// Gives a server a private name, and returns the `name:port` that reaches it through here.
    pub fn expose(&self, name: &str, server: SocketAddr) -> String {
        self.add_host(name, server.ip());
        format!("{name}:{}", server.port())
    }

    /// Kills it if it still runs, starts it again and waits until it listens.
    pub fn restart(&self) {
        self.process.restart();
        self.process.wait_for_port(self.address);
    }

    /// Puts HAProxy in front, to speak TLS and require a client certificate, as konnectivity does.
    pub fn behind_mutual_tls(self) -> MutualTls {
        self.behind_mutual_tls_at(free_address(), "localhost")
    }

    /// Like [`behind_mutual_tls`](Self::behind_mutual_tls), at this address and under this name.
    pub fn behind_mutual_tls_at(self, address: SocketAddr, name: &str) -> MutualTls {
        let (dir, ca) = (scratch("haproxy"), Ca::generate());
        let server = ca.issue(&[name, "127.0.0.1"]);
        write(dir.join("server.pem"), server.cert + &server.key);
        write(dir.join("ca.crt"), &ca.pem);
        let config = format!(
            "global\n maxconn 400\n nbthread 1\n\
             listen connect\n mode tcp\n\
             timeout connect 30s\n timeout client 1h\n timeout server 1h\n\
             bind {address} ssl crt server.pem ca-file ca.crt verify required\n\
             server proxy {}\n",
            self.address
        );
        let mut haproxy = command("haproxy");
        haproxy.current_dir(&dir).args(["-db", "-f"]).arg(write(dir.join("haproxy.cfg"), config));
        let haproxy = Process::spawn("haproxy", haproxy);
        haproxy.wait_for_port(address);
        let (url, client) = (format!("https://{name}:{}", address.port()), ca.issue(&["client"]));
        MutualTls { address, url, ca, client, haproxy, proxy: self }
    }

    fn microsocks(login: Option<(&str, &str)>) -> Self {
        Self::start("microsocks", "socks5", login, |command, address, _| {
            command.args(["-i", "127.0.0.1", "-p", &address.port().to_string()]);
            command.args(login.iter().flat_map(|(user, password)| ["-u", user, "-P", password]));
        })
    }

    fn tinyproxy(login: Option<(&str, &str)>) -> Self {
        Self::start("tinyproxy", "http", login, |command, address, dir| {
            let login = login.map(|(user, password)| format!("BasicAuth {user} {password}\n"));
            let config = format!(
                "Listen 127.0.0.1\nPort {}\nTimeout 3600\nMaxClients 400\nLogLevel Connect\n{}",
                address.port(),
                login.unwrap_or_default()
            );
            command.args(["-d", "-c"]).arg(write(dir.join("tinyproxy.conf"), config));
        })
    }

    fn start(
        program: &str,
        scheme: &str,
        login: Option<(&str, &str)>,
        configure: impl FnOnce(&mut Command, SocketAddr, &Path),
    ) -> Self {
        let (dir, address) = (scratch(program), free_address());
        let hosts = write(dir.join("hosts"), "127.0.0.1 localhost\n");
        let mut unshare = with_hosts(&hosts, program);
        configure(&mut unshare, address, &dir);
        let process = Process::spawn(program, unshare);
        process.wait_for_port(address);
        let login = login.map(|(user, password)| format!("{user}:{password}@")).unwrap_or_default();
        Self { address, url: format!("{scheme}://{login}{address}"), hosts, process }
    }
}

/// Puts HAProxy in front of `server`, to speak TLS with this certificate. Returns it and its address.
pub fn behind_tls(server: SocketAddr, identity: &Identity) -> (Process, SocketAddr) {
    let (dir, address) = (scratch("haproxy"), free_address());
    let pem = write(dir.join("both.pem"), format!("{}{}", identity.cert, identity.key));
    let config = format!(
        "global\n maxconn 100\nlisten tls\n timeout connect 1m\n timeout client 1m\n timeout server 1m\n\
         bind {address} ssl crt {}\n server plain {server}\n",
        pem.display()
    );
    let mut haproxy = command("haproxy");
    haproxy.args(["-db", "-f"]).arg(write(dir.join("haproxy.cfg"), config));
    let haproxy = Process::spawn("haproxy", haproxy);
    haproxy.wait_for_port(address);
    (haproxy, address)
}

/// A command that resolves the names in the file `hosts`, and no others. It runs in that file's folder.
pub fn with_hosts(hosts: &Path, program: impl AsRef<OsStr>) -> Command {
    crate::tools::require(program.as_ref());
    let names = write(hosts.with_file_name("nsswitch.conf"), "hosts: files\n");
    let script = "mount --bind \"$1\" /etc/hosts && mount --bind \"$2\" /etc/nsswitch.conf && shift 2 && exec \"$@\"";
    let namespaces = if rustix::process::geteuid().is_root() { "-m" } else { "-Urm" };
    let mut unshare = command("unshare");
    unshare
        .current_dir(hosts.parent().expect("a folder"))
        .args([namespaces, "sh", "-c", script, "sh"])
        .args([hosts, &names])
        .arg(program);
    unshare
}

impl Deref for Proxy {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// A proxy behind mutual TLS.
pub struct MutualTls {
    /// Where HAProxy listens.
    pub address: SocketAddr,
    /// `https://localhost:PORT`.
    pub url: String,
    /// Signs the server's certificate, and every client certificate that it accepts.
    pub ca: Ca,
    /// One such client certificate.
    pub client: Identity,
    /// The TLS front.
    pub haproxy: Process,
    /// The proxy behind it, which holds the private names.
    pub proxy: Proxy,
}
