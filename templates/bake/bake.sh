#!/bin/bash
# Turns a stock Debian or Ubuntu cloud image into a Kubernetes template. A transient unit runs it once cloud-init has
# ended. Its own files are under /run, so the template has none of them.
set -euo pipefail
shopt -s nullglob
cd /run/labform

declare id kubernetes containerd runc
# shellcheck source=/dev/null
. ./settings
# shellcheck source=../status.sh
. ./status.sh
declare -r repositories=https://pkgs.k8s.io/core:/stable:
# needrestart would restart the guest agent, and this very unit.
export HOME=/root DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1

apt_get() {
  apt-get --quiet --yes -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-confold "$@"
}

update_lists() {
  retry apt_get update --error-on=any
}

# A wrong name fails at once, and only what can be downloaded is tried again.
install_packages() {
  apt_get install --simulate "$@" >/dev/null
  retry apt_get install "$@"
}

download() {
  echo "Downloading $1"
  curl --fail --silent --show-error --location --proto '=https' --connect-timeout 30 --speed-limit 1024 --speed-time 60 \
    --output "$2" "$1"
}

# download_checked RELEASE_URL FILE CHECKSUM_FILE, into the current folder.
download_checked() {
  download "$1/$3" "$3" && download "$1/$2" "$2" &&
    awk -v file="$2" '$2 == file' "$3" | sha256sum --check --strict
}

install_agent() {
  stage "installing the guest agent"
  # An upgrade restarts services. A machine is replaced instead.
  systemctl mask --now apt-daily.timer apt-daily-upgrade.timer
  update_lists
  install_packages --no-install-recommends qemu-guest-agent
  systemctl start qemu-guest-agent
}

check_image() {
  stage "checking the image"
  [[ $(dpkg --print-architecture) == amd64 ]] || fail "The image is not for amd64."
  # Status 2 is for warnings, which may be about this boot alone.
  cloud-init status --wait --long || (($? == 2))
}

prepare_system() {
  stage "preparing the system"
  # kubeadm's checks ask for conntrack, ethtool and socat. cloud-init grows and formats disks with the last two.
  install_packages --no-install-recommends ca-certificates curl iproute2 iptables kmod openssl conntrack ethtool socat \
    cloud-guest-utils e2fsprogs
  install -D --mode=644 modules.conf /etc/modules-load.d/kubernetes.conf
  install -D --mode=644 sysctl.conf /etc/sysctl.d/90-kubernetes.conf
  sed --in-place --regexp-extended 's/^[^#]\S*\s+\S+\s+swap\s/# &/' /etc/fstab
  systemctl mask swap.target
}

# All minors have one key. Its life is extended from time to time, but the copy beside an old minor stays as it was.
download_newest_key() {
  local -i minor
  minor=$(cut --delimiter=. --fields=2 <<<"$kubernetes")
  retry download "$repositories/v1.$minor/deb/Release.key" "$1"
  while download "$repositories/v1.$((++minor))/deb/Release.key" "$1.new" &>/dev/null && grep -q 'BEGIN PGP' "$1.new"; do
    mv "$1.new" "$1"
  done
}

