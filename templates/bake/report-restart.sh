#!/bin/sh
# Runs at every boot, with the bake's ID. A restart ends the bake and empties /run, so nothing else would report it.
if [ -e /var/lib/cloud/instance/sem/config_scripts_user ]; then
  mkdir -p /run/labform
  printf '%s\n' "failed $1 baking" "The VM restarted before the bake had ended." >/run/labform/restarted
  mv /run/labform/restarted /run/labform/status
fi
