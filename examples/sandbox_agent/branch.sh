#!/usr/bin/env bash
# Starts agent.py in a sandbox over HTTP, branches it into three with hints, and collects four transcripts.
# It needs curl, jq, and a server with the same FORKPOINT_TOKEN:
#   forkpoint serve --tools examples/sandbox_agent/host_tools.py
#   examples/sandbox_agent/branch.sh http://127.0.0.1:8765 FOLDER
set -euo pipefail
url=${1:?usage: branch.sh URL FOLDER} folder=${2:?usage: branch.sh URL FOLDER}
: "${FORKPOINT_TOKEN:?set it to the token of the server}"

api() { # METHOD PATH [CURL OPTIONS]. The token goes in a file, where `ps` cannot see it.
    local reply
    reply=$(curl -sS --fail-with-body -X "$1" "${url%/}/v1/sandboxes$2" "${@:3}" \
        -H @<(echo "Authorization: Bearer $FORKPOINT_TOKEN") -H 'Content-Type: application/json') ||
        { echo "$reply" >&2; return 1; }
    echo "$reply"
}
expect() { jq --arg status "$1" 'if .status == $status then . else halt_error(1) end'; }

mkdir -p "$folder"
parent=$(api POST "" | jq -r .name)
sandboxes=("$parent")
trap 'for name in "${sandboxes[@]}"; do api DELETE "/$name" > /dev/null; done' EXIT

# The agent takes three steps, and then waits for an approval.
call=$(jq -Rs '{code: .}' "$(dirname "$0")/agent.py" | api POST "/$parent/python" --data-binary @- |
    expect paused | jq '.pending[0].id')

branched=$(api POST "/$parent/branch" -d '{"hints": [
    "Be thorough: fill both days, and include meals and transport.",
    "Lean minimal: one stop a day, and no more research.",
    "Keep the cost down: prefer what is free or cheap."]}')
sandboxes+=($(jq -r '.branches[].name' <<< "$branched"))
jq -r '"Branched. The parent was paused for \(.pause_ms | round) ms."' <<< "$branched"

finish() { # SANDBOX FILE
    api POST "/$1/resume" -d "{\"approve\": [$call]}" | expect done |
        jq -r --arg file "$2" '"\($file) (model: \(.value.steps[0].name)): \(.value.answer | @json)"'
    api GET "/$1/files/transcript.jsonl" > "$folder/$2-transcript.jsonl"
}
files=(parent child-thorough child-minimal child-cost) jobs=()
for i in 0 1 2 3; do finish "${sandboxes[i]}" "${files[i]}" & jobs+=($!); done
for job in "${jobs[@]}"; do wait "$job"; done
