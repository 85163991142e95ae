#!/bin/bash
# Makes this VM a cluster of one node. It runs at every boot, and begins again what a power cut has interrupted.
set -euo pipefail
cd /usr/local/lib/labform

declare id kubernetes node
# shellcheck source=/dev/null
. ./settings
# shellcheck source=../status.sh
. ./status.sh
declare -r status=/var/lib/labform/status
# Once this exists, the cluster may hold something and is never reset.
declare -r initialized=/etc/kubernetes/labform-initialized
export KUBECONFIG=/etc/kubernetes/admin.conf

check_template() {
  stage "checking the template"
  local program found
  for program in kubeadm kubelet kubectl ctr openssl /opt/cni/bin/{bridge,host-local}; do
    command -v "$program" >/dev/null || fail "The template lacks $program."
  done
  found=$(kubeadm version --output=short)
  [[ $found == "$kubernetes" ]] || fail "The template has Kubernetes $found, and the manifest says $kubernetes."
}

initialize() {
  if [[ -e /etc/kubernetes/pki ]]; then
    stage "removing an unfinished cluster"
    # With this file, kubeadm would wait for an API server that may never have started.
    rm -f "$KUBECONFIG"
    kubeadm reset --force --skip-phases=remove-etcd-member
    rm -rf /var/lib/etcd/member
  fi
  stage "starting the control plane"
  systemctl enable containerd kubelet
  systemctl start containerd
  kubeadm init --config=kubeadm.yaml --skip-token-print
  sync
  touch "$initialized"
}

is_ready() {
  kubectl wait --request-timeout=70s --timeout=60s --for=condition=Ready "node/$node"
}

if [[ -e $status && $(head --lines=1 "$status") == "done "* ]]; then
  exit
fi
report_to "$status" /var/log/labform-management.log "$id"
if [[ ! -e $initialized ]]; then
  check_template
  initialize
fi
stage "waiting for the node"
install -D --mode=644 bridge.conflist /etc/cni/net.d/10-labform.conflist
retry is_ready || fail "$(journalctl --unit=kubelet --lines=20 --output=cat)"
systemctl enable labform-certificates.{service,timer}
systemctl start labform-certificates.timer
# Without its seed, cloud-init could take the next boot for a new machine's, and replace the address and the host keys.
touch /etc/cloud/cloud-init.disabled
