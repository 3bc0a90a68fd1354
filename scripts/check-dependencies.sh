#!/usr/bin/env bash
# Checks the dependencies against deny.toml. Advisories are checked if their database can be fetched.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo deny --locked check licenses sources bans
if timeout 60 cargo deny --locked fetch db 2>/dev/null; then
  cargo deny --locked check --disable-fetch advisories
else
  echo "Advisories were NOT checked: their database cannot be fetched from here." >&2
fi
