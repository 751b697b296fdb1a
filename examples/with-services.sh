#!/usr/bin/env bash
# Runs a command beside a throwaway verifier on a free port, with keys pinned
# for the deployers acme and globex, and then stops everything again.
#
#   with-services.sh [--sidecars] COMMAND [ARGUMENT...]
#
# The command gets VERIFIERD_URL, a consumer's VERIFIERD_TOKEN, and the private
# keys as ACME_KEY and GLOBEX_KEY. With --sidecars it also gets ACME_URL,
# ACME_TOKEN, GLOBEX_URL and GLOBEX_TOKEN.
set -euo pipefail

# Settings for a real deployment must not reach these servers: they would pin
# throwaway keys in its database.
unset "${!VERIFIERD_@}" "${!ATTEST_@}"
PATH="$(cd "$(dirname "$0")/../bin" && pwd):$PATH"
dir=$(mktemp -d)
export XDG_STATE_HOME="$dir/state" # so that a throwaway verifier leaves nothing in the home directory
pids=()

stop() {
	for pid in ${pids[@]+"${pids[@]}"}; do
		kill "$pid" 2>/dev/null || true
	done
	wait
	rm -rf "$dir"
}
trap stop EXIT

# start NAME COMMAND... returns once the server listens.
start() {
	local log="$dir/$1.log" deadline=$((SECONDS + 300))
	shift
	"$@" >"$log" 2>&1 &
	pids+=($!)
	until grep -qs msg=listening "$log"; do
		if ! kill -0 $! 2>/dev/null || ((SECONDS > deadline)); then
			echo "$1 did not start:" >&2
			cat "$log" >&2
			exit 2
		fi
		sleep 0.1
	done
}

# address NAME FIELD prints an address that the server logged.
address() {
	sed -n "/msg=listening/s/.* $2=\([^ ]*\).*/\1/p" "$dir/$1.log"
}

# admin PATH JSON posts as the verifier's admin.
admin() {
	curl -fsS --noproxy '*' "$VERIFIERD_URL$1" -d "$2" -H @- <<<"Authorization: Bearer $(<"$dir/data/admin-token")"
}

# sidecar DEPLOYER FLAG...
sidecar() {
	start "$1" attest serve --key "$dir/$1.key" --token-file "$dir/$1.token" --listen 127.0.0.1:0 --deployer "$@"
}

start verifierd verifierd serve --listen 127.0.0.1:0 --data-dir "$dir/data"
VERIFIERD_URL=$(address verifierd url)
for deployer in acme globex; do
	attest keygen --out "$dir/$deployer.key" >/dev/null
	pem=$(awk '{printf "%s\\n", $0}' "$dir/$deployer.key.pub")
	admin /admin/keys "{\"deployer\": \"$deployer\", \"public_key\": \"$pem\"}" >/dev/null
done
VERIFIERD_TOKEN=$(admin /admin/tokens '{"name": "publisher", "role": "consumer"}' | sed 's/.*"token":"\([^"]*\)".*/\1/')
ACME_KEY=$(<"$dir/acme.key")
GLOBEX_KEY=$(<"$dir/globex.key")
export VERIFIERD_URL VERIFIERD_TOKEN ACME_KEY GLOBEX_KEY

if [[ ${1-} == --sidecars ]]; then
	shift
	openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=acme -addext subjectAltName=IP:127.0.0.1 \
		-keyout "$dir/tls.key" -out "$dir/tls.crt" 2>"$dir/openssl.log" || { cat "$dir/openssl.log" >&2 && exit 2; }
	sidecar acme --partner-listen 127.0.0.1:0 --tls-cert "$dir/tls.crt" --tls-key "$dir/tls.key"
	sidecar globex --partner "acme=$(address acme partner_url)" --partner-ca "acme=$dir/tls.crt"
	ACME_URL=$(address acme url) ACME_TOKEN=$(<"$dir/acme.token") \
		GLOBEX_URL=$(address globex url) GLOBEX_TOKEN=$(<"$dir/globex.token") "$@"
else
	"$@"
fi
