#!/bin/sh
# Installs or upgrades `labform watch` from the CD labelled LABFORM. Its argument is the binary's SHA-256.
# Exit status 3 means that the binary does not run here. Until it does, the installed one is left alone.
set -eu
digest=$1 binary=/usr/local/bin/labform
medium=$(mktemp --directory)
new=$(mktemp "$binary.XXXXXX")
trap 'umount "$medium" 2>/dev/null || true; rmdir "$medium"; rm -f "$new"' EXIT

copy() {
  problem="No CD is labelled LABFORM."
  device=$(blkid --cache-file /dev/null --match-token LABEL=LABFORM --list-one --output device /dev/sr*) || return
  problem=$(mount --read-only "$device" "$medium" 2>&1) || return
  problem=$(cp "$medium/labform" "$new" 2>&1) || true
  umount "$medium"
  [ -z "$problem" ] || return
  problem="The file labform on the CD does not have the SHA-256 $digest."
  [ "$(sha256sum <"$new")" = "$digest  -" ]
}

# For a moment the drive may still be empty, or hold the last CD.
deadline=$(($(date +%s) + 20))
until copy; do
  if [ "$(date +%s)" -ge "$deadline" ]; then
    echo "$problem" >&2
    exit 1
  fi
  sleep 1
done
chmod 755 "$new"
"$new" --version || exit 3
sync "$new"
mv --force "$new" "$binary"

cat >/etc/systemd/system/labform-watch.service <<'UNIT'
[Unit]
Description=labform watch
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/bash -c 'mapfile -t arguments </etc/labform/watch.args && exec /usr/local/bin/labform "$${arguments[@]}"'
SyslogIdentifier=labform
Environment=KUBECONFIG=/etc/kubernetes/admin.conf HOME=/var/lib/labform
EnvironmentFile=/etc/labform/watch.env
StateDirectory=labform
WorkingDirectory=/var/lib/labform
UMask=0077
Restart=always
RestartSec=5
# It is root only to read its credentials.
CapabilityBoundingSet=
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=yes
PrivateTmp=yes
PrivateDevices=yes
ProtectControlGroups=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_NETLINK AF_UNIX
RestrictNamespaces=yes
LockPersonality=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
UNIT
systemctl daemon-reload
systemctl --quiet enable labform-watch
sync

process() {
  systemctl show --value --property=MainPID labform-watch
}
if systemctl restart labform-watch && first=$(process) && sleep 10 && [ "$first" != 0 ] && [ "$(process)" = "$first" ]; then
  exit 0
fi
echo "labform-watch.service did not stay up:" >&2
journalctl --unit=labform-watch --lines=20 --output=cat >&2
exit 1
