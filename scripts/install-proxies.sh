#!/usr/bin/env bash
# Puts caddy, traefik and haproxy into bin/proxies/bin unless they are on the PATH, for the
# tests that replay their logs. Debian's packages are only unpacked, since installing one
# would start a public server.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$PWD/bin/proxies
export PATH="$PATH:$prefix/bin"

from_conda() {
	local verb=create
	[ ! -d "$prefix/conda-meta" ] || verb=install
	command -v micromamba >/dev/null && micromamba "$verb" -q -y -p "$prefix" -c conda-forge "$@"
}

# from_debian PROGRAM [LIBRARY...]
from_debian() {
	local program=$1 dir=$prefix/debian/$1
	shift
	command -v apt-get >/dev/null && bash scripts/apt-install.sh libc6 "$@" &&
		mkdir -p "$dir" "$prefix/bin" &&
		(cd "$dir" && apt-get download -qq "$program" && dpkg -x "$program"_*.deb . && cp usr/*bin/"$program" "$prefix/bin")
}

have() { command -v "$1" >/dev/null; }

# conda-forge has no HAProxy, and Debian 12 no Traefik.
{ have caddy && have traefik; } || from_conda caddy traefik || true
have caddy || from_debian caddy || true
have haproxy || from_debian haproxy liblua5.3-0 libopentracing-c-wrapper0 libpcre2-8-0 openssl || true

for program in caddy traefik haproxy; do
	if ! have "$program"; then
		echo "could not install $program: put it on the PATH" >&2
		exit 1
	fi
done
