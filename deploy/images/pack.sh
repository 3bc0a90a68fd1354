#!/usr/bin/env bash
# Packs a binary as an image archive: pack.sh NAME:TAG OUT.tar BINARY [DEFAULT_ARGUMENT...]
#
# The image holds the binary, the libraries it links and this machine's CA certificates. It has no
# base image and no shell, and runs as user 65532. Equal inputs give an equal archive, which
# `docker load`, `ctr images import` and `skopeo copy docker-archive:` all read.
#
#   FILES  a folder to lay over the image's root
set -euo pipefail
umask 022

(($# >= 3)) || { sed -n '2s/^# //p' "$0" >&2; exit 2; }
name=$1 out=$2 binary=$3
shift 3
[[ -x $binary ]] || { echo "pack.sh: $binary is not an executable file" >&2; exit 1; }
program=$(basename "$binary")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
mkdir -p "$root"/{usr/bin,etc/ssl/certs,tmp} "$work/image"
chmod 1777 "$root/tmp"
install -m 755 "$binary" "$root/usr/bin/$program"

# ldd fails on a static binary, and leaves out the loader of one that needs only that.
libraries=$(ldd "$binary" 2>/dev/null | grep -o '/[^ ]*') || true
libraries+=" $(LC_ALL=C readelf --program-headers "$binary" 2>/dev/null | sed -n 's/.*interpreter: \(.*\)]/\1/p')"
for library in $libraries; do install -D -m 755 "$library" "$root$library"; done
for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
  [[ ! -e $bundle ]] || install -m 644 "$bundle" "$root/etc/ssl/certs/ca-certificates.crt"
done
echo 'towline:x:65532:65532::/tmp:/sbin/nologin' >"$root/etc/passwd"
echo 'towline:x:65532:' >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
[[ -z ${FILES:-} ]] || cp -RL --no-preserve=ownership "$FILES/." "$root"

archive() { tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=a+rX -c "$@"; }
digest() { sha256sum "$1" | cut -d ' ' -f 1; }
json_list() {
  local item list=
  for item in "$@"; do
    item=${item//\\/\\\\}
    list+="${list:+,}\"${item//\"/\\\"}\""
  done
  echo "[$list]"
}

case $(uname -m) in
  x86_64) architecture=amd64 ;;
  aarch64) architecture=arm64 ;;
  *) architecture=$(uname -m) ;;
esac

archive -C "$root" -f "$work/image/layer.tar" .
cat >"$work/config.json" <<END
{"architecture": "$architecture", "os": "linux", "created": "1970-01-01T00:00:00Z",
 "config": {"User": "65532:65532", "Env": ["PATH=/usr/bin", "HOME=/tmp"],
   "Entrypoint": ["/usr/bin/$program"], "Cmd": $(json_list "$@"),
   "Labels": {"org.opencontainers.image.title": "$program",
              "org.opencontainers.image.licenses": "Apache-2.0"}},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest "$work/image/layer.tar")"]}}
END
config=$(digest "$work/config.json").json
mv "$work/config.json" "$work/image/$config"
echo "[{\"Config\": \"$config\", \"RepoTags\": $(json_list "$name"), \"Layers\": [\"layer.tar\"]}]" \
  >"$work/image/manifest.json"
mkdir -p "$(dirname "$out")"
archive -C "$work/image" -f "$out" manifest.json "$config" layer.tar
