#!/usr/bin/env bash
# Installs redis-server unless it is on the PATH: conda-forge's into bin/redis if there
# is micromamba, which needs no root, and otherwise Debian's.
set -euo pipefail
cd "$(dirname "$0")/.."

if command -v "${WEIR_REDIS_SERVER:-redis-server}" >/dev/null; then
	exit
fi
echo "installing redis-server for the tests of contrib/weirredis" >&2
if command -v micromamba >/dev/null && micromamba create -q -y -p "$PWD/bin/redis" -c conda-forge redis-server; then
	exit
fi
if command -v apt-get >/dev/null && bash scripts/apt-install.sh redis-server; then
	exit
fi
echo "could not install redis-server: put Redis 7 or later on the PATH" >&2
# Outside CI the other tests are still worth running, and those on Redis are skipped.
[ -z "${CI:-}" ]
