#!/bin/sh
# The back end's half: exchanges the fleet's key, $SLUICE_TOKEN, for a token that
# lets one device write to one stream for an hour. The key never leaves here.
set -eu
device=${1:?is the name of a device that you have authenticated}
case $device in *[!A-Za-z0-9_.-]*)
  echo "a device's name may hold only letters, digits and _.-" >&2
  exit 2
  ;;
esac

answer=$(echo "Authorization: Bearer ${SLUICE_TOKEN:?is the key of the fleet}" |
  curl --silent --show-error --fail --max-time 30 --header @- \
    --data "{\"streams\": [\"${STREAM:-readings}\"], \"producer\": \"$device\", \"ttl_seconds\": 3600}" \
    "${SLUICE_URL:-http://127.0.0.1:8470}/v1/tokens")
echo "$answer" | sed -n 's/.*"token": *"\([^"]*\)".*/\1/p'