install_kubernetes() {
  stage "installing Kubernetes $kubernetes"
  local -r version=${kubernetes#v} key=/run/labform/kubernetes.asc list=/etc/apt/sources.list.d/labform-kubernetes.list
  local -r policy=/usr/share/apt/default-sequoia.config
  local offered
  download_newest_key "$key"
  echo "deb [signed-by=$key] $repositories/${kubernetes%.*}/deb/ /" >"$list"
  # pkgs.k8s.io has signed in OpenPGP's format 3, which Debian 13 alone refuses.
  if [[ -e $policy ]]; then
    sed 's/^signature\.v3 .*/signature.v3 = "always"/' "$policy" >sequoia.config
    local -x APT_SEQUOIA_CRYPTO_POLICY=/run/labform/sequoia.config
  fi
  update_lists
  offered=$(apt-cache madison kubeadm | awk '{ sub(/-.*/, "", $3); print $3 }' | sort --unique --version-sort | xargs)
  [[ " $offered " == *" $version "* ]] || fail "pkgs.k8s.io has no Kubernetes $version. It has: $offered"
  install_packages --no-install-recommends {kubeadm,kubelet,kubectl}"=$version-*" cri-tools
  apt-mark hold kubeadm kubelet kubectl cri-tools kubernetes-cni
  systemctl enable kubelet
  # Once its key had expired, it would fail a machine's `apt-get update`.
  rm "$list"
}

install_containerd() {
  stage "installing containerd $containerd and runc $runc"
  local -r archive="containerd-$containerd-linux-amd64.tar.gz"
  local downloads pause
  downloads=$(mktemp --directory --tmpdir=/var/tmp)
  cd "$downloads"
  retry download_checked "https://github.com/containerd/containerd/releases/download/v$containerd" "$archive" "$archive.sha256sum"
  retry download_checked "https://github.com/opencontainers/runc/releases/download/v$runc" runc.amd64 runc.sha256sum
  tar --extract --no-same-owner --directory=/usr/local --file="$archive"
  install -D runc.amd64 /usr/local/sbin/runc
  cd /run/labform
  rm -r "$downloads"

  pause=$(kubeadm config images list --kubernetes-version="$kubernetes" | grep /pause:)
  mkdir -p /etc/containerd
  sed "s|PAUSE_IMAGE|$pause|" containerd.toml >/etc/containerd/config.toml
  echo "runtime-endpoint: unix:///run/containerd/containerd.sock" >/etc/crictl.yaml
  install --mode=644 containerd.service /etc/systemd/system/
  systemctl daemon-reload
  systemctl enable containerd
  start_containerd
}

start_containerd() {
  systemctl restart containerd || fail "$(journalctl --unit=containerd --lines=20 --output=cat)"
}

pull_images() {
  stage "pulling the images of Kubernetes"
  retry kubeadm config images pull --kubernetes-version="$kubernetes" --cri-socket=unix:///run/containerd/containerd.sock
}

customize() {
  local -a packages
  mapfile -t packages <packages
  if [[ -v 'packages[0]' ]]; then
    stage "installing the packages"
    install_packages -- "${packages[@]}"
  fi
  local -i n
  for ((n = 0; ; n++)); do
    [[ -e commands/$n ]] || break
    stage "running commands[$n]"
    (cd /root && bash -e "/run/labform/commands/$n") || fail "commands[$n] exited with status $?."
  done
  stage "checking that containerd still starts"
  start_containerd
}

# Removes all that would make two clones alike, or make a clone take its first boot for a later one.
clean_up() {
  stage "cleaning up"
  # The last saves a seed as it stops.
  systemctl stop kubelet containerd systemd-random-seed
  retry apt-get clean
  rm -rf /var/lib/apt/lists/*

  cloud-init clean --logs
  rm -f /etc/netplan/50-cloud-init.yaml /etc/network/interfaces.d/50-cloud-init* /etc/systemd/network/*-cloud-init-* \
    /etc/udev/rules.d/70-persistent-net.rules /var/lib/dhcp/*.leases /var/lib/dhcpcd/*
  rm -f /etc/ssh/ssh_host_* /var/lib/systemd/{random-seed,credential.secret}
  sed --in-place '/^127\.0\.1\.1\s/d' /etc/hosts
  echo localhost >/etc/hostname
  if [[ -e /etc/iscsi/initiatorname.iscsi ]]; then
    echo GenerateName=yes >/etc/iscsi/initiatorname.iscsi
  fi

  journalctl --relinquish-var
  rm -rf /var/log/journal/*
  find /var/log -type f -exec truncate --size=0 {} +
  # Empty, not missing: systemd then makes a new ID, but does not enable every unit as on a first boot.
  rm -f /var/lib/dbus/machine-id
  truncate --size=0 /etc/machine-id
  fstrim --all || true
}

report_to /run/labform/status /run/labform/log "$id"
install_agent
check_image
prepare_system
install_kubernetes
install_containerd
pull_images
customize
clean_up
