#!/bin/bash
# Runs a containerd and a kubelet as the node `nodeNUMBER`, with one nvidia.com/gpu and no card behind it.
# It needs the control plane's folder and network namespace, and mount and PID namespaces of its own.
# Usage: node.sh NUMBER LABELS
set -euo pipefail
number=$1 labels=$2 name=node$1
export KUBECONFIG=$PWD/admin.kubeconfig KUBECACHEDIR=$PWD/kubectl
mkdir "$name"
cd "$name"

# A kubelet writes to these folders whatever it is told, and would change the whole machine's kernel settings.
mount --make-rshared /
for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
for folder in /proc/sys/kernel /proc/sys/vm; do mount --bind -o ro $folder $folder; done
for setting in /proc/sys/{vm/{overcommit_memory,panic_on_oom},kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}}; do
    cat "$setting" >"${setting##*/}"
    mount --bind "${setting##*/}" "$setting"
done

mkdir cni
cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods",
 "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "203.0.113.$((number * 32))/27"}}]}
END
cat >containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "$(dirname "$(command -v kubelet)")/../lib/cni", conf_dir = "$PWD/cni" }
END
containerd --config containerd.toml &>containerd.log &

mkdir pause
cp "$(command -v catatonit)" pause/pause
tar -C pause -cf layer.tar pause
cat >config.json <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux", "config": {"Entrypoint": ["/pause", "-P"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -c -64)"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], "Layers": ["layer.tar"]}]' >manifest.json
tar -cf pause.tar manifest.json config.json layer.tar
until ctr --namespace k8s.io images import pause.tar &>/dev/null; do sleep 0.2; done

cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
port: $((10260 + number))
healthzPort: 0
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
failCgroupV1: false
makeIPTablesUtilChains: false
resolvConf: ""
evictionHard: {memory.available: 1Mi}
nodeStatusUpdateFrequency: 2s
nodeLeaseDurationSeconds: 8
END
kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --hostname-override "$name" --node-ip 192.0.2.1 \
    --node-labels "$labels" --register-with-taints nvidia.com/gpu=present:NoSchedule &>kubelet.log &

until kubectl wait --for condition=Ready "node/$name" &>/dev/null; do sleep 0.5; done
kubectl patch "node/$name" --subresource status --patch '{"status": {"capacity": {"nvidia.com/gpu": "1"}}}'
kubectl wait --for 'jsonpath={.status.allocatable.nvidia\.com/gpu}=1' "node/$name"
touch ready
wait
