#!/bin/bash
# Runs etcd, the API server, the scheduler and the controllers, with their files in the current folder.
# It needs a network namespace of its own, where the ports are free and no route leads out.
# The users are admin, tester, who has the rights that the manual lists, and guest, who has none.
set -euo pipefail

ip link set lo up
# A node's address may not be a loopback address.
ip address add 192.0.2.1/32 dev lo
openssl genrsa -out accounts.key 2048
printf '%s\n' admin,admin,1,system:masters tester,tester,2 guest,guest,3 >tokens.csv
for user in admin tester guest; do
    cat >"$user.kubeconfig" <<END
clusters: [{name: paper, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $PWD/apiserver.crt}}]
users: [{name: $user, user: {token: $user}}]
contexts: [{name: paper, context: {cluster: paper, user: $user, namespace: lab}}]
current-context: paper
END
done
export KUBECONFIG=$PWD/admin.kubeconfig KUBECACHEDIR=$PWD/kubectl

etcd --unsafe-no-fsync &>etcd.log &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir . --bind-address 127.0.0.1 \
    --advertise-address 192.0.2.1 --service-cluster-ip-range 198.51.100.0/24 --authorization-mode RBAC \
    --token-auth-file tokens.csv --service-account-issuer https://127.0.0.1:6443 --allow-privileged \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --kubelet-preferred-address-types InternalIP --watch-cache=false &>apiserver.log &
until kubectl get --raw /readyz &>/dev/null; do sleep 0.5; done

alone=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
kube-scheduler "${alone[@]}" &>scheduler.log &
kube-controller-manager "${alone[@]}" --node-monitor-grace-period 20s --node-monitor-period 1s &>controllers.log &

kubectl create namespace lab
kubectl label namespace lab pod-security.kubernetes.io/enforce=restricted
kubectl create role cudaimg-test --verb create,delete --resource jobs
kubectl create rolebinding cudaimg-test --role cudaimg-test --user tester
kubectl create role cudaimg-watch --verb get,list --resource pods,pods/log,events
kubectl create rolebinding cudaimg-watch --role cudaimg-watch --user tester
kubectl create clusterrole cudaimg-nodes --verb list --resource nodes
kubectl create clusterrolebinding cudaimg-nodes --clusterrole cudaimg-nodes --user tester
until kubectl get serviceaccount default &>/dev/null; do sleep 0.5; done
touch ready
wait
