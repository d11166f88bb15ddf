#!/usr/bin/env bash
# Runs a job on workers that each have a network namespace of their own, behind a slowed link.
# It needs root and iproute2. Nothing can reach the machine's own network, and all ends with it.
#
#   benchmarks/slow_link.sh [WORKERS [MBIT_A_SECOND...]]
set -euo pipefail
cd "$(dirname "$0")/.."
if [[ ${1-} != inside ]]; then
    exec unshare --net benchmarks/slow_link.sh inside "$@"
fi
workers=${2-2}
rates=("${@:3}")
((${#rates[@]})) || rates=(10000 400 100)
hub=10.77.0.1

started=()
trap 'kill "${started[@]}" 2>/dev/null; wait' EXIT
ip link set lo up
ip link add switch type bridge
ip address add $hub/24 dev switch
ip link set switch up

has_own_network() { [[ $(readlink "/proc/$1/ns/net") != $(readlink /proc/$$/ns/net) ]]; }
hosts=()
for ((number = 1; number <= workers; number++)); do
    # A namespace without a name lasts only as long as its processes.
    unshare --net sleep infinity &
    host=$! address=${hub%.1}.$((number + 1))
    started+=("$host") hosts+=("$host")
    until has_own_network $host; do sleep 0.1; done
    ip link add "port$number" type veth peer name link netns $host
    ip link set "port$number" master switch up
    nsenter --target $host --net sh -ec \
        "ip link set lo up; ip address add $address/24 dev link; ip link set dev link up"
    nsenter --target $host --net python3 -m distributed.cli.dask_worker tcp://$hub:8786 \
        --host "$address" --nthreads 1 --memory-limit 4GB --no-nanny --no-dashboard 2>/dev/null &
    started+=($!)
done
python3 -m distributed.cli.dask_scheduler --host $hub --no-dashboard \
    --dashboard-address 127.0.0.1:0 2>/dev/null &
started+=($!)

for rate in "${rates[@]}"; do
    slowed=(root tbf rate "${rate}mbit" burst 256kb latency 200ms)
    for ((number = 1; number <= workers; number++)); do
        tc qdisc replace dev "port$number" "${slowed[@]}"
        nsenter --target "${hosts[number - 1]}" --net tc qdisc replace dev link "${slowed[@]}"
    done
    python3 -m benchmarks.slow_link tcp://$hub:8786 "$workers" "$rate"
done
