#!/bin/bash
# Renews all certificates once one has less than 120 days left. It needs no API server, so it also mends expired ones.
set -euo pipefail
umask 077
cd /usr/local/lib/labform

declare node
# shellcheck source=/dev/null
. ./settings
declare -ri margin_seconds=$((120 * 24 * 3600))
declare -r kubelet_pki=/var/lib/kubelet/pki unfinished=/etc/kubernetes/labform-renewing

# embedded certificate|key, from the kubeconfig on stdin.
embedded() {
  awk -v field="client-$1-data:" '$1 == field { print $2 }' | base64 --decode
}

lasts() {
  openssl x509 -noout -checkend "$margin_seconds" >/dev/null
}

all_last() {
  local file
  for file in /etc/kubernetes/pki/{,etcd/}*.crt "$kubelet_pki/kubelet-client-current.pem"; do
    # kubeadm cannot renew an authority.
    [[ $file == *ca.crt ]] || lasts <"$file" || return
  done
  for file in /etc/kubernetes/{admin,controller-manager,scheduler}.conf; do
    embedded certificate <"$file" | lasts || return
  done
}

# The kubelet asks for its next certificate with its last one, which is no use once that has expired.
renew_kubelet() {
  local kubeconfig file
  kubeconfig=$(kubeadm kubeconfig user --config=kubeadm.yaml --org=system:nodes --client-name="system:node:$node")
  file=$(mktemp "$kubelet_pki/kubelet-client-XXXXXX.pem")
  { embedded certificate <<<"$kubeconfig" && embedded key <<<"$kubeconfig"; } >"$file"
  ln --symbolic --force "$file" "$kubelet_pki/kubelet-client-current.pem"
  # It signs these itself, when they are missing.
  rm -f "$kubelet_pki"/kubelet.{crt,key}
}

# The kubelet starts them again. An API server would wait a minute for its watches to end, hence the second signal.
stop_control_plane() {
  local containers signal container
  containers=$(ctr --namespace=k8s.io containers list --quiet \
    'labels."io.kubernetes.pod.namespace"==kube-system,labels."io.kubernetes.container.name"=='{etcd,kube-{apiserver,controller-manager,scheduler}})
  for signal in SIGTERM SIGKILL; do
    for container in $containers; do
      # Most have ended already.
      ctr --namespace=k8s.io tasks kill --signal="$signal" "$container" 2>/dev/null || true
    done
    sleep 3
  done
}

if [[ ! -e $unfinished ]] && all_last; then
  echo "No certificate is due."
  exit
fi
touch "$unfinished"
sync
kubeadm certs renew all --config=kubeadm.yaml
renew_kubelet
sync
stop_control_plane
systemctl restart kubelet
if systemctl --quiet is-active labform-watch; then
  systemctl restart labform-watch
fi
rm "$unfinished"
