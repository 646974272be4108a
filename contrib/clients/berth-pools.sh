#!/bin/sh
# Prints each card's pools and holders, straight from the socket. Needs socat and jq.
set -eu

socket=${BERTH_SOCKET:-/run/berth/berth.sock}

# A broker that is restarting refuses the connection, or closes it with no answer.
tries=50
until reply=$(echo '{"op":"status"}' | socat -t 5 - "UNIX-CONNECT:$socket" 2>/dev/null) &&
    [ -n "$reply" ]; do
    if [ $((tries -= 1)) -eq 0 ]; then
        echo "berth-pools: no broker answers at $socket" >&2
        exit 2
    fi
    sleep 0.1
done
printf '%s\n' "$reply" | jq -r '
    def mib: if . == null then "unknown" else "\(. / 1048576 | floor) MiB" end;
    .status | .leases as $leases | .gpus[] | .card as $card
    | [$leases[] | select(.card == $card) | .id] as $holders
    | "\($card): VRAM \(.used | mib), GTT \(.gtt_used | mib), held by \($holders | tojson)"'
