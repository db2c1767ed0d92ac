#!/usr/bin/env bash
# Puts caddy, traefik, haproxy and promtool into bin/proxies/bin unless they are on the PATH, for
# the tests that replay the proxies' logs and check the alert rules. Debian's packages are only
# unpacked, since installing one would start a public server.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$PWD/bin/proxies
export PATH="$PATH:$prefix/bin"

from_conda() {
	local verb=create
	[ ! -d "$prefix/conda-meta" ] || verb=install
	command -v micromamba >/dev/null && micromamba "$verb" -q -y -p "$prefix" -c conda-forge "$@"
}

# from_debian PACKAGE PROGRAM [LIBRARY...]
from_debian() {
	local package=$1 program=$2 dir=$prefix/debian/$1
	shift 2
	command -v apt-get >/dev/null && bash scripts/apt-install.sh libc6 "$@" &&
		mkdir -p "$dir" "$prefix/bin" &&
		(cd "$dir" && apt-get download -qq "$package" && dpkg -x "$package"_*.deb . && cp usr/*bin/"$program" "$prefix/bin")
}

have() { command -v "$1" >/dev/null; }

# conda-forge has no HAProxy or promtool, and Debian 12 no Traefik.
{ have caddy && have traefik; } || from_conda caddy traefik || true
have caddy || from_debian caddy caddy || true
have haproxy || from_debian haproxy haproxy liblua5.3-0 libopentracing-c-wrapper0 libpcre2-8-0 openssl || true
# Later releases of Debian have promtool in a package of its own.
have promtool || from_debian promtool promtool 2>/dev/null || from_debian prometheus promtool || true

for program in caddy traefik haproxy promtool; do
	if ! have "$program"; then
		echo "could not install $program: put it on the PATH" >&2
		exit 1
	fi
done
