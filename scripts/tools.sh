#!/usr/bin/env bash
# Makes sure that programs are there: tools.sh PROGRAM...
#
# One on PATH is used as it is. The rest come from conda-forge or PyPI into .tools/, or from
# Debian. Whatever is still missing at the end is named, with how to get it.
set -euo pipefail

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
export PATH=$PATH:$tools/bin:/usr/sbin:/sbin

# Prints where a program comes from: a source, then packages or advice.
origin() {
  case $1 in
    etcd | etcdctl) echo conda etcd ;;
    kube-apiserver | kube-controller-manager | kube-scheduler) echo conda kubernetes-server=1.34 ;;
    kubelet | kube-proxy | kubeadm) echo conda kubernetes=1.34 ;;
    kubectl) echo conda kubernetes-client=1.34 ;;
    helm) echo conda kubernetes-helm ;;
    buf | cargo-deny | coredns | grpcurl | lychee) echo conda "$1" ;;
    mdbook | mdbook-mermaid) echo conda "$1" ;;
    cosign) echo conda cosign=3.0 ;; # Debian builds skopeo without sigstore.
    rotel-agent) echo pypi rotel==0.0.1a15 ;;
    haproxy3) echo trixie haproxy ;; # Debian 12 and its backports have only 2.6.
    microsocks) echo unpacked microsocks ;;
    tinyproxy) echo unpacked tinyproxy-bin ;;
    busybox) echo debian busybox-static ;;
    cni-plugins) echo debian containernetworking-plugins ;;
    cc) echo debian build-essential ;;
    ctr) echo debian containerd ;;
    gpg) echo debian gnupg ;;
    htpasswd) echo debian apache2-utils ;;
    ignition-validate) echo debian ignition ;;
    ip) echo debian iproute2 ;;
    nsenter | unshare | prlimit) echo debian util-linux ;;
    promtool) echo debian prometheus ;;
    cargo) echo manual "install Rust 1.95 or later with rustup" ;;
    docker) echo manual "install Docker Engine" ;;
    *) echo debian "$1" ;;
  esac
}

present() {
  case $1 in
    cni-plugins) [[ -x ${NODE_CNI_BIN:-/usr/lib/cni}/bridge ]] ;;
    *) command -v "$1" >/dev/null ;;
  esac
}

# Prints the packages that missing programs need from one source.
wanted() {
  local program source package
  for program in "${programs[@]}"; do
    present "$program" && continue
    read -r source package <<<"$(origin "$program")"
    [[ $source != "$1" ]] || echo "$package"
  done | sort -u
}

from_conda() {
  local manager verb=create
  manager=$(command -v micromamba || command -v mamba || command -v conda) || return
  [[ ! -d $tools/conda/conda-meta ]] || verb=install
  "$manager" "$verb" --yes --quiet --prefix "$tools/conda" --override-channels -c conda-forge "$@" >&2 &&
    ln -sf "$tools"/conda/bin/* "$tools/bin/"
}

from_pypi() {
  python3 -m pip install --quiet --disable-pip-version-check --no-deps --target "$tools/pypi" "$@" &&
    ln -sf "$tools/pypi/rotel/rotel-agent" "$tools/bin/"
}

from_debian() {
  ((EUID == 0)) && present apt-get && apt-get update -qq &&
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# These need only the C library, so a user without root can run them straight from the package.
from_unpacked() {
  local package
  if ((EUID == 0)); then
    from_debian "$@"
    return
  fi
  present apt-get && mkdir -p "$tools/debian" && (cd "$tools/debian" && apt-get download -qq "$@") || return
  for package in "$tools"/debian/*.deb; do dpkg -x "$package" "$tools/debian"; done
  ln -sf "$tools"/debian/usr/bin/* "$tools/bin/"
}

# Unpacks Debian 13's HAProxy with all its libraries, from the mirror that the system already uses.
# It needs a newer C library than Debian 12 has, so a script starts it with its own loader.
from_trixie() {
  local root=$tools/trixie mirror package
  local apt=(apt-get -qq -o "Dir=$root" -o "Dir::State::status=/dev/null" -o APT::Sandbox::User=root)
  present apt-get || return
  # A fresh image has no package lists, and so names no mirror.
  ((EUID != 0)) || apt-get update -qq
  # shellcheck disable=SC2016 # apt expands the field itself.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [[ -n $mirror ]] || return
  mkdir -p "$root"/{etc/apt/preferences.d,var/lib/apt/lists/partial,var/cache/apt/archives/partial}
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$root/etc/apt/sources.list"
  "${apt[@]}" update && "${apt[@]}" install --download-only --no-install-recommends "$@" >/dev/null || return
  for package in "$root"/var/cache/apt/archives/*.deb; do dpkg -x "$package" "$root/files" || return; done
  cat >"$tools/bin/haproxy3" <<'SCRIPT'
#!/bin/sh
usr=$(dirname "$0")/../trixie/files/usr
lib=$usr/lib/$(uname -m)-linux-gnu
exec "$lib"/ld-linux-*.so.? --library-path "$lib" "$usr/sbin/haproxy" "$@"
SCRIPT
  chmod +x "$tools/bin/haproxy3"
}

programs=("$@")
for source in conda unpacked debian trixie pypi; do
  mapfile -t packages < <(wanted "$source")
  ((${#packages[@]})) || continue
  echo "Fetching ${packages[*]}" >&2
  mkdir -p "$tools/bin"
  case $source in
    conda) from_conda "${packages[@]}" ;;
    unpacked) from_unpacked "${packages[@]}" ;;
    debian) from_debian "${packages[@]}" ;;
    trixie) from_trixie "${packages[@]}" ;;
    pypi) from_pypi "${packages[@]}" ;;
  esac || true # whatever that left missing is reported below
done

status=0
for program in "${programs[@]}"; do
  present "$program" && continue
  read -r source package <<<"$(origin "$program")"
  case $source in
    conda) advice="put it on PATH, or install micromamba so that conda-forge's $package can be fetched" ;;
    pypi) advice="install pip for python3 so that $package can be fetched" ;;
    trixie) advice="put HAProxy 3.0 or later on PATH under that name, or on Debian run: sudo apt-get update" ;;
    manual) advice=$package ;;
    *) advice="on Debian or Ubuntu, run: sudo apt-get install $package" ;;
  esac
  echo "$program is missing: $advice" >&2
  status=1
done
exit "$status"
