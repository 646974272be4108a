#!/bin/sh
# Prints each card's pools and holders, straight from the socket. Needs socat and jq.
set -eu

socket=${BERTH_SOCKET:-/run/berth/berth.sock}

reply=$(echo '{"op":"status"}' | socat -t 5 - "UNIX-CONNECT:$socket")
printf '%s\n' "$reply" | jq -r '
    def mib: if . == null then "unknown" else "\(. / 1048576 | floor) MiB" end;
    .status | .leases as $leases | .gpus[] | .card as $card
    | [$leases[] | select(.card == $card) | .id] as $holders
    | "\($card): VRAM \(.used | mib), GTT \(.gtt_used | mib), held by \($holders | tojson)"'
